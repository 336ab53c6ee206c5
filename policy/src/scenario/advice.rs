//! Warnings about a scenario that is allowed to run, but may not show what its author expects.

use std::collections::BTreeSet;
use std::time::Duration;

use super::definition::Scenario;
use super::destination::Target;
use super::load::Load;
use super::request::Request;
use super::template::Template;
use crate::fault::{Fault, Impact};
use crate::findings::FindingKind;
use crate::measure::{Counts, Measure, Objective};
use crate::{counted, show_duration};

/// Returns the warnings to show before the run starts.
pub fn warnings(scenario: &Scenario, with_command: bool) -> Vec<String> {
    let mut warnings = match &scenario.objective {
        Some(objective) => objective_warnings(scenario, objective, with_command),
        None => Vec::from_iter(recovery_cannot_be_found(scenario)),
    };
    if has_unknown_placeholder(scenario) {
        let warning = "only {{uuid}} and {{seq}} are filled in; other words in double braces are \
                       sent as written";
        warnings.push(warning.into());
    }
    if scenario.load.as_ref().is_some_and(has_written_password) {
        warnings.push("the database's password is stored with the scenario; write password = { env = \"NAME\" }".into());
    }
    if scenario.load.as_ref().is_some_and(|load| load.users.is_some()) {
        warnings.push("this is a closed loop: users wait for a slow service and so send less, which hides stalls from the percentiles".into());
    }
    let starts_silent =
        |load: &Load| (load.rate == 0.0 && load.users.is_none()) || load.replay.is_some();
    if scenario.load.as_ref().is_some_and(starts_silent)
        && !scenario.baseline(with_command).is_zero()
    {
        let warning = "no load is sent during the baseline; give [load] a `rate` to start from, or \
                       set baseline = \"0s\"";
        warnings.push(warning.into());
    }
    warnings
}

fn has_written_password(load: &Load) -> bool {
    let is_in_url =
        matches!(&load.destination.target, Target::Database(url) if url.password.is_some());
    is_in_url
        || load.database.password.as_ref().is_some_and(|password| password.literal().is_some())
}

fn has_unknown_placeholder(scenario: &Scenario) -> bool {
    let is_suspect = |path: &str, request: &Request| {
        Template::has_unknown_placeholder(path) || request.has_unknown_placeholder()
    };
    let in_load = |load: &Load| {
        load.request.has_unknown_placeholder()
            || load.requests().any(|(_, path, request)| is_suspect(path, request))
    };
    scenario.load.as_ref().filter(|load| !load.scope(None).is_strict).is_some_and(in_load)
        || scenario.checks.iter().any(|check| is_suspect(check.destination.path(), &check.request))
}

fn recovery_cannot_be_found(scenario: &Scenario) -> Option<String> {
    let warning = "`no_recovery` is in fail_on, and cannot be found without an [objective]";
    let settings = &scenario.findings_settings;
    (settings.fail_on.contains(&FindingKind::NoRecovery) && !settings.is_differential)
        .then(|| warning.into())
}

fn objective_warnings(
    scenario: &Scenario,
    objective: &Objective,
    with_command: bool,
) -> Vec<String> {
    let has_faults = !scenario.faults.is_empty();
    let mut warnings = Vec::new();
    if objective.measure == Measure::Proxy {
        warnings.extend(certain_breaches(scenario, objective, with_command));
    }
    // A command brings traffic of its own and ends the run, so nothing more can be foreseen.
    if with_command {
        return warnings;
    }
    if has_faults && scenario.capacity.is_none() {
        warnings.extend(too_few_hits(scenario, objective));
        warnings.extend(recovery_too_short(scenario.recovery, objective));
    } else {
        warnings.extend(too_few_requests(scenario, objective));
    }
    warnings
}

fn too_few_requests(scenario: &Scenario, objective: &Objective) -> Option<String> {
    let load = scenario.load.as_ref().filter(|load| load.users.is_none())?;
    let planned = (load.peak_rate() * load.duration?.as_secs_f64()).ceil() as u64;
    let needed = objective.thresholds(true).min_requests;
    if objective.measure != Measure::Load || planned >= needed {
        return None;
    }
    Some(format!(
        "the load has {planned} requests and the objective needs {needed}, so this cannot pass"
    ))
}

fn recovery_too_short(recovery: Duration, objective: &Objective) -> Option<String> {
    let span = objective.thresholds(true).recovery_span();
    if recovery.is_zero() || recovery > span {
        return None;
    }
    let [span, recovery] = [span, recovery].map(show_duration);
    Some(format!(
        "recovery is judged over a span of {span}, so a `recovery` of {recovery} is too short to see one"
    ))
}

/// The number of requests in a window is known beforehand only for our own steady load.
fn too_few_hits(scenario: &Scenario, objective: &Objective) -> Option<String> {
    let load = scenario.load.as_ref()?;
    if !load.is_steady()
        || objective.measure != Measure::Load
        || scenario.judges_harm_otherwise(false)
    {
        return None;
    }
    let mut hits = 0_u64;
    for fault in &scenario.faults {
        hits = hits.saturating_add(fault.count?);
    }
    let lead_in = scenario.baseline(false).min(objective.window);
    let requests = (load.rate * lead_in.as_secs_f64()) as u64;
    if !objective.thresholds(true).holds(Counts { requests, failures: hits, slow: hits }) {
        return None;
    }
    Some(format!(
        "the faults are too few to breach the objective: it allows {} to fail a request each",
        counted(hits, "hit")
    ))
}

fn certain_breaches(scenario: &Scenario, objective: &Objective, with_command: bool) -> Vec<String> {
    let baseline = scenario.baseline(with_command);
    let mut breached_proxies = BTreeSet::new();
    for fault in &scenario.faults {
        if must_breach(fault, &scenario.faults, objective, baseline) {
            breached_proxies.insert(fault.proxy.as_str());
        }
    }
    let warn = |proxy| {
        format!(
            "the faults on `{proxy}` alone must breach the objective, since measure = \"proxy\" \
             counts what is injected; to learn whether the service's own callers notice, aim [load] \
             at its front door and set measure = \"load\""
        )
    };
    breached_proxies.into_iter().map(warn).collect()
}

/// Whether steady traffic breaches the objective in the window that ends when `last` does.
fn must_breach(last: &Fault, faults: &[Fault], objective: &Objective, baseline: Duration) -> bool {
    let window_end = last.until();
    let window_start = window_end.saturating_sub(objective.window);
    let seconds_of_traffic = objective.window.min(baseline + window_end).as_secs_f64();
    let mut failing_share = 0.0;
    let mut slow_share = 0.0_f64;
    for fault in faults {
        // How much a `match` or a `count` hits depends on the traffic, so those prove nothing.
        if fault.proxy != last.proxy || !fault.matcher.is_empty() || fault.count.is_some() {
            continue;
        }
        let overlap = fault.until().min(window_end).saturating_sub(fault.at.max(window_start));
        let hit_share = fault.share.fraction() * overlap.as_secs_f64() / seconds_of_traffic;
        if fault.effect.impact(&objective.successes) == Impact::Fails {
            failing_share += hit_share;
        }
        if let Some(p99) = objective.p99
            && p99 < fault.ttl
        {
            slow_share = slow_share.max(hit_share * fault.effect.share_delayed_beyond(p99));
        }
    }
    slow_share > 0.01
        || objective.success_rate.is_some_and(|rate| failing_share > rate.rest().fraction())
}
