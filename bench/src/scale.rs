//! Measures whether a request costs Brownout more with more shards, clients or proxies, or later in
//! a run.

use std::net::SocketAddr;

use anyhow::Result;

use crate::config::BenchConfig;
use crate::contender::{Contender, Deployment, TrafficKind};
use crate::rounds::{SMALL_BODY_BYTES, SMALL_REQUESTS, compare, measure_round};
use crate::traffic::origin;

pub async fn against_plain(
    bench: &BenchConfig,
    deployment: Deployment,
) -> Result<(String, String)> {
    let origin = origin(SMALL_BODY_BYTES)?;
    let [larger, plain] = [deployment, Deployment::PLAIN].map(|deployment| {
        Contender::brownout_in(deployment, bench, TrafficKind::Http, origin, None)
    });
    let (ratio, mut details) =
        measure(bench, TrafficKind::Http, [larger?.named("larger"), plain?.named("plain")]).await?;
    // Many sockets outgrow the processor's caches in any proxy, so HAProxy's ratio is shown for
    // scale.
    if deployment.connection_multiplier > 1 {
        let [larger, plain] = [0, 1].map(|_| Contender::haproxy(bench, TrafficKind::Http, origin));
        let mut both = [larger?, plain?];
        both[0].connection_multiplier = deployment.connection_multiplier;
        details +=
            &format!("; HAProxy's ratio is {}", measure(bench, TrafficKind::Http, both).await?.0);
    }
    Ok((ratio, details))
}

pub async fn against_new_run(
    bench: &BenchConfig,
    mode: TrafficKind,
    origin: SocketAddr,
    fault: &str,
) -> Result<(String, String)> {
    let old = start_long_run(bench, mode, origin, fault).await?.named("old");
    let new = Contender::brownout(bench, mode, origin, Some(fault))?.named("new");
    measure(bench, mode, [old, new]).await
}

pub async fn long_runs_of_builds(
    [bench, baseline]: [&BenchConfig; 2],
    mode: TrafficKind,
    origin: SocketAddr,
    fault: &str,
) -> Result<(String, String)> {
    let ours = start_long_run(bench, mode, origin, fault).await?.named("this build");
    let theirs = start_long_run(baseline, mode, origin, fault).await?.named("baseline");
    measure(bench, mode, [ours, theirs]).await
}

/// Returns a run that has carried nine times as much traffic as a comparison will.
async fn start_long_run(
    bench: &BenchConfig,
    mode: TrafficKind,
    origin: SocketAddr,
    fault: &str,
) -> Result<Contender> {
    let run = Contender::brownout(bench, mode, origin, Some(fault))?;
    measure_round(&run, mode, SMALL_REQUESTS, bench.round_length * bench.rounds as u32 * 9).await?;
    Ok(run)
}

async fn measure(
    bench: &BenchConfig,
    mode: TrafficKind,
    both: [Contender; 2],
) -> Result<(String, String)> {
    let (ratio, details) = compare(bench, &both, mode, SMALL_REQUESTS, bench.rounds).await?;
    let [first, second] =
        [both[0].resident_kib()?, both[1].resident_kib()?].map(|kib| kib / 1024.0);
    Ok((ratio, format!("{details}; {first:.0} and {second:.0} MiB resident")))
}
