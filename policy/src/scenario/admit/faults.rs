//! Whether a timeline of faults has a meaning on its proxies, and stays within their bounds.

use std::time::Duration;

use super::production::admit_in_production;
use super::{Refusal, find_proxy};
use crate::budget::Bucket;
use crate::command::{STATEMENTS, statement_alias};
use crate::fault::{Effect, ErrorAnswer, Fault, Matcher, Throttle};
use crate::file::nearest;
use crate::policy_file::{Policy, Protocol, ProxyPolicy};
use crate::scenario::Scenario;
use crate::{Moment, Share, show_duration};

/// Outside production, a fault with at most this `count` is exempt from `max_error_share`.
const EXEMPT_COUNT: u64 = 10;

/// The part of `admit` that needs only what an agent announces.
pub fn admit_faults(scenario: &Scenario, policy: &Policy) -> Result<(), Refusal> {
    let faults = &scenario.faults;
    if faults.is_empty() {
        return Ok(());
    }
    if !policy.work.faults {
        refuse!("the policy does not allow faults; set faults = true under [work]");
    }
    for (index, fault) in faults.iter().enumerate() {
        find_proxy(&fault.proxy, policy)
            .and_then(|proxy| admit_fault(fault, faults, proxy, policy.agent.production))
            .map_err(|why| {
                Refusal(format!(
                    "fault {} ({} on `{}`): {why}",
                    index + 1,
                    fault.effect.kind().name(),
                    fault.proxy
                ))
            })?;
    }
    if policy.agent.production {
        admit_in_production(scenario, &policy.agent.environment)?;
    }
    Ok(Bucket::full(policy.budget, Moment::ZERO)
        .reserve(scenario.cost(), Moment::ZERO)
        .map(drop)?)
}

fn admit_fault(
    fault: &Fault,
    timeline: &[Fault],
    proxy: &ProxyPolicy,
    is_production: bool,
) -> Result<(), Refusal> {
    let (bounds, protocol) = (proxy.bounds, proxy.protocol.name());
    if !fault.effect.kind().works_on(proxy.protocol) {
        refuse!(
            "this kind has no meaning on {protocol}; `brownout faults menu` lists those that have"
        );
    }
    admit_matcher(&fault.matcher, proxy.protocol)?;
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
        Effect::Blackhole(hole) if hole.delay > bounds.max_latency => {
            refuse!(
                "delay {} is over max_latency, {}",
                show_duration(hole.delay),
                show_duration(bounds.max_latency)
            )
        }
        Effect::Error(answer) => admit_error(answer, proxy.protocol)?,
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
        fault.effect.kind().breaks()
            && (is_production || fault.count.is_none_or(|count| count > EXEMPT_COUNT))
    };
    let sum = |alone| -> u32 {
        live()
            .filter(|other| is_bounded(other) && other.effect.kind().draws_alone() == alone)
            .map(|other| other.share.ppm())
            .sum()
    };
    // Draws of their own cannot break more than every connection.
    let ppm = sum(false).max((sum(false) + sum(true)).min(Share::MILLION));
    if is_bounded(fault) && ppm > bounds.max_error_share.ppm() {
        let or_count = if is_production {
            String::new()
        } else {
            format!(" set a `count` of {EXEMPT_COUNT} or less,")
        };
        refuse!(
            "the faults live at {at} break a share of {}, which is over max_error_share, {}; lower `share`,\
             {or_count} or raise the bound in the policy",
            f64::from(ppm) / f64::from(Share::MILLION),
            bounds.max_error_share.fraction()
        );
    }
    Ok(())
}

fn admit_matcher(matcher: &Matcher, protocol: Protocol) -> Result<(), Refusal> {
    let name = protocol.name();
    if !matcher.is_empty() && !protocol.has_requests() {
        refuse!("{name} has no requests to `match`");
    }
    if matcher.looks_at_http() && !protocol.is_http() {
        refuse!("on {name}, `match` takes only `command`");
    }
    if !matcher.commands().is_empty() && !protocol.has_commands() {
        refuse!("{name} has no `command` to match; that is for redis and postgres");
    }
    for command in matcher.commands().iter().filter(|_| protocol == Protocol::Postgres) {
        if let Some(meant) = statement_alias(command.as_bytes()) {
            refuse!("write `{meant}`, which matches `{command}` too");
        }
        if !STATEMENTS.contains(&command.as_str()) {
            let known = STATEMENTS.map(str::to_ascii_lowercase);
            refuse!(
                "no statement starts with `{command}`; {}",
                nearest(command, &known.each_ref().map(String::as_str))
            );
        }
    }
    Ok(())
}

fn admit_error(answer: &ErrorAnswer, protocol: Protocol) -> Result<(), Refusal> {
    let name = protocol.name();
    if answer.grpc_code.is_some() && !protocol.is_http_2() {
        let advice = if protocol.is_http() {
            "set protocol = \"grpc\" on the proxy, or use `status`"
        } else {
            "use `code`"
        };
        refuse!("grpc_code has no meaning on {name}; {advice}");
    }
    match (answer.http_key(), &answer.code) {
        (Some(key), _) if !protocol.is_http() => {
            refuse!("`{key}` has no meaning on {name}; an error there has a `code` and a `body`")
        }
        (_, Some(_)) if protocol.is_http() => {
            refuse!("`code` is for redis and postgres; use `status` or `grpc_code`")
        }
        (_, Some(code))
            if protocol == Protocol::Postgres && (code.len() != 5 || code.starts_with("00")) =>
        {
            refuse!(
                "{code} is not the SQLSTATE of an error, which has five characters, as in \"40001\""
            )
        }
        _ => Ok(()),
    }
}
