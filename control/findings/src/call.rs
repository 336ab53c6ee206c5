//! One attempt at an operation, once its bytes have been read and forgotten.

use brownout_policy::Moment;
use brownout_policy::findings::{ClientOutcome, Course, Touch, UpstreamProgress};

use crate::sketch::Sketch;

#[derive(Debug, Default)]
pub(crate) struct Call {
    pub course: Course,
    pub effect: Effect,
    /// The statements or commands of a transaction that change something. Other calls have none.
    pub writes: Box<[Write]>,
    pub request: Sketch,
    /// Without the text that only repeats the request.
    pub answer: Sketch,
    /// Only a service can honour an idempotency key. To a database it is data like any other.
    pub is_to_service: bool,
    /// The HTTP status, or 0.
    pub status: u16,
    /// The answer says that the upstream had seen this operation before.
    pub is_replay: bool,
    /// Whether the answer says that something was made, as a 201 does.
    pub has_created: Option<bool>,
    /// A hash of what the answer says in words about how it went.
    pub remark: u64,
    /// The answer shows the thing as the request described it.
    pub is_mirrored: bool,
    /// When its connection last overwrote or deleted the key that it adds to.
    pub key_reset: Moment,
    /// Some of the request was not copied.
    pub is_partial: bool,
}

/// What doing a call a second time does, from the least harmful to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    #[default]
    Read,
    /// A write that takes effect only when its transaction commits.
    Uncommitted,
    Idempotent,
    /// It creates or replaces what its id names, so it is idempotent while that id stays the same.
    Upsert,
    /// A script, a function, or a method whose name says nothing.
    Unknown,
    /// It changes something that exists, and may as well set a value as add to it.
    Update,
    Additive,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Write {
    /// A hash of the statement without its values.
    pub shape: u64,
    pub effect: Effect,
}

impl Call {
    /// Whether the upstream may have kept what this call did.
    pub fn may_have_written(&self) -> bool {
        self.effect >= Effect::Idempotent && self.course.reach != UpstreamProgress::Nothing
    }

    pub fn is_lost_write(&self) -> bool {
        self.course.was_harmed() && self.may_have_written()
    }

    /// Whether its caller had no reason to send it again.
    pub fn ended_well(&self) -> bool {
        self.course.client_outcome == ClientOutcome::Settled && self.course.touch != Touch::Broken
    }

    /// The effect of doing both calls. Two transactions add up only in the writes that they share.
    pub fn effect_with(&self, other: &Self) -> Effect {
        if self.writes.is_empty() || other.writes.is_empty() {
            return self.effect.min(other.effect);
        }
        self.shared_writes(other).max().unwrap_or_default()
    }

    pub fn shared_writes<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Effect> + 'a {
        self.writes.iter().filter_map(|ours| {
            let theirs = other.writes.iter().find(|theirs| theirs.shape == ours.shape)?;
            Some(ours.effect.min(theirs.effect))
        })
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&*self.writes)
            + size_of_val(self.request.fields())
            + size_of_val(self.answer.fields())
    }
}
