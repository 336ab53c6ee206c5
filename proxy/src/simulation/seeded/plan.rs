//! What one seed asks for: the faults, the clients and the disorder. Times count from the start.

use std::ops::Range;
use std::time::Duration;

use brownout_policy::fault::Kind;
use fastrand::Rng;

use crate::io::simulated::executor::{Disorder, elapsed, with_random};
use crate::io::{now, sleep_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Tcp,
    Http { is_client_http2: bool, is_upstream_http2: bool },
    Redis,
    Postgres,
    Mysql,
    Amqp,
    Kafka,
    Mongodb,
}

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub traffic: Traffic,
    pub faults: Vec<PlannedFault>,
    /// If set, the control thread falls silent, and every fault ends at this time.
    pub lease: Option<Duration>,
    /// From here on no fault is live, no peer stalls and the clock does not jump.
    pub calm_from: Duration,
    pub max_latency: Duration,
    pub disorder: Disorder,
    pub do_peers_stall: bool,
    pub is_memory_full: bool,
    /// Each client's batches, which it sends one after another.
    pub clients: Vec<Vec<Batch>>,
    /// By id.
    pub exchanges: Vec<PlannedExchange>,
}

#[derive(Debug)]
pub struct PlannedFault {
    pub kind: Kind,
    pub keys: String,
    pub count: Option<u64>,
    pub starts: Duration,
    pub deadline: Duration,
    pub withdrawn: Option<Duration>,
    /// The earliest of its deadline, its withdrawal and the end of the lease.
    pub ends: Duration,
}

/// Exchanges that are sent together, without waiting for a response.
#[derive(Debug)]
pub struct Batch {
    pub not_before: Duration,
    pub ids: Range<usize>,
}

#[derive(Debug)]
pub struct PlannedExchange {
    pub request_bytes: usize,
    response_bytes: usize,
    /// Its bodies are sent without their length, where the protocol can do that. In Kafka it is a
    /// Produce and no Fetch, and in AMQP its confirm is cumulative.
    pub is_streamed: bool,
}

impl Traffic {
    pub fn protocol(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Http { is_upstream_http2: false, .. } => "http",
            Self::Http { is_upstream_http2: true, .. } => "http2",
            Self::Redis => "redis",
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
            Self::Amqp => "amqp",
            Self::Kafka => "kafka",
            Self::Mongodb => "mongodb",
        }
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http { .. })
    }
}

impl Plan {
    pub fn new(traffic: Traffic, seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let lease = (random.u8(..8) == 0).then(|| millis(random, 0..4_000));
        let faults: Vec<_> = (0..[0, 1, 1, 1, 2, 2, 3, 4][random.usize(..8)])
            .map(|_| PlannedFault::new(traffic, lease, random))
            .collect();
        let calm_from =
            faults.iter().map(|fault| fault.ends).max().unwrap_or(Duration::from_secs(1));
        let disorder = Disorder {
            splits_bytes: random.u8(..4) > 0,
            shuffles_tasks: random.bool(),
            clock_jumps_for: if random.u8(..3) == 0 { calm_from } else { Duration::ZERO },
        };
        let mut plan = Self {
            seed,
            traffic,
            faults,
            lease,
            calm_from,
            max_latency: Duration::from_secs(if random.bool() { 1 } else { 300 }),
            disorder,
            do_peers_stall: random.bool(),
            is_memory_full: random.u8(..5) == 0,
            clients: Vec::new(),
            exchanges: Vec::new(),
        };
        for _ in 0..random.u8(1..=2) {
            let mut times: Vec<_> =
                (0..random.u8(1..=2)).map(|_| calm_from.mul_f64(random.f64())).collect();
            times.sort();
            // The last batch shows that all is as before.
            times.push(calm_from);
            let batches = times.into_iter().map(|time| plan.add_batch(time, random)).collect();
            plan.clients.push(batches);
        }
        plan
    }

    pub fn policy_keys(&self) -> String {
        let max_latency = self.max_latency.as_secs();
        format!("max_latency = '{max_latency}s'\nconnect_timeout = '5m'\nhead_timeout = '5m'")
    }

    pub fn request_body(&self, id: usize) -> Vec<u8> {
        self.body(2 * id, self.exchanges[id].request_bytes)
    }

    pub fn response_body(&self, id: usize) -> Vec<u8> {
        self.body(2 * id + 1, self.exchanges[id].response_bytes)
    }

    /// A peer calls this wherever it might stop reading or writing for a while.
    pub async fn maybe_stall(&self) {
        if self.do_peers_stall && with_random(|random| random.u8(..3) == 0) {
            let length = with_random(|random| millis(random, 0..2_000));
            sleep_until(now() + length.min(self.calm_from.saturating_sub(elapsed()))).await;
        }
    }

    /// Bytes in which any loss, repeat or swap shows. None is zero, since PostgreSQL's text cannot hold that.
    fn body(&self, number: usize, length: usize) -> Vec<u8> {
        let mut random = Rng::with_seed(self.seed << 16 | number as u64);
        // A prime period keeps a repeat from lining up with any buffer's size.
        let pattern: Vec<u8> = (0..length.min(251)).map(|_| random.u8(1..)).collect();
        let mut body = pattern.repeat(length / 251 + 1);
        body.truncate(length);
        body
    }

    fn add_batch(&mut self, not_before: Duration, random: &mut Rng) -> Batch {
        let first = self.exchanges.len();
        let large_one_in = if self.is_memory_full { 10 } else { 60 };
        let is_pipelined = self.traffic != Traffic::Tcp && random.u8(..3) == 0;
        for _ in 0..if is_pipelined { random.u8(2..=3) } else { 1 } {
            // A large body overflows the kernel's buffers, so that a stall pushes back through the proxy.
            let mut size = || {
                if random.u8(..large_one_in) == 0 {
                    random.usize(140_000..300_000)
                } else {
                    random.usize(1..120)
                }
            };
            let (request_bytes, response_bytes, is_streamed) = (size(), size(), random.bool());
            // A broker's exchange carries a body in one direction only.
            let (request_bytes, response_bytes) = match (self.traffic, is_streamed) {
                (Traffic::Amqp, _) | (Traffic::Kafka, true) => (request_bytes, 0),
                (Traffic::Kafka, false) => (0, response_bytes),
                _ => (request_bytes, response_bytes),
            };
            self.exchanges.push(PlannedExchange { request_bytes, response_bytes, is_streamed });
        }
        Batch { not_before, ids: first..self.exchanges.len() }
    }
}

impl PlannedFault {
    fn new(traffic: Traffic, lease: Option<Duration>, random: &mut Rng) -> Self {
        let (kind, mut keys) = kind_and_keys(traffic, random);
        let mut count = None;
        if kind != Kind::Restart {
            keys += ["\nshare = 0.5", "", ""][random.usize(..3)];
            count = (random.u8(..3) == 0).then(|| random.u64(1..=2));
            keys.extend(count.map(|count| format!("\ncount = {count}")));
            // Opening a channel takes commands too, which are no exchanges of the plan.
            keys.extend((traffic == Traffic::Amqp).then_some("\nmatch.command = 'basic.publish'"));
        }
        let starts = if random.bool() { Duration::ZERO } else { millis(random, 0..2_000) };
        let deadline = starts + millis(random, 1..4_000);
        let withdrawn = (random.u8(..4) == 0).then(|| starts + millis(random, 1..2_000));
        let ends =
            [withdrawn, lease].into_iter().flatten().fold(deadline, Duration::min).max(starts);
        let keys = format!("kind = '{}'\n{keys}", kind.name());
        Self { kind, keys, count, starts, deadline, withdrawn, ends }
    }

    pub fn is_wanted_at(&self, time: Duration) -> bool {
        self.starts <= time && self.withdrawn.is_none_or(|withdrawn| time < withdrawn)
    }
}

fn kind_and_keys(traffic: Traffic, random: &mut Rng) -> (Kind, String) {
    let direction = if random.bool() { "direction = 'request'" } else { "direction = 'answer'" };
    // Half of all waits would outlast the fault by far.
    let wait = if random.bool() { "'4m'".into() } else { format!("'{}ms'", random.u32(1..500)) };
    let bytes = random.u32(0..100);
    let mut menu = vec![
        (Kind::Latency, format!("delay = {wait}\n{direction}")),
        (Kind::Latency, format!("p50 = '50ms'\np99 = '900ms'\n{direction}")),
        (Kind::Throttle, format!("bytes_per_second = {}\n{direction}", 1 + 10 * bytes)),
        (Kind::Slice, format!("bytes = {}\ngap = {wait}\n{direction}", 1 + bytes)),
        (Kind::Drop, String::new()),
        (Kind::DropAnswer, String::new()),
        (Kind::Truncate, format!("after_bytes = {bytes}")),
        (Kind::Restart, String::new()),
    ];
    if traffic == Traffic::Tcp {
        let reset = random.bool();
        menu.push((Kind::SlowClose, format!("delay = {wait}\n{direction}")));
        menu.push((
            Kind::Blackhole,
            format!("after_bytes = {bytes}\ndelay = {wait}\nreset = {reset}\n{direction}"),
        ));
        menu.push((Kind::PacketLoss, format!("loss_rate = 0.3\n{direction}")));
    } else {
        menu.push((Kind::Error, String::new()));
    }
    if traffic.is_http() {
        menu.extend([(Kind::Malformed, String::new()), (Kind::Duplicate, String::new())]);
    }
    menu.swap_remove(random.usize(..menu.len()))
}

fn millis(random: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(random.u64(range))
}
