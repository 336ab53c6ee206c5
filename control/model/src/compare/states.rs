//! Compares the things that either pass or fail: verdicts, checks, invariants and findings.

use std::collections::BTreeMap;

use brownout_policy::measure::Verdict;

use super::line::{Change, ComparisonLine, ComparisonSubject};
use super::results::ResultsBySide;
use crate::{ConditionState, Run, RunResult};

/// What one run showed about one subject.
struct SubjectState {
    is_bad: bool,
    reason: Option<String>,
}

/// What the repeats on one side showed together.
struct SideSummary {
    runs: usize,
    bad_runs: usize,
}

pub(super) fn lines(sides: &ResultsBySide<'_>, after: &[Run]) -> Vec<ComparisonLine> {
    let reason = after.iter().find_map(|run| run.reason.clone());
    let verdict = |result: &RunResult| SubjectState::of_verdict(result.verdict, &reason);
    let mut lines = Vec::from_iter(line(sides, ComparisonSubject::Verdict, None, verdict));

    // Runs of one scenario version have the same checks and invariants, in the same order.
    let first = sides[0][0];
    for (index, check) in first.checks.iter().enumerate() {
        let observe = |result: &RunResult| {
            let check = result.checks.get(index)?;
            SubjectState::of_verdict(check.verdict, &check.reason)
        };
        lines.extend(line(sides, ComparisonSubject::Check, Some(&check.name), observe));
    }
    for (index, invariant) in first.invariants.iter().enumerate() {
        let observe = |result: &RunResult| {
            let invariant = result.invariants.get(index)?;
            let is_bad = invariant.state == ConditionState::Broken;
            let is_known = invariant.state != ConditionState::Unknown;
            is_known.then(|| SubjectState { is_bad, reason: invariant.values() })
        };
        lines.extend(line(sides, ComparisonSubject::Invariant, Some(&invariant.name), observe));
    }
    lines.extend(finding_lines(sides));
    lines
}

fn finding_lines(sides: &ResultsBySide<'_>) -> Vec<ComparisonLine> {
    let mut by_signature = BTreeMap::new();
    for finding in sides.iter().flatten().flat_map(|result| &result.findings) {
        by_signature.insert(&finding.signature, finding);
    }
    let mut lines = Vec::new();
    for (signature, finding) in by_signature {
        let note = format!("{}: {}", finding.sureness.name(), finding.summary);
        let observe = |result: &RunResult| {
            let is_bad = result.findings.iter().any(|other| other.signature == *signature);
            Some(SubjectState { is_bad, reason: Some(note.clone()) })
        };
        let name = format!("{} on {}", finding.kind.name(), finding.place());
        lines.extend(line(sides, ComparisonSubject::Finding, Some(&name), observe));
    }
    lines
}

/// The majority of each side's runs decides. Two bad runs after the change are also a regression if
/// none before it was bad. `observe` returns `None` for a run that does not show the subject's state.
fn line(
    sides: &ResultsBySide<'_>,
    subject: ComparisonSubject,
    name: Option<&str>,
    observe: impl Fn(&RunResult) -> Option<SubjectState>,
) -> Option<ComparisonLine> {
    let [earlier, later] = sides
        .each_ref()
        .map(|results| Vec::from_iter(results.iter().filter_map(|result| observe(result))));
    let (before, after) = (SideSummary::of(&earlier)?, SideSummary::of(&later)?);
    let change = match (before.is_mostly_bad(), after.is_mostly_bad()) {
        (false, true) => Change::Regressed,
        (true, false) => Change::Improved,
        _ if before.bad_runs == 0 && after.bad_runs >= 2 => Change::Regressed,
        _ if before.bad_runs == 0 && after.bad_runs == 0 => return None,
        _ => Change::Unchanged,
    };
    let reason = later.into_iter().filter(|run| run.is_bad).find_map(|run| run.reason);
    let words = [before.describe(subject), after.describe(subject)];
    let line = ComparisonLine::new(subject, change, words, reason.unwrap_or_default());
    Some(ComparisonLine { name: name.map(String::from), ..line })
}

impl SubjectState {
    fn of_verdict(verdict: Verdict, reason: &Option<String>) -> Option<Self> {
        let is_known = verdict != Verdict::Inconclusive;
        is_known.then(|| Self { is_bad: verdict == Verdict::Fail, reason: reason.clone() })
    }
}

impl SideSummary {
    fn of(observations: &[SubjectState]) -> Option<Self> {
        let bad_runs = observations.iter().filter(|run| run.is_bad).count();
        (!observations.is_empty()).then_some(Self { runs: observations.len(), bad_runs })
    }

    fn is_mostly_bad(&self) -> bool {
        2 * self.bad_runs > self.runs
    }

    fn describe(&self, subject: ComparisonSubject) -> String {
        let (good, bad) = match subject {
            ComparisonSubject::Invariant => ("held", "broken"),
            ComparisonSubject::Finding => ("absent", "found"),
            _ => ("pass", "fail"),
        };
        let Self { runs, bad_runs } = *self;
        match bad_runs {
            0 => good.into(),
            _ if bad_runs == runs => bad.into(),
            _ => format!("{bad} in {bad_runs} of {runs} runs"),
        }
    }
}
