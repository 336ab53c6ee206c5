//! Whether a policy allows a scenario. Anything beyond a bound is refused, never trimmed.

use std::time::Duration;

use super::{Load, LoadTarget, Scenario};
use crate::budget::{Bucket, Shortfall};
use crate::fault::{Effect, Fault, Throttle};
use crate::file::nearest;
use crate::measure::{Measure, Objective};
use crate::owner::{Policy, ProxyPolicy};
use crate::{Moment, Share, show_duration};

/// Outside production, a fault with at most this `count` is exempt from `max_error_share`.
const EXEMPT_COUNT: u64 = 10;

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

/// Checks the whole timeline, the load and the objective before anything starts.
pub fn admit(scenario: &Scenario, policy: &Policy) -> Result<(), Refusal> {
    if !scenario.faults.is_empty() {
        admit_faults(&scenario.faults, policy)?;
        drop(Bucket::full(policy.budget, Moment::ZERO).reserve(scenario.cost(), Moment::ZERO)?);
    }
    if let Some(load) = &scenario.load {
        admit_load(load, policy)?;
    }
    match &scenario.objective {
        Some(objective) => admit_objective(objective, scenario, policy),
        None => Ok(()),
    }
}

fn admit_faults(faults: &[Fault], policy: &Policy) -> Result<(), Refusal> {
    if policy.agent.production {
        refuse!(
            "environment `{}` counts as production, where a fault needs a person's confirmation, and this \
             agent cannot take one; if this is not production, set production = false under [agent]",
            policy.agent.environment
        );
    }
    if !policy.work.faults {
        refuse!("the policy does not allow faults; set faults = true under [work]");
    }
    for (index, fault) in faults.iter().enumerate() {
        find_proxy(&fault.proxy, policy)
            .and_then(|proxy| admit_fault(fault, faults, proxy))
            .map_err(|why| {
                Refusal(format!(
                    "fault {} ({} on `{}`): {why}",
                    index + 1,
                    fault.effect.kind().name(),
                    fault.proxy
                ))
            })?;
    }
    Ok(())
}

fn admit_fault(fault: &Fault, timeline: &[Fault], proxy: &ProxyPolicy) -> Result<(), Refusal> {
    let (bounds, protocol) = (proxy.bounds, proxy.protocol.name());
    if !fault.effect.kind().works_on(proxy.protocol) {
        refuse!(
            "this kind has no meaning on {protocol}; `brownout faults menu` lists those that have"
        );
    }
    if !fault.matcher.is_empty() && !proxy.protocol.has_requests() {
        refuse!("{protocol} has no requests to `match`");
    }
    match &fault.effect {
        Effect::Restart if !bounds.allow_restart => {
            refuse!("the proxy needs allow_restart = true in the policy")
        }
        Effect::Throttle(throttle)
            if !proxy.protocol.has_requests()
                && throttle.bytes_per_second < Throttle::TCP_FLOOR =>
        {
            refuse!(
                "on {protocol} a throttle passes at least {} bytes a second",
                Throttle::TCP_FLOOR
            )
        }
        Effect::Slice(slice) if slice.gap > bounds.max_latency => {
            refuse!(
                "gap {} is over max_latency, {}",
                show_duration(slice.gap),
                show_duration(bounds.max_latency)
            )
        }
        Effect::Error(answer) if answer.grpc_code.is_some() && !proxy.protocol.is_http_2() => {
            refuse!(
                "grpc_code has no meaning on {protocol}; set protocol = \"grpc\" on the proxy, or use `status`"
            )
        }
        _ => {}
    }
    if fault.ttl > bounds.max_fault_ttl {
        refuse!(
            "ttl {} is over max_fault_ttl, {}",
            show_duration(fault.ttl),
            show_duration(bounds.max_fault_ttl)
        );
    }

    // A sum can only rise when a fault starts, so checking at each start checks every moment.
    let live = || {
        timeline.iter().filter(|other| {
            other.proxy == fault.proxy && (other.at..other.until()).contains(&fault.at)
        })
    };
    let at = show_duration(fault.at);
    let delay: Duration = live().map(|other| other.effect.longest_delay()).sum();
    if !fault.effect.longest_delay().is_zero() && delay > bounds.max_latency {
        refuse!(
            "the delays live at {at} add up to {}, jitter included, which is over max_latency, {}",
            show_duration(delay),
            show_duration(bounds.max_latency)
        );
    }
    let is_bounded = |fault: &Fault| {
        fault.effect.kind().breaks() && fault.count.is_none_or(|count| count > EXEMPT_COUNT)
    };
    let ppm: u32 = live().filter(|other| is_bounded(other)).map(|other| other.share.ppm()).sum();
    if is_bounded(fault) && ppm > bounds.max_error_share.ppm() {
        refuse!(
            "the faults live at {at} break a share of {}, which is over max_error_share, {}; lower `share`, \
             set a `count` of {EXEMPT_COUNT} or less, or raise the bound in the policy",
            f64::from(ppm) / f64::from(Share::MILLION),
            bounds.max_error_share.fraction()
        );
    }
    Ok(())
}

fn admit_load(load: &Load, policy: &Policy) -> Result<(), Refusal> {
    let work = &policy.work;
    if !work.load {
        refuse!("the policy does not allow load; set load = true under [work]");
    }
    if load.rate > work.max_rate {
        refuse!(
            "a rate of {} a second is over the policy's max_rate, {}",
            load.rate,
            work.max_rate
        );
    }
    if let Some(variable) =
        load.secrets().find(|variable| !work.secrets.iter().any(|allowed| allowed == variable))
    {
        refuse!(
            "the policy does not offer the variable {variable}; add it to secrets under [work]"
        );
    }
    if policy.platform.is_some()
        && load.tls.as_ref().is_some_and(|tls| tls.ca.is_some() || tls.identity.is_some())
    {
        refuse!("a scenario that comes from a platform cannot name files on the agent");
    }
    match &load.target {
        LoadTarget::Proxy { name, .. } => {
            let proxy = find_proxy(name, policy).map_err(|why| Refusal(format!("load: {why}")))?;
            if load.tls.is_some() && proxy.tls.is_none() && proxy.protocol.has_requests() {
                refuse!("load: proxy `{name}` does not take TLS, so `tls` would not be used");
            }
        }
        LoadTarget::Url(url) => {
            let allowed = (policy.platform.is_none() && url.endpoint.is_loopback())
                || policy.proxies.iter().any(|proxy| url.endpoint.reaches(proxy.listen))
                || work.targets.iter().any(|target| target.covers(url));
            if !allowed {
                refuse!(
                    "the policy does not allow load on {}; add it to targets under [work]",
                    url.without_query()
                );
            }
        }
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
