//! One direction of a connection. Bytes pass in order, so whatever a fault holds, holds up the rest.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Decision, Delay, Direction};
use bytes::Bytes;

use crate::io::now;
use crate::live::{Claim, release_time};
use crate::shape::{Paces, Shaper, Terms};
use crate::shard::Faults;
use crate::transport::Transport;

/// `T` is handed back once the bytes that it was queued with have passed.
pub(super) struct Lane<'a, T> {
    faults: &'a Faults,
    held: VecDeque<Held<T>>,
    held_bytes: usize,
    /// Made when a throttle or a slice first needs it.
    shaper: Option<Box<(Shaper, Paces)>>,
}

struct Held<T> {
    bytes: Bytes,
    arrived: Moment,
    hold: Hold,
    then: Option<T>,
}

/// What faults do to one piece.
#[derive(Default)]
pub(super) struct Hold {
    delays: Vec<Delay<Claim>>,
    /// The most that they may add up to.
    longest: Duration,
    shaping: Option<Rc<Shaping>>,
}

/// What slows one direction of one command. Its delays hold only the first piece.
#[derive(Default)]
pub(super) struct Slowing(Hold);

struct Shaping {
    claims: Vec<Claim>,
    allowance: Rc<Cell<Duration>>,
}

/// The caller's place in the sender's input. Neighbouring pieces that pass go out in one write.
pub(super) struct Cursor<'i> {
    input: &'i [u8],
    written: usize,
    pub read: usize,
    pub now: Moment,
}

impl Slowing {
    /// Takes this direction's part of a decision, and of what is left of `max_latency`.
    pub fn take(
        decision: &mut Decision<Claim>,
        direction: Direction,
        allowance: &Rc<Cell<Duration>>,
    ) -> Self {
        let delays: Vec<_> =
            decision.delays.drain_filter(|delay| delay.direction == direction).collect();
        let longest = allowance.get().min(delays.iter().map(|delay| delay.length).sum());
        allowance.update(|left| left - longest);
        let is_for_here = |claim: &mut Claim| claim.fault.fault().effect.slows() == Some(direction);
        let claims: Vec<_> = decision.shapers.extract_if(.., is_for_here).collect();
        let shaping =
            (!claims.is_empty()).then(|| Rc::new(Shaping { claims, allowance: allowance.clone() }));
        Self(Hold { delays, longest, shaping })
    }

    #[inline]
    pub fn next_piece(&mut self) -> Hold {
        Hold {
            delays: std::mem::take(&mut self.0.delays),
            longest: self.0.longest,
            shaping: self.0.shaping.clone(),
        }
    }
}

impl Hold {
    #[inline]
    pub fn is_none(&self) -> bool {
        self.delays.is_empty() && self.shaping.is_none()
    }
}

impl<'i> Cursor<'i> {
    #[inline]
    pub fn new(input: &'i [u8]) -> Self {
        Self { input, written: 0, read: 0, now: now() }
    }

    #[inline]
    pub fn rest(&self) -> &'i [u8] {
        &self.input[self.read..]
    }

    /// Moves past bytes that are not to pass as they are, and returns them.
    #[inline]
    pub fn take(&mut self, length: usize, to: &mut Transport) -> &'i [u8] {
        if self.written < self.read {
            to.write(&self.input[self.written..self.read]);
        }
        let taken = &self.rest()[..length];
        self.read += length;
        self.written = self.read;
        taken
    }
}

impl<'a, T> Lane<'a, T> {
    pub fn new(faults: &'a Faults) -> Self {
        Self { faults, held: VecDeque::new(), held_bytes: 0, shaper: None }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Delays overlap only if more is read while earlier bytes are held.
    #[inline]
    pub fn takes_more(&self, is_flushed: bool) -> bool {
        if self.is_empty() { is_flushed } else { Faults::may_hold_more(self.held_bytes) }
    }

    /// Whether a piece under this hold would pass at once.
    #[inline]
    pub fn is_clear_for(&self, hold: &Hold) -> bool {
        self.is_empty() && hold.is_none()
    }

    /// Passes the cursor's next bytes on, now or in their turn.
    #[inline]
    pub fn pass(&mut self, cursor: &mut Cursor<'_>, length: usize, to: &mut Transport, hold: Hold) {
        if self.is_clear_for(&hold) {
            cursor.read += length;
        } else {
            self.hold(cursor.take(length, to), cursor.now, hold);
        }
    }

    /// Queues bytes. All that a cursor has passed must have been written.
    pub fn hold(&mut self, bytes: &[u8], arrived: Moment, hold: Hold) {
        self.count(size_of::<Held<T>>() + bytes.len(), 0);
        self.held.push_back(Held {
            bytes: Bytes::copy_from_slice(bytes),
            arrived,
            hold,
            then: None,
        });
    }

    /// Hands `then` back once everything queued so far has passed: at once, if that is nothing.
    #[inline]
    pub fn after(&mut self, then: T) -> Option<T> {
        let Some(last) = self.held.back() else { return Some(then) };
        if last.then.is_some() {
            self.hold(&[], Moment::ZERO, Hold::default());
        }
        self.held.back_mut()?.then.replace(then)
    }

    /// Writes what is due. Ready once all of that is flushed; `wake_at` says when more will be due.
    #[inline]
    pub fn poll_release(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut Transport,
        (max_latency, wake_at): (Duration, &mut Moment),
        mut passed: impl FnMut(T, Moment),
    ) -> Poll<std::io::Result<()>> {
        while let Some(first) = self.held.front_mut() {
            // Each shaped piece leaves by itself.
            ready!(if first.hold.shaping.is_some() {
                to.poll_flush(cx)
            } else {
                to.poll_room(cx)
            })?;
            let now = now();
            let count = match first.due(&mut self.shaper, max_latency, now) {
                Ok(count) => count,
                Err(due) => {
                    *wake_at = due.min(*wake_at);
                    break;
                }
            };
            to.write(&first.bytes.split_to(count));
            self.count(0, count);
            if let Some(done) = self.held.pop_front_if(|first| first.bytes.is_empty()) {
                self.count(0, size_of::<Held<T>>());
                done.then.into_iter().for_each(|then| passed(then, now));
                self.held.shrink_to(if self.is_empty() { 4 } else { usize::MAX });
            }
        }
        to.poll_flush(cx)
    }

    pub fn waiting(&mut self) -> impl Iterator<Item = &mut T> {
        self.held.iter_mut().filter_map(|held| held.then.as_mut())
    }

    /// Empties the lane at once, into `to` if there is one.
    pub fn clear(&mut self, mut to: Option<&mut Transport>) -> Vec<T> {
        self.count(0, self.held_bytes);
        let release = |held: Held<T>| {
            to.iter_mut().for_each(|to| to.write(&held.bytes));
            held.then
        };
        self.held.drain(..).filter_map(release).collect()
    }

    fn count(&mut self, added: usize, freed: usize) {
        self.held_bytes = self.held_bytes + added - freed;
        let mut charge = self.faults.held.borrow_mut();
        charge.add(added);
        charge.subtract(freed);
    }
}

impl<T> Drop for Lane<'_, T> {
    fn drop(&mut self) {
        self.count(0, self.held_bytes);
    }
}

impl<T> Held<T> {
    /// How many bytes may pass now, or when to ask again.
    fn due(
        &self,
        shaper: &mut Option<Box<(Shaper, Paces)>>,
        max_latency: Duration,
        now: Moment,
    ) -> Result<usize, Moment> {
        let release =
            release_time(&self.hold.delays, self.arrived).min(self.arrived + self.hold.longest);
        if release > now {
            return Err(release);
        }
        let Some(shaping) = self.hold.shaping.as_ref().filter(|_| !self.bytes.is_empty()) else {
            return Ok(self.bytes.len());
        };
        // The wait behind other commands counts too, or a pipeline's would add up without bound.
        shaping.allowance.update(|left| left.min((self.arrived + max_latency).since(now)));
        let (shaper, paces) = &mut **shaper.get_or_insert_default();
        let faults = || {
            shaping
                .claims
                .iter()
                .filter(|claim| claim.land())
                .map(|claim| claim.fault.clone())
                .collect()
        };
        shaper.allow(
            faults,
            self.bytes.len(),
            &Terms { paces, allowance: &shaping.allowance, is_tcp: false },
            now,
        )
    }
}
