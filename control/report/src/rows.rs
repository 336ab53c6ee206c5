//! Turns what a run did and measured into rows, which each format lays out in its own way.

use brownout_model::text::status_counts;
use brownout_model::{EndedBy, FaultResult, Figures, LoadResult, ObjectiveSummary, Run, RunResult};
use brownout_policy::counted;

use crate::outcomes::UNDETERMINED;
use crate::words::{
    ended_by, failure_label, format_duration, format_latency, percent, trial_outcome,
};

/// The line under the verdict.
pub(crate) fn verdict_reason(run: &Run) -> Option<String> {
    let knee = run.result.as_ref().and_then(|result| result.knee.as_ref());
    run.reason.clone().or(knee.map(|knee| format!("the knee is {knee}")))
}

/// The footer, which says which run this is and where it ran.
pub(crate) fn provenance_footer(run: &Run) -> String {
    let (seed, driver) = match &run.result {
        Some(result) => (format!(" seed {},", result.seed), format!(", {}", result.driver)),
        None => Default::default(),
    };
    format!("{},{seed} {} in {}{driver}", run.id, run.executor, run.environment)
}

/// The parts of a run on several agents, under a heading.
pub(crate) fn fleet_part_rows(run: &Run) -> Vec<[String; 4]> {
    let rows = run.parts.iter().map(|part| {
        [
            part.agent.clone(),
            part.run.clone(),
            part.status.name().into(),
            part.reason.clone().unwrap_or_default(),
        ]
    });
    with_heading(["agent", "part", "status", "reason"], rows.collect())
}

/// Describes what a person is asked to confirm, or who confirmed it.
pub(crate) fn confirmation(run: &Run) -> Vec<[String; 2]> {
    let Some(confirmation) = &run.confirmation else { return Vec::new() };
    if let Some((by, at)) = confirmation.confirmed_by.as_ref().zip(confirmation.confirmed_at) {
        return vec![["confirmed".into(), format!("by {by} at {at}")]];
    }
    let mut rows = Vec::new();
    if let Some(name) = &run.started_by.name {
        rows.push(labelled_row("asked by", name));
    }
    rows.push(labelled_row("version", &run.scenario.version));
    if let Some(load) = &confirmation.load {
        rows.push(labelled_row("load", load));
    }
    rows.extend(confirmation.checks.iter().map(|check| labelled_row("check", check)));
    rows.extend(confirmation.faults.iter().map(|fault| labelled_row("fault", fault)));
    if let Some(objective) = &confirmation.objective {
        rows.push(labelled_row("objective", describe_objective(objective)));
    }
    rows.push(labelled_row("price", counted(confirmation.tokens, "token")));
    if run.awaits_confirmation() {
        let needs =
            format!("an owner's or an admin's confirmation before {}", confirmation.lapses_at);
        rows.push(labelled_row("needs", needs));
    }
    rows
}

fn labelled_row(label: &str, value: impl Into<String>) -> [String; 2] {
    [label.into(), value.into()]
}

fn describe_objective(objective: &ObjectiveSummary) -> String {
    let success =
        objective.success_rate.map(|rate| format!("success ≥ {}%", (rate * 1e6).round() / 1e4));
    let bounds: Vec<_> =
        success.into_iter().chain(objective.p99_ms.map(|ms| format!("p99 ≤ {ms} ms"))).collect();
    let place = match &objective.steps[..] {
        [] => objective.measure.name().into(),
        steps => format!("step `{}`", steps.join("` and `")),
    };
    format!("{} in any {}, at {place}", bounds.join(" and "), format_duration(objective.window_ms))
}

pub(crate) fn summary(run: &Run, result: &RunResult) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    if let Some(earlier) = &run.replay_of {
        rows.push(labelled_row("replay of", &earlier.run));
    }
    if let Some(hypothesis) = &result.hypothesis {
        rows.push(labelled_row("hypothesis", hypothesis));
    }
    rows.extend(objective_rows(result));
    let was_left_out = |fault: &&FaultResult| {
        fault.started_ms.is_none() && fault.ended_by == Some(EndedBy::RunEnd)
    };
    let untried = result.faults.iter().filter(was_left_out).count() as u64;
    if untried > 0 && result.command.is_some() {
        let faults = counted(untried, "fault");
        rows.push(labelled_row("not tried", format!("{faults}, since the command exited first")));
    }
    rows.extend(load_rows(result));
    rows.extend(proxy_problem_rows(result));
    rows
}

fn objective_rows(result: &RunResult) -> Vec<[String; 2]> {
    let Some(objective) = &result.objective else {
        if result.measured == Default::default() {
            return Vec::new();
        }
        // A condition on a figure can still fail the run for its failed requests.
        let has_conditions = !result.invariants.is_empty() || !result.abort_if.is_empty();
        let text =
            if has_conditions { "none" } else { "none, so failed requests do not fail the run" };
        return vec![labelled_row("objective", text)];
    };
    let mut rows = vec![labelled_row("objective", describe_objective(objective))];
    // A search breaches the objective on purpose, and its table shows where.
    if result.knee.is_none() && result.faults.iter().any(|fault| fault.hits > 0) {
        rows.push(labelled_row("time to breach", time_to_breach(result)));
        rows.push(labelled_row("time to recover", time_to_recover(result)));
    }
    rows
}

fn load_rows(result: &RunResult) -> Vec<[String; 2]> {
    let Some(LoadResult { url, rate, users, is_journey, due, late, unsent, trouble, .. }) =
        &result.load
    else {
        return Vec::new();
    };
    let up_to = if result.knee.as_ref().is_some_and(|knee| !knee.unit.is_of_fault()) {
        "up to "
    } else {
        ""
    };
    let unit = if *is_journey { " journeys" } else { "" };
    let load = match users {
        Some(users) => format!(
            "a closed loop of {} reached {rate}{unit}/s to {url}: {due} started, {unsent} not sent",
            counted(*users, "user")
        ),
        None => {
            format!("{up_to}{rate}{unit}/s to {url}: {due} due, {unsent} not sent, {late} late")
        }
    };
    let mut rows = vec![labelled_row("load", load)];
    if let Some(trouble) = trouble {
        rows.push(labelled_row("first trouble", trouble));
    }
    rows
}

fn proxy_problem_rows(result: &RunResult) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    for (name, proxy) in &result.proxies {
        if let Some(trouble) = &proxy.trouble {
            rows.push(labelled_row("first trouble", format!("on {name}, {trouble}")));
        }
    }
    for (name, proxy) in &result.proxies {
        if proxy.unfollowed > 0 {
            let connections = counted(proxy.unfollowed, "connection");
            rows.push(labelled_row(
                "unfollowed",
                format!("{connections} to {name}, neither measured nor faulted"),
            ));
        }
    }
    rows
}

fn time_to_breach(result: &RunResult) -> String {
    match (result.time_to_breach_ms, &result.objective_untested) {
        (Some(millis), _) => format_duration(millis),
        (None, Some(why)) => format!("not tested, since {why}"),
        (None, None) => "no breach".into(),
    }
}

fn time_to_recover(result: &RunResult) -> String {
    let is_undetermined =
        result.scorecard.as_ref().is_some_and(|card| card.recovered_in_time.met.is_none());
    match result.time_to_recover_ms {
        Some(millis) => format_duration(millis),
        None if is_undetermined && result.command.is_some() => {
            "not waited for, with a command".into()
        }
        None if is_undetermined => UNDETERMINED.into(),
        None => "no recovery seen".into(),
    }
}

pub(crate) fn faults(result: &RunResult) -> Vec<[String; 5]> {
    let rows = result.faults.iter().map(|fault| {
        let lived = match (fault.started_ms, fault.ended_ms) {
            (Some(started), Some(ended)) => format_duration(ended.saturating_sub(started)),
            _ => "never".into(),
        };
        let hits = if fault.skipped == 0 {
            fault.hits.to_string()
        } else {
            format!("{} ({} skipped)", fault.hits, fault.skipped)
        };
        let ended = fault.ended_by.map_or("", ended_by).into();
        let varied = if result.knee.is_some() { " (varied)" } else { "" };
        [format!("{}{varied}", fault.description), fault.proxy.clone(), lived, hits, ended]
    });
    with_heading(["fault", "on", "live for", "hits", "ended by"], rows.collect())
}

/// Each level has one row, with the worst figures among its trials.
pub(crate) fn trials(result: &RunResult) -> Vec<[String; 5]> {
    let mut points: Vec<_> = result.knee.iter().flat_map(|knee| &knee.points).collect();
    points.sort_by(|one, other| one.level().total_cmp(&other.level()));
    let rows = points.chunk_by(|one, other| one.level() == other.level()).map(|trials| {
        let worst = |figure: fn(&Figures) -> Option<f64>, pick: fn(f64, f64) -> f64| {
            trials.iter().filter_map(|trial| figure(&trial.figures)).reduce(pick)
        };
        [
            trials[0].describe_level(),
            percent(worst(|figures| figures.success_rate, f64::min)),
            format_latency(worst(|figures| figures.p50_ms, f64::max)),
            format_latency(worst(|figures| figures.p99_ms, f64::max)),
            Vec::from_iter(trials.iter().map(|trial| trial_outcome(trial.outcome))).join(", "),
        ]
    });
    let varied = if result.knee.as_ref().is_some_and(|knee| knee.unit.is_of_fault()) {
        "fault"
    } else {
        "offered"
    };
    with_heading([varied, "worst success", "worst p50", "worst p99", "trials"], rows.collect())
}

pub(crate) fn figure_rows(result: &RunResult) -> Vec<[String; 7]> {
    let mut places: Vec<(String, &Figures)> =
        result.measured.load.iter().map(|load| ("load".into(), load)).collect();
    if let Some(LoadResult {
        baseline: Some(baseline), after_baseline: Some(after_baseline), ..
    }) = &result.load
    {
        places.extend([
            ("  in the baseline".into(), baseline),
            ("  after it".into(), after_baseline),
        ]);
    }
    places.extend(result.steps.iter().map(|step| (format!("  {}", step.name), &step.figures)));
    for (name, proxy) in &result.proxies {
        places.push((format!("proxy {name}"), &proxy.proxy));
        for (route_name, route) in &proxy.routes {
            if proxy.routes.len() > 1 {
                places.push((format!("  route {route_name}"), &route.figures));
            }
            places.extend(
                route
                    .replicas
                    .iter()
                    .map(|(replica, figures)| (format!("  replica {replica}"), figures)),
            );
        }
        places.push((format!("upstream {name}"), &proxy.upstream));
    }
    let rows = places.into_iter().map(|(place, figures)| {
        let causes: Vec<_> = figures
            .failed_by
            .iter()
            .map(|(cause, count)| format!("{count} {}", failure_label(*cause)))
            .collect();
        let (p50, p99) = (format_latency(figures.p50_ms), format_latency(figures.p99_ms));
        let failures = if causes.is_empty() { "0".into() } else { causes.join(", ") };
        let (requests, success) = (figures.requests.to_string(), percent(figures.success_rate));
        [place, requests, success, p50, p99, failures, status_counts(&figures.statuses)]
    });
    with_heading(
        ["measured at", "requests", "success", "p50", "p99", "failures", "statuses"],
        rows.collect(),
    )
}

fn with_heading<const N: usize>(
    heading: [&str; N],
    mut rows: Vec<[String; N]>,
) -> Vec<[String; N]> {
    if !rows.is_empty() {
        rows.insert(0, heading.map(String::from));
    }
    rows
}
