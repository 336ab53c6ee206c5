//! The bytes that wait in one direction of a connection.
//!
//! Bytes pass in order, so whatever a fault holds also holds up what follows it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use brownout_policy::Moment;
use bytes::Bytes;

use super::action::StreamAction;
use super::delay::Delay;
use super::pacer::{ConnectionRates, Pacer, Pacing};
use crate::memory::budget;
use crate::memory::budget::MemoryCharge;

/// At this much, a direction stops reading. Under memory pressure it stops sooner.
const MAX_HELD_BYTES: usize = 8 << 20;
/// An emptied queue keeps room for this many entries.
const IDLE_CAPACITY: usize = 4;

/// A `T` can be attached behind the queued bytes. It is handed back once they have passed.
pub(crate) struct HoldQueue<T> {
    entries: VecDeque<HeldBytes<T>>,
    charge: MemoryCharge,
    /// Made when a fault first paces this direction.
    pacer: Option<Box<(Pacer, ConnectionRates)>>,
}

struct HeldBytes<T> {
    bytes: Bytes,
    arrived: Moment,
    slowdown: Slowdown,
    /// Some of the bytes have passed.
    has_begun: bool,
    attached: Option<T>,
}

/// How faults slow some bytes. The default does not slow them.
#[derive(Default)]
pub(super) struct Slowdown {
    pub delay: Delay,
    pub pacing: Option<Rc<Pacing>>,
}

/// Whether a direction that holds this much may read more.
pub(crate) fn may_hold_more(held_bytes: usize) -> bool {
    held_bytes < budget::read_limit().unwrap_or(MAX_HELD_BYTES)
}

impl Slowdown {
    #[inline]
    pub fn is_none(&self) -> bool {
        self.delay.is_none() && self.pacing.is_none()
    }

    /// The slowdown for a message's next frame. Only the first is delayed, and all are paced.
    #[inline]
    pub fn for_next_frame(&mut self) -> Self {
        Self { delay: std::mem::take(&mut self.delay), pacing: self.pacing.clone() }
    }
}

impl<T> Default for HoldQueue<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), charge: MemoryCharge::default(), pacer: None }
    }
}

impl<T> HoldQueue<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Includes the queue's own overhead for each entry.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.charge.bytes()
    }

    /// Whether the first entry is paced. `None` if there is no entry.
    #[inline]
    pub(super) fn is_front_paced(&self) -> Option<bool> {
        self.entries.front().map(|front| front.slowdown.pacing.is_some())
    }

    /// Whether a delay holds the first entry. That is the start of a message, of which nothing has passed.
    pub(super) fn is_front_delayed(&self) -> bool {
        self.entries
            .front()
            .is_some_and(|front| !front.slowdown.delay.is_none() && !front.has_begun)
    }

    pub(super) fn push(&mut self, bytes: &[u8], arrived: Moment, slowdown: Slowdown) {
        self.charge.add(size_of::<HeldBytes<T>>() + bytes.len());
        let bytes = Bytes::copy_from_slice(bytes);
        self.entries.push_back(HeldBytes {
            bytes,
            arrived,
            slowdown,
            has_begun: false,
            attached: None,
        });
    }

    /// Attaches `item` behind all that is queued. Returns it at once if that is nothing.
    #[inline]
    pub(super) fn attach(&mut self, item: T) -> Option<T> {
        let Some(last) = self.entries.back() else { return Some(item) };
        if last.attached.is_some() {
            self.push(&[], Moment::ZERO, Slowdown::default());
        }
        self.entries.back_mut()?.attached.replace(item)
    }

    /// What to do with the first entry, if there is one. After `Forward`, call [`Self::pop`].
    pub(super) fn next(&mut self, max_latency: Duration, now: Moment) -> Option<StreamAction> {
        let front = self.entries.front()?;
        let release = front.slowdown.delay.hold_from(front.arrived);
        if release > now {
            return Some(StreamAction::HoldUntil(release));
        }
        let available = front.bytes.len();
        let Some(pacing) = front.slowdown.pacing.clone().filter(|_| available > 0) else {
            return Some(StreamAction::Forward(available));
        };
        // The wait behind earlier commands counts too, or a pipeline's waits would add up without bound.
        let until_latest = (front.arrived + max_latency).since(now);
        pacing.budget.set(pacing.budget.left().min(until_latest));
        Some(self.pace(&pacing, available, now))
    }

    pub(super) fn has_planned_piece(&self) -> bool {
        self.pacer.as_ref().is_some_and(|pacer| pacer.0.has_planned_piece())
    }

    pub(super) fn pace(&mut self, pacing: &Pacing, available: usize, now: Moment) -> StreamAction {
        let (pacer, rates) = &mut **self.pacer.get_or_insert_default();
        pacer.next(pacing, rates, available, now)
    }

    /// Removes bytes from the first entry. With the last of them comes what was attached to it.
    pub(super) fn pop(&mut self, count: usize) -> (Bytes, Option<T>) {
        let Some(front) = self.entries.front_mut() else { return (Bytes::new(), None) };
        let bytes = front.bytes.split_to(count);
        front.has_begun = true;
        self.charge.subtract(count);
        let Some(emptied) = self.entries.pop_front_if(|front| front.bytes.is_empty()) else {
            return (bytes, None);
        };
        self.charge.subtract(size_of::<HeldBytes<T>>());
        if self.entries.is_empty() {
            self.entries.shrink_to(IDLE_CAPACITY);
        }
        (bytes, emptied.attached)
    }

    pub(super) fn attached(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().filter_map(|entry| entry.attached.as_mut())
    }

    /// Empties the queue at once, whatever the faults say.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = (Bytes, Option<T>)> {
        self.charge.set(0);
        self.entries.drain(..).map(|entry| (entry.bytes, entry.attached))
    }
}
