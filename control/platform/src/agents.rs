//! The agents that an account can use, and which of them a run is for.

use brownout_model::{Announcement, Timestamp};
use brownout_policy::address::HttpUrl;
use brownout_policy::scenario::{Destination, Scenario, admit_faults};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::store::Connection;

/// The platform's own executor, which every account shares.
pub(crate) const EXECUTOR: &str = "platform";

const MAX_EXECUTOR_MINUTES: u64 = 15;

#[derive(Serialize, ToSchema)]
pub(crate) struct Agent {
    #[serde(skip)]
    pub id: String,
    pub name: String,
    pub connected: bool,
    /// When it last came or went.
    pub since: Timestamp,
    /// It is the platform's own executor.
    pub shared: bool,
    /// It belongs to one `run --policy`.
    pub private: bool,
    /// What it last announced.
    pub policy: Option<Announcement>,
    /// What its own budget held when it last said.
    pub tokens: Option<i64>,
    #[serde(skip)]
    pub process: Option<String>,
}

impl Agent {
    /// Why it would refuse the scenario, as far as that can be told from what it announced.
    pub fn objection(&self, scenario: &Scenario) -> Option<String> {
        let has_faults = !scenario.faults.is_empty();
        let why = if self.private {
            "the agent serves only the command that started it"
        } else if self.shared && has_faults {
            "the platform's own executor never runs faults"
        } else if self.shared && scenario.longest_minutes(false) > MAX_EXECUTOR_MINUTES {
            return Some(format!(
                "every account shares the executor, so a run there takes at most {MAX_EXECUTOR_MINUTES} minutes"
            ));
        } else if scenario.aims().next().is_some()
            && self.policy.as_ref().is_some_and(|policy| !policy.load)
        {
            "the policy does not allow load or checks; set load = true under [work]"
        } else if let Some((load, policy)) = scenario
            .load
            .as_ref()
            .zip(self.policy.as_ref())
            .filter(|(load, policy)| load.peak_rate() > policy.max_rate)
        {
            return Some(format!(
                "a rate of {} a second is over the policy's max_rate, {}",
                load.peak_rate(),
                policy.max_rate
            ));
        } else if scenario.replay().is_some() {
            "a recording is replayed only by the command that reads it: `brownout replay`, or `run --policy`"
        } else if scenario.names_files() {
            "a scenario that comes from a platform cannot name files on the agent"
        } else {
            let bounds = self.policy.as_ref().filter(|_| has_faults)?.fault_bounds()?;
            return admit_faults(scenario, &bounds).err().map(|refusal| refusal.0);
        };
        Some(why.into())
    }
}

pub(crate) fn id(account: Option<&str>, name: &str) -> String {
    format!("{}/{name}", account.unwrap_or_default())
}

/// All of them, or the one with this name.
pub(crate) async fn list(
    db: &mut Connection,
    account: &str,
    name: Option<&str>,
) -> Result<Vec<Agent>> {
    type Row = (String, String, Option<String>, i64, bool, bool, Option<String>, Option<i64>);
    let rows: Vec<Row> = rows!(
        "SELECT id, name, process, changed_at, account IS NULL, is_private, announcement, tokens
         FROM agents WHERE (account = $1 OR account IS NULL) AND ($2 IS NULL OR name = $2) ORDER BY name",
        account, name.map(|name| name.trim().to_ascii_lowercase()))
    .fetch_all(db)
    .await?;
    let agent = |(id, name, process, since, shared, private, policy, tokens): Row| {
        Ok(Agent {
            id,
            name,
            connected: process.is_some(),
            since: Timestamp::from_ms(since),
            shared,
            private,
            policy: policy.map(|policy| serde_json::from_str(&policy)).transpose()?,
            tokens,
            process,
        })
    };
    rows.into_iter().map(agent).collect()
}

/// With no name, the one agent that could run it. Where that is in doubt, nothing is guessed.
pub(crate) async fn choose(
    db: &mut Connection,
    account: &str,
    name: Option<&str>,
    scenario: &Scenario,
) -> Result<Agent> {
    let mut agents = list(db, account, name).await?;
    if let Some(name) = name {
        return agents.pop().ok_or_else(|| Error::missing("agent", name));
    }
    let loaded = scenario.aims().filter_map(Destination::proxy);
    let proxies: Vec<_> = scenario.faults.iter().map(|fault| &*fault.proxy).chain(loaded).collect();
    let urls: Vec<_> =
        scenario.targets().iter().filter_map(|target| HttpUrl::parse(target).ok()).collect();
    let lists = |policy: &Announcement, url| {
        policy
            .targets
            .iter()
            .filter_map(|target| HttpUrl::parse(target).ok())
            .any(|target| target.covers(url))
    };
    // One that is away still counts, or its run would go to another environment's proxy of the same name.
    agents.retain(|agent| {
        agent.policy.is_some() && !agent.private && (!agent.shared || proxies.is_empty())
    });
    let has_proxies = |agent: &Agent| {
        agent.policy.iter().all(|policy| proxies.iter().all(|name| policy.has_proxy(name)))
    };
    if agents.len() > 1 && !agents.iter().any(has_proxies) {
        return Err(Error::invalid(
            "no agent has all the proxies that this names; `brownout agents list` shows theirs",
        ));
    }
    prefer(&mut agents, has_proxies);
    prefer(&mut agents, |agent| {
        agent.policy.iter().all(|policy| urls.iter().all(|url| lists(policy, url)))
    });
    prefer(&mut agents, |agent| !agent.shared);
    match agents.len() {
        0 => Err(Error::conflict(
            "there is no agent to run this; start one with `brownout agent --policy FILE`, or give `run` a --policy",
        )),
        1 => Ok(agents.remove(0)),
        _ => {
            let names: Vec<_> = agents.iter().take(20).map(|agent| agent.name.as_str()).collect();
            Err(Error::invalid(format!("say which agent is to run this: {}", names.join(", "))))
        }
    }
}

fn prefer(agents: &mut Vec<Agent>, is_better: impl Fn(&Agent) -> bool) {
    if agents.iter().any(&is_better) {
        agents.retain(is_better);
    }
}
