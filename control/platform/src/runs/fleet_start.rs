//! Queues a fleet run: one part for each agent that has the requested labels, and their parent run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brownout_model::{FleetAggregator, Run, StartedBy, Status};
use brownout_policy::counted;
use brownout_policy::scenario::Scenario;

use super::confirm::confirmation_request;
use super::finish::finish_run;
use super::fleet_progress::summarize_part;
use super::start::{enqueue, ensure_within_start_limits, new_run, refusal_reason, too_few_units};
use super::tables::fleets;
use super::tables::open_runs::{NO_AGENT, QueueEntry};
use super::tables::runs::{self, StoredRun};
use crate::agents::{self, Agent};
use crate::audit;
use crate::caller::Caller;
use crate::error::Result;
use crate::ledger::AccountLedger;
use crate::store::Transaction;

/// Every second of the objective's window is kept in one row of `fleets`, so the window is limited.
const MAX_OBJECTIVE_WINDOW: Duration = Duration::from_secs(5 * 60);

/// Returns the parent run. The scenario must already be stored.
pub(super) async fn start_fleet_run(
    tx: &mut Transaction,
    caller: &Caller,
    labels: &BTreeMap<String, String>,
    scenario: &Scenario,
    started_by: StartedBy,
) -> Result<Run> {
    let account = &caller.account;
    ensure_within_start_limits(tx, account).await?;
    let agents = agents::select::choose_by_labels(tx, account, labels).await?;
    let environment = agents.first().map(Agent::environment).unwrap_or_default();
    let executor = describe_selection(agents.len(), labels);
    let mut parent = new_run(tx, scenario, environment, &executor, &started_by)?;
    let number = runs::insert(tx, account, NO_AGENT, &parent).await?;
    let status = parent.status.name();
    audit::record_for_run(tx, caller, audit::RUN_START, &parent, scenario, status).await?;

    let mut ledger = AccountLedger::open(tx, account).await?;
    if let Some(reason) = fleet_refusal_reason(scenario, &agents, &ledger, tx.process_id()) {
        let stored = StoredRun {
            account: account.clone(),
            agent_id: NO_AGENT.into(),
            has_private_agent: false,
            run: parent,
        };
        return finish_run(tx, stored, Status::Refused, Some(reason)).await;
    }
    for agent in &agents {
        let part = queue_part(tx, &mut ledger, account, &parent, agent, scenario).await?;
        parent.parts.push(summarize_part(&part));
    }
    if agents.iter().any(Agent::is_production) && !scenario.faults.is_empty() {
        let mut confirmation = confirmation_request(scenario, false, tx.now);
        confirmation.tokens *= agents.len() as u64;
        parent.confirmation = Some(confirmation);
    }
    let entry = QueueEntry { account, number, agent_id: NO_AGENT, ..QueueEntry::default() };
    enqueue(tx, &parent, scenario, entry).await?;
    let fleet = FleetAggregator::new(&parent.parts, scenario, tcp_proxy_names(&agents));
    fleets::insert(tx, &parent.id, &fleet).await?;
    Ok(parent)
}

async fn queue_part(
    tx: &mut Transaction,
    ledger: &mut AccountLedger,
    account: &str,
    parent: &Run,
    agent: &Agent,
    scenario: &Scenario,
) -> Result<Run> {
    let mut part = new_run(tx, scenario, agent.environment(), &agent.name, &parent.started_by)?;
    part.part_of = Some(parent.id.clone());
    let number = runs::insert(tx, account, &agent.id, &part).await?;
    part.units.reserved = scenario.longest_minutes(false);
    ledger.reserve_units(tx, &part.id, part.units.reserved).await?;
    let entry = QueueEntry { account, number, agent_id: &agent.id, ..QueueEntry::default() };
    enqueue(tx, &part, scenario, entry).await?;
    Ok(part)
}

fn fleet_refusal_reason(
    scenario: &Scenario,
    agents: &[Agent],
    ledger: &AccountLedger,
    process_id: &str,
) -> Option<String> {
    let count = agents.len() as u64;
    let share = match scenario.shared_among(agents.len()) {
        Ok(share) => share,
        Err(problem) => {
            return Some(format!("the load cannot be shared among {count} agents: {problem}"));
        }
    };
    for agent in agents {
        if let Some(reason) = refusal_reason(&share, agent, ledger, process_id) {
            return Some(format!("agent `{}`: {reason}", agent.name));
        }
    }
    if scenario.named_steps().next().is_some() {
        return Some("a run on several agents is judged as a whole, so it takes no `step`".into());
    }
    if scenario.capacity.is_some() {
        return Some("a search for the knee runs on one agent".into());
    }
    if let Some(objective) = &scenario.objective
        && objective.window > MAX_OBJECTIVE_WINDOW
    {
        return Some("on several agents, a window lasts at most 5m".into());
    }
    let (cost, capacity) = (scenario.cost() * count, ledger.limits.capacity);
    if cost > capacity {
        return Some(format!(
            "on {count} agents the faults cost {cost} tokens, which never fits the account's budget of {capacity}"
        ));
    }
    let units = scenario.longest_minutes(false) * count;
    if units > ledger.units_left() {
        return Some(too_few_units(units, ledger));
    }
    None
}

/// Takes the place of an agent's name in the parent run, as in "3 agents with service=shop".
fn describe_selection(agent_count: usize, labels: &BTreeMap<String, String>) -> String {
    let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    format!("{} with {}", counted(agent_count as u64, "agent"), labels.join(","))
}

fn tcp_proxy_names(agents: &[Agent]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for policy in agents.iter().filter_map(|agent| agent.policy.as_ref()) {
        for proxy in &policy.proxies {
            if proxy.protocol == "tcp" {
                names.insert(proxy.name.clone());
            }
        }
    }
    names
}
