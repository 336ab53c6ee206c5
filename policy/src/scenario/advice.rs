//! Things worth saying about a scenario that is allowed to run.

use std::time::Duration;

use super::Scenario;
use super::template::Template;
use crate::fault::{Effect, Fault};
use crate::findings::FindingKind;
use crate::measure::{Counts, Measure, Objective};
use crate::{counted, show_duration};

/// Warnings to show before the run starts.
pub fn warnings(scenario: &Scenario, with_command: bool) -> Vec<String> {
    let mut warnings = about_the_objective(scenario, with_command);
    let loaded = scenario.load.iter().flat_map(|load| {
        load.requests().map(|(_, path, request)| (path, request)).chain([("", &load.request)])
    });
    let mut requests = loaded
        .chain(scenario.checks.iter().map(|check| (check.destination.path(), &check.request)));
    if requests.any(|(path, request)| Template::stranger(path) || request.has_strange_placeholder())
    {
        warnings.push("only {{uuid}} and {{seq}} are filled in; other words in double braces are sent as written".into());
    }
    if scenario.load.as_ref().is_some_and(|load| load.rate == 0.0 || load.replay.is_some())
        && !scenario.baseline(with_command).is_zero()
    {
        warnings.push("no load is sent during the baseline; give [load] a `rate` to start from, or set baseline = \"0s\"".into());
    }
    warnings
}

fn about_the_objective(scenario: &Scenario, with_command: bool) -> Vec<String> {
    let Some(objective) = &scenario.objective else {
        let is_moot = scenario.findings_settings.fail_on.contains(&FindingKind::NoRecovery);
        return Vec::from_iter(is_moot.then(|| {
            "`no_recovery` is in fail_on, and cannot be found without an [objective]".into()
        }));
    };
    let mut warnings = Vec::new();
    if scenario.faults.is_empty() {
        let load =
            scenario.load.as_ref().filter(|_| objective.measure == Measure::Load && !with_command);
        let planned = load
            .and_then(|load| Some((load.peak_rate() * load.duration?.as_secs_f64()).ceil() as u64));
        let needed = objective.standard(true).min_requests;
        let warn = |planned| {
            format!(
                "the load has {planned} requests and the objective needs {needed}, so this cannot pass"
            )
        };
        return planned.filter(|planned| *planned < needed).map(warn).into_iter().collect();
    }
    if objective.measure == Measure::Proxy {
        warnings = certain_breaches(scenario, objective, with_command);
    }
    if !with_command {
        warnings.extend(too_few_hits(scenario, objective));
    }
    let span = objective.standard(true).recovery_span();
    if !with_command && !scenario.recovery.is_zero() && scenario.recovery <= span {
        warnings.push(format!(
            "recovery is judged over a span of {}, so a `recovery` of {} is too short to see one",
            show_duration(span),
            show_duration(scenario.recovery)
        ));
    }
    warnings
}

/// Only at our own load is the number of requests in a window known beforehand.
fn too_few_hits(scenario: &Scenario, objective: &Objective) -> Option<String> {
    let load = scenario.load.as_ref().filter(|load| load.is_steady())?;
    if objective.measure != Measure::Load || scenario.judges_harm_otherwise(false) {
        return None;
    }
    let mut hits = 0_u64;
    for fault in &scenario.faults {
        hits = hits.saturating_add(fault.count?);
    }
    let lead_in = scenario.baseline(false).min(objective.window);
    let requests = (load.rate * lead_in.as_secs_f64()) as u64;
    let holds = objective.standard(true).holds(Counts { requests, failures: hits, slow: hits });
    holds.then(|| {
        format!(
            "the faults are too few to breach the objective: it allows {} to fail a request each",
            counted(hits, "hit")
        )
    })
}

fn certain_breaches(scenario: &Scenario, objective: &Objective, with_command: bool) -> Vec<String> {
    let baseline = scenario.baseline(with_command);
    let mut doomed: Vec<&str> = (scenario.faults.iter())
        .filter(|fault| must_breach(fault, &scenario.faults, objective, baseline))
        .map(|fault| fault.proxy.as_str())
        .collect();
    doomed.sort_unstable();
    doomed.dedup();
    let warn = |proxy| {
        format!(
            "the faults on `{proxy}` alone must breach the objective, since measure = \"proxy\" counts what is \
             injected; to learn whether the service's own callers notice, aim [load] at its front door and set \
             measure = \"load\""
        )
    };
    doomed.into_iter().map(warn).collect()
}

/// Whether steady traffic breaches in the window that closes as `last` ends.
fn must_breach(
    last: &Fault,
    timeline: &[Fault],
    objective: &Objective,
    baseline: Duration,
) -> bool {
    let closes = last.until();
    let opens = closes.saturating_sub(objective.window);
    let traffic = objective.window.min(baseline + closes).as_secs_f64();
    let (mut failing, mut slow) = (0.0, 0.0_f64);
    // How much a `match` or a `count` touches depends on the traffic, so those prove nothing.
    for fault in timeline
        .iter()
        .filter(|f| f.proxy == last.proxy && f.matcher.is_empty() && f.count.is_none())
    {
        let overlap = fault.until().min(closes).saturating_sub(fault.at.max(opens));
        let part = fault.share.fraction() * overlap.as_secs_f64() / traffic;
        match &fault.effect {
            Effect::Latency(latency) => {
                let limit = objective.p99.filter(|p99| *p99 < fault.ttl);
                slow = slow.max(limit.map_or(0.0, |limit| part * latency.share_over(limit)));
            }
            Effect::Error(answer) if objective.successes.accept_injected(answer) => {}
            Effect::Error(_)
            | Effect::Drop
            | Effect::DropAnswer
            | Effect::Restart
            | Effect::Truncate { after_bytes: 0 } => failing += part,
            // What these do depends on the size of the answers, or is no failure.
            Effect::SlowClose(_) | Effect::Blackhole(_) | Effect::PacketLoss(_) => {}
            Effect::Throttle(_)
            | Effect::Slice(_)
            | Effect::Truncate { .. }
            | Effect::Malformed
            | Effect::Duplicate => {}
        }
    }
    slow > 0.01 || objective.success_rate.is_some_and(|rate| failing > rate.rest().fraction())
}
