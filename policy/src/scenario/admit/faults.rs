//! Whether a scenario's faults mean something on their proxies, and stay within the proxies' bounds.

use std::time::Duration;

use itertools::Itertools;

use super::production::admit_in_production;
use super::refusal::{Refusal, find_proxy, refuse};
use crate::address::Endpoint;
use crate::budget::Bucket;
use crate::fault::{Fault, Kind};
use crate::policy_file::{Bounds, Policy, Protocol, ProxyPolicy};
use crate::scenario::Scenario;
use crate::{Moment, Share, show_duration};

/// Outside production, a fault with at most this `count` is exempt from `max_error_share`.
const EXEMPT_COUNT: u64 = 10;

/// The part of `admit` that needs only what an agent announces to the platform.
pub fn admit_faults(scenario: &Scenario, policy: &Policy) -> Result<(), Refusal> {
    if scenario.faults.is_empty() {
        return Ok(());
    }
    if !policy.work.faults {
        refuse!("the policy does not allow faults; set faults = true under [work]");
    }
    for (number, fault) in (1..).zip(&scenario.faults) {
        if let Err(why) = admit_fault(fault, &scenario.faults, policy) {
            refuse!("fault {number} ({} on `{}`): {why}", fault.effect.kind().name(), fault.proxy);
        }
    }
    for fault in &scenario.faults {
        admit_on_listener(fault, find_proxy(&fault.proxy, policy)?)?;
    }
    if policy.agent.production {
        if scenario.capacity.is_some() {
            refuse!("a search breaches the objective on purpose, which production never allows");
        }
        if scenario.objective.as_ref().is_some_and(|objective| !objective.steps.is_empty()) {
            refuse!("in production the objective covers all of the load, so it takes no `step`");
        }
        admit_in_production(scenario, &policy.agent.environment)?;
    }
    let mut full_budget = Bucket::full(policy.budget, Moment::ZERO);
    let _reservation = full_budget.reserve(scenario.cost(), Moment::ZERO)?;
    Ok(())
}

/// A captured proxy's certificates and addresses are not known beforehand.
fn admit_on_listener(fault: &Fault, proxy: &ProxyPolicy) -> Result<(), Refusal> {
    if proxy.is_captured {
        return Ok(());
    }
    let name = &proxy.name;
    if fault.effect.kind().hits_handshakes() && proxy.tls.is_none() {
        refuse!("proxy `{name}` has no `tls`, so it shows no certificate");
    }
    if let Some(wanted) = fault.matcher.upstream() {
        let may_resolve_to_it = |listed: &Endpoint| {
            listed.literal().is_none() && wanted.literal().is_some() && listed.port == wanted.port
        };
        if !proxy.endpoints().any(|listed| listed == wanted || may_resolve_to_it(listed)) {
            let listed = proxy.endpoints().join(", ");
            refuse!("match.upstream is {wanted}, and proxy `{name}` leads only to {listed}");
        }
    }
    Ok(())
}

fn admit_fault(fault: &Fault, all_faults: &[Fault], policy: &Policy) -> Result<(), Refusal> {
    let proxy = find_proxy(&fault.proxy, policy)?;
    let bounds = &proxy.bounds;
    // The protocol of a captured destination is known only once its traffic is seen.
    let fits = |protocol| admit_on_protocol(fault, protocol, bounds).is_ok();
    if !(proxy.is_captured && Protocol::ALL.into_iter().any(fits)) {
        admit_on_protocol(fault, proxy.protocol, bounds)?;
    }
    if fault.ttl > bounds.max_fault_ttl {
        let [ttl, limit] = [fault.ttl, bounds.max_fault_ttl].map(show_duration);
        refuse!("ttl {ttl} is over max_fault_ttl, {limit}");
    }
    // A sum can only rise when a fault starts, so checking at each start checks every moment.
    let is_live_too = |other: &&Fault| other.proxy == fault.proxy && other.is_live_at(fault.at);
    let live: Vec<&Fault> = all_faults.iter().filter(is_live_too).collect();
    admit_total_delay(fault, &live, bounds)?;
    admit_total_error_share(fault, &live, bounds, policy.agent.production)
}

fn admit_on_protocol(fault: &Fault, protocol: Protocol, bounds: &Bounds) -> Result<(), Refusal> {
    if !fault.effect.kind().works_on(protocol) {
        refuse!(
            "this kind has no meaning on {}; `brownout faults menu` lists those that have",
            protocol.name()
        );
    }
    if fault.after > 0 && !protocol.has_requests() {
        refuse!("{} has no requests for `after` to count", protocol.name());
    }
    let is_beyond_handshake =
        fault.matcher.has_request_conditions() || fault.matcher.upstream().is_some();
    if fault.effect.kind().hits_handshakes() && is_beyond_handshake {
        refuse!("a handshake comes before any request or replica, so `match` takes only `from`");
    }
    if fault.effect.kind() == Kind::Stale
        && fault.matcher.method().is_some_and(|method| method != "GET")
    {
        refuse!("stale acts only on GET, so this `match.method` would never be hit");
    }
    fault.matcher.admit(protocol).map_err(Refusal)?;
    fault.effect.admit(protocol, bounds).map_err(Refusal)
}

fn admit_total_delay(fault: &Fault, live: &[&Fault], bounds: &Bounds) -> Result<(), Refusal> {
    let total: Duration = live.iter().map(|other| other.effect.longest_delay()).sum();
    if !fault.effect.longest_delay().is_zero() && total > bounds.max_latency {
        let [at, total, limit] = [fault.at, total, bounds.max_latency].map(show_duration);
        refuse!(
            "the delays live at {at} add up to {total}, jitter included, which is over \
             max_latency, {limit}"
        );
    }
    Ok(())
}

fn admit_total_error_share(
    fault: &Fault,
    live: &[&Fault],
    bounds: &Bounds,
    is_production: bool,
) -> Result<(), Refusal> {
    let is_bounded = |fault: &Fault| {
        let is_exempt = !is_production && fault.count.is_some_and(|count| count <= EXEMPT_COUNT);
        fault.effect.kind().breaks() && !is_exempt
    };
    let mut shared_draw_ppm = 0;
    let mut own_draws_ppm = 0;
    for other in live.iter().filter(|other| is_bounded(other)) {
        if other.effect.kind().draws_alone() {
            own_draws_ppm += other.share.ppm();
        } else {
            shared_draw_ppm += other.share.ppm();
        }
    }
    // Faults with draws of their own may overlap, so they cannot break more than every connection.
    let total_ppm = (shared_draw_ppm + own_draws_ppm).min(Share::MILLION).max(shared_draw_ppm);
    if !is_bounded(fault) || total_ppm <= bounds.max_error_share.ppm() {
        return Ok(());
    }
    let at = show_duration(fault.at);
    let total = f64::from(total_ppm) / f64::from(Share::MILLION);
    let limit = bounds.max_error_share.fraction();
    let or_count = if is_production {
        String::new()
    } else {
        format!(" set a `count` of {EXEMPT_COUNT} or less,")
    };
    refuse!(
        "the faults live at {at} break a share of {total}, which is over max_error_share, {limit}; \
         lower `share`,{or_count} or raise the bound in the policy"
    )
}
