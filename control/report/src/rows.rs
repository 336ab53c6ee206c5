//! What a run did and measured, as rows that every format lays out in its own way.

use brownout_model::text::status_counts;
use brownout_model::{EndedBy, FaultResult, Figures, ObjectiveSummary, Run, RunResult};
use brownout_policy::counted;

use crate::judgement::UNTOLD;
use crate::words::{ended_by, failure, latency, percent, span, trial_outcome};

/// The line under the verdict.
pub(crate) fn reason(run: &Run) -> Option<String> {
    let knee = run.result.as_ref().and_then(|result| result.knee.as_ref());
    run.reason.clone().or(knee.map(|knee| format!("the knee is {knee}")))
}

pub(crate) fn provenance(run: &Run) -> String {
    let (seed, driver) = run
        .result
        .as_ref()
        .map(|result| (format!(" seed {},", result.seed), format!(", {}", result.driver)))
        .unwrap_or_default();
    format!("{},{seed} {} in {}{driver}", run.id, run.executor, run.environment)
}

/// With a heading, for a run on several agents.
pub(crate) fn parts(run: &Run) -> Vec<[String; 4]> {
    let heading =
        (!run.parts.is_empty()).then(|| ["agent", "part", "status", "reason"].map(String::from));
    let rows = run.parts.iter().map(|part| {
        [
            part.agent.clone(),
            part.run.clone(),
            part.status.name().into(),
            part.reason.clone().unwrap_or_default(),
        ]
    });
    heading.into_iter().chain(rows).collect()
}

/// What a person is asked to allow, or did allow.
pub(crate) fn confirmation(run: &Run) -> Vec<[String; 2]> {
    let Some(asked) = &run.confirmation else { return Vec::new() };
    if let Some((by, at)) = asked.confirmed_by.as_ref().zip(asked.confirmed_at) {
        return vec![["confirmed".into(), format!("by {by} at {at}")]];
    }
    let rows = [
        ("asked by", run.started_by.name.clone()),
        ("version", Some(run.scenario.version.clone())),
        ("load", asked.load.clone()),
    ]
    .into_iter()
    .chain(asked.checks.iter().map(|check| ("check", Some(check.clone()))))
    .chain(asked.faults.iter().map(|fault| ("fault", Some(fault.clone()))))
    .chain([
        ("objective", asked.objective.as_ref().map(describe)),
        ("price", Some(counted(asked.tokens, "token"))),
        (
            "needs",
            run.awaits_confirmation().then(|| {
                format!("an owner's or an admin's confirmation before {}", asked.lapses_at)
            }),
        ),
    ]);
    rows.filter_map(|(label, value)| Some([label.into(), value?])).collect()
}

fn describe(objective: &ObjectiveSummary) -> String {
    let success =
        objective.success_rate.map(|rate| format!("success ≥ {}%", (rate * 1e6).round() / 1e4));
    let bounds: Vec<_> =
        success.into_iter().chain(objective.p99_ms.map(|ms| format!("p99 ≤ {ms} ms"))).collect();
    format!(
        "{} in any {}, at {}",
        bounds.join(" and "),
        span(objective.window_ms),
        objective.measure.name()
    )
}

pub(crate) fn summary(run: &Run, result: &RunResult) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    let mut row = |label: &str, value: String| rows.push([label.to_owned(), value]);
    run.replay_of.iter().for_each(|earlier| row("replay of", earlier.run.clone()));
    result.hypothesis.iter().for_each(|hypothesis| row("hypothesis", hypothesis.clone()));
    match &result.objective {
        Some(objective) => {
            row("objective", describe(objective));
            if result.faults.iter().any(|fault| fault.hits > 0) {
                row("time to breach", time_to_breach(result));
                row("time to recover", time_to_recover(result));
            }
        }
        None if result.measured == Default::default() => {}
        // A condition on a figure may well fail the run for its failed requests.
        None if result.invariants.len() + result.abort_if.len() > 0 => {
            row("objective", "none".into())
        }
        None => row("objective", "none, so failed requests do not fail the run".into()),
    }
    let was_left_out = |fault: &&FaultResult| {
        fault.started_ms.is_none() && fault.ended_by == Some(EndedBy::RunEnd)
    };
    let untried = result.faults.iter().filter(was_left_out).count() as u64;
    if untried > 0 && result.command.is_some() {
        row("not tried", format!("{}, since the command exited first", counted(untried, "fault")));
    }
    if let Some(load) = &result.load {
        let (rate, url, due) = (load.rate, &load.url, load.due);
        row(
            "load",
            format!(
                "{}{rate}/s to {url}: {due} due, {} not sent, {} late",
                if result.knee.is_some() { "up to " } else { "" },
                load.unsent,
                load.late
            ),
        );
        load.trouble.iter().for_each(|trouble| row("first trouble", trouble.clone()));
    }
    for (name, trouble) in
        result.proxies.iter().filter_map(|(name, proxy)| Some((name, proxy.trouble.as_ref()?)))
    {
        row("first trouble", format!("on {name}, {trouble}"));
    }
    for (name, proxy) in result.proxies.iter().filter(|(_, proxy)| proxy.unfollowed > 0) {
        row(
            "unfollowed",
            format!(
                "{} to {name}, neither measured nor faulted",
                counted(proxy.unfollowed, "connection")
            ),
        );
    }
    rows
}

fn time_to_breach(result: &RunResult) -> String {
    match (result.time_to_breach_ms, &result.objective_untested) {
        (Some(millis), _) => span(millis),
        (None, Some(why)) => format!("not tested, since {why}"),
        (None, None) => "no breach".into(),
    }
}

fn time_to_recover(result: &RunResult) -> String {
    let is_untold =
        result.scorecard.as_ref().is_some_and(|card| card.recovered_in_time.met.is_none());
    match result.time_to_recover_ms {
        Some(millis) => span(millis),
        None if is_untold && result.command.is_some() => "not waited for, with a command".into(),
        None if is_untold => UNTOLD.into(),
        None => "no recovery seen".into(),
    }
}

pub(crate) fn faults(result: &RunResult) -> Vec<[String; 5]> {
    let rows = result.faults.iter().map(|fault| {
        let lived = fault
            .started_ms
            .zip(fault.ended_ms)
            .map(|(started, ended)| span(ended.saturating_sub(started)));
        let hits = if fault.skipped == 0 {
            fault.hits.to_string()
        } else {
            format!("{} ({} skipped)", fault.hits, fault.skipped)
        };
        let ended = fault.ended_by.map_or("", ended_by).into();
        [
            fault.description.clone(),
            fault.proxy.clone(),
            lived.unwrap_or("never".into()),
            hits,
            ended,
        ]
    });
    with_heading(["fault", "on", "live for", "hits", "ended by"], rows.collect())
}

/// One row for each rate, with the figures of its worst trial.
pub(crate) fn trials(result: &RunResult) -> Vec<[String; 5]> {
    let mut points: Vec<_> = result.knee.iter().flat_map(|knee| &knee.points).collect();
    points.sort_by(|one, other| one.rate.total_cmp(&other.rate));
    let rows = points.chunk_by(|one, other| one.rate == other.rate).map(|trials| {
        let worst = |figure: fn(&Figures) -> Option<f64>, pick: fn(f64, f64) -> f64| {
            trials.iter().filter_map(|trial| figure(&trial.figures)).reduce(pick)
        };
        [
            format!("{}/s", trials[0].rate),
            percent(worst(|figures| figures.success_rate, f64::min)),
            latency(worst(|figures| figures.p50_ms, f64::max)),
            latency(worst(|figures| figures.p99_ms, f64::max)),
            Vec::from_iter(trials.iter().map(|trial| trial_outcome(trial.outcome))).join(", "),
        ]
    });
    with_heading(["offered", "success", "p50", "p99", "trials"], rows.collect())
}

pub(crate) fn measured(result: &RunResult) -> Vec<[String; 7]> {
    let mut places: Vec<(String, &Figures)> =
        result.measured.load.iter().map(|load| ("load".into(), load)).collect();
    for (name, proxy) in &result.proxies {
        places.extend([
            (format!("proxy {name}"), &proxy.proxy),
            (format!("upstream {name}"), &proxy.upstream),
        ]);
    }
    let rows = places.into_iter().map(|(place, figures)| {
        let causes: Vec<_> = figures
            .failed_by
            .iter()
            .map(|(cause, count)| format!("{count} {}", failure(*cause)))
            .collect();
        let (p50, p99) = (latency(figures.p50_ms), latency(figures.p99_ms));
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
