//! Differences in what is either so or not: verdicts, checks, invariants and findings. Among repeats,
//! most of a side's runs decide, or two runs that show what none before did.

use std::collections::BTreeMap;

use brownout_policy::measure::Verdict;

use super::{Change, Line, Sides, Subject};
use crate::{Run, RunResult, State};

pub(super) fn lines(sides: &Sides<'_>, after: &[Run]) -> Vec<Line> {
    let (first, mut lines) = (sides[0][0], Vec::new());
    let is_fail = |verdict| (verdict != Verdict::Inconclusive).then_some(verdict == Verdict::Fail);
    let reason = after.iter().find_map(|run| run.reason.clone());
    lines.extend(line(sides, Subject::Verdict, ["pass", "fail"], |result| {
        Some((is_fail(result.verdict)?, reason.clone()))
    }));
    // Runs of one version have the same checks and invariants, in the same order.
    for (index, check) in first.checks.iter().enumerate() {
        let state = |result: &RunResult| {
            result
                .checks
                .get(index)
                .and_then(|check| Some((is_fail(check.verdict)?, check.reason.clone())))
        };
        lines.extend(line(sides, Subject::Check, ["pass", "fail"], state).map(named(&check.name)));
    }
    for (index, invariant) in first.invariants.iter().enumerate() {
        let state = |result: &RunResult| {
            let invariant = result
                .invariants
                .get(index)
                .filter(|invariant| invariant.state != State::Unknown)?;
            Some((invariant.state == State::Broken, invariant.values()))
        };
        lines.extend(
            line(sides, Subject::Invariant, ["held", "broken"], state).map(named(&invariant.name)),
        );
    }
    let findings = |result: &RunResult| {
        BTreeMap::from_iter(
            result.findings.iter().map(|finding| (finding.signature.clone(), finding.clone())),
        )
    };
    for (signature, finding) in
        BTreeMap::from_iter(sides.iter().flatten().flat_map(|result| findings(result)))
    {
        let note = format!("{}: {}", finding.sureness.name(), finding.summary);
        let state = |result: &RunResult| {
            Some((
                result.findings.iter().any(|other| other.signature == signature),
                Some(note.clone()),
            ))
        };
        let name = format!("{} on {}", finding.kind.name(), finding.place());
        lines.extend(line(sides, Subject::Finding, ["absent", "found"], state).map(named(&name)));
    }
    lines
}

fn named(name: &str) -> impl Fn(Line) -> Line {
    move |line| Line { name: Some(name.into()), ..line }
}

/// `state` says whether a run shows the bad state, and why. It is `None` where that is not known.
fn line(
    sides: &Sides<'_>,
    subject: Subject,
    [good, bad]: [&str; 2],
    state: impl Fn(&RunResult) -> Option<(bool, Option<String>)>,
) -> Option<Line> {
    let [before, after] = sides
        .each_ref()
        .map(|results| Vec::from_iter(results.iter().filter_map(|result| state(result))));
    let judge = |states: &[(bool, Option<String>)]| {
        let (bad_runs, runs) = (states.iter().filter(|(is_bad, _)| *is_bad).count(), states.len());
        let words = match bad_runs {
            0 => good.into(),
            _ if bad_runs == runs => bad.into(),
            _ => format!("{bad} in {bad_runs} of {runs} runs"),
        };
        (runs > 0).then_some((2 * bad_runs > runs, bad_runs, words))
    };
    let ((was_bad, bad_before, old), (is_bad, bad_after, new)) =
        judge(&before).zip(judge(&after))?;
    let change = match (was_bad, is_bad) {
        (false, true) => Change::Regressed,
        (true, false) => Change::Improved,
        _ if bad_before == 0 && bad_after >= 2 => Change::Regressed,
        _ if old == good && new == good => return None,
        _ => Change::Unchanged,
    };
    let why = after.into_iter().find_map(|(is_bad, why)| why.filter(|_| is_bad));
    Some(Line::new(subject, change, [old, new], why.unwrap_or_default()))
}
