//! Checks that two sets of runs can be compared, and gathers the lines into one verdict.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::line::{Change, ComparisonLine};
use super::{figures, states, statuses, steps};
use crate::{Run, RunResult, ScenarioRef, Status};

/// The most runs that each side of a comparison may have.
pub const MAX_REPEATS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    /// One regression outweighs any improvement.
    pub verdict: Change,
    pub scenario: ScenarioRef,
    pub environment: String,
    /// `before` and `after` hold the runs' ids.
    pub before: Vec<String>,
    pub after: Vec<String>,
    /// Regressions come first, then improvements, and then the figures that show no difference.
    pub lines: Vec<ComparisonLine>,
    /// Warnings do not affect the verdict.
    pub warnings: Vec<String>,
}

/// The error says why these runs cannot be compared.
pub fn compare(before: &[Run], after: &[Run]) -> Result<Comparison, String> {
    let (Some(first), 1..=MAX_REPEATS, 1..=MAX_REPEATS) =
        (before.first(), before.len(), after.len())
    else {
        return Err(format!("each side needs from 1 to {MAX_REPEATS} runs"));
    };
    let sides = [comparable_results(before)?, comparable_results(after)?];
    let first = before.iter().find(|run| run.result.is_some()).unwrap_or(first);
    for run in before.iter().chain(after).filter(|run| run.result.is_some()) {
        ensure_alike(first, run)?;
    }
    ensure_distinct(before.iter().chain(after))?;

    let mut warnings = Vec::from_iter(describe_other_address(&sides));
    let mut lines = states::lines(&sides, after);
    lines.extend(figures::lines(&sides, &mut warnings));
    lines.extend(statuses::lines(&sides, &mut warnings));
    lines.extend(steps::lines(&sides));
    figures::discount_misleading_latency(&mut lines, &sides);
    lines.sort_by_key(|line| line.change);
    let verdict = lines.first().map_or(Change::Unchanged, |line| line.change);

    // A regression that an inconclusive run showed still counts. That it showed none proves nothing.
    for (runs, could_hide_regression) in [(before, false), (after, true)] {
        let Some(run) = runs.iter().find(|run| run.status == Status::Error) else { continue };
        let reason = run.reason.as_deref().unwrap_or_default();
        let message = format!("{} was inconclusive: {reason}", run.id);
        let is_verdict_unsafe =
            verdict == Change::Unchanged || (verdict == Change::Improved && could_hide_regression);
        if is_verdict_unsafe && !is_mostly_conclusive(runs) {
            return Err(message);
        }
        warnings.push(message);
    }
    let ids = |runs: &[Run]| Vec::from_iter(runs.iter().map(|run| run.id.clone()));
    Ok(Comparison {
        verdict,
        scenario: first.scenario.clone(),
        environment: first.environment.clone(),
        before: ids(before),
        after: ids(after),
        lines,
        warnings,
    })
}

fn is_mostly_conclusive(runs: &[Run]) -> bool {
    2 * runs.iter().filter(|run| run.status == Status::Error).count() < runs.len()
}

/// If only a few of the repeats were inconclusive, those are left out.
fn comparable_results(runs: &[Run]) -> Result<Vec<&RunResult>, String> {
    let skips_inconclusive = is_mostly_conclusive(runs);
    let mut results = Vec::new();
    for run in runs {
        match (run.status, &run.result) {
            (Status::Error, _) if skips_inconclusive => {}
            (Status::Passed | Status::Failed | Status::Error, Some(result)) => results.push(result),
            (status, _) => {
                return Err(format!(
                    "{} has no verdict to compare: its status is {}",
                    run.id,
                    status.name()
                ));
            }
        }
    }
    Ok(results)
}

fn ensure_distinct<'a>(runs: impl Iterator<Item = &'a Run>) -> Result<(), String> {
    let mut ids: Vec<_> = runs.map(|run| &run.id).collect();
    ids.sort();
    match ids.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("{} is given twice", pair[0])),
        None => Ok(()),
    }
}

fn describe_other_address(sides: &[Vec<&RunResult>; 2]) -> Option<String> {
    let first = &sides[0].first()?.targets;
    let other = &sides.iter().flatten().find(|result| result.targets != *first)?.targets;
    Some(format!(
        "the runs went to different addresses, `{}` and `{}`, so a difference may be the machine's",
        first.join(", "),
        other.join(", ")
    ))
}

/// Two builds of a service may differ in their hosts and ports, and in nothing else.
fn differ_only_in_addresses(one: &Run, other: &Run) -> bool {
    let shape = |run: &Run| {
        let result = run.result.as_ref()?;
        Some((
            run.environment.clone(),
            result.version_without_addresses.clone()?,
            Vec::from_iter(result.proxies.keys().cloned()),
        ))
    };
    shape(one).is_some() && shape(one) == shape(other)
}

fn ensure_alike(one: &Run, other: &Run) -> Result<(), String> {
    if differ_only_in_addresses(one, other) {
        return Ok(());
    }
    let traits = |run: &Run| {
        let targets =
            run.result.as_ref().map(|result| result.targets.join(", ")).unwrap_or_default();
        [
            ("environments", run.environment.clone()),
            ("targets", targets),
            ("scenario versions", run.scenario.version.clone()),
        ]
    };
    match traits(one).into_iter().zip(traits(other)).find(|(ours, theirs)| ours != theirs) {
        Some(((what, ours), (_, theirs))) => Err(format!(
            "runs of different {what} are not compared: {} has `{ours}` and {} has `{theirs}`; use the same scenario or flags, and the same policy",
            one.id, other.id
        )),
        None => Ok(()),
    }
}
