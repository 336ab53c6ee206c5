//! Decides which candidate wins, and why each of the others loses.

use std::cmp::Reverse;

use super::report::{CandidateResult, CaseResult};
use crate::record::Outcome;

pub(super) fn failed_cases(cases: &[CaseResult]) -> Vec<String> {
    cases
        .iter()
        .filter(|result| result.attempt.outcome == Outcome::Failed)
        .map(|result| result.case.clone())
        .collect()
}

/// Notes which cases the candidate fixes, and gives it a reason to lose for each that it makes worse.
pub(super) fn compare_with_base(candidate: &mut CandidateResult, before: &[CaseResult]) {
    for (before, after) in before.iter().zip(&candidate.cases) {
        match (before.attempt.outcome, after.attempt.outcome) {
            (Outcome::Failed, Outcome::Passed) => candidate.fixed.push(after.case.clone()),
            (Outcome::Failed, _) | (_, Outcome::Passed) => {}
            (Outcome::Passed, _) | (_, Outcome::Failed) => {
                candidate.reasons.push(format!(
                    "it regresses `{}`, now {}",
                    after.case,
                    after.attempt.verdict()
                ));
            }
            _ => {}
        }
    }
    if candidate.fixed.is_empty() && candidate.cases.len() == before.len() {
        candidate.reasons.push("it fixes none of the reproduced failures".into());
    }
}

/// Of the candidates with no reason to lose, the one that fixes most cases wins. Ties go to the one
/// that changes fewest lines, and then to the earliest. Returns the winner's index.
pub(super) fn choose_winner(candidates: &mut [CandidateResult]) -> Option<usize> {
    let is_sound =
        |candidate: &CandidateResult| candidate.reasons.is_empty() && !candidate.fixed.is_empty();
    let sound = candidates.iter().enumerate().filter(|(_, candidate)| is_sound(candidate));
    let (winner_index, winner) =
        sound.min_by_key(|(_, candidate)| (Reverse(candidate.fixed.len()), candidate.lines))?;
    let winner_name = winner.name.clone();
    let most_fixed = winner.fixed.len();
    let fewest_lines = winner.lines;
    for (index, candidate) in candidates.iter_mut().enumerate() {
        if index == winner_index || !candidate.reasons.is_empty() {
            continue;
        }
        let advantage = if candidate.fixed.len() < most_fixed {
            "fixes more"
        } else if candidate.lines > fewest_lines {
            "changes fewer lines"
        } else {
            "is as good, and came first"
        };
        candidate.reasons.push(format!("it is sound, but {winner_name} {advantage}"));
    }
    Some(winner_index)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Attempt, now};

    /// One letter for each case: passed, failed or inconclusive.
    fn cases(outcomes: &str) -> Vec<CaseResult> {
        let result = |(index, letter): (usize, char)| {
            let outcome = [Outcome::Passed, Outcome::Failed, Outcome::Inconclusive]
                ["pfi".find(letter).unwrap()];
            CaseResult {
                case: index.to_string(),
                attempt: Attempt { outcome, ..Attempt::begin(now()) },
            }
        };
        outcomes.chars().enumerate().map(result).collect()
    }

    #[test]
    fn the_winner_fixes_most_with_least_and_regresses_nothing() {
        let tried = [
            ("pppf", 1),
            ("ppii", 1),
            ("iipi", 1),
            ("pfpi", 1),
            ("pppi", 9),
            ("pppi", 5),
            ("pppp", 5),
        ];
        let mut candidates = tried.map(|(outcomes, lines)| {
            let mut candidate = CandidateResult {
                name: "best".into(),
                cases: cases(outcomes),
                lines,
                ..CandidateResult::default()
            };
            compare_with_base(&mut candidate, &cases("ffpi"));
            candidate
        });
        assert_eq!(choose_winner(&mut candidates), Some(5));
        let reasons = [
            "regresses `3`",
            "regresses `2`",
            "fixes none",
            "fixes more",
            "fewer lines",
            "",
            "came first",
        ];
        for (candidate, words) in candidates.iter().zip(reasons) {
            assert!(
                candidate.reasons.concat().contains(words)
                    && candidate.reasons.is_empty() == words.is_empty(),
                "{:?}",
                candidate.reasons
            );
        }
        assert_eq!(choose_winner(&mut candidates[..3]), None);
    }
}
