//! Starting and ending single faults through the platform's API, and waiting until that holds.

use std::time::{Duration, Instant};

use brownout_model::Run;
use serde::Deserialize;
use serde_json::{Value, json};

use super::wire::{Problem, Result};
use crate::client::Client;

/// Some clients give up after five seconds.
const PATIENCE: Duration = Duration::from_secs(4);
const LOOK_EVERY: Duration = Duration::from_millis(3);

/// One live fault.
#[derive(Clone, PartialEq, Eq, Deserialize)]
pub struct Handle {
    pub run: String,
    pub index: usize,
    proxy: String,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
}

pub struct Faults {
    client: Client,
    agent: String,
    seed: Option<u64>,
}

struct Patience {
    began: Instant,
    complaint: &'static str,
}

impl Patience {
    fn new(complaint: &'static str) -> Self {
        Self { began: Instant::now(), complaint }
    }

    async fn wait(&self) -> Result<()> {
        tokio::time::sleep(LOOK_EVERY).await;
        if self.began.elapsed() < PATIENCE {
            Ok(())
        } else {
            Err(Problem::new(500, self.complaint))
        }
    }
}

impl Faults {
    pub fn new(client: Client, agent: String, seed: Option<u64>) -> Self {
        Self { client, agent, seed }
    }

    pub async fn live(&self) -> Result<Vec<Handle>> {
        Ok(self.client.get("faults", &[]).answer::<Page<Handle>>().await?.items)
    }

    /// Returns once the platform knows of the proxy, and so would take a fault for it.
    pub async fn await_proxy(&self, name: &str) -> Result<()> {
        let patience = Patience::new("the platform has not heard of the proxy");
        loop {
            let agents: Page<Value> = self.client.get("agents", &[]).answer().await?;
            let ours = agents.items.iter().filter(|agent| agent["name"] == *self.agent);
            if ours
                .flat_map(|agent| agent["policy"]["proxies"].as_array())
                .flatten()
                .any(|proxy| proxy["name"] == name)
            {
                return Ok(());
            }
            patience.wait().await?;
        }
    }

    pub async fn add(&self, fault: &Value) -> Result<Handle> {
        let (before, patience) = (
            self.live().await?,
            Patience::new("another run is using the agent; `brownout runs list` shows it"),
        );
        let order = json!({ "fault": fault, "agent": self.agent, "seed": self.seed });
        let mut run: Run = self.client.post("faults", &[], &order).answer().await?;
        while !run.status.is_final() {
            let is_it = |live: &Handle| {
                live.run == run.id && fault["proxy"] == *live.proxy && !before.contains(live)
            };
            if let Some(handle) = self.live().await?.into_iter().find(is_it) {
                return Ok(handle);
            } else if let Err(problem) = patience.wait().await {
                // It must not start after its caller was told of a failure.
                return self.cancel(&run.id).await.and(Err(problem));
            }
            run = self.client.get("runs/{}", &[&run.id]).answer().await?;
        }
        Err(Problem::new(400, run.reason.unwrap_or("the fault ended at once".into())))
    }

    pub async fn end(&self, handle: &Handle) -> Result<()> {
        let patience = Patience::new("the agent has yet to end the fault");
        self.client
            .delete("runs/{}/faults/{}", &[&handle.run, &handle.index.to_string()])
            .answer::<Value>()
            .await?;
        while self.live().await?.contains(handle) {
            patience.wait().await?;
        }
        Ok(())
    }

    pub async fn cancel(&self, run: &str) -> Result<()> {
        match self
            .client
            .post("runs/{}/cancel", &[run], &json!({}))
            .answer::<Value>()
            .await
            .map_err(Problem::from)
        {
            // It has ended by itself.
            Ok(_) | Err(Problem { status: 400, .. }) => Ok(()),
            Err(problem) => Err(problem),
        }
    }
}
