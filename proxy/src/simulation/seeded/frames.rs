//! The frame relay between peers that do everything that HTTP/2 allows, in an order made up from a
//! seed: tiny and shrinking windows, padding, trailers, early responses, resets and GOAWAY.
//!
//! No message is changed, none looks whole unless it is, and no request is sent twice. Once the
//! peers calm down every stream ends, so no window has leaked.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use crate::codec::http2::frame::*;
use crate::engine::fault::live_fault;
use crate::io::simulated::executor::{self, Disorder, elapsed};
use crate::io::simulated::network::Listener;
use crate::io::{now, sleep_until, spawn, until};
use crate::memory::budget::Pressure;
use crate::simulation::peer::Peer;
use crate::simulation::wire::http2::{FramePeer, Received};
use crate::simulation::world::{self, PROXY, UPSTREAM, World};

const STEP: Duration = Duration::from_millis(1);
const CALM_FROM: Duration = Duration::from_millis(120);
const FAULTS: [&str; 5] = [
    "kind = 'latency'\ndelay = '20ms'\ndirection = 'request'\nshare = 0.3",
    "kind = 'latency'\ndelay = '20ms'\nshare = 0.3",
    "kind = 'drop_answer'\nshare = 0.2",
    "kind = 'truncate'\nafter_bytes = 50\nshare = 0.2",
    "kind = 'error'\nshare = 0.2",
];

/// What all the peers of one run have seen.
#[derive(Default)]
struct Seen {
    requests_sent: Cell<u64>,
    requests_received: RefCell<BTreeSet<u32>>,
    whole_responses: Cell<u64>,
    upstream_connections: Cell<usize>,
}

struct Actor {
    peer: Peer,
    frames: FramePeer,
    is_client: bool,
    random: Rng,
    seen: Rc<Seen>,
    streams: BTreeMap<u32, Exchange>,
    last_id: u32,
    is_going_away: bool,
}

#[derive(Default)]
struct Exchange {
    /// The stream's id at the client, which decides its bodies.
    number: u32,
    has_sent_head: bool,
    sent_bytes: usize,
    has_sent_end: bool,
    /// The response is Brownout's own.
    is_local: bool,
    received: Vec<u8>,
    has_received_end: bool,
}

pub fn run_seed(seed: u64) -> u64 {
    let mut random = Rng::with_seed(seed);
    let ballast = (random.u8(..4) == 0).then(|| Pressure::Full.apply());
    let disorder =
        Disorder { splits_bytes: random.bool(), shuffles_tasks: true, ..Disorder::default() };
    let (world, seen) =
        (World::start("http2", "max_error_share = 1", seed, disorder), Rc::<Seen>::default());
    let (mut listener, upstream_seen, mut upstream_random) =
        (Listener::on(UPSTREAM), seen.clone(), random.fork());
    spawn(async move {
        loop {
            let peer = Peer::accept(&mut listener).await;
            spawn(Actor::new(peer, false, upstream_random.fork(), &upstream_seen).serve());
        }
    });
    let faults = (0..).zip(FAULTS).filter(|_| random.u8(..3) == 0);
    let faults = Vec::from_iter(faults.map(|(id, keys)| live_fault(id, keys, now() + CALM_FROM)));
    let report = executor::run(async {
        world.set_faults(&faults).await;
        let client = Actor::new(Peer::connect(PROXY), true, random.fork(), &seen).call();
        until(now() + Duration::from_secs(3), client).await.expect("a stream never ended");
        sleep_until(now() + Duration::from_secs(6)).await;
        world.report().await
    });
    assert_eq!(seen.upstream_connections.get(), 0, "a connection outlived its client");
    // A request that a GOAWAY turned away is logged, and not counted.
    let (counted, logged) = (report.client.counts.requests, report.records.len() as u64);
    assert!([seen.whole_responses.get(), counted, logged, seen.requests_sent.get()].is_sorted());
    drop((world, ballast));
    assert_eq!(world::tear_down(), 0, "bytes are still charged to the memory budget");
    seen.whole_responses.get()
}

fn body(number: u32, is_request: bool) -> Vec<u8> {
    let mut random = Rng::with_seed(u64::from(number) << 1 | u64::from(is_request));
    let length = random.choice([0, 1, 100, 100, 3_000, 3_000, 20_000, 150_000]).unwrap();
    let mut body = [number as u8, 1, 2, 3, 4, 5, 6].repeat(length / 7 + 1);
    body.truncate(length);
    body
}

impl Actor {
    fn new(peer: Peer, is_client: bool, mut random: Rng, seen: &Rc<Seen>) -> Self {
        let mut frames = FramePeer::default();
        frames.output.extend(if is_client { PREFACE } else { &[] });
        let max_streams = (MAX_CONCURRENT_STREAMS, random.choice([1, 3, 100]).unwrap());
        let table_size = (HEADER_TABLE_SIZE, random.choice([0, 4_096, 65_536]).unwrap());
        frames
            .settings(random.choice([0, 10, 65_535, 1 << 20]).unwrap(), &[max_streams, table_size]);
        let (seen, streams) = (seen.clone(), BTreeMap::new());
        Self { peer, frames, is_client, random, seen, streams, last_id: 0, is_going_away: false }
    }

    async fn call(mut self) {
        let leaves_early = self.random.u8(..5) == 0;
        while elapsed() < CALM_FROM || !(leaves_early || self.streams.is_empty()) {
            if elapsed() < CALM_FROM && self.random.u8(..6) == 0 {
                self.last_id = (self.last_id + 1) | 1;
                self.seen.requests_sent.update(|requests| requests + 1);
                self.streams
                    .insert(self.last_id, Exchange { number: self.last_id, ..Exchange::default() });
                self.send_next(self.last_id);
            }
            assert!(self.step().await, "the client's connection was ended");
        }
    }

    async fn serve(mut self) {
        self.seen.upstream_connections.update(|open| open + 1);
        if let Ok(preface) = self.peer.read_exact(PREFACE.len()).await {
            assert_eq!(preface, PREFACE);
            while self.step().await && (elapsed() >= CALM_FROM || self.random.u16(..300) > 0) {
                if elapsed() < CALM_FROM && self.random.u8(..150) == 0 && !self.is_going_away {
                    let payload = [self.last_id.to_be_bytes(), [0; 4]];
                    write_frame(&mut self.frames.output, GOAWAY, 0, 0, payload.as_flattened());
                    self.is_going_away = true;
                }
            }
        }
        self.seen.upstream_connections.update(|open| open - 1);
    }

    /// Acts, and then reads for a moment. Returns whether the connection is still open.
    async fn step(&mut self) -> bool {
        let is_calm = elapsed() >= CALM_FROM;
        for id in Vec::from_iter(self.streams.keys().copied()) {
            match self.random.u8(..100) {
                0 if !is_calm => {
                    write_frame(&mut self.frames.output, RST_STREAM, 0, id, &8u32.to_be_bytes());
                    self.streams.remove(&id);
                }
                ..20 => self.frames.grant(id, self.random.choice([1, 500, 30_000]).unwrap()),
                _ => self.send_next(id),
            }
        }
        match self.random.u8(..30) {
            0 if !is_calm => {
                self.frames.settings(self.random.choice([0, 100, 100_000]).unwrap(), &[])
            }
            ..10 => self.frames.grant(0, self.random.choice([1, 50_000]).unwrap()),
            _ => {}
        }
        let is_written = self.peer.write(&std::mem::take(&mut self.frames.output)).await.is_ok();
        let deadline = now() + STEP;
        while let Some(filled) = until(deadline, self.peer.fill()).await {
            if filled.is_err() {
                return false;
            }
        }
        while let Some((id, received)) = self.frames.receive(&mut self.peer.unread) {
            self.check(id, received);
        }
        self.streams.retain(|_, exchange| !(exchange.has_sent_end && exchange.has_received_end));
        is_written
    }

    fn send_next(&mut self, id: u32) {
        let exchange = self.streams.get_mut(&id).unwrap();
        let (body, number) = (body(exchange.number, self.is_client), exchange.number.to_string());
        let (rest, length) = (&body[exchange.sent_bytes..], body.len().to_string());
        if !std::mem::replace(&mut exchange.has_sent_head, true) {
            let request =
                [(":method", "POST"), (":scheme", "http"), (":authority", "a"), (":path", "/")];
            let mut fields =
                if self.is_client { request.to_vec() } else { vec![(":status", "200")] };
            if !self.is_client && self.random.u8(..10) == 0 {
                self.frames.headers(id, &[(":status", "103")], false);
            }
            fields.push(("number", &number));
            fields.extend(self.random.bool().then_some(("content-length", &*length)));
            exchange.has_sent_end = body.is_empty() && self.random.bool();
            self.frames.headers(id, &fields, exchange.has_sent_end);
        } else if !rest.is_empty() {
            exchange.sent_bytes +=
                self.frames.data(id, rest, self.random.choice([0, 0, 0, 200]).unwrap());
        } else if !std::mem::replace(&mut exchange.has_sent_end, true) {
            if self.random.bool() {
                self.frames.headers(id, &[("number", &number)], true);
            } else {
                write_data(&mut self.frames.output, id, &[], true);
            }
        }
    }

    fn check(&mut self, id: u32, received: Received) {
        if let Received::Headers { fields, .. } = &received
            && fields.contains_key(":method")
        {
            assert!(id > self.last_id, "streams must open in rising order");
            if self.is_going_away {
                return;
            }
            let number = fields["number"].parse().unwrap();
            assert!(
                self.seen.requests_received.borrow_mut().insert(number),
                "request {number} came twice"
            );
            self.streams.insert(id, Exchange { number, ..Exchange::default() });
            self.last_id = id;
        }
        let Some(exchange) = self.streams.get_mut(&id) else { return };
        let ends_stream = match received {
            Received::Headers { fields, ends_stream } => {
                match fields.get(":status").map(String::as_str) {
                    Some("103") => {}
                    Some("502" | "503") => exchange.is_local = true,
                    _ => assert_eq!(fields["number"], exchange.number.to_string()),
                }
                ends_stream
            }
            Received::Data { bytes, ends_stream } => {
                exchange.received.extend(bytes);
                ends_stream
            }
            Received::Reset | Received::GoAway => {
                (exchange.has_sent_end, exchange.has_received_end) = (true, true);
                false
            }
        };
        exchange.has_received_end |= ends_stream;
        if exchange.has_received_end && !exchange.is_local {
            let expected = body(exchange.number, !self.is_client);
            assert!(
                expected.starts_with(&exchange.received),
                "body {} was changed",
                exchange.number
            );
            assert!(
                !ends_stream || expected == exchange.received,
                "body {} looks whole",
                exchange.number
            );
            self.seen
                .whole_responses
                .update(|whole| whole + u64::from(ends_stream && self.is_client));
        }
    }
}
