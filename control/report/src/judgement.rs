//! Findings, checks, conditions and the scorecard, as text.

use brownout_model::{CheckResult, ConditionResult, Finding, Mark, RunResult, State};
use brownout_policy::measure::Verdict;

use crate::words::{latency, span};

/// The JSON has the rest.
const MAX_FINDINGS: usize = 10;
pub(crate) const UNTOLD: &str = "cannot be told";

pub(crate) fn findings(result: &RunResult) -> String {
    let mut blocks: Vec<String> = result.findings.iter().take(MAX_FINDINGS).map(finding).collect();
    let more = result.findings.len() - blocks.len();
    blocks.extend((more > 0).then(|| format!("  and {more} more findings, which --json lists\n")));
    blocks.join("\n")
}

fn finding(finding: &Finding) -> String {
    let Finding { kind, sureness, basis, fix, id, .. } = finding;
    let weight = if finding.fails_run { ", fails the run" } else { "" };
    format!(
        "  {}  {}  ({id}{weight})\n    {}\n    {}: {basis}\n    fix: {fix}\n",
        kind.name(),
        finding.place(),
        sighting(finding),
        sureness.name()
    )
}

/// What was seen, and when.
pub(crate) fn sighting(Finding { summary, first_ms, last_ms, .. }: &Finding) -> String {
    match (span(*first_ms), span(*last_ms)) {
        (first, last) if first == last => format!("{summary}, at {first}"),
        (first, last) => format!("{summary}, from {first} to {last}"),
    }
}

pub(crate) fn checks(result: &RunResult) -> Vec<[String; 5]> {
    let row = |check: &CheckResult| {
        let verdict = match check.verdict {
            Verdict::Pass => "pass",
            Verdict::Fail => "FAIL",
            Verdict::Inconclusive => "not run",
        };
        [
            "check".into(),
            check.name.clone(),
            verdict.into(),
            latency(check.took_ms),
            check.reason.clone().unwrap_or_default(),
        ]
    };
    result.checks.iter().map(row).collect()
}

pub(crate) fn conditions(result: &RunResult) -> Vec<[String; 4]> {
    let row = |what: &str, words: [&str; 2], condition: &ConditionResult| {
        let state = match condition.state {
            State::Held => words[0],
            State::Broken => words[1],
            State::Unknown => UNTOLD,
        };
        [what.into(), condition.name.clone(), state.into(), details(condition)]
    };
    let invariants =
        result.invariants.iter().map(|condition| row("invariant", ["held", "BROKEN"], condition));
    invariants
        .chain(
            result
                .abort_if
                .iter()
                .map(|condition| row("abort if", ["never true", "CAME TRUE"], condition)),
        )
        .collect()
}

/// The values that a condition was judged on, and its note.
pub(crate) fn details(condition: &ConditionResult) -> String {
    Vec::from_iter(condition.values().into_iter().chain(condition.note.clone())).join("; ")
}

pub(crate) fn scorecard(result: &RunResult) -> Vec<[String; 3]> {
    let Some(card) = &result.scorecard else { return Vec::new() };
    let row = |(point, mark): (&str, &Mark)| {
        [
            point.into(),
            mark.met.map_or(UNTOLD, |met| if met { "yes" } else { "NO" }).into(),
            mark.why.clone(),
        ]
    };
    [
        ("detected", &card.detected),
        ("contained", &card.contained),
        ("no duplicate work", &card.no_duplicate_work),
        ("recovered in time", &card.recovered_in_time),
    ]
    .map(row)
    .into()
}
