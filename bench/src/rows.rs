//! What is measured, and how.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brownout_proxy::io::{now, sleep_until, until};

use crate::contender::{Contender, Mode};
use crate::script::Script;
use crate::stats::{median, paired_ratio, quantile};
use crate::traffic::{Client, Crowd, origin};
use crate::{Bench, frames, generator, latency};

const SMALL: usize = 100;
const WARM_UP: Duration = Duration::from_millis(100);
const IDLE_CONNECTIONS: usize = 5_000;
const DELAY: Duration = Duration::from_millis(10);
const TIMED_REQUESTS: usize = 300;
const ROW_PATIENCE: Duration = Duration::from_secs(60);

pub struct Row {
    pub name: &'static str,
    target: &'static str,
    mode: Mode,
    method: Method,
}

enum Method {
    /// CPU against the cheaper peer.
    Cpu(Work),
    /// CPU with a live fault that matches nothing, against none.
    IdleFault,
    /// CPU with findings sought, against the same run without.
    Findings,
    IdleMemory,
    Overshoot,
    AddedLatency,
    LoadedOvershoot,
    GeneratorCpu,
    GeneratorSteadiness,
}

#[derive(Clone, Copy)]
struct Work {
    connections: usize,
    body_bytes: usize,
}

const MULTIPLEXED: Work = Work { connections: 8, body_bytes: SMALL };
const MANY_SMALL: Work = Work { connections: 64, body_bytes: SMALL };

pub const ALL: [Row; 21] = [
    Row { name: "http-small", target: "0.55", mode: Mode::Http, method: Method::Cpu(MANY_SMALL) },
    Row { name: "https-small", target: "0.70", mode: Mode::Https, method: Method::Cpu(MANY_SMALL) },
    Row {
        name: "http2-small",
        target: "0.90",
        mode: Mode::Http2,
        method: Method::Cpu(MULTIPLEXED),
    },
    Row { name: "grpc-small", target: "0.90", mode: Mode::Grpc, method: Method::Cpu(MULTIPLEXED) },
    Row { name: "tcp-small", target: "0.72", mode: Mode::Tcp, method: Method::Cpu(MANY_SMALL) },
    Row {
        name: "tcp-bulk",
        target: "0.90",
        mode: Mode::TcpBulk,
        method: Method::Cpu(Work { connections: 4, body_bytes: 64 << 20 }),
    },
    Row {
        name: "http-bulk",
        target: "0.90",
        mode: Mode::HttpBulk,
        method: Method::Cpu(Work { connections: 4, body_bytes: 1 << 20 }),
    },
    Row { name: "redis-small", target: "1.00", mode: Mode::Redis, method: Method::Cpu(MANY_SMALL) },
    Row {
        name: "postgres-small",
        target: "1.00",
        mode: Mode::Postgres,
        method: Method::Cpu(MANY_SMALL),
    },
    Row { name: "http-findings", target: "1.10", mode: Mode::HttpWrites, method: Method::Findings },
    Row { name: "redis-findings", target: "1.10", mode: Mode::Redis, method: Method::Findings },
    Row { name: "unmatched-fault", target: "1.03", mode: Mode::Http, method: Method::IdleFault },
    Row { name: "tcp-idle", target: "1 KiB", mode: Mode::Tcp, method: Method::IdleMemory },
    Row { name: "http-idle", target: "3 KiB", mode: Mode::Http, method: Method::IdleMemory },
    Row { name: "tcp-delay", target: "200 µs", mode: Mode::Tcp, method: Method::Overshoot },
    Row { name: "http-delay", target: "200 µs", mode: Mode::Http, method: Method::Overshoot },
    Row {
        name: "http-connections",
        target: "0.90",
        mode: Mode::HttpFresh,
        method: Method::Cpu(MANY_SMALL),
    },
    Row {
        name: "added-latency",
        target: "below the peers'",
        mode: Mode::Http,
        method: Method::AddedLatency,
    },
    Row {
        name: "loaded-delay",
        target: "500 µs",
        mode: Mode::Http,
        method: Method::LoadedOvershoot,
    },
    Row { name: "load-cpu", target: "over 1.30", mode: Mode::Http, method: Method::GeneratorCpu },
    Row { name: "load-50k", target: "1%", mode: Mode::Http, method: Method::GeneratorSteadiness },
];

/// One contender's rounds.
#[derive(Default)]
struct Rounds {
    /// Microseconds a request, or for large bodies milliseconds a GiB.
    costs: Vec<f64>,
    busy: Vec<f64>,
}

impl Row {
    /// A line of a Markdown table.
    pub async fn measure(&self, bench: &Bench) -> Result<String> {
        let (result, details) = match self.method {
            Method::Cpu(work) => {
                let contenders = self.everyone(bench, self.origin(work)?)?;
                compare(bench, &contenders, self.mode, work, bench.rounds).await?
            }
            Method::IdleFault => {
                let (origin, fault) = (origin(SMALL)?, self.unmatched_fault(false));
                let [with, without] = [Some(&*fault), None]
                    .map(|fault| Contender::brownout(bench, self.mode, origin, fault));
                // A difference of a few percent needs more rounds to show.
                compare(bench, &[with?, without?], self.mode, MANY_SMALL, bench.rounds * 2).await?
            }
            Method::Findings => {
                let origin = self.origin(MANY_SMALL)?;
                let start = |name, is_enabled| {
                    let mut contender = Contender::brownout(
                        bench,
                        self.mode,
                        origin,
                        Some(&self.unmatched_fault(is_enabled)),
                    )?;
                    contender.name = name;
                    anyhow::Ok(contender)
                };
                let both = [start("with findings", true)?, start("without", false)?];
                compare(bench, &both, self.mode, MANY_SMALL, bench.rounds * 2).await?
            }
            Method::GeneratorCpu => generator::against_wrk(bench).await?,
            Method::GeneratorSteadiness => generator::steadiness(bench).await?,
            Method::AddedLatency => {
                let origin = origin(SMALL)?;
                latency::added(bench, &self.everyone(bench, origin)?, origin).await?
            }
            Method::LoadedOvershoot => latency::overshoot(bench).await?,
            Method::IdleMemory => self.idle_memory(bench).await?,
            Method::Overshoot => until(now() + ROW_PATIENCE, self.overshoot(bench))
                .await
                .context("a request hung")??,
        };
        Ok(format!("| {} | {result} | {} | {details} |", self.name, self.target))
    }

    fn origin(&self, work: Work) -> Result<SocketAddr> {
        match (Script::of(self.mode), self.mode) {
            (Some(script), _) => script.origin(),
            (None, Mode::Http2 | Mode::Grpc) => frames::origin(self.mode == Mode::Grpc),
            (None, _) => origin(work.body_bytes),
        }
    }

    fn unmatched_fault(&self, seeks_findings: bool) -> String {
        let matcher =
            if self.mode == Mode::Redis { "command = 'NEVER'" } else { "path_prefix = '/never'" };
        format!(
            "kind = 'error'\nshare = 0.5\nmatch.{matcher}\n[findings]\nenabled = {seeks_findings}"
        )
    }

    fn everyone(&self, bench: &Bench, origin: SocketAddr) -> Result<Vec<Contender>> {
        let mut all = vec![
            Contender::brownout(bench, self.mode, origin, None)?,
            Contender::haproxy(bench, self.mode, origin)?,
        ];
        if matches!(
            self.mode,
            Mode::Tcp | Mode::TcpBulk | Mode::Http | Mode::HttpBulk | Mode::HttpFresh
        ) {
            all.push(Contender::nginx(bench, self.mode, origin)?);
        }
        Ok(all)
    }

    /// The growth in resident memory for each connection that has made one request.
    async fn idle_memory(&self, bench: &Bench) -> Result<(String, String)> {
        let mut sizes = Vec::new();
        for contender in self.everyone(bench, origin(SMALL)?)? {
            // Buffers that all connections share are first touched here, and are no connection's cost.
            round_trips(contender.address).await?;
            let (before, mut clients) = (contender.resident_kib()?, Vec::new());
            let open = async {
                for _ in 0..IDLE_CONNECTIONS {
                    let mut client = Client::connect(contender.address).await?;
                    client.fetch(drop).await?;
                    clients.push(client);
                }
                anyhow::Ok(())
            };
            until(now() + ROW_PATIENCE, open).await.context("a request hung")??;
            sizes.push((
                contender.name,
                (contender.resident_kib()? - before) / IDLE_CONNECTIONS as f64,
            ));
            drop((clients, contender));
            // The origin needs a moment to close its ends.
            sleep_until(now() + WARM_UP).await;
        }
        let peers: Vec<_> =
            sizes[1..].iter().map(|(name, kib)| format!("{name} {kib:.2} KiB")).collect();
        Ok((format!("{:.2} KiB", sizes[0].1), peers.join(", ")))
    }

    /// A round trip under a delay, less the delay and less a round trip with no fault.
    async fn overshoot(&self, bench: &Bench) -> Result<(String, String)> {
        let (origin, fault) =
            (origin(SMALL)?, format!("kind = 'latency'\ndelay = '{}ms'", DELAY.as_millis()));
        let direct = median(&round_trips(origin).await?);
        let plain = median(
            &round_trips(Contender::brownout(bench, self.mode, origin, None)?.address).await?,
        );
        let delayed =
            round_trips(Contender::brownout(bench, self.mode, origin, Some(&fault))?.address)
                .await?;
        let over = |at| quantile(&delayed, at) - plain - DELAY.as_micros() as f64;
        let details = format!(
            "p99 {:.0} µs; a round trip takes {direct:.0} µs direct, {plain:.0} µs with no fault",
            over(0.99)
        );
        Ok((format!("{:.0} µs", over(0.5)), details))
    }
}

/// The first contender's cost against the cheapest of the others.
async fn compare(
    bench: &Bench,
    contenders: &[Contender],
    mode: Mode,
    work: Work,
    rounds: usize,
) -> Result<(String, String)> {
    let mut all: Vec<Rounds> = contenders.iter().map(|_| Rounds::default()).collect();
    for round in 0..rounds {
        for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            let (cost, busy) = take_turn(&contenders[index], mode, work, bench.turn)
                .await
                .context(contenders[index].name)?;
            all[index].costs.push(cost);
            all[index].busy.push(busy);
        }
    }
    let cheapest = all[1..]
        .iter()
        .min_by(|a, b| median(&a.costs).total_cmp(&median(&b.costs)))
        .context("no peer")?;
    let describe = |(contender, rounds): (&Contender, &Rounds)| {
        let (name, cost, busy) =
            (contender.name, median(&rounds.costs), median(&rounds.busy) * 100.0);
        if work.body_bytes == SMALL {
            format!("{name} {cost:.2} µs ({busy:.0}% busy)")
        } else {
            format!("{name} {cost:.0} ms/GiB ({busy:.0}% busy)")
        }
    };
    let details: Vec<String> = contenders.iter().zip(&all).map(describe).collect();
    Ok((paired_ratio(&all[0].costs, &cheapest.costs), details.join(", ")))
}

/// The cost, and the share of its core that the contender used.
async fn take_turn(
    contender: &Contender,
    mode: Mode,
    work: Work,
    length: Duration,
) -> Result<(f64, f64)> {
    let (connections, address) = (work.connections, contender.address);
    let crowd = match mode {
        _ if let Some(script) = Script::of(mode) => {
            Crowd::start(connections, |crowd| script.clone().call(crowd, address))
        }
        Mode::Http2 | Mode::Grpc => {
            Crowd::start(connections, |crowd| frames::call(crowd, address, mode == Mode::Grpc))
        }
        Mode::HttpFresh => Crowd::start(connections, |crowd| crowd.fetch_afresh(address)),
        Mode::Https => Crowd::start(connections, |crowd| crowd.fetch_securely(address)),
        _ => Crowd::start(connections, |crowd| crowd.fetch_from(address)),
    };
    sleep_until(now() + WARM_UP).await;
    let (cpu_before, started) = (contender.cpu()?, now());
    crowd.requests.set(0);
    crowd.body_bytes.set(0);
    sleep_until(started + length).await;
    let (cpu, elapsed) =
        ((contender.cpu()? - cpu_before).as_secs_f64(), now().since(started).as_secs_f64());
    let units = match work.body_bytes {
        SMALL => crowd.requests.get() as f64 / 1e6,
        _ => crowd.body_bytes.get() as f64 / f64::from(1 << 30) / 1e3,
    };
    crowd.stop().await?;
    ensure!(units > 0.0, "nothing was answered");
    Ok((cpu / units, cpu / elapsed))
}

/// In microseconds, one request at a time.
async fn round_trips(address: SocketAddr) -> Result<Vec<f64>> {
    let (mut client, mut times) = (Client::connect(address).await?, Vec::new());
    for _ in 0..TIMED_REQUESTS {
        let sent = now();
        client.fetch(drop).await?;
        times.push(now().since(sent).as_secs_f64() * 1e6);
    }
    Ok(times)
}
