//! What became of the writes whose answers were lost on one endpoint.

use std::collections::{BTreeMap, BTreeSet};

use brownout_policy::Moment;
use brownout_policy::findings::UpstreamProgress;

use crate::answers::Answers;
use crate::call::{Call, Effect};
use crate::link::{Confidence, Link, Tally};
use crate::outcome::{Doubt, KeyUse, Outcome};

/// How often something was seen, and when.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seen {
    pub count: u64,
    pub first: Moment,
    pub last: Moment,
}

/// Each count is of operations, except where it says otherwise.
#[derive(Default)]
pub(crate) struct Writes {
    pub lost: u64,

    pub doubled: Seen,
    /// Those of `doubled` that were sent again while the first was held.
    pub hedged: u64,
    pub key_uses: BTreeMap<KeyUse, u64>,
    /// What the last retry that did harm was compared with.
    pub control: Tally,
    /// Done twice, if the later request was a retry, as is likely.
    pub likely_doubled: Seen,
    pub doubts: BTreeMap<Doubt, u64>,
    /// Attempts that did the work again, if they were retries. Counts may settle that.
    pub suspects: Seen,
    /// Lost writes after which no request like them came.
    pub unfollowed: Seen,
    /// Attempts that the upstream took.
    taken: u64,
    /// Those of them that are known to be retries, or to have changed nothing.
    accounted_for: u64,
}

/// One operation's attempts, each with the link to the next.
pub(crate) type Chain<'a> = [(&'a Call, Option<Link>)];

impl Writes {
    pub fn count(&mut self, call: &Call) {
        self.taken += u64::from(call.may_have_written() && call.effect >= Effect::Unknown);
    }

    /// How many writes the upstream did that seem to be operations of their own.
    pub fn distinct(&self) -> u64 {
        self.taken.saturating_sub(self.accounted_for)
    }

    /// `blind_spot` is why a retry of the last attempt may have gone unseen.
    pub fn add(&mut self, chain: &Chain<'_>, answers: &Answers, blind_spot: Option<Doubt>) {
        let is_at_stake = |(call, link): &(&Call, Option<Link>)| {
            call.is_lost_write() || (call.ended_well() && call.may_have_written() && link.is_some())
        };
        let Some(start) = chain.iter().position(is_at_stake) else { return };
        let (lost, last) = (chain[start].0, chain[chain.len() - 1].0);
        self.lost += 1;
        if last.is_lost_write() && last.effect == Effect::Additive {
            self.unfollowed.add(last.course.ended);
        }

        let mut worst = (Outcome::Harmless, lost);
        // All are kept, since settling one of them must not hide another.
        let mut doubts = BTreeSet::new();
        let (mut previous, mut confidence) = (lost, Confidence::Sure);
        for ((_, link), (retry, _)) in chain[start..].iter().zip(&chain[start + 1..]) {
            let Some(link) = link else { break };
            confidence = confidence.min(link.confidence);
            if retry.course.reach == UpstreamProgress::Nothing {
                continue;
            }
            let outcome =
                self.settle(Outcome::of(previous, retry, answers), (previous, retry), confidence);
            if let Outcome::Untold(doubt) = outcome {
                doubts.insert(doubt);
            }
            if outcome > worst.0 {
                (worst, self.control) = ((outcome, *retry), link.control);
            }
            (previous, confidence) = (retry, Confidence::Sure);
        }
        doubts.extend(blind_spot.filter(|_| !last.ended_well() && lost.effect >= Effect::Unknown));
        if let (Outcome::Doubled(key_use), retry) = worst {
            self.doubled.add(retry.course.began);
            self.hedged += u64::from(lost.ended_well());
            *self.key_uses.entry(key_use).or_default() += 1;
        } else {
            for doubt in doubts {
                *self.doubts.entry(doubt).or_default() += 1;
            }
        }
    }

    /// Only a sure retry that the upstream was seen to finish, twice, is a double write.
    fn settle(
        &mut self,
        outcome: Outcome,
        (first, retry): (&Call, &Call),
        confidence: Confidence,
    ) -> Outcome {
        let are_done = first.course.reach.is_done() && retry.course.reach.is_done();
        let is_accounted_for = confidence == Confidence::Sure
            || matches!(outcome, Outcome::Harmless | Outcome::Untold(Doubt::UntestedKey));
        if is_accounted_for && retry.effect >= Effect::Unknown {
            self.accounted_for += 1;
        }
        match (outcome, confidence) {
            (Outcome::Doubled(_), Confidence::Sure) if are_done => outcome,
            (Outcome::Doubled(_), Confidence::Sure) => {
                self.likely_doubled.add(retry.course.began);
                Outcome::Untold(Doubt::Unanswered)
            }
            (Outcome::Doubled(_), _) => {
                self.suspects.add(retry.course.began);
                if confidence == Confidence::Likely {
                    self.likely_doubled.add(retry.course.began);
                }
                Outcome::Untold(Doubt::LookAlike)
            }
            _ => outcome,
        }
    }
}

impl Seen {
    pub fn joined(self, other: Self) -> Self {
        match (self.count, other.count) {
            (_, 0) => self,
            (0, _) => other,
            _ => Self {
                count: self.count + other.count,
                first: self.first.min(other.first),
                last: self.last.max(other.last),
            },
        }
    }

    pub fn add(&mut self, at: Moment) {
        self.first = if self.count == 0 { at } else { self.first.min(at) };
        self.last = self.last.max(at);
        self.count += 1;
    }
}
