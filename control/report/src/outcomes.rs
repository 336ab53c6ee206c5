//! Formats the outcomes of a run: its findings, checks, conditions and scorecard.

use brownout_model::{
    CheckResult, ConditionResult, ConditionState, Finding, RunResult, ScorecardItem,
};
use brownout_policy::measure::Verdict;

use crate::words::{format_duration, format_latency};

/// Further findings appear only in the JSON.
const MAX_FINDINGS: usize = 10;
pub(crate) const UNDETERMINED: &str = "cannot be told";

pub(crate) fn findings(result: &RunResult) -> String {
    let mut blocks: Vec<String> = result.findings.iter().take(MAX_FINDINGS).map(finding).collect();
    let more = result.findings.len() - blocks.len();
    if more > 0 {
        blocks.push(format!("  and {more} more findings, which --json lists\n"));
    }
    blocks.join("\n")
}

fn finding(finding: &Finding) -> String {
    let Finding { kind, sureness, basis, fix, id, .. } = finding;
    let weight = if finding.fails_run { ", fails the run" } else { "" };
    format!(
        "  {}  {}  ({id}{weight})\n    {}\n    {}: {basis}\n    fix: {fix}\n",
        kind.name(),
        finding.place(),
        summary_with_time(finding),
        sureness.name()
    )
}

/// Says what was seen, and when.
pub(crate) fn summary_with_time(Finding { summary, first_ms, last_ms, .. }: &Finding) -> String {
    match (format_duration(*first_ms), format_duration(*last_ms)) {
        (first, last) if first == last => format!("{summary}, at {first}"),
        (first, last) => format!("{summary}, from {first} to {last}"),
    }
}

pub(crate) fn check_rows(result: &RunResult) -> Vec<[String; 5]> {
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
            format_latency(check.took_ms),
            check.reason.clone().unwrap_or_default(),
        ]
    };
    result.checks.iter().map(row).collect()
}

pub(crate) fn condition_rows(result: &RunResult) -> Vec<[String; 4]> {
    let row = |what: &str, words: [&str; 2], condition: &ConditionResult| {
        let state = match condition.state {
            ConditionState::Held => words[0],
            ConditionState::Broken => words[1],
            ConditionState::Unknown => UNDETERMINED,
        };
        [what.into(), condition.name.clone(), state.into(), condition_details(condition)]
    };
    let mut rows = Vec::new();
    for invariant in &result.invariants {
        rows.push(row("invariant", ["held", "BROKEN"], invariant));
    }
    for condition in &result.abort_if {
        rows.push(row("abort if", ["never true", "CAME TRUE"], condition));
    }
    rows
}

/// Joins the values that a condition was judged on and its note.
pub(crate) fn condition_details(condition: &ConditionResult) -> String {
    Vec::from_iter(condition.values().into_iter().chain(condition.note.clone())).join("; ")
}

pub(crate) fn scorecard(result: &RunResult) -> Vec<[String; 3]> {
    let Some(card) = &result.scorecard else { return Vec::new() };
    let row = |(label, item): (&str, &ScorecardItem)| {
        let met = match item.met {
            Some(true) => "yes",
            Some(false) => "NO",
            None => UNDETERMINED,
        };
        [label.into(), met.into(), item.why.clone()]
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
