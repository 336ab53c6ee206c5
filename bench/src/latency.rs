//! Measures the latency that a proxy adds under a steady load.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use brownout_proxy::io::{now, sleep_until};

use crate::config::BenchConfig;
use crate::contender::{Contender, TrafficKind};
use crate::stats::{median, paired_ratio, quantile};
use crate::traffic::{Client, ClientGroup, origin};

/// This is about half of what the slowest contender can carry on one core.
const MODERATE_RATE: f64 = 30_000.0;
const CONNECTIONS: usize = 64;
const WARM_UP: Duration = Duration::from_millis(200);

pub async fn added_latency(
    bench: &BenchConfig,
    contenders: &[Contender],
    origin: SocketAddr,
) -> Result<(String, String)> {
    let addresses: Vec<_> =
        contenders.iter().map(|contender| contender.address).chain([origin]).collect();
    let figures = measure_in_rounds(bench, &addresses).await?;
    let direct = figures[contenders.len()];
    let added =
        |[p50, p99]: [f64; 2]| format!("{:.0} and {:.0} µs", p50 - direct[0], p99 - direct[1]);
    let mut peers = Vec::new();
    for (peer, figures) in contenders.iter().zip(&figures).skip(1) {
        peers.push(format!("{} {}", peer.name, added(*figures)));
    }
    Ok((
        added(figures[0]),
        format!("p50 and p99 at {MODERATE_RATE} a second; {}", peers.join(", ")),
    ))
}

/// The result is the ratio of the two builds' p99.
pub async fn latency_of_builds(builds: [&BenchConfig; 2]) -> Result<(String, String)> {
    let origin = origin(100)?;
    let [ours, theirs] =
        builds.map(|build| Contender::brownout(build, TrafficKind::Http, origin, None));
    let (ours, theirs) = (ours?, theirs?);
    let rounds = take_turns(builds[0], &[ours.address, theirs.address]).await?;
    let ([our_p50s, our_p99s], [their_p50s, their_p99s]) = (&rounds[0], &rounds[1]);
    let details = format!(
        "p99 {:.0} against {:.0} µs; p50 {:.0} against {:.0} µs, a ratio of {}",
        median(our_p99s),
        median(their_p99s),
        median(our_p50s),
        median(their_p50s),
        paired_ratio(our_p50s, their_p50s)
    );
    Ok((paired_ratio(our_p99s, their_p99s), details))
}

/// Returns each address's p50 and p99 in microseconds, as medians over the rounds.
async fn measure_in_rounds(bench: &BenchConfig, addresses: &[SocketAddr]) -> Result<Vec<[f64; 2]>> {
    let rounds = take_turns(bench, addresses).await?;
    Ok(rounds.iter().map(|figures| figures.each_ref().map(|values| median(values))).collect())
}

/// Returns each address's p50 and p99 of every round, in microseconds.
async fn take_turns(bench: &BenchConfig, addresses: &[SocketAddr]) -> Result<Vec<[Vec<f64>; 2]>> {
    let mut rounds = vec![[Vec::new(), Vec::new()]; addresses.len()];
    for round in 0..bench.rounds {
        // Each round starts with the next address, so that none always goes first.
        for index in (0..addresses.len()).map(|offset| (offset + round) % addresses.len()) {
            let times = round_trips(addresses[index], bench.round_length).await?;
            let [p50s, p99s] = &mut rounds[index];
            p50s.push(median(&times));
            p99s.push(quantile(&times, 0.99));
        }
    }
    Ok(rounds)
}

/// Each connection sends at even intervals, from a random start.
async fn round_trips(address: SocketAddr, length: Duration) -> Result<Vec<f64>> {
    let times = Rc::new(RefCell::new(Vec::new()));
    let counts_from = now() + WARM_UP;
    let gap = Duration::from_secs_f64(CONNECTIONS as f64 / MODERATE_RATE);
    let clients = ClientGroup::start(CONNECTIONS, |clients| {
        let times = times.clone();
        async move {
            let mut client = Client::connect(address).await?;
            let mut due = now() + gap.mul_f64(fastrand::f64());
            while clients.should_continue() {
                sleep_until(due).await;
                let sent = now();
                client.fetch(drop).await?;
                if sent >= counts_from {
                    times.borrow_mut().push(now().since(sent).as_secs_f64() * 1e6);
                }
                due = due + gap;
            }
            Ok(())
        }
    });
    sleep_until(counts_from + length).await;
    clients.stop().await?;
    Ok(times.take())
}
