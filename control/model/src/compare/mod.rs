//! Did a change break anything? One run or several before it, against one or several after.

mod figures;
#[cfg(test)]
mod simulation;
mod states;
mod statuses;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Interval, Run, RunResult, ScenarioRef, Status};

/// On each side.
pub const MAX_REPEATS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    /// One regression outweighs any improvement.
    pub verdict: Change,
    pub scenario: ScenarioRef,
    pub environment: String,
    /// The runs' ids.
    pub before: Vec<String>,
    pub after: Vec<String>,
    /// Regressions first, then improvements, then the figures that show no difference.
    pub lines: Vec<Line>,
    /// These have no say in the verdict.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Regressed,
    Improved,
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Line {
    pub subject: Subject,
    /// Of a check, an invariant or a finding, or which statuses or p99 it is.
    pub name: Option<String>,
    pub change: Change,
    /// These three are in words.
    pub before: String,
    pub after: String,
    pub note: String,
    /// A figure's, unless it is open at one end.
    pub before_interval: Option<Interval>,
    pub after_interval: Option<Interval>,
    /// The smallest change of a latency or a knee that these runs could have shown, as in 0.1 for 10 %.
    pub smallest_change: Option<f64>,
    /// For the statuses: how many answers had each, over all repeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_statuses: Option<BTreeMap<String, u64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_statuses: Option<BTreeMap<String, u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Verdict,
    Check,
    Invariant,
    Finding,
    Statuses,
    SuccessRate,
    P50,
    P99,
    Knee,
}

/// The results before, and those after. Neither is empty.
type Sides<'a> = [Vec<&'a RunResult>; 2];

/// An error says why these runs cannot be compared.
pub fn compare(before: &[Run], after: &[Run]) -> Result<Comparison, String> {
    let (Some(first), 1..=MAX_REPEATS, 1..=MAX_REPEATS) =
        (before.first(), before.len(), after.len())
    else {
        return Err(format!("each side needs from 1 to {MAX_REPEATS} runs"));
    };
    let sides = [results(before)?, results(after)?];
    let first = before.iter().find(|run| run.result.is_some()).unwrap_or(first);
    before
        .iter()
        .chain(after)
        .filter(|run| run.result.is_some())
        .try_for_each(|run| ensure_alike(first, run))?;
    let ids = |runs: &[Run]| Vec::from_iter(runs.iter().map(|run| run.id.clone()));
    let mut all = [ids(before), ids(after)].concat();
    all.sort();
    if let Some(pair) = all.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("{} is given twice", pair[0]));
    }
    let (mut lines, mut warnings) = (states::lines(&sides, after), Vec::new());
    lines.extend(figures::lines(&sides, &mut warnings));
    lines.extend(statuses::lines(&sides, &mut warnings));
    figures::discount_speed(&mut lines, &sides);
    lines.sort_by_key(|line| line.change);
    let verdict = lines.first().map_or(Change::Unchanged, |line| line.change);
    // What an inconclusive run saw go wrong stands. That it saw nothing wrong means nothing.
    for (runs, hides_harm) in [(before, false), (after, true)] {
        let mut doubts = runs.iter().filter(|run| run.status == Status::Error).map(|run| {
            format!("{} was inconclusive: {}", run.id, run.reason.as_deref().unwrap_or_default())
        });
        let Some(doubt) = doubts.next() else { continue };
        if !is_mostly_conclusive(runs)
            && (verdict == Change::Unchanged || (verdict == Change::Improved && hides_harm))
        {
            return Err(doubt);
        }
        warnings.push(doubt);
    }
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

/// A few inconclusive runs among repeats are left out.
fn results(runs: &[Run]) -> Result<Vec<&RunResult>, String> {
    let judged = runs
        .iter()
        .filter(|run| run.status != Status::Error || !is_mostly_conclusive(runs))
        .map(|run| {
            let result = run
                .result
                .as_ref()
                .filter(|_| matches!(run.status, Status::Passed | Status::Failed | Status::Error));
            result.ok_or_else(|| {
                format!("{} has no verdict to compare: its status is {}", run.id, run.status.name())
            })
        });
    judged.collect()
}

fn ensure_alike(one: &Run, other: &Run) -> Result<(), String> {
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

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::Improved => "improved",
            Self::Unchanged => "unchanged",
        }
    }
}

impl Line {
    fn new(subject: Subject, change: Change, [before, after]: [String; 2], note: String) -> Self {
        Self {
            subject,
            name: None,
            change,
            before,
            after,
            note,
            before_interval: None,
            after_interval: None,
            smallest_change: None,
            before_statuses: None,
            after_statuses: None,
        }
    }

    /// Such as "p99" or "check health".
    pub fn title(&self) -> String {
        let subject = match self.subject {
            Subject::Verdict => "verdict",
            Subject::Check => "check",
            Subject::Invariant => "invariant",
            Subject::Finding => "finding",
            Subject::Statuses => "statuses",
            Subject::SuccessRate => "success rate",
            Subject::P50 => "p50",
            Subject::P99 => "p99",
            Subject::Knee => "knee",
        };
        self.name.as_ref().map_or(subject.into(), |name| format!("{subject} {name}"))
    }
}
