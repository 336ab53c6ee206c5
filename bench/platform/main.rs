//! Measures the runs service: reading a large store, many viewers, and how soon a lost link ends a fault.
//! Given the process id of the server at `BROWNOUT_DATABASE`, it measures a fleet of agents instead, and
//! with a further argument a large one.

mod deployment;
mod fleet;
mod large_fleet;
mod simulated_agent;
#[allow(dead_code, reason = "the ratios are for the other bench")]
#[path = "../src/stats.rs"]
mod stats;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use deployment::Deployment;
use eventsource_stream::Eventsource;
use futures_util::future::try_join_all;
use futures_util::{Stream, TryStreamExt};
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sqlx::Connection;
use stats::{median, quantile};

const STORED_RUNS: i64 = 100_000;
const REQUESTS: usize = 100;
const VIEWERS: usize = 500;
const LINK_LOSSES: usize = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    brownout_proxy::io::raise_descriptor_limit();
    let mut deployment = Deployment::start()?;
    println!("| row | result | target | details |\n| --- | --- | --- | --- |");
    if let Some(postgres) = std::env::args().nth(1) {
        if std::env::args().len() > 2 {
            return large_fleet::measure(&deployment, postgres.parse()?).await;
        }
        return fleet::measure(&deployment, postgres.parse()?).await;
    }
    measure_reads(&deployment).await?;
    measure_viewers(&deployment).await?;
    measure_link_loss(&mut deployment).await
}

async fn measure_reads(deployment: &Deployment) -> Result<()> {
    let first_run = deployment.start_run(scenario("5s")).await?;
    frames(deployment, &first_run).await?.try_collect::<Vec<_>>().await?;
    let small_store_ms = median(&latencies_ms(deployment, "runs").await?);
    fill_store(deployment, &first_run).await?;
    for (row, path) in [
        ("list", "runs".to_owned()),
        ("list-last-page", "runs?cursor=100".to_owned()),
        ("list-rare", "runs?change=change-17&status=passed".to_owned()),
        ("list-none", "runs?status=failed&kind=load&since=2020-01-01".to_owned()),
        ("read", format!("runs/{first_run}-50000")),
    ] {
        let latencies = latencies_ms(deployment, &path).await?;
        let found = deployment.get(&path).await?["items"].as_array().map_or(1, Vec::len);
        println!(
            "| {row} | {:.1} ms | 50 ms | slowest {:.1} ms, {found} found; {:.0} times a list of a store with one run |",
            median(&latencies),
            quantile(&latencies, 1.0),
            median(&latencies) / small_store_ms
        );
    }
    Ok(())
}

async fn measure_link_loss(deployment: &mut Deployment) -> Result<()> {
    for (row, signal, target_ms) in
        [("link-closed", Signal::KILL, 100), ("link-silent", Signal::STOP, 3_000)]
    {
        let mut times = Vec::new();
        for _ in 0..LINK_LOSSES {
            times.push(time_to_end_faults(deployment, signal).await?);
        }
        println!(
            "| {row} | {:.1} ms | {target_ms} ms | slowest of {LINK_LOSSES}: {:.1} ms |",
            median(&times),
            quantile(&times, 1.0)
        );
    }
    Ok(())
}

fn scenario(ttl: &str) -> Value {
    json!({ "load": { "proxy": "up", "rate": 20 }, "fault": { "proxy": "up", "kind": "error", "ttl": ttl } })
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// The name of each frame's event, and the time at which it arrived.
async fn frames(
    deployment: &Deployment,
    run: &str,
) -> Result<impl Stream<Item = Result<(String, Instant)>> + use<>> {
    let response = deployment
        .request(Method::GET, &format!("runs/{run}/events?after=0"))
        .send()
        .await?
        .error_for_status()?;
    Ok(response
        .bytes_stream()
        .eventsource()
        .map_ok(|event| (event.event, Instant::now()))
        .map_err(|error| anyhow::anyhow!("{error}")))
}

/// Fills the store with copies of one real run, because starting that many runs would take days.
async fn fill_store(deployment: &Deployment, run: &str) -> Result<()> {
    let mut db = sqlx::SqliteConnection::connect(
        deployment.store_path().to_str().context("the store's path is not UTF-8")?,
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

async fn latencies_ms(deployment: &Deployment, path: &str) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for _ in 0..REQUESTS {
        let started_at = Instant::now();
        deployment.request(Method::GET, path).send().await?.error_for_status()?.bytes().await?;
        times.push(millis(started_at.elapsed()));
    }
    Ok(times)
}

/// Measures the time from the first viewer receiving a `load` frame to the last one receiving it.
async fn measure_viewers(deployment: &Deployment) -> Result<()> {
    let run = deployment.start_run(scenario("20s")).await?;
    let follow = async |_| frames(deployment, &run).await?.try_collect::<Vec<_>>().await;
    let list_meanwhile = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        latencies_ms(deployment, "runs").await
    };
    let (viewers, list_latencies) =
        tokio::try_join!(try_join_all((0..VIEWERS).map(follow)), list_meanwhile)?;
    let frame_count = viewers[0].len();
    for received in &viewers {
        let has_finished = received.last().is_some_and(|(event, _)| event == "finished");
        ensure!(has_finished && received.len() == frame_count, "a viewer missed a frame");
    }
    let mut spreads = Vec::new();
    for (index, (event, _)) in viewers[0].iter().enumerate() {
        let arrivals = viewers.iter().map(|received| received[index].1);
        if event == "load"
            && let (Some(first), Some(last)) = (arrivals.clone().min(), arrivals.max())
        {
            spreads.push(millis(last - first));
        }
    }
    println!(
        "| viewers | {:.0} ms | all {VIEWERS} follow | slowest frame {:.0} ms; each got all {} frames; a list meanwhile took {:.1} ms |",
        median(&spreads),
        quantile(&spreads, 1.0),
        frame_count,
        median(&list_latencies)
    );
    Ok(())
}

/// The milliseconds from signalling the platform to the first response that is not an injected error.
async fn time_to_end_faults(deployment: &mut Deployment, signal: Signal) -> Result<f64> {
    deployment.restart()?;
    let run = deployment
        .start_run(json!({ "fault": { "proxy": "up", "kind": "error", "ttl": "1m" } }))
        .await?;
    let mut live = std::pin::pin!(
        frames(deployment, &run)
            .await?
            .try_filter(|(event, _)| std::future::ready(event == "load"))
    );
    live.try_next().await?;
    let proxy = deployment.get("agents").await?["items"][0]["policy"]["proxies"][0]["url"]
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
    let started_at = Instant::now();
    kill_process(Pid::from_child(deployment.platform_process()?), signal)?;
    while is_injected().await? {
        tokio::time::sleep(Duration::from_micros(500)).await;
    }
    Ok(millis(started_at.elapsed()))
}
