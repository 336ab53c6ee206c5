//! Chooses the agents for a run, and predicts from their announcements whether they would refuse it.

use std::collections::BTreeMap;

use brownout_model::Announcement;
use brownout_policy::address::HttpUrl;
use brownout_policy::scenario::{Destination, Scenario, admit_faults};

use super::{Agent, find, list};
use crate::error::{Error, Result};
use crate::store::Connection;

const MAX_EXECUTOR_MINUTES: u64 = 15;
const MAX_FLEET_AGENTS: usize = 256;
const MAX_NAMES_IN_MESSAGE: usize = 20;

/// Without a name, chooses the only agent that could run the scenario, and fails rather than guess.
pub(crate) async fn choose_agent(
    db: &mut Connection,
    account: &str,
    name: Option<&str>,
    scenario: &Scenario,
) -> Result<Agent> {
    match name {
        Some(name) => find(db, account, name).await?.ok_or_else(|| Error::not_found("agent", name)),
        None => only_suitable_agent(list(db, account).await?, scenario),
    }
}

/// Every connected agent that has all of the labels. They must be in one environment.
pub(crate) async fn choose_by_labels(
    db: &mut Connection,
    account: &str,
    labels: &BTreeMap<String, String>,
) -> Result<Vec<Agent>> {
    if labels.is_empty() {
        return Err(Error::invalid("labels: give at least one"));
    }
    let mut agents = list(db, account).await?;
    agents.retain(|agent| {
        let has_labels = agent.policy.as_ref().is_some_and(|policy| policy.has_labels(labels));
        has_labels && agent.connected && !agent.private && !agent.shared
    });
    let Some(first) = agents.first() else {
        return Err(Error::conflict(
            "no connected agent has these labels; `brownout agents list` shows theirs",
        ));
    };
    if agents.len() > MAX_FLEET_AGENTS {
        return Err(Error::invalid(format!(
            "a run takes at most {MAX_FLEET_AGENTS} agents, and {} have these labels",
            agents.len()
        )));
    }
    for other in &agents {
        if other.environment() != first.environment()
            || other.is_production() != first.is_production()
        {
            return Err(Error::conflict(format!(
                "`{}` and `{}` have these labels, and are in different environments; add a label that tells them apart",
                first.name, other.name
            )));
        }
    }
    Ok(agents)
}

/// Why the agent would refuse the scenario, as far as its announcement shows.
pub(crate) fn refusal_reason(agent: &Agent, scenario: &Scenario) -> Option<String> {
    let has_faults = !scenario.faults.is_empty();
    if agent.private {
        return Some("the agent serves only the command that started it".into());
    }
    if agent.shared && has_faults {
        return Some("the platform's own executor never runs faults".into());
    }
    if agent.shared && scenario.longest_minutes(false) > MAX_EXECUTOR_MINUTES {
        return Some(format!(
            "every account shares the executor, so a run there takes at most {MAX_EXECUTOR_MINUTES} minutes"
        ));
    }
    if let Some(policy) = &agent.policy
        && let Some(reason) = load_refusal_reason(policy, scenario)
    {
        return Some(reason);
    }
    if scenario.replay().is_some() {
        return Some(
            "a recording is replayed only by the command that reads it: `brownout replay`, or `run --policy`".into(),
        );
    }
    if scenario.data().is_some() {
        return Some(
            "the rows of a `data` file are never stored, so they are used only by `run --policy`"
                .into(),
        );
    }
    if scenario.names_files() {
        return Some("a scenario that comes from a platform cannot name files on the agent".into());
    }
    if !has_faults {
        return None;
    }
    let bounds = agent.policy.as_ref()?.fault_bounds()?;
    admit_faults(scenario, &bounds).err().map(|refusal| refusal.0)
}

fn load_refusal_reason(policy: &Announcement, scenario: &Scenario) -> Option<String> {
    let sends_requests = scenario.destinations().next().is_some();
    if sends_requests && !policy.load {
        return Some(
            "the policy does not allow load or checks; set load = true under [work]".into(),
        );
    }
    let (rate, max_rate) = (
        scenario.load.as_ref().map(|load| load.peak_rate() * load.requests_per_start())?,
        policy.max_rate,
    );
    if rate > max_rate {
        return Some(format!(
            "a rate of {rate} a second is over the policy's max_rate, {max_rate}"
        ));
    }
    None
}

fn only_suitable_agent(mut agents: Vec<Agent>, scenario: &Scenario) -> Result<Agent> {
    let mut proxies: Vec<&str> = scenario.faults.iter().map(|fault| &*fault.proxy).collect();
    proxies.extend(scenario.destinations().filter_map(Destination::proxy));
    let urls = parse_urls(&scenario.targets());

    // A disconnected agent stays a candidate. Otherwise its run could go to a proxy of the same name
    // in another environment.
    agents.retain(|agent| agent.policy.is_some() && !agent.private);
    if !proxies.is_empty() {
        agents.retain(|agent| !agent.shared);
    }
    if agents.len() > 1 && !agents.iter().any(|agent| has_proxies(agent, &proxies)) {
        return Err(Error::invalid(
            "no agent has all the proxies that this names; `brownout agents list` shows theirs",
        ));
    }
    narrow_to_preferred(&mut agents, |agent| has_proxies(agent, &proxies));
    narrow_to_preferred(&mut agents, |agent| allows_targets(agent, &urls));
    narrow_to_preferred(&mut agents, |agent| !agent.shared);

    if agents.len() > 1 {
        let shown = agents.iter().take(MAX_NAMES_IN_MESSAGE);
        let names: Vec<_> = shown.map(|agent| agent.name.as_str()).collect();
        return Err(Error::invalid(format!(
            "say which agent is to run this: {}",
            names.join(", ")
        )));
    }
    agents.pop().ok_or_else(|| {
        Error::conflict(
            "there is no agent to run this; start one with `brownout agent --policy FILE`, or give `run` a --policy",
        )
    })
}

/// Keeps only the preferred agents, unless that would leave none.
fn narrow_to_preferred(agents: &mut Vec<Agent>, is_preferred: impl Fn(&Agent) -> bool) {
    if agents.iter().any(&is_preferred) {
        agents.retain(is_preferred);
    }
}

fn has_proxies(agent: &Agent, proxies: &[&str]) -> bool {
    let Some(policy) = &agent.policy else { return false };
    proxies.iter().all(|name| policy.has_proxy(name))
}

fn allows_targets(agent: &Agent, urls: &[HttpUrl]) -> bool {
    let Some(policy) = &agent.policy else { return false };
    let allowed = parse_urls(&policy.targets);
    urls.iter().all(|url| allowed.iter().any(|target| target.covers(url)))
}

/// Skips the targets that are not URLs, such as the names of proxies.
fn parse_urls(targets: &[String]) -> Vec<HttpUrl> {
    targets.iter().filter_map(|target| HttpUrl::parse(target).ok()).collect()
}
