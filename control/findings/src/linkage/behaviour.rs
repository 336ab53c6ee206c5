//! Summarises what an endpoint's clients did after a fault made a call fail.

use std::collections::BTreeMap;

use super::pairing::CandidatePair;
use crate::call::Call;

pub(super) struct RetryBehaviour {
    /// How many operations met a fault.
    pub operations: usize,
    retried: usize,
    pub most_attempts: usize,
    /// Whether most operations took the same number of attempts, as with a client that has a limit.
    pub is_regular: bool,
}

impl RetryBehaviour {
    pub fn of(calls: &[Call], pairs: &[CandidatePair]) -> Self {
        let (mut next, mut is_retry) = (vec![None; calls.len()], vec![false; calls.len()]);
        for pair in pairs.iter().filter(|pair| calls[pair.earlier].history.was_harmed()) {
            next[pair.earlier] = Some(pair.later);
            is_retry[pair.later] = true;
        }
        let mut by_attempts: BTreeMap<usize, usize> = BTreeMap::new();
        for first in
            (0..calls.len()).filter(|index| calls[*index].history.was_harmed() && !is_retry[*index])
        {
            let attempts = std::iter::successors(Some(first), |index| next[*index]).count();
            *by_attempts.entry(attempts).or_default() += 1;
        }
        let operations = by_attempts.values().sum();
        Self {
            operations,
            retried: operations - by_attempts.get(&1).unwrap_or(&0),
            most_attempts: by_attempts.keys().next_back().copied().unwrap_or(0),
            is_regular: by_attempts
                .iter()
                .any(|(attempts, count)| *attempts > 1 && count * 2 >= operations),
        }
    }

    pub fn usually_retries(&self) -> bool {
        self.retried * 2 > self.operations
    }
}
