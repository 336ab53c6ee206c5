//! What 200 real agents cost one replica and its database, at rest and in one run.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use reqwest::Method;
use serde_json::{Value, json};

use crate::site::Site;

const AGENTS: usize = 200;
const WATCHED: Duration = Duration::from_secs(20);

/// CPU seconds, with those of the process's children, living or not.
fn cpu(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: f64 = fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
    let children =
        std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let of_children: f64 =
        children.split_whitespace().filter_map(|child| cpu(child.parse().ok()?).ok()).sum();
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64 + of_children)
}

fn resident_kib(pid: u32) -> Result<f64> {
    let sizes = std::fs::read_to_string(format!("/proc/{pid}/statm"))?;
    Ok(sizes.split(' ').nth(1).context("no resident size")?.parse::<f64>()?
        * (rustix::param::page_size() / 1024) as f64)
}

/// Milliseconds of CPU a second, of each process.
async fn watch(pids: [u32; 2]) -> Result<[f64; 2]> {
    let (before, began) = ([cpu(pids[0])?, cpu(pids[1])?], Instant::now());
    tokio::time::sleep(WATCHED).await;
    let rate = |index: usize| {
        anyhow::Ok((cpu(pids[index])? - before[index]) * 1e3 / began.elapsed().as_secs_f64())
    };
    Ok([rate(0)?, rate(1)?])
}

/// `postgres` is the server's process.
pub async fn measure(site: &Site, postgres: u32) -> Result<()> {
    let replica = site.platform.as_ref().context("no platform")?.0.id();
    site.operate("platform accounts plan bench --max-budget 1000 --min-refill 1ms")?;
    site.operate("budget set --capacity 1000 --refill-every 1ms --operator bench")?;
    let (alone, memory_alone) = (watch([replica, postgres]).await?, resident_kib(replica)?);
    println!(
        "| alone | {:.0} and {:.0} ms/s | | the replica's CPU and PostgreSQL's, with one idle agent; {:.0} MiB resident |",
        alone[0],
        alone[1],
        memory_alone / 1024.0
    );
    let _agents = (0..AGENTS)
        .map(|number| site.enrol(&format!("sidecar-{number}"), "labels.service = 'shop'"))
        .collect::<Result<Vec<_>>>()?;
    let row = async |name: &str| {
        let rates = watch([replica, postgres]).await?;
        let [ours, theirs] = [0, 1].map(|index| (rates[index] - alone[index]) / AGENTS as f64);
        let memory = (resident_kib(replica)? - memory_alone) / AGENTS as f64;
        println!(
            "| {name} | {ours:.2} and {theirs:.2} ms/s | | more for each of {AGENTS} agents, and {memory:.0} KiB |"
        );
        anyhow::Ok(())
    };
    row("linked").await?;

    let scenario = json!({ "baseline": "0s", "recovery": "1s", "load": { "proxy": "up", "rate": 1_000 }, "objective": { "success_rate": 0 },
        "fault": { "proxy": "up", "kind": "latency", "delay": "1ms", "ttl": "1m" } });
    let order = site
        .request(Method::POST, "runs")
        .json(&json!({ "labels": { "service": "shop" }, "scenario": scenario }));
    let (asked, run) =
        (Instant::now(), order.send().await?.error_for_status()?.json::<Value>().await?);
    ensure!(run["status"] == "queued", "the run was not queued: {}", run["reason"]);
    let live =
        async || anyhow::Ok(site.get("faults").await?["items"].as_array().map_or(0, Vec::len));
    while live().await? < AGENTS {
        ensure!(asked.elapsed() < WATCHED, "only {} faults became live", live().await?);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    println!(
        "| start | {:.1} s | | from asking until the platform lists all {AGENTS} faults as live |",
        asked.elapsed().as_secs_f64()
    );
    row("running").await?;
    ensure!(live().await? == AGENTS, "an agent was lost");
    let (id, asked) = (run["id"].as_str().context("a run with no id")?, Instant::now());
    site.request(Method::POST, &format!("runs/{id}/cancel")).send().await?.error_for_status()?;
    crate::frames(site, id).await?.try_collect::<Vec<_>>().await?;
    println!(
        "| stop | {:.1} s | | from cancelling until the merged report is stored |",
        asked.elapsed().as_secs_f64()
    );
    Ok(())
}
