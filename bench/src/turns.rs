//! Contenders take turns at the same work, and their CPU is compared round by round.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brownout_proxy::io::{now, sleep_until};

use crate::contender::{Contender, Mode};
use crate::script::Script;
use crate::stats::{median, paired_ratio};
use crate::traffic::Crowd;
use crate::{Bench, frames};

pub const SMALL: usize = 100;
pub const WARM_UP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Work {
    pub connections: usize,
    pub body_bytes: usize,
}

pub const MULTIPLEXED: Work = Work { connections: 8, body_bytes: SMALL };
pub const MANY_SMALL: Work = Work { connections: 64, body_bytes: SMALL };

/// One contender's rounds.
#[derive(Default)]
struct Rounds {
    /// Microseconds a request, or for large bodies milliseconds a GiB.
    costs: Vec<f64>,
    busy: Vec<f64>,
}

/// The first contender's cost against the cheapest of the others.
pub async fn compare(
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
pub async fn take_turn(
    contender: &Contender,
    mode: Mode,
    work: Work,
    length: Duration,
) -> Result<(f64, f64)> {
    let (connections, address) = (work.connections * contender.crowds, contender.address);
    let crowd = match mode {
        _ if let Some(script) = Script::of(mode) => {
            Crowd::start(connections, |crowd| script.clone().call(crowd, address))
        }
        Mode::Http2 | Mode::Grpc => {
            Crowd::start(connections, |crowd| frames::call(crowd, address, mode == Mode::Grpc))
        }
        Mode::HttpFresh => Crowd::start(connections, |crowd| crowd.fetch_afresh(address)),
        Mode::Https => Crowd::start(connections, |crowd| crowd.fetch_securely(address)),
        _ => Crowd::start(connections, |crowd| crowd.fetch_from(contender.any_address())),
    };
    sleep_until(now() + WARM_UP).await;
    // Handshakes can outlast the warm-up, and are no part of a request's cost.
    let give_up = now() + 100 * WARM_UP;
    while crowd.shaking_hands.get() > 0 && now() < give_up {
        sleep_until(now() + WARM_UP).await;
    }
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
