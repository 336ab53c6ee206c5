//! Groups the candidate pairs by how they differ, and tests each group against its control group.

use std::collections::{BTreeMap, BTreeSet};

use super::behaviour::RetryBehaviour;
use super::confidence::{LinkConfidence, MIN_CONTROL_CALLS, RetrySignificanceTest, may_be_hedged};
use super::control_group::{DuplicateIndex, RepeatCounts};
use super::pairing::{CandidatePair, find_pairs};
use crate::call::Call;
use crate::profile::FieldProfile;

/// Each way of differing costs a pass over all calls, so only the most common ones are tested.
const MAX_TESTED_DIFFERENCES: usize = 16;

/// Points from a call to its retry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryLink {
    /// The retry's position among the calls.
    pub retry: usize,
    pub confidence: LinkConfidence,
    pub control: RepeatCounts,
    /// Whether there was almost no other traffic to compare with.
    pub has_small_control: bool,
}

pub(crate) struct RetryLinks {
    /// For each call, the link to its retry.
    pub next: Vec<Option<RetryLink>>,
    /// The control group for requests that differ only in per-attempt fields.
    pub control: RepeatCounts,
}

/// One endpoint's calls, and what is known about them before any pair is tested.
struct RetryLinker<'a> {
    calls: &'a [Call],
    /// Describes the requests that succeeded.
    profile: FieldProfile,
    behaviour: RetryBehaviour,
    /// For each call, the first attempt of its operation, assuming that all the pairs are right.
    first_attempts: Vec<usize>,
    is_paired: Vec<bool>,
    /// The path hashes of the fields that clients generate anew for each attempt.
    per_attempt_fields: BTreeSet<u32>,
}

/// Calls are compared only with others of the same stratum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ComparisonGroup {
    is_routine: bool,
    may_be_hedged: bool,
}

/// `calls` are one endpoint's, in the order in which they began.
pub(crate) fn link_retries(calls: &[Call]) -> RetryLinks {
    let profile =
        FieldProfile::learn(calls.iter().filter(|call| call.succeeded()).map(|call| &call.request));
    let pairs = find_pairs(calls, &profile);
    let linker = RetryLinker::new(calls, profile, &pairs);
    let mut next = vec![None; calls.len()];
    for (rank, (paths, pairs)) in linker.group_by_difference(&pairs).iter().enumerate() {
        if rank < MAX_TESTED_DIFFERENCES {
            linker.test_group(pairs, &DuplicateIndex::ignoring(paths, calls), &mut next);
            continue;
        }
        for pair in pairs.iter().filter(|pair| !may_be_hedged(&calls[pair.earlier])) {
            let (confidence, control) = (LinkConfidence::Possible, RepeatCounts::default());
            next[pair.earlier] =
                Some(RetryLink { retry: pair.later, confidence, control, has_small_control: true });
        }
    }
    RetryLinks { next, control: linker.overall_control() }
}

impl<'a> RetryLinker<'a> {
    fn new(calls: &'a [Call], profile: FieldProfile, pairs: &[CandidatePair]) -> Self {
        let mut first_attempts = Vec::from_iter(0..calls.len());
        let mut is_paired = vec![false; calls.len()];
        for pair in pairs {
            first_attempts[pair.later] = first_attempts[pair.earlier];
            is_paired[pair.earlier] = true;
        }
        let fields = calls.iter().flat_map(|call| call.request.fields());
        let mut per_attempt_fields = BTreeSet::new();
        per_attempt_fields
            .extend(fields.filter(|field| field.is_per_attempt()).map(|field| field.path_hash));
        Self {
            calls,
            profile,
            behaviour: RetryBehaviour::of(calls, pairs),
            first_attempts,
            is_paired,
            per_attempt_fields,
        }
    }

    /// Returns the pairs with the fields in which they differ, the largest group first.
    fn group_by_difference<'p>(
        &self,
        pairs: &'p [CandidatePair],
    ) -> Vec<(Vec<u32>, Vec<&'p CandidatePair>)> {
        let coarse_timestamps = self.coarse_timestamps();
        let mut groups: BTreeMap<Vec<u32>, Vec<&CandidatePair>> = BTreeMap::new();
        for pair in pairs {
            let paths: BTreeSet<u32> =
                pair.difference.paths.iter().chain(&coarse_timestamps).copied().collect();
            groups.entry(Vec::from_iter(paths)).or_default().push(pair);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, pairs)| std::cmp::Reverse(pairs.len()));
        groups
    }

    /// Two calls can share a time in whole seconds by luck, so such a field is always ignored.
    fn coarse_timestamps(&self) -> Vec<u32> {
        self.per_attempt_fields
            .iter()
            .copied()
            .filter(|path_hash| !self.profile.of(*path_hash).is_unique())
            .collect()
    }

    /// Links each of the pairs that may be a retry. All of them differ in the same fields.
    fn test_group(
        &self,
        pairs: &[&CandidatePair],
        duplicates: &DuplicateIndex,
        next: &mut [Option<RetryLink>],
    ) {
        let mut strata: BTreeMap<ComparisonGroup, Vec<&CandidatePair>> = BTreeMap::new();
        for pair in pairs {
            strata.entry(self.stratum_of(pair.earlier, duplicates)).or_default().push(pair);
        }
        for (stratum, pairs) in strata {
            let control = duplicates.control(self.calls, stratum.is_routine, stratum.may_be_hedged);
            // If the control group has no repeats, one popular request could pass for many retries,
            // so each operation counts once. Otherwise each call counts, as in the control group.
            let counts_each_call = control.repeated > 0;
            let faulted = self.repeats_after_faults(&pairs, stratum, duplicates, counts_each_call);
            let test = RetrySignificanceTest {
                calls: self.calls,
                profile: &self.profile,
                behaviour: &self.behaviour,
                control,
                p_value: faulted.p_value_against(&control),
                is_routine: stratum.is_routine,
            };
            let has_small_control = control.calls < MIN_CONTROL_CALLS
                && self.behaviour.operations < MIN_CONTROL_CALLS as usize;
            for pair in pairs {
                let link = |confidence| RetryLink {
                    retry: pair.later,
                    confidence,
                    control,
                    has_small_control,
                };
                next[pair.earlier] = test.confidence(pair).map(link);
            }
        }
    }

    fn repeats_after_faults(
        &self,
        pairs: &[&CandidatePair],
        stratum: ComparisonGroup,
        duplicates: &DuplicateIndex,
        counts_each_call: bool,
    ) -> RepeatCounts {
        let calls_after = |index: usize| self.calls.len() - index - 1;
        let mut counts = RepeatCounts::default();
        let mut counted_operations = BTreeSet::new();
        for pair in pairs {
            if counted_operations.insert(self.first_attempts[pair.earlier]) || counts_each_call {
                counts.add(Some(pair.later - pair.earlier), calls_after(pair.earlier));
            }
        }
        for (index, call) in self.calls.iter().enumerate() {
            let is_counted =
                !self.is_paired[index] && (counts_each_call || self.first_attempts[index] == index);
            let met_fault = call.history.was_harmed() || may_be_hedged(call);
            if is_counted && met_fault && self.stratum_of(index, duplicates) == stratum {
                counts.add(None, calls_after(index));
            }
        }
        counts
    }

    fn stratum_of(&self, index: usize, duplicates: &DuplicateIndex) -> ComparisonGroup {
        ComparisonGroup {
            is_routine: duplicates.is_routine(index),
            may_be_hedged: may_be_hedged(&self.calls[index]),
        }
    }

    fn overall_control(&self) -> RepeatCounts {
        let duplicates = DuplicateIndex::ignoring(
            &Vec::from_iter(self.per_attempt_fields.iter().copied()),
            self.calls,
        );
        let [mut control, routine] =
            [false, true].map(|is_routine| duplicates.control(self.calls, is_routine, false));
        control.calls += routine.calls;
        control.repeated += routine.repeated;
        control
    }
}
