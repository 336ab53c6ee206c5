//! Latency under a steady load: what a proxy adds, and how exact an injected delay is.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use brownout_proxy::io::{now, sleep_until};

use crate::Bench;
use crate::contender::{Contender, Mode};
use crate::stats::{median, quantile};
use crate::traffic::{Client, Crowd, origin};

/// About half of what the slowest contender can carry on one core.
const HALF_LOAD: f64 = 30_000.0;
const DELAYED_LOAD: f64 = 20_000.0;
const DELAY: Duration = Duration::from_millis(10);
const WARM_UP: Duration = Duration::from_millis(200);

pub async fn added(
    bench: &Bench,
    contenders: &[Contender],
    origin: SocketAddr,
) -> Result<(String, String)> {
    let addresses: Vec<_> =
        contenders.iter().map(|contender| contender.address).chain([origin]).collect();
    let figures = in_turns(bench, &addresses, HALF_LOAD, 64).await?;
    let direct = figures[contenders.len()];
    let added =
        |[p50, p99]: [f64; 2]| format!("{:.0} and {:.0} µs", p50 - direct[0], p99 - direct[1]);
    let peers: Vec<_> = contenders
        .iter()
        .zip(&figures)
        .skip(1)
        .map(|(peer, figures)| format!("{} {}", peer.name, added(*figures)))
        .collect();
    Ok((added(figures[0]), format!("p50 and p99 at {HALF_LOAD} a second; {}", peers.join(", "))))
}

pub async fn overshoot(bench: &Bench) -> Result<(String, String)> {
    let (origin, fault) =
        (origin(100)?, format!("kind = 'latency'\ndelay = '{}ms'", DELAY.as_millis()));
    let (with, without) = (
        Contender::brownout(bench, Mode::Http, origin, Some(&fault))?,
        Contender::brownout(bench, Mode::Http, origin, None)?,
    );
    let figures = in_turns(bench, &[with.address, without.address], DELAYED_LOAD, 400).await?;
    let [p50, p99] = figures[0].map(|micros| micros - DELAY.as_micros() as f64 - figures[1][0]);
    Ok((
        format!("{p99:.0} µs"),
        format!(
            "p99 at {DELAYED_LOAD} a second; p50 {p50:.0} µs; with no fault p99 is {:.0} µs over p50",
            figures[1][1] - figures[1][0]
        ),
    ))
}

/// For each address, the median over the rounds of its p50 and of its p99, in microseconds.
async fn in_turns(
    bench: &Bench,
    addresses: &[SocketAddr],
    rate: f64,
    connections: usize,
) -> Result<Vec<[f64; 2]>> {
    let mut rounds = vec![[Vec::new(), Vec::new()]; addresses.len()];
    for _ in 0..bench.rounds {
        for (address, [p50s, p99s]) in addresses.iter().zip(&mut rounds) {
            let times = round_trips(*address, rate, connections, bench.turn).await?;
            p50s.push(median(&times));
            p99s.push(quantile(&times, 0.99));
        }
    }
    Ok(rounds.iter().map(|figures| figures.each_ref().map(|values| median(values))).collect())
}

/// Each connection sends at even intervals, from a random start.
async fn round_trips(
    address: SocketAddr,
    rate: f64,
    connections: usize,
    length: Duration,
) -> Result<Vec<f64>> {
    let (times, counts_from, gap) = (
        Rc::new(RefCell::new(Vec::new())),
        now() + WARM_UP,
        Duration::from_secs_f64(connections as f64 / rate),
    );
    let crowd = Crowd::start(connections, |crowd| {
        let times = times.clone();
        async move {
            let (mut client, mut due) =
                (Client::connect(address).await?, now() + gap.mul_f64(fastrand::f64()));
            while crowd.is_wanted() {
                sleep_until(due).await;
                let sent = now();
                client.fetch(drop).await?;
                times
                    .borrow_mut()
                    .extend((sent >= counts_from).then(|| now().since(sent).as_secs_f64() * 1e6));
                due = due + gap;
            }
            Ok(())
        }
    });
    sleep_until(counts_from + length).await;
    crowd.stop().await?;
    Ok(times.take())
}
