//! Decides how confident we can be that the later call of a pair is a retry of the earlier one.

use std::time::Duration;

use brownout_policy::findings::FaultInvolvement;

use super::behaviour::RetryBehaviour;
use super::control_group::RepeatCounts;
use super::difference::{
    DifferenceKind, shared_rare_values, shared_unique_values, shares_identifier,
};
use super::pairing::CandidatePair;
use crate::call::Call;
use crate::fingerprint::{FieldRole, HashedField};
use crate::profile::FieldProfile;

/// A retry usually comes within this time of the failure, or of the end of the wait that was asked
/// for.
pub(crate) const TYPICAL_RETRY_DELAY: Duration = Duration::from_secs(2);
const SURE_P_VALUE: f64 = 0.001;
/// This applies if most failures are followed by a repeat, and no successful call ever was.
const SURE_P_VALUE_WITHOUT_DUPLICATES: f64 = 0.005;
const LIKELY_P_VALUE: f64 = 0.002;
const CHANCE_P_VALUE: f64 = 0.05;
/// A smaller control group shows almost nothing.
pub(super) const MIN_CONTROL_CALLS: u64 = 3;
/// With a small control group, more attempts than this could be a steady stream of identical
/// requests.
const MAX_PLAUSIBLE_ATTEMPTS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LinkConfidence {
    /// The call cannot be distinguished from a new operation.
    Possible,
    Likely,
    Sure,
}

/// The evidence about a group of pairs that differ in the same fields.
pub(super) struct RetrySignificanceTest<'a> {
    pub calls: &'a [Call],
    pub profile: &'a FieldProfile,
    pub behaviour: &'a RetryBehaviour,
    pub control: RepeatCounts,
    /// The probability that so many of the failed calls would be repeated by chance.
    pub p_value: f64,
    pub is_routine: bool,
}

impl RetrySignificanceTest<'_> {
    /// Returns `None` if the later call is an operation of its own.
    pub fn confidence(&self, pair: &CandidatePair) -> Option<LinkConfidence> {
        let kind = pair.difference.kind;
        let has_duplicates = self.control.repeated > 0 || self.is_routine;
        let sure_p_value = if has_duplicates || !self.behaviour.usually_retries() {
            SURE_P_VALUE
        } else {
            SURE_P_VALUE_WITHOUT_DUPLICATES
        };
        let confidence = if kind == DifferenceKind::DeclaredRetry || self.p_value < sure_p_value {
            Some(LinkConfidence::Sure)
        } else if has_duplicates {
            self.among_duplicates(pair)
        } else if self.control.calls < MIN_CONTROL_CALLS {
            self.with_small_control(pair)
        } else {
            self.without_duplicates(pair)
        };
        if may_be_hedged(&self.calls[pair.earlier]) {
            // The call succeeded, so only the statistics can show that the later one repeats it.
            return confidence
                .filter(|_| self.p_value < sure_p_value || kind == DifferenceKind::DeclaredRetry);
        }
        confidence
    }

    /// Judges a pair where successful calls are also followed by requests like these.
    fn among_duplicates(&self, pair: &CandidatePair) -> Option<LinkConfidence> {
        let (earlier, later) = (&self.calls[pair.earlier], &self.calls[pair.later]);
        // The id that differs is the only thing that distinguishes operations here.
        let differs_only_by_id = pair.difference.kind >= DifferenceKind::NewId
            && shared_rare_values(earlier, later, self.profile) == 0;
        let is_shown_not_to_retry = self.behaviour.operations >= 5
            && !self.behaviour.usually_retries()
            && !self.is_routine
            && self.p_value > CHANCE_P_VALUE;
        if self.p_value < LIKELY_P_VALUE {
            Some(LinkConfidence::Likely)
        } else if differs_only_by_id || is_shown_not_to_retry {
            None
        } else {
            Some(LinkConfidence::Possible)
        }
    }

    /// Judges a pair where no successful call had a duplicate, but too few calls were seen to rule
    /// out luck.
    fn without_duplicates(&self, pair: &CandidatePair) -> Option<LinkConfidence> {
        let (earlier, later) = (&self.calls[pair.earlier], &self.calls[pair.later]);
        if !self.behaviour.usually_retries() {
            let is_plausible = pair.difference.kind < DifferenceKind::Unexpected;
            return is_plausible.then_some(LinkConfidence::Possible);
        }
        let pairs_in_control = self.control.calls * (self.control.calls - 1) / 2;
        let is_distinctive = shared_unique_values(earlier, later, self.profile) > 0
            || (pair.later - pair.earlier) as u64 * 200 <= pairs_in_control;
        Some(match pair.difference.kind {
            DifferenceKind::Unexpected => LinkConfidence::Possible,
            DifferenceKind::NewId if !is_soon_after(earlier, later) => LinkConfidence::Possible,
            _ if is_distinctive => LinkConfidence::Sure,
            _ => LinkConfidence::Possible,
        })
    }

    fn with_small_control(&self, pair: &CandidatePair) -> Option<LinkConfidence> {
        let (earlier, later) = (&self.calls[pair.earlier], &self.calls[pair.later]);
        let is_many = self.behaviour.operations >= MIN_CONTROL_CALLS as usize;
        let is_stream = !is_many && self.behaviour.most_attempts > MAX_PLAUSIBLE_ATTEMPTS;
        let is_convincing =
            if is_many { self.behaviour.is_regular } else { is_soon_after(earlier, later) };
        let is_changed_token = |field: &HashedField| {
            field.role == FieldRole::Token && pair.difference.paths.contains(&field.path_hash)
        };
        let has_new_token = earlier.request.fields().iter().any(is_changed_token);
        let is_identified = shares_identifier(earlier, later);
        match pair.difference.kind {
            DifferenceKind::Unexpected => None,
            DifferenceKind::NewId if has_new_token && !is_identified => None,
            DifferenceKind::NewId => Some(LinkConfidence::Possible),
            // A statement's values have no names, so a random value may just as well be an id.
            DifferenceKind::OpaqueValue if !is_identified && !earlier.is_http => {
                Some(LinkConfidence::Possible)
            }
            _ if is_stream || !self.behaviour.usually_retries() => Some(LinkConfidence::Possible),
            _ if is_convincing => Some(LinkConfidence::Sure),
            _ => Some(LinkConfidence::Likely),
        }
    }
}

/// Whether a duplicate of this call would be a hedged request, because the call was slow but succeeded.
pub(super) fn may_be_hedged(call: &Call) -> bool {
    call.succeeded() && call.history.fault_involvement == FaultInvolvement::Slowed
}

fn is_soon_after(earlier: &Call, later: &Call) -> bool {
    let asked = Duration::from_millis(earlier.history.retry_after_ms.into());
    later.history.began.since(earlier.history.ended) <= asked + TYPICAL_RETRY_DELAY
}
