//! Starts and ends single faults through the platform's API, and waits until each change is in
//! effect, as Toxiproxy's clients expect.

use std::time::{Duration, Instant};

use brownout_model::Run;
use brownout_runner::{Client, agents};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wire::{ApiError, Result};

/// Some of Toxiproxy's clients give up after five seconds.
const TIMEOUT: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(3);

/// Identifies a fault that is in effect.
#[derive(Clone, PartialEq, Eq, Deserialize)]
pub struct LiveFault {
    pub run: String,
    /// Its position among the run's faults.
    pub index: usize,
    proxy: String,
}

#[derive(Clone)]
pub struct FaultClient {
    client: Client,
    agent_name: String,
    seed: Option<u64>,
}

impl FaultClient {
    pub fn new(client: Client, agent_name: String, seed: Option<u64>) -> Self {
        Self { client, agent_name, seed }
    }

    pub async fn list_live(&self) -> Result<Vec<LiveFault>> {
        #[derive(Deserialize)]
        struct Page {
            items: Vec<LiveFault>,
        }
        Ok(self.client.get("faults", &[]).fetch::<Page>().await?.items)
    }

    /// Returns once the platform knows of the proxy, and so would accept a fault for it.
    pub async fn wait_for_proxy(&self, name: &str) -> Result<()> {
        let timer = PollTimer::start("the platform has not heard of the proxy");
        loop {
            for agent in agents::list(&self.client).await? {
                let has_proxy = agent.policy.proxies.iter().any(|proxy| proxy.name == name);
                if agent.name == self.agent_name && has_proxy {
                    return Ok(());
                }
            }
            timer.tick().await?;
        }
    }

    pub async fn start(&self, fault: &Value) -> Result<LiveFault> {
        let live_before = self.list_live().await?;
        let timer =
            PollTimer::start("another run is using the agent; `brownout runs list` shows it");
        let request = json!({ "fault": fault, "agent": self.agent_name, "seed": self.seed });
        let mut run: Run = self.client.post("faults", &[], &request).fetch().await?;
        while !run.status.is_final() {
            for live in self.list_live().await? {
                if live.run == run.id
                    && fault["proxy"] == *live.proxy
                    && !live_before.contains(&live)
                {
                    return Ok(live);
                }
            }
            if let Err(timed_out) = timer.tick().await {
                // The fault must not start after the client has been told that it failed.
                self.cancel_run(&run.id).await?;
                return Err(timed_out);
            }
            run = self.client.get_run(&run.id).fetch().await?;
        }
        Err(ApiError::bad_request(run.reason.unwrap_or("the fault ended at once".into())))
    }

    pub async fn end(&self, fault: &LiveFault) -> Result<()> {
        let timer = PollTimer::start("the agent has yet to end the fault");
        let index = fault.index.to_string();
        self.client.delete("runs/{}/faults/{}", &[&fault.run, &index]).fetch::<Value>().await?;
        while self.list_live().await?.contains(fault) {
            timer.tick().await?;
        }
        Ok(())
    }

    pub async fn cancel_run(&self, run_id: &str) -> Result<()> {
        match self.client.cancel_run(run_id).fetch::<Value>().await {
            // A refusal means that the run has already ended.
            Err(error) if !error.is_refusal() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Paces a polling loop, and fails it after [`TIMEOUT`].
struct PollTimer {
    started_at: Instant,
    timeout_message: &'static str,
}

impl PollTimer {
    fn start(timeout_message: &'static str) -> Self {
        Self { started_at: Instant::now(), timeout_message }
    }

    async fn tick(&self) -> Result<()> {
        tokio::time::sleep(POLL_INTERVAL).await;
        if self.started_at.elapsed() >= TIMEOUT {
            return Err(ApiError::internal(self.timeout_message));
        }
        Ok(())
    }
}
