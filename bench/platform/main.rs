//! Measures the runs service: reading a large store, many viewers, and how soon a lost link ends a fault.
//! Given the process id of the server at `BROWNOUT_DATABASE`, it measures a fleet instead.

mod fleet;
mod site;
#[allow(dead_code, reason = "the ratios are for the other bench")]
#[path = "../src/stats.rs"]
mod stats;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use eventsource_stream::Eventsource;
use futures_util::future::try_join_all;
use futures_util::{Stream, TryStreamExt};
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use site::Site;
use sqlx::Connection;
use stats::{median, quantile};

const STORED_RUNS: i64 = 100_000;
const REQUESTS: usize = 100;
const VIEWERS: usize = 500;
const LOSSES: usize = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    brownout_proxy::io::raise_descriptor_limit();
    let mut site = Site::start()?;
    println!("| row | result | target | details |\n| --- | --- | --- | --- |");
    if let Some(postgres) = std::env::args().nth(1) {
        return fleet::measure(&site, postgres.parse()?).await;
    }
    let first = site.run(scenario("5s")).await?;
    frames(&site, &first).await?.try_collect::<Vec<_>>().await?;
    let small = median(&times(&site, "runs").await?);
    fill(&site, &first).await?;
    for (row, path) in [
        ("list", "runs".to_owned()),
        ("list-last-page", "runs?cursor=100".to_owned()),
        ("list-rare", "runs?change=change-17&status=passed".to_owned()),
        ("list-none", "runs?status=failed&kind=load&since=2020-01-01".to_owned()),
        ("read", format!("runs/{first}-50000")),
    ] {
        let (times, found) = (
            times(&site, &path).await?,
            site.get(&path).await?["items"].as_array().map_or(1, Vec::len),
        );
        println!(
            "| {row} | {:.1} ms | 50 ms | slowest {:.1} ms, {found} found; {:.0} times a list of a store with one run |",
            median(&times),
            quantile(&times, 1.0),
            median(&times) / small
        );
    }
    viewers(&site).await?;
    for (row, signal, target) in
        [("link-closed", Signal::KILL, 100), ("link-silent", Signal::STOP, 3_000)]
    {
        let mut times = Vec::new();
        for _ in 0..LOSSES {
            times.push(time_to_end_faults(&mut site, signal).await?);
        }
        println!(
            "| {row} | {:.1} ms | {target} ms | slowest of {LOSSES}: {:.1} ms |",
            median(&times),
            quantile(&times, 1.0)
        );
    }
    Ok(())
}

fn scenario(ttl: &str) -> Value {
    json!({ "load": { "proxy": "up", "rate": 20 }, "fault": { "proxy": "up", "kind": "error", "ttl": ttl } })
}

fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}

/// Each frame's event, and when it came.
async fn frames(
    site: &Site,
    run: &str,
) -> Result<impl Stream<Item = Result<(String, Instant)>> + use<>> {
    let answer = site
        .request(Method::GET, &format!("runs/{run}/events?after=0"))
        .send()
        .await?
        .error_for_status()?;
    Ok(answer
        .bytes_stream()
        .eventsource()
        .map_ok(|event| (event.event, Instant::now()))
        .map_err(|error| anyhow::anyhow!("{error}")))
}

/// Copies one real run, since starting as many would take days.
async fn fill(site: &Site, run: &str) -> Result<()> {
    let mut db = sqlx::SqliteConnection::connect(
        site.store().to_str().context("the store's path is not UTF-8")?,
    )
    .await?;
    let mut tx = db.begin_with("BEGIN IMMEDIATE").await?;
    sqlx::query(
        "WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < $2)
         INSERT INTO runs SELECT id || '-' || n, account, number + n, agent_id, status, kind, environment, agent, scenario,
             'change-' || (n % 20000), created_at - 60000 - n, finished_at, body, NULL FROM runs, copies WHERE id = $1",
    ).bind(run).bind(STORED_RUNS).execute(&mut *tx).await?;
    sqlx::query("UPDATE accounts SET last_number = last_number + $1")
        .bind(STORED_RUNS)
        .execute(&mut *tx)
        .await?;
    Ok(tx.commit().await?)
}

async fn times(site: &Site, path: &str) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for _ in 0..REQUESTS {
        let began = Instant::now();
        site.request(Method::GET, path).send().await?.error_for_status()?.bytes().await?;
        times.push(millis(began.elapsed()));
    }
    Ok(times)
}

/// How long after the first viewer the last one has each second's frame.
async fn viewers(site: &Site) -> Result<()> {
    let run = site.run(scenario("20s")).await?;
    let follow = async |_| frames(site, &run).await?.try_collect::<Vec<_>>().await;
    let list_meanwhile = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        times(site, "runs").await
    };
    let (all, listing) = tokio::try_join!(try_join_all((0..VIEWERS).map(follow)), list_meanwhile)?;
    ensure!(
        all.iter().all(|seen| seen.len() == all[0].len()
            && seen.last().is_some_and(|(event, _)| event == "finished")),
        "a viewer missed a frame"
    );
    let spread = |index: usize| {
        Some(millis(
            all.iter().map(|seen| seen[index].1).max()?
                - all.iter().map(|seen| seen[index].1).min()?,
        ))
    };
    let spreads: Vec<_> =
        (0..all[0].len()).filter(|index| all[0][*index].0 == "load").filter_map(spread).collect();
    println!(
        "| viewers | {:.0} ms | all {VIEWERS} follow | slowest frame {:.0} ms; each got all {} frames; a list meanwhile took {:.1} ms |",
        median(&spreads),
        quantile(&spreads, 1.0),
        all[0].len(),
        median(&listing)
    );
    Ok(())
}

/// From the signal to the first answer that is no injected error.
async fn time_to_end_faults(site: &mut Site, signal: Signal) -> Result<f64> {
    site.restart()?;
    let run = site.run(json!({ "fault": { "proxy": "up", "kind": "error", "ttl": "1m" } })).await?;
    let mut live = std::pin::pin!(
        frames(site, &run).await?.try_filter(|(event, _)| std::future::ready(event == "load"))
    );
    live.try_next().await?;
    let proxy = site.get("agents").await?["items"][0]["policy"]["proxies"][0]["url"]
        .as_str()
        .context("no proxy")?
        .to_owned();
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(Duration::from_secs(10))
        .build()?;
    let is_injected = async || anyhow::Ok(client.get(&proxy).send().await?.status() == 503);
    ensure!(is_injected().await?, "the fault is not live");
    let began = Instant::now();
    kill_process(Pid::from_child(&site.platform.as_ref().context("no platform")?.0), signal)?;
    while is_injected().await? {
        tokio::time::sleep(Duration::from_micros(500)).await;
    }
    Ok(millis(began.elapsed()))
}
