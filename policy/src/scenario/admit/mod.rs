//! Whether a policy allows a scenario. Anything beyond a bound is refused, never trimmed.

use super::{Check, Condition, Destination, Load, Scenario, Subject, Target};

use crate::address::{Endpoint, HttpUrl};
use crate::budget::Shortfall;
use crate::file::nearest;
use crate::measure::{Measure, Objective};
use crate::policy_file::{Policy, Protocol, ProxyPolicy};

/// Why a scenario may not run, with a way forward.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl From<Shortfall> for Refusal {
    fn from(shortfall: Shortfall) -> Self {
        Self(shortfall.to_string())
    }
}

macro_rules! refuse {
    ($($message:tt)*) => { return Err(Refusal(format!($($message)*))) };
}

mod faults;
mod production;
pub use faults::admit_faults;

/// Checks the whole timeline, the load and the objective before anything starts.
pub fn admit(scenario: &Scenario, policy: &Policy) -> Result<(), Refusal> {
    admit_faults(scenario, policy)?;
    if policy.platform.is_some() && scenario.names_files() {
        refuse!("a scenario that comes from a platform cannot name files on the agent");
    }
    if let Some(load) = &scenario.load {
        let most = scenario
            .capacity
            .iter()
            .flat_map(|capacity| capacity.max_rate.into_iter().chain(capacity.at_least));
        admit_load(load, most.fold(load.peak_rate(), f64::max), policy)?;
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

fn admit_condition(
    condition: &Condition,
    scenario: &Scenario,
    policy: &Policy,
) -> Result<(), Refusal> {
    let test = match &condition.subject {
        Subject::Figure(test) => test,
        Subject::Probe(probe) => {
            admit_secrets(probe.headers.secrets(), policy)?;
            return probe.urls().into_iter().try_for_each(|url| admit_url(url, "a probe", policy));
        }
    };
    if test.measure.unwrap_or(scenario.main_measure()) == Measure::Load {
        return scenario
            .load
            .as_ref()
            .map(drop)
            .ok_or(Refusal("there is no [load] to measure".into()));
    }
    let proxies = match &test.proxy {
        Some(name) => vec![find_proxy(name, policy)?],
        None => scenario
            .measured_proxies(policy)
            .into_iter()
            .map(|index| &policy.proxies[index])
            .collect(),
    };
    if proxies.is_empty() {
        refuse!("the policy has no proxy to measure");
    }
    if test.is_latency() && !proxies.iter().any(|proxy| proxy.protocol.has_requests()) {
        refuse!("tcp has no requests to time; set measure = \"load\"");
    }
    Ok(())
}

fn admit_secrets<'a>(
    mut variables: impl Iterator<Item = &'a str>,
    policy: &Policy,
) -> Result<(), Refusal> {
    match variables.find(|variable| !policy.work.secrets.iter().any(|allowed| allowed == variable))
    {
        Some(variable) => refuse!(
            "the policy does not offer the variable {variable}; add it to secrets under [work]"
        ),
        None => Ok(()),
    }
}

fn is_at_hand(endpoint: &Endpoint, policy: &Policy) -> bool {
    (policy.platform.is_none() && endpoint.is_loopback())
        || policy.proxies.iter().any(|proxy| endpoint.reaches(proxy.listen))
}

fn admit_url(url: &HttpUrl, what: &str, policy: &Policy) -> Result<(), Refusal> {
    if !is_at_hand(&url.endpoint, policy)
        && !policy.work.targets.iter().any(|target| target.covers(url))
    {
        refuse!(
            "the policy does not allow {what} on {}; add it to targets under [work]",
            url.without_query()
        );
    }
    Ok(())
}

/// `path` takes the place of the destination's own.
fn admit_aim(
    destination: &Destination,
    path: &str,
    what: &str,
    policy: &Policy,
) -> Result<(), Refusal> {
    let work = &policy.work;
    if !work.load {
        refuse!("the policy does not allow {what}; set load = true under [work]");
    }
    match &destination.target {
        Target::Url(url) => {
            admit_url(&HttpUrl { target: path.into(), ..url.clone() }, what, policy)?
        }
        Target::Proxy { name, .. } => {
            let proxy =
                find_proxy(name, policy).map_err(|why| Refusal(format!("{what}: {why}")))?;
            if destination.tls.is_some() && proxy.tls.is_none() && proxy.protocol.is_http() {
                refuse!("{what}: proxy `{name}` does not take TLS, so `tls` would not be used");
            }
        }
        Target::Tcp(endpoint) => {
            let mut listed = work.targets.iter().map(|url| &url.endpoint).chain(&work.tcp_targets);
            if !is_at_hand(endpoint, policy) && !listed.any(|target| target == endpoint) {
                refuse!(
                    "the policy does not allow {what} on {destination}; add it to targets under [work]"
                );
            }
        }
    }
    Ok(())
}

/// Bytes that a database did not expect could do anything there.
fn admit_http(destination: &Destination, policy: &Policy) -> Result<(), Refusal> {
    match destination.proxy().map(|name| find_proxy(name, policy)).transpose()? {
        Some(ProxyPolicy { name, protocol, .. }) if protocol.has_commands() => refuse!(
            "Brownout's load speaks HTTP, and proxy `{name}` is {}; destination it at a service that uses the proxy, or run a client with `-- CMD`",
            protocol.name()
        ),
        _ => Ok(()),
    }
}

fn admit_load(load: &Load, peak_rate: f64, policy: &Policy) -> Result<(), Refusal> {
    load.requests()
        .try_for_each(|(_, path, _)| admit_aim(&load.destination, path, "load", policy))?;
    if peak_rate > policy.work.max_rate {
        refuse!(
            "a rate of {peak_rate} a second is over the policy's max_rate, {}",
            policy.work.max_rate
        );
    }
    admit_secrets(load.secrets(), policy)?;
    admit_http(&load.destination, policy)
}

fn admit_check(check: &Check, policy: &Policy) -> Result<(), Refusal> {
    let protocol = check.protocol(policy);
    admit_aim(&check.destination, check.destination.path(), "a check", policy)?;
    check.misfit(protocol).map_err(Refusal)?;
    admit_secrets(check.request.secrets(), policy)?;
    if protocol == Protocol::Tcp { Ok(()) } else { admit_http(&check.destination, policy) }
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
    let measured = scenario.measured_proxies(policy);
    if measured.is_empty() {
        refuse!("the policy has no proxy to measure; set measure = \"load\" under [objective]");
    }
    let untimed = measured
        .iter()
        .map(|index| &policy.proxies[*index])
        .find(|proxy| !proxy.protocol.has_requests());
    if let (Some(proxy), Some(_)) = (untimed, objective.p99) {
        refuse!(
            "proxy `{}` is tcp, which has no requests to time; p99_ms there needs measure = \"load\"",
            proxy.name
        );
    }
    Ok(())
}

fn find_proxy<'a>(name: &str, policy: &'a Policy) -> Result<&'a ProxyPolicy, Refusal> {
    policy.proxy_index(name).map(|index| &policy.proxies[index]).ok_or_else(|| {
        let names: Vec<&str> = policy.proxies.iter().map(|proxy| proxy.name.as_str()).collect();
        Refusal(format!("the policy has no proxy `{name}`; {}", nearest(name, &names)))
    })
}
