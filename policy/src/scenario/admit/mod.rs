//! Whether a policy allows a scenario. Anything beyond a bound is refused, never trimmed.

mod faults;
mod production;
mod refusal;
mod targets;

pub use faults::admit_faults;
pub use refusal::Refusal;
use refusal::{find_proxy, refuse};
use targets::{admit_check, admit_load, admit_probe};

use super::{Condition, Load, Scenario, Subject, Varied};
use crate::measure::{Measure, Objective};
use crate::policy_file::{Policy, ProxyPolicy};

/// Checks the whole timeline, the load and the objective before anything starts.
pub fn admit(scenario: &Scenario, policy: &Policy) -> Result<(), Refusal> {
    if scenario.findings_settings.is_differential && !policy.captures {
        refuse!("this scenario compares captured runs of a command; run it with --capture");
    }
    admit_faults(scenario, policy)?;

    if policy.platform.is_some() && scenario.names_files() {
        refuse!("a scenario that comes from a platform cannot name files on the agent");
    }
    if let Some(load) = &scenario.load {
        admit_load(load, highest_rate(load, scenario), policy)?;
    }
    for check in &scenario.checks {
        admit_check(check, policy).map_err(|why| Refusal(format!("check `{check}`: {why}")))?;
    }
    for condition in scenario.conditions() {
        admit_condition(condition, scenario, policy)
            .map_err(|why| Refusal(format!("condition `{condition}`: {why}")))?;
    }
    match &scenario.objective {
        Some(objective) => admit_objective(objective, scenario, policy),
        None => Ok(()),
    }
}

/// The highest rate of requests that the load, or a capacity search, may ask for.
fn highest_rate(load: &Load, scenario: &Scenario) -> f64 {
    let mut rate = load.peak_rate();
    if let Some(capacity) =
        scenario.capacity.as_ref().filter(|capacity| capacity.varied == Varied::Rate)
    {
        rate = rate.max(capacity.max_rate.unwrap_or(0.0)).max(capacity.at_least.unwrap_or(0.0));
    }
    rate * load.requests_per_start()
}

fn admit_condition(
    condition: &Condition,
    scenario: &Scenario,
    policy: &Policy,
) -> Result<(), Refusal> {
    let test = match &condition.subject {
        Subject::Figure(test) => test,
        Subject::Probe(probe) => return admit_probe(probe, policy),
    };
    if test.measure.unwrap_or(scenario.main_measure()) == Measure::Load {
        if scenario.load.is_none() {
            refuse!("there is no [load] to measure");
        }
        return Ok(());
    }
    let proxies = match &test.proxy {
        Some(name) => vec![find_proxy(name, policy)?],
        None => measured_proxies(scenario, policy),
    };
    if proxies.is_empty() {
        refuse!("the policy has no proxy to measure");
    }
    if test.is_latency() && !proxies.iter().any(|proxy| proxy.protocol.has_requests()) {
        refuse!("tcp has no requests to time; set measure = \"load\"");
    }
    Ok(())
}

fn admit_objective(
    objective: &Objective,
    scenario: &Scenario,
    policy: &Policy,
) -> Result<(), Refusal> {
    if policy.agent.production && !objective.stop_on_breach {
        refuse!("stop_on_breach cannot be false in production");
    }
    if objective.measure == Measure::Load {
        return Ok(());
    }
    let measured = measured_proxies(scenario, policy);
    if measured.is_empty() {
        refuse!("the policy has no proxy to measure; set measure = \"load\" under [objective]");
    }
    if objective.p99.is_some()
        && let Some(proxy) = measured.iter().find(|proxy| !proxy.protocol.has_requests())
    {
        refuse!(
            "proxy `{}` is tcp, which has no requests to time; p99_ms there needs measure = \"load\"",
            proxy.name
        );
    }
    Ok(())
}

fn measured_proxies<'a>(scenario: &Scenario, policy: &'a Policy) -> Vec<&'a ProxyPolicy> {
    scenario.measured_proxies(policy).into_iter().map(|index| &policy.proxies[index]).collect()
}
