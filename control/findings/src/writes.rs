//! Counts what became of one endpoint's writes whose responses were lost.

use std::collections::{BTreeMap, BTreeSet};

use brownout_policy::findings::UpstreamProgress;

use crate::call::{Call, RepeatEffect};
use crate::linkage::{LinkConfidence, RepeatCounts, RetryLink};
use crate::occurrences::Occurrences;
use crate::outcome::{IdempotencyKeyUse, RetryOutcome, UndeterminedReason};
use crate::responses::ResponseComparer;

/// The counts are of operations, unless a field says otherwise.
#[derive(Default)]
pub(crate) struct WriteEvidence {
    pub lost: u64,
    pub doubled: Occurrences,
    /// How many of `doubled` were sent again while the first attempt was still held.
    pub hedged: u64,
    pub key_uses: BTreeMap<IdempotencyKeyUse, u64>,
    /// The control group of the last retry that did harm.
    pub control: RepeatCounts,
    /// Writes that were done twice if the later request was a retry, which is likely.
    pub likely_doubled: Occurrences,
    pub undetermined: BTreeMap<UndeterminedReason, u64>,
    /// Attempts that did the work again if they were retries. The load's counts may settle that.
    pub suspected_repeats: Occurrences,
    /// Lost writes after which no similar request came.
    pub never_repeated: Occurrences,
    /// Attempts that the upstream accepted.
    accepted: u64,
    /// The accepted attempts that are known to be retries, or to have changed nothing.
    accounted_for: u64,
}

/// One operation's attempts, each with the link to the next.
pub(crate) type AttemptChain<'a> = [(&'a Call, Option<RetryLink>)];

/// A call that cannot be distinguished from a new operation counts as one.
pub(crate) fn split_operations<'a, 'b>(
    chain: &'a AttemptChain<'b>,
) -> impl Iterator<Item = &'a AttemptChain<'b>> {
    chain.split_inclusive(|(_, link)| {
        link.is_none_or(|link| link.confidence == LinkConfidence::Possible)
    })
}

impl WriteEvidence {
    pub fn count(&mut self, call: &Call) {
        self.accepted += u64::from(call.may_have_written() && call.effect >= RepeatEffect::Unknown);
    }

    /// How many of the upstream's writes seem to be separate operations.
    pub fn distinct(&self) -> u64 {
        self.accepted.saturating_sub(self.accounted_for)
    }

    /// `unseen_reason` says why a retry of the last attempt may have gone unseen.
    pub fn add(
        &mut self,
        chain: &AttemptChain<'_>,
        responses: &ResponseComparer,
        unseen_reason: Option<UndeterminedReason>,
    ) {
        let could_be_doubled = |(call, link): &(&Call, Option<RetryLink>)| {
            call.is_lost_write() || (call.succeeded() && call.may_have_written() && link.is_some())
        };
        let Some(start) = chain.iter().position(could_be_doubled) else { return };
        let (lost, last) = (chain[start].0, chain[chain.len() - 1].0);
        self.lost += split_operations(chain)
            .filter(|attempts| attempts.iter().any(could_be_doubled))
            .count() as u64;
        if last.is_lost_write() && last.effect == RepeatEffect::Additive {
            self.never_repeated.add(last.history.ended);
        }

        let mut worst = (RetryOutcome::Harmless, lost);
        // All reasons are kept, because settling one of them must not hide another.
        let mut undetermined = BTreeSet::new();
        let (mut previous, mut confidence) = (lost, LinkConfidence::Sure);
        for ((_, link), (retry, _)) in chain[start..].iter().zip(&chain[start + 1..]) {
            let Some(link) = link else { break };
            confidence = confidence.min(link.confidence);
            if retry.history.upstream_progress == UpstreamProgress::Nothing {
                continue;
            }
            let outcome = self.apply_confidence(
                RetryOutcome::of(previous, retry, responses),
                (previous, retry),
                confidence,
            );
            if let RetryOutcome::Undetermined(reason) = outcome {
                undetermined.insert(reason);
            }
            if outcome > worst.0 {
                worst = (outcome, *retry);
                self.control = link.control;
            }
            (previous, confidence) = (retry, LinkConfidence::Sure);
        }
        if !last.succeeded() && lost.effect >= RepeatEffect::Unknown {
            undetermined.extend(unseen_reason);
        }
        if let (RetryOutcome::DoubleWrite(key_use), retry) = worst {
            self.doubled.add(retry.history.began);
            self.hedged += u64::from(lost.succeeded());
            *self.key_uses.entry(key_use).or_default() += 1;
        } else {
            for reason in undetermined {
                *self.undetermined.entry(reason).or_default() += 1;
            }
        }
    }

    /// Only a sure retry counts as a double write, and only if the upstream was seen to finish both
    /// attempts.
    fn apply_confidence(
        &mut self,
        outcome: RetryOutcome,
        (first, retry): (&Call, &Call),
        confidence: LinkConfidence,
    ) -> RetryOutcome {
        let are_done =
            first.history.upstream_progress.is_done() && retry.history.upstream_progress.is_done();
        let is_accounted_for = confidence == LinkConfidence::Sure
            || matches!(
                outcome,
                RetryOutcome::Harmless
                    | RetryOutcome::Undetermined(UndeterminedReason::UntestedKey)
            );
        if is_accounted_for && retry.effect >= RepeatEffect::Unknown {
            self.accounted_for += 1;
        }
        match (outcome, confidence) {
            (RetryOutcome::DoubleWrite(_), LinkConfidence::Sure) if are_done => outcome,
            (RetryOutcome::DoubleWrite(_), LinkConfidence::Sure) => {
                self.likely_doubled.add(retry.history.began);
                RetryOutcome::Undetermined(UndeterminedReason::NoResponse)
            }
            (RetryOutcome::DoubleWrite(_), _) => {
                self.suspected_repeats.add(retry.history.began);
                if confidence == LinkConfidence::Likely {
                    self.likely_doubled.add(retry.history.began);
                }
                RetryOutcome::Undetermined(UndeterminedReason::AmbiguousRetry)
            }
            _ => outcome,
        }
    }
}
