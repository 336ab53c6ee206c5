//! Lets the contenders take turns at the same workload, and compares their CPU use round by round.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brownout_proxy::io::{now, sleep_until};

use crate::config::BenchConfig;
use crate::contender::{Contender, TrafficKind};
use crate::fixed_exchange::FixedExchange;
use crate::stats::{median, paired_ratio};
use crate::tools::LoadTool;
use crate::traffic::ClientGroup;

pub const SMALL_BODY_BYTES: usize = 100;
pub const WARM_UP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Workload {
    pub connections: usize,
    pub body_bytes: usize,
    /// Without one, the benchmark is its own client.
    pub tool: Option<LoadTool>,
}

pub const SMALL_REQUESTS: Workload =
    Workload { connections: 64, body_bytes: SMALL_BODY_BYTES, tool: None };
pub const WRK_REQUESTS: Workload = Workload { tool: Some(LoadTool::Wrk), ..SMALL_REQUESTS };

impl Workload {
    pub const fn h2load(is_grpc: bool) -> Self {
        Self { connections: 8, tool: Some(LoadTool::H2load { is_grpc }), ..SMALL_REQUESTS }
    }

    pub const fn iperf3(flags: &'static [&'static str]) -> Self {
        Self { connections: 1, body_bytes: usize::MAX, tool: Some(LoadTool::Iperf3(flags)) }
    }

    /// Turns a count of requests, or of bytes, into what seconds of CPU are divided by.
    fn units(self, count: f64) -> f64 {
        if self.body_bytes == SMALL_BODY_BYTES {
            count / 1e6
        } else {
            count / f64::from(1 << 30) / 1e3
        }
    }
}

/// One contender's rounds.
#[derive(Default)]
struct RoundResults {
    /// Each cost is in microseconds per request, or for large bodies in milliseconds per GiB.
    costs: Vec<f64>,
    busy: Vec<f64>,
}

/// Compares the first contender's cost with the second's. The details compare it with any others.
pub async fn compare(
    bench: &BenchConfig,
    contenders: &[Contender],
    mode: TrafficKind,
    workload: Workload,
    rounds: usize,
) -> Result<(String, String)> {
    let mut all: Vec<RoundResults> = contenders.iter().map(|_| RoundResults::default()).collect();
    let rounds = if workload.tool.is_some() { rounds.div_ceil(2) } else { rounds };
    for round in 0..rounds {
        for index in (0..contenders.len()).map(|offset| (offset + round) % contenders.len()) {
            let (cost, busy) =
                measure_round(&contenders[index], mode, workload, bench.round_length)
                    .await
                    .context(contenders[index].name)?;
            all[index].costs.push(cost);
            all[index].busy.push(busy);
        }
    }
    let describe = |(contender, rounds): (&Contender, &RoundResults)| {
        let (name, cost, busy) =
            (contender.name, median(&rounds.costs), median(&rounds.busy) * 100.0);
        if workload.body_bytes == SMALL_BODY_BYTES {
            format!("{name} {cost:.2} µs ({busy:.0}% busy)")
        } else {
            format!("{name} {cost:.0} ms/GiB ({busy:.0}% busy)")
        }
    };
    let mut details = contenders.iter().zip(&all).map(describe).collect::<Vec<_>>().join(", ");
    for (other, rounds) in contenders.iter().zip(&all).skip(2) {
        details += &format!("; {} of {}", paired_ratio(&all[0].costs, &rounds.costs), other.name);
    }
    Ok((paired_ratio(&all[0].costs, &all[1].costs), details))
}

/// Returns the cost, and the share of its core that the contender used.
pub async fn measure_round(
    contender: &Contender,
    mode: TrafficKind,
    workload: Workload,
    length: Duration,
) -> Result<(f64, f64)> {
    let (connections, address) =
        (workload.connections * contender.connection_multiplier, contender.address);
    if let Some(tool) = workload.tool {
        let (cpu_before, started) = (contender.cpu()?, now());
        let count = tool.run(address, connections).await?;
        let cpu = (contender.cpu()? - cpu_before).as_secs_f64();
        ensure!(count > 0.0, "nothing was answered");
        return Ok((cpu / workload.units(count), cpu / now().since(started).as_secs_f64()));
    }
    let clients = match mode {
        _ if let Some(exchange) = FixedExchange::of(mode) => {
            ClientGroup::start(connections, |clients| exchange.clone().call(clients, address))
        }
        TrafficKind::HttpFresh => {
            ClientGroup::start(connections, |clients| clients.fetch_on_new_connections(address))
        }
        TrafficKind::Https => {
            ClientGroup::start(connections, |clients| clients.fetch_over_tls(address))
        }
        _ => ClientGroup::start(connections, |clients| clients.fetch_from(contender.any_address())),
    };
    sleep_until(now() + WARM_UP).await;
    // Handshakes can outlast the warm-up, and are not part of a request's cost.
    let deadline = now() + 100 * WARM_UP;
    while clients.pending_handshakes.get() > 0 && now() < deadline {
        sleep_until(now() + WARM_UP).await;
    }
    let (cpu_before, started) = (contender.cpu()?, now());
    clients.requests.set(0);
    clients.body_bytes.set(0);
    sleep_until(started + length).await;
    let cpu = (contender.cpu()? - cpu_before).as_secs_f64();
    let elapsed = now().since(started).as_secs_f64();
    let is_small = workload.body_bytes == SMALL_BODY_BYTES;
    let units =
        workload.units(if is_small { &clients.requests } else { &clients.body_bytes }.get() as f64);
    clients.stop().await?;
    ensure!(units > 0.0, "nothing was answered");
    Ok((cpu / units, cpu / elapsed))
}
