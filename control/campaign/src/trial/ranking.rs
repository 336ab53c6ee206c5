//! Who wins, and why the others do not.

use std::cmp::Reverse;

use super::{CaseResult, Entry};
use crate::record::Outcome;

pub(super) fn failures(cases: &[CaseResult]) -> Vec<String> {
    cases
        .iter()
        .filter(|result| result.attempt.outcome == Outcome::Failed)
        .map(|result| result.case.clone())
        .collect()
}

pub(super) fn weigh(entry: &mut Entry, before: &[CaseResult]) {
    for (before, after) in before.iter().zip(&entry.cases) {
        match (before.attempt.outcome, after.attempt.outcome) {
            (Outcome::Failed, Outcome::Passed) => entry.fixed.push(after.case.clone()),
            (Outcome::Failed, _) | (_, Outcome::Passed) => {}
            (Outcome::Passed, _) | (_, Outcome::Failed) => {
                entry.reasons.push(format!(
                    "it regresses `{}`, now {}",
                    after.case,
                    after.attempt.verdict()
                ));
            }
            _ => {}
        }
    }
    if entry.fixed.is_empty() && entry.cases.len() == before.len() {
        entry.reasons.push("it fixes none of the reproduced failures".into());
    }
}

/// Among those with nothing against them: the most fixed, then the fewest lines, then the first.
pub(super) fn choose(entries: &mut [Entry]) -> Option<usize> {
    let sound = entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.reasons.is_empty() && !entry.fixed.is_empty());
    let (winner, best) =
        sound.min_by_key(|(_, entry)| (Reverse(entry.fixed.len()), entry.lines))?;
    let (name, fixed, lines) = (best.name.clone(), best.fixed.len(), best.lines);
    for (_, entry) in entries
        .iter_mut()
        .enumerate()
        .filter(|(index, entry)| *index != winner && entry.reasons.is_empty())
    {
        let edge = match (entry.fixed.len() < fixed, entry.lines > lines) {
            (true, _) => "fixes more",
            (_, true) => "changes fewer lines",
            _ => "is as good, and came first",
        };
        entry.reasons.push(format!("it is sound, but {name} {edge}"));
    }
    Some(winner)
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
        let mut entries = tried.map(|(outcomes, lines)| {
            let mut entry =
                Entry { name: "best".into(), cases: cases(outcomes), lines, ..Entry::default() };
            weigh(&mut entry, &cases("ffpi"));
            entry
        });
        assert_eq!(choose(&mut entries), Some(5));
        let reasons = [
            "regresses `3`",
            "regresses `2`",
            "fixes none",
            "fixes more",
            "fewer lines",
            "",
            "came first",
        ];
        for (entry, words) in entries.iter().zip(reasons) {
            assert!(
                entry.reasons.concat().contains(words)
                    && entry.reasons.is_empty() == words.is_empty(),
                "{:?}",
                entry.reasons
            );
        }
        assert_eq!(choose(&mut entries[..3]), None);
    }
}
