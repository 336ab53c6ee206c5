//! Brownout against itself: whether a request costs more with more shards, callers, proxies or time.

use std::net::SocketAddr;

use anyhow::Result;

use crate::Bench;
use crate::contender::{Contender, Layout, Mode};
use crate::traffic::origin;
use crate::turns::{MANY_SMALL, SMALL, compare, take_turn};

pub async fn against_plain(bench: &Bench, layout: Layout) -> Result<(String, String)> {
    let origin = origin(SMALL)?;
    let [larger, plain] = [layout, Layout::PLAIN]
        .map(|layout| Contender::brownout_in(layout, bench, Mode::Http, origin, None));
    let (ratio, mut details) =
        measure(bench, Mode::Http, [larger?.named("larger"), plain?.named("plain")]).await?;
    // The kernel's sockets outgrow the processor's caches whoever holds them.
    if layout.crowds > 1 {
        let [larger, plain] = [0, 1].map(|_| Contender::haproxy(bench, Mode::Http, origin));
        let mut both = [larger?, plain?];
        both[0].crowds = layout.crowds;
        details += &format!("; HAProxy's ratio is {}", measure(bench, Mode::Http, both).await?.0);
    }
    Ok((ratio, details))
}

/// The older run has carried nine times the traffic of the comparison before that begins.
pub async fn against_new(
    bench: &Bench,
    mode: Mode,
    origin: SocketAddr,
    fault: &str,
) -> Result<(String, String)> {
    let old = Contender::brownout(bench, mode, origin, Some(fault))?.named("old");
    take_turn(&old, mode, MANY_SMALL, bench.turn * bench.rounds as u32 * 9).await?;
    let new = Contender::brownout(bench, mode, origin, Some(fault))?.named("new");
    measure(bench, mode, [old, new]).await
}

async fn measure(bench: &Bench, mode: Mode, both: [Contender; 2]) -> Result<(String, String)> {
    let (ratio, details) = compare(bench, &both, mode, MANY_SMALL, bench.rounds).await?;
    let [first, second] =
        [both[0].resident_kib()?, both[1].resident_kib()?].map(|kib| kib / 1024.0);
    Ok((ratio, format!("{details}; {first:.0} and {second:.0} MiB resident")))
}
