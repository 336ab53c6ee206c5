//! Measures what 200 real agents cost one replica and its database, while idle and during one run.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use reqwest::Method;
use serde_json::{Value, json};

use crate::deployment::Deployment;

const AGENTS: usize = 200;
const SAMPLE_TIME: Duration = Duration::from_secs(20);

/// Includes the CPU time of the process's children, whether or not they have exited.
fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: f64 = fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
    let children =
        std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let of_children: f64 =
        children.split_whitespace().filter_map(|child| cpu_seconds(child.parse().ok()?).ok()).sum();
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64 + of_children)
}

pub fn resident_kib(pid: u32) -> Result<f64> {
    let sizes = std::fs::read_to_string(format!("/proc/{pid}/statm"))?;
    Ok(sizes.split(' ').nth(1).context("no resident size")?.parse::<f64>()?
        * (rustix::param::page_size() / 1024) as f64)
}

/// The milliseconds of CPU that each process uses in a second.
pub async fn sample_cpu_rates(pids: [u32; 2]) -> Result<[f64; 2]> {
    let (before, started_at) = ([cpu_seconds(pids[0])?, cpu_seconds(pids[1])?], Instant::now());
    tokio::time::sleep(SAMPLE_TIME).await;
    let rate = |index: usize| {
        anyhow::Ok(
            (cpu_seconds(pids[index])? - before[index]) * 1e3 / started_at.elapsed().as_secs_f64(),
        )
    };
    Ok([rate(0)?, rate(1)?])
}

/// `postgres` is the process id of the PostgreSQL server.
pub async fn measure(deployment: &Deployment, postgres: u32) -> Result<()> {
    let replica = deployment.platform_process()?.id();
    deployment.run_cli("platform accounts plan bench --max-budget 1000 --min-refill 1ms")?;
    deployment.run_cli("budget set --capacity 1000 --refill-every 1ms --operator bench")?;
    let (baseline, baseline_kib) =
        (sample_cpu_rates([replica, postgres]).await?, resident_kib(replica)?);
    println!(
        "| alone | {:.0} and {:.0} ms/s | | the replica's CPU and PostgreSQL's, with one idle agent; {:.0} MiB resident |",
        baseline[0],
        baseline[1],
        baseline_kib / 1024.0
    );
    let _agents = (0..AGENTS)
        .map(|number| deployment.enrol(&format!("sidecar-{number}"), "labels.service = 'shop'"))
        .collect::<Result<Vec<_>>>()?;
    let print_row = async |name: &str| {
        let rates = sample_cpu_rates([replica, postgres]).await?;
        let [replica_rate, postgres_rate] =
            [0, 1].map(|index| (rates[index] - baseline[index]) / AGENTS as f64);
        let memory = (resident_kib(replica)? - baseline_kib) / AGENTS as f64;
        println!(
            "| {name} | {replica_rate:.2} and {postgres_rate:.2} ms/s | | more for each of {AGENTS} agents, and {memory:.0} KiB |"
        );
        anyhow::Ok(())
    };
    print_row("linked").await?;

    let scenario = json!({ "baseline": "0s", "recovery": "1s", "load": { "proxy": "up", "rate": 1_000 }, "objective": { "success_rate": 0 },
        "fault": { "proxy": "up", "kind": "latency", "delay": "1ms", "ttl": "1m" } });
    let request = deployment
        .request(Method::POST, "runs")
        .json(&json!({ "labels": { "service": "shop" }, "scenario": scenario }));
    let (requested_at, run) =
        (Instant::now(), request.send().await?.error_for_status()?.json::<Value>().await?);
    ensure!(run["status"] == "queued", "the run was not queued: {}", run["reason"]);
    let live_faults = async || {
        anyhow::Ok(deployment.get("faults").await?["items"].as_array().map_or(0, Vec::len))
    };
    while live_faults().await? < AGENTS {
        ensure!(
            requested_at.elapsed() < SAMPLE_TIME,
            "only {} faults became live",
            live_faults().await?
        );
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    println!(
        "| start | {:.1} s | | from asking until the platform lists all {AGENTS} faults as live |",
        requested_at.elapsed().as_secs_f64()
    );
    print_row("running").await?;
    ensure!(live_faults().await? == AGENTS, "an agent was lost");
    let (id, requested_at) = (run["id"].as_str().context("a run with no id")?, Instant::now());
    deployment
        .request(Method::POST, &format!("runs/{id}/cancel"))
        .send()
        .await?
        .error_for_status()?;
    crate::frames(deployment, id).await?.try_collect::<Vec<_>>().await?;
    println!(
        "| stop | {:.1} s | | from cancelling until the merged report is stored |",
        requested_at.elapsed().as_secs_f64()
    );
    Ok(())
}
