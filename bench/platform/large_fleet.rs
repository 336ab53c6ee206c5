//! Measures whether one replica and its database keep up with 2,000 agents that are all in runs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use brownout_model::Announcement;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::deployment::Deployment;
use crate::fleet::{resident_kib, sample_cpu_rates};
use crate::simulated_agent::{Recording, SimulatedAgent};

const ACCOUNTS: usize = 4;
/// Each account has this many agents in one run, and as many again in runs of their own.
const AGENTS_OF_EACH_KIND: usize = 250;
const AGENTS: usize = ACCOUNTS * 2 * AGENTS_OF_EACH_KIND;
const PATIENCE: Duration = Duration::from_secs(120);

/// An owner's session.
struct Account<'a> {
    deployment: &'a Deployment,
    session: String,
}

fn scenario() -> Value {
    json!({
        "baseline": "0s", "recovery": "1s", "load": { "proxy": "up", "rate": 5_000 }, "objective": { "success_rate": 0 },
        "fault": { "proxy": "up", "kind": "latency", "delay": "1ms", "ttl": "5m" }
    })
}

pub async fn measure(deployment: &Deployment, postgres: u32) -> Result<()> {
    let (replica, recording) =
        (deployment.platform_process()?.id(), record_real_agent(deployment).await?);
    let (mut links, mut accounts) = (JoinSet::new(), Vec::new());
    for number in 0..ACCOUNTS {
        let account = Account::create(deployment, &format!("large-{number}")).await?;
        account.link_agents(&recording, &mut links).await?;
        accounts.push(account);
    }
    let began = Instant::now();
    let fleet_runs = try_join_all(accounts.iter().map(Account::start_runs)).await?;
    wait_for_live_faults(&accounts, AGENTS).await?;
    println!(
        "| start {AGENTS} | {:.1} s | | from the first request until all {AGENTS} faults are listed as live |",
        began.elapsed().as_secs_f64()
    );

    let (lag_before, rates) =
        (accounts[0].lag_ms(&fleet_runs[0]).await?, sample_cpu_rates([replica, postgres]).await?);
    let lag_after = accounts[0].lag_ms(&fleet_runs[0]).await?;
    if let Some(lost) = links.try_join_next() {
        return lost?.context("an agent was lost");
    }
    ensure!(live_faults(&accounts).await? == AGENTS, "a run ended");
    println!(
        "| running {AGENTS} | {:.0} and {:.0} ms/s | | in all, and {:.0} MiB resident; a run's merged figures were {lag_before} ms old before the sample, and {lag_after} ms after |",
        rates[0],
        rates[1],
        resident_kib(replica)? / 1024.0
    );

    let began = Instant::now();
    try_join_all(
        accounts.iter().map(|account| account.call(Method::POST, "faults/stop", json!({}))),
    )
    .await?;
    let stored_after = began.elapsed();
    wait_for_live_faults(&accounts, 0).await?;
    println!(
        "| stop {AGENTS} | {:.1} s | | until every report is stored; the request took {:.1} s |",
        began.elapsed().as_secs_f64(),
        stored_after.as_secs_f64()
    );
    deployment.run_cli("platform verify").map(drop)
}

async fn record_real_agent(deployment: &Deployment) -> Result<Recording> {
    let agents = deployment.get("agents").await?;
    let announcement = Announcement {
        name: None,
        ..serde_json::from_value(agents["items"][0]["policy"].clone())?
    };
    let run = deployment.start_run(scenario()).await?;
    let mut events = crate::frames(deployment, &run).await?.boxed();
    while events.try_next().await?.context("no fault started")?.0 != "timeline" {}
    let stored = deployment.get(&format!("runs/{run}/frames")).await?;
    let frames =
        stored["items"].as_array().into_iter().flatten().filter(|frame| frame["event"] != "load");
    let opening = frames
        .map(|frame| serde_json::from_value(frame["data"].clone()))
        .collect::<Result<_, _>>()?;
    deployment.request(Method::POST, "faults/stop").send().await?.error_for_status()?;
    Ok(Recording { announcement, opening })
}

async fn live_faults(accounts: &[Account<'_>]) -> Result<usize> {
    let pages = try_join_all(
        accounts.iter().map(|account| account.call(Method::GET, "faults", Value::Null)),
    )
    .await?;
    Ok(pages.iter().filter_map(|page| page["items"].as_array()).map(Vec::len).sum())
}

async fn wait_for_live_faults(accounts: &[Account<'_>], wanted: usize) -> Result<()> {
    let began = Instant::now();
    loop {
        let live = live_faults(accounts).await?;
        if live == wanted {
            return Ok(());
        }
        ensure!(began.elapsed() < PATIENCE, "{live} faults are live, and not {wanted}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl<'a> Account<'a> {
    async fn create(deployment: &'a Deployment, name: &str) -> Result<Self> {
        deployment.run_cli(&format!("platform accounts add {name} --concurrent-runs 1000 --max-budget 10000 --min-refill 1ms"))?;
        deployment.run_cli(&format!(
            "budget set --capacity 10000 --refill-every 1ms --operator {name}"
        ))?;
        Ok(Self { deployment, session: deployment.sign_in_new_owner(name).await? })
    }

    async fn link_agents(
        &self,
        recording: &Recording,
        links: &mut JoinSet<Result<()>>,
    ) -> Result<()> {
        for kind in ["fleet", "single"] {
            let labels = [("kind".into(), kind.into())].into();
            let announcement = Announcement { labels, ..recording.announcement.clone() };
            for number in 0..AGENTS_OF_EACH_KIND {
                let issued = self
                    .call(Method::POST, "agents", json!({ "name": format!("{kind}-{number}") }))
                    .await?;
                let token = issued["token"].as_str().context("no token")?;
                let agent =
                    SimulatedAgent::link(&self.deployment.url, token, &announcement).await?;
                links.spawn(agent.serve(recording.opening.clone()));
            }
        }
        Ok(())
    }

    /// Returns the id of the run on several agents.
    async fn start_runs(&self) -> Result<String> {
        let start = async |mut request: Value| {
            request["scenario"] = scenario();
            let run = self.call(Method::POST, "runs", request).await?;
            ensure!(run["status"] == "queued", "the run was not queued: {}", run["reason"]);
            Ok(run["id"].as_str().context("a run with no id")?.to_owned())
        };
        let fleet_run = start(json!({ "labels": { "kind": "fleet" } })).await?;
        for number in 0..AGENTS_OF_EACH_KIND {
            start(json!({ "agent": format!("single-{number}") })).await?;
        }
        Ok(fleet_run)
    }

    /// How long ago the latest second ended for which the run has merged figures, counted from its dispatch.
    async fn lag_ms(&self, run_id: &str) -> Result<i64> {
        let run: brownout_model::Run = serde_json::from_value(
            self.call(Method::GET, &format!("runs/{run_id}"), Value::Null).await?,
        )?;
        let frames = self.call(Method::GET, &format!("runs/{run_id}/frames"), Value::Null).await?;
        let seconds = frames["items"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|frame| frame["event"] == "load");
        let latest_ms =
            seconds.filter_map(|frame| frame["data"]["at_ms"].as_i64()).max().unwrap_or(0);
        let now = brownout_model::Timestamp::from(std::time::SystemTime::now());
        Ok(now.ms() - run.started_at.context("the run has not started")?.ms() - latest_ms)
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let request = self.deployment.request_as(&self.session, method, path);
        let request = if body.is_null() { request } else { request.json(&body) };
        Ok(request.send().await?.error_for_status()?.json().await?)
    }
}
