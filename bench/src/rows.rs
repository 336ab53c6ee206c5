//! The rows of the benchmark table, and how each one is measured.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use brownout_proxy::io::{now, sleep_until, until};

use crate::config::BenchConfig;
use crate::contender::{Contender, Deployment, TrafficKind};
use crate::fixed_exchange::FixedExchange;
use crate::process::ChildGuard;
use crate::rounds::{SMALL_BODY_BYTES, SMALL_REQUESTS, WARM_UP, WRK_REQUESTS, Workload, compare};
use crate::stats::{median, quantile};
use crate::tools::{LoadTool, start_iperf3_server};
use crate::traffic::{Client, origin};
use crate::{capture, closed_loop, delay_error, generator, http2, latency, routed, scale, stalled};

const IDLE_CONNECTIONS: usize = 5_000;
const DELAY: Duration = Duration::from_millis(10);
const TIMED_REQUESTS: usize = 300;
const ROW_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Row {
    pub name: &'static str,
    pub target: &'static str,
    mode: TrafficKind,
    measurement: Measurement,
}

enum Measurement {
    /// Compares CPU use with the other proxies.
    Cpu(Workload),
    /// Compares CPU use with and without a live fault that matches nothing.
    UnmatchedFault,
    /// Compares CPU use with and without findings. Until a fault hits, only a sample of the calls
    /// is read.
    Findings {
        is_hit: bool,
    },
    IdleMemory,
    /// Measures peak memory while thousands of bodies cannot be passed on.
    StalledMemory,
    Overshoot,
    AddedLatency,
    LoadedOvershoot,
    GeneratorCpu,
    GeneratorSteadiness,
    RedisLoad,
    PostgresLoad,
    JourneyCost,
    /// Compares CPU use with HAProxy while both route and balance.
    Routed,
    /// Compares CPU use in this deployment with the plain one.
    Scale(Deployment),
    /// Compares CPU use late in a long run with that in a new run.
    LongRun,
    /// Compares the time for each connection with and without capture.
    CaptureCost,
}

pub const ALL: [Row; 40] = [
    Row {
        name: "http-small",
        target: "0.62",
        mode: TrafficKind::Http,
        measurement: Measurement::Cpu(WRK_REQUESTS),
    },
    Row {
        name: "http-routed",
        target: "0.70",
        mode: TrafficKind::Http,
        measurement: Measurement::Routed,
    },
    Row {
        name: "https-small",
        target: "0.70",
        mode: TrafficKind::Https,
        measurement: Measurement::Cpu(SMALL_REQUESTS),
    },
    Row {
        name: "http2-small",
        target: "0.55",
        mode: TrafficKind::Http2,
        measurement: Measurement::Cpu(Workload::h2load(false)),
    },
    Row {
        name: "grpc-small",
        target: "0.45",
        mode: TrafficKind::Grpc,
        measurement: Measurement::Cpu(Workload::h2load(true)),
    },
    Row {
        name: "tcp-small",
        target: "0.82",
        mode: TrafficKind::Tcp,
        measurement: Measurement::Cpu(WRK_REQUESTS),
    },
    Row {
        name: "tcp-upload",
        target: "0.95",
        mode: TrafficKind::TcpBulk,
        measurement: Measurement::Cpu(Workload::iperf3(&[])),
    },
    Row {
        name: "tcp-download",
        target: "0.95",
        mode: TrafficKind::TcpBulk,
        measurement: Measurement::Cpu(Workload::iperf3(&["--reverse"])),
    },
    Row {
        name: "tcp-duplex",
        target: "0.95",
        mode: TrafficKind::TcpBulk,
        measurement: Measurement::Cpu(Workload::iperf3(&["--bidir"])),
    },
    Row {
        name: "tcp-bulk",
        target: "0.90",
        mode: TrafficKind::TcpBulk,
        measurement: Measurement::Cpu(Workload::iperf3(&["--reverse", "--parallel", "4"])),
    },
    Row {
        name: "http-bulk",
        target: "0.90",
        mode: TrafficKind::HttpBulk,
        measurement: Measurement::Cpu(Workload { connections: 4, body_bytes: 1 << 20, tool: None }),
    },
    Row {
        name: "redis-small",
        target: "1.00",
        mode: TrafficKind::Redis,
        measurement: Measurement::Cpu(SMALL_REQUESTS),
    },
    Row {
        name: "postgres-small",
        target: "1.00",
        mode: TrafficKind::Postgres,
        measurement: Measurement::Cpu(SMALL_REQUESTS),
    },
    Row {
        name: "mysql-small",
        target: "1.00",
        mode: TrafficKind::Mysql,
        measurement: Measurement::Cpu(SMALL_REQUESTS),
    },
    Row {
        name: "amqp-small",
        target: "1.00",
        mode: TrafficKind::Amqp,
        measurement: Measurement::Cpu(SMALL_REQUESTS),
    },
    Row {
        name: "kafka-small",
        target: "1.00",
        mode: TrafficKind::Kafka,
        measurement: Measurement::Cpu(SMALL_REQUESTS),
    },
    Row {
        name: "mongodb-small",
        target: "1.00",
        mode: TrafficKind::Mongodb,
        measurement: Measurement::Cpu(SMALL_REQUESTS),
    },
    Row {
        name: "http-findings",
        target: "1.20",
        mode: TrafficKind::HttpWrites,
        measurement: Measurement::Findings { is_hit: false },
    },
    Row {
        name: "redis-findings",
        target: "1.20",
        mode: TrafficKind::Redis,
        measurement: Measurement::Findings { is_hit: false },
    },
    Row {
        name: "http-findings-hit",
        target: "1.20",
        mode: TrafficKind::HttpWrites,
        measurement: Measurement::Findings { is_hit: true },
    },
    Row {
        name: "redis-findings-hit",
        target: "1.20",
        mode: TrafficKind::Redis,
        measurement: Measurement::Findings { is_hit: true },
    },
    Row {
        name: "unmatched-fault",
        target: "1.03",
        mode: TrafficKind::Http,
        measurement: Measurement::UnmatchedFault,
    },
    Row {
        name: "tcp-idle",
        target: "1 KiB",
        mode: TrafficKind::Tcp,
        measurement: Measurement::IdleMemory,
    },
    Row {
        name: "http-idle",
        target: "1 KiB",
        mode: TrafficKind::Http,
        measurement: Measurement::IdleMemory,
    },
    Row {
        name: "stalled-memory",
        target: "400 MiB",
        mode: TrafficKind::Http,
        measurement: Measurement::StalledMemory,
    },
    Row {
        name: "tcp-delay",
        target: "200 µs",
        mode: TrafficKind::Tcp,
        measurement: Measurement::Overshoot,
    },
    Row {
        name: "http-delay",
        target: "200 µs",
        mode: TrafficKind::Http,
        measurement: Measurement::Overshoot,
    },
    Row {
        name: "http-connections",
        target: "0.90",
        mode: TrafficKind::HttpFresh,
        measurement: Measurement::Cpu(SMALL_REQUESTS),
    },
    Row {
        name: "added-latency",
        target: "below the peers'",
        mode: TrafficKind::Http,
        measurement: Measurement::AddedLatency,
    },
    Row {
        name: "loaded-delay",
        target: "500 µs",
        mode: TrafficKind::Http,
        measurement: Measurement::LoadedOvershoot,
    },
    Row {
        name: "load-cpu",
        target: "over 1.30",
        mode: TrafficKind::Http,
        measurement: Measurement::GeneratorCpu,
    },
    Row {
        name: "load-redis",
        target: "over 1.00",
        mode: TrafficKind::Redis,
        measurement: Measurement::RedisLoad,
    },
    Row {
        name: "load-postgres",
        target: "over 1.00",
        mode: TrafficKind::Postgres,
        measurement: Measurement::PostgresLoad,
    },
    Row {
        name: "load-journey",
        target: "1.30",
        mode: TrafficKind::Http,
        measurement: Measurement::JourneyCost,
    },
    Row {
        name: "load-50k",
        target: "1%",
        mode: TrafficKind::Http,
        measurement: Measurement::GeneratorSteadiness,
    },
    Row {
        name: "two-shards",
        target: "1.10",
        mode: TrafficKind::Http,
        measurement: Measurement::Scale(Deployment { shards: 2, ..Deployment::PLAIN }),
    },
    Row {
        name: "tenfold-connections",
        target: "1.00",
        mode: TrafficKind::Http,
        measurement: Measurement::Scale(Deployment {
            connection_multiplier: 10,
            ..Deployment::PLAIN
        }),
    },
    Row {
        name: "tenfold-proxies",
        target: "1.00",
        mode: TrafficKind::Http,
        measurement: Measurement::Scale(Deployment { proxies: 10, ..Deployment::PLAIN }),
    },
    Row {
        name: "tenfold-run",
        target: "1.00",
        mode: TrafficKind::HttpWrites,
        measurement: Measurement::LongRun,
    },
    Row {
        name: "capture",
        target: "none",
        mode: TrafficKind::HttpFresh,
        measurement: Measurement::CaptureCost,
    },
];

impl Row {
    /// Returns the result and its details.
    pub async fn measure(&self, bench: &BenchConfig) -> Result<(String, String)> {
        Ok(match self.measurement {
            Measurement::Cpu(workload) => {
                let (origin, _server) = self.origin(workload)?;
                let mut contenders = self.all_contenders(bench, origin)?;
                if let Some(LoadTool::Wrk) = workload.tool {
                    contenders.push(Contender::floor(bench, origin)?);
                }
                compare(bench, &contenders, self.mode, workload, bench.rounds).await?
            }
            Measurement::UnmatchedFault => {
                let (origin, fault) = (origin(SMALL_BODY_BYTES)?, self.unmatched_fault(false));
                let [with, without] = [Some(&*fault), None]
                    .map(|fault| Contender::brownout(bench, self.mode, origin, fault));
                // A difference of a few percent needs more rounds to show.
                compare(bench, &[with?, without?], self.mode, SMALL_REQUESTS, bench.rounds * 2)
                    .await?
            }
            Measurement::Findings { is_hit } => {
                let (origin, _) = self.origin(SMALL_REQUESTS)?;
                let start = |name, is_enabled| {
                    let fault = if is_hit {
                        rare_delay(is_enabled)
                    } else {
                        self.unmatched_fault(is_enabled)
                    };
                    anyhow::Ok(
                        Contender::brownout(bench, self.mode, origin, Some(&fault))?.named(name),
                    )
                };
                let both = [start("with findings", true)?, start("without", false)?];
                compare(bench, &both, self.mode, SMALL_REQUESTS, bench.rounds * 2).await?
            }
            Measurement::Scale(deployment) => scale::against_plain(bench, deployment).await?,
            Measurement::LongRun => {
                let (origin, fault) = (self.origin(SMALL_REQUESTS)?.0, self.unmatched_fault(true));
                scale::against_new_run(bench, self.mode, origin, &fault).await?
            }
            Measurement::CaptureCost => capture::connection_cost(bench).await?,
            Measurement::Routed => routed::against_haproxy(bench).await?,
            Measurement::RedisLoad => closed_loop::against_redis_benchmark(bench).await?,
            Measurement::PostgresLoad => closed_loop::against_pgbench(bench).await?,
            Measurement::JourneyCost => closed_loop::journey_cost(bench).await?,
            Measurement::GeneratorCpu => generator::against_wrk(bench).await?,
            Measurement::GeneratorSteadiness => generator::schedule_accuracy(bench).await?,
            Measurement::AddedLatency => {
                let origin = origin(SMALL_BODY_BYTES)?;
                latency::added_latency(bench, &self.all_contenders(bench, origin)?, origin).await?
            }
            Measurement::LoadedOvershoot => delay_error::measure(bench)?,
            Measurement::IdleMemory => self.idle_memory(bench).await?,
            Measurement::StalledMemory => stalled::peak_memory(bench).await?,
            Measurement::Overshoot => until(now() + ROW_TIMEOUT, self.overshoot(bench))
                .await
                .context("a request hung")??,
        })
    }

    /// Compares two builds. In a row about CPU or about latency under load they take turns, and the
    /// result is their ratio. Any other row is measured once for each.
    pub async fn compare_builds(
        &self,
        bench: &BenchConfig,
        baseline: &BenchConfig,
    ) -> Result<(String, String)> {
        let (workload, deployment, fault) = match self.measurement {
            Measurement::Cpu(workload) => (workload, Deployment::PLAIN, None),
            Measurement::Scale(deployment) => (SMALL_REQUESTS, deployment, None),
            Measurement::UnmatchedFault => {
                (SMALL_REQUESTS, Deployment::PLAIN, Some(self.unmatched_fault(false)))
            }
            Measurement::Findings { is_hit: true } => {
                (SMALL_REQUESTS, Deployment::PLAIN, Some(rare_delay(true)))
            }
            Measurement::Findings { is_hit: false } => {
                (SMALL_REQUESTS, Deployment::PLAIN, Some(self.unmatched_fault(true)))
            }
            Measurement::LongRun => {
                let (origin, fault) = (self.origin(SMALL_REQUESTS)?.0, self.unmatched_fault(true));
                return scale::long_runs_of_builds([bench, baseline], self.mode, origin, &fault)
                    .await;
            }
            Measurement::LoadedOvershoot => {
                return delay_error::compare_builds([bench, baseline]);
            }
            Measurement::AddedLatency => {
                return latency::latency_of_builds([bench, baseline]).await;
            }
            _ => {
                let (result, _) = self.measure(bench).await?;
                let (baseline_result, _) = self.measure(baseline).await?;
                return Ok((result, format!("the baseline has {baseline_result}")));
            }
        };
        let (origin, _server) = self.origin(workload)?;
        let start = |config| {
            Contender::brownout_in(deployment, config, self.mode, origin, fault.as_deref())
        };
        let both = [start(bench)?.named("this build"), start(baseline)?.named("baseline")];
        compare(bench, &both, self.mode, workload, bench.rounds).await
    }

    /// The origin's address, and its process if it has one of its own.
    fn origin(&self, workload: Workload) -> Result<(SocketAddr, Option<ChildGuard>)> {
        let address = match (FixedExchange::of(self.mode), workload.tool) {
            (Some(exchange), _) => exchange.origin(),
            (None, Some(LoadTool::Iperf3(_))) => {
                return start_iperf3_server().map(|(server, address)| (address, Some(server)));
            }
            (None, Some(LoadTool::H2load { is_grpc })) => http2::origin(is_grpc),
            (None, _) => origin(workload.body_bytes),
        };
        Ok((address?, None))
    }

    fn unmatched_fault(&self, seeks_findings: bool) -> String {
        let matcher = if self.mode == TrafficKind::Redis {
            "command = 'NEVER'"
        } else {
            "path_prefix = '/never'"
        };
        format!(
            "kind = 'error'\nshare = 0.5\nmatch.{matcher}\n[findings]\nenabled = {seeks_findings}"
        )
    }

    fn all_contenders(&self, bench: &BenchConfig, origin: SocketAddr) -> Result<Vec<Contender>> {
        let mut all = vec![
            Contender::brownout(bench, self.mode, origin, None)?,
            Contender::haproxy(bench, self.mode, origin)?,
        ];
        if matches!(
            self.mode,
            TrafficKind::Tcp
                | TrafficKind::TcpBulk
                | TrafficKind::Http
                | TrafficKind::HttpBulk
                | TrafficKind::HttpFresh
        ) {
            all.push(Contender::nginx(bench, self.mode, origin)?);
        }
        Ok(all)
    }

    /// Measures the growth in resident memory for each connection that has made one request.
    async fn idle_memory(&self, bench: &BenchConfig) -> Result<(String, String)> {
        let mut sizes = Vec::new();
        for contender in self.all_contenders(bench, origin(SMALL_BODY_BYTES)?)? {
            // This touches the buffers that all connections share, so that they are not counted
            // below.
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
            until(now() + ROW_TIMEOUT, open).await.context("a request hung")??;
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

    /// Measures how much longer a delayed round trip takes than the delay plus a normal round trip.
    async fn overshoot(&self, bench: &BenchConfig) -> Result<(String, String)> {
        let origin = origin(SMALL_BODY_BYTES)?;
        let fault = format!("kind = 'latency'\ndelay = '{}ms'", DELAY.as_millis());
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

/// A fault that hits often enough for every call to be read, but too rarely to slow the traffic.
fn rare_delay(seeks_findings: bool) -> String {
    format!(
        "kind = 'latency'\ndelay = '1ms'\nshare = 0.001\n[findings]\nenabled = {seeks_findings}"
    )
}

/// Times requests one at a time, in microseconds.
async fn round_trips(address: SocketAddr) -> Result<Vec<f64>> {
    let (mut client, mut times) = (Client::connect(address).await?, Vec::new());
    for _ in 0..TIMED_REQUESTS {
        let sent = now();
        client.fetch(drop).await?;
        times.push(now().since(sent).as_secs_f64() * 1e6);
    }
    Ok(times)
}
