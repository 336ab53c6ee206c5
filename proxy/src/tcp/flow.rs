//! One direction of a connection: bytes in, perhaps held for a while, bytes out, then the end.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use brownout_policy::Moment;
use brownout_policy::fault::Direction;

use super::lots::{Cut, Delays, Lots};
use crate::io::{Socket, now};
use crate::shard::Faults;

/// Bytes that delays may hold in one direction of one connection. At the cap it stops reading.
const MAX_HELD_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Flow {
    held: VecDeque<Held>,
    held_bytes: usize,
    /// How the sender ended. It is passed on after everything held.
    end: Option<End>,
    pub is_done: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Closed,
    Reset,
}

struct Held {
    arrived: Moment,
    delays: Delays,
    bytes: Box<[u8]>,
}

/// Why a flow stopped early.
pub(super) enum Stop {
    /// Everything that the sender sent before its reset has been passed on.
    SenderReset,
    ReceiverGone,
    Cut(Cut),
}

/// What both flows of a connection share during one poll.
pub(super) struct Shared<'a> {
    pub faults: &'a Faults,
    pub lots: Option<&'a mut Lots>,
    /// The caller's bytes were the last to go upstream.
    pub awaits_answer: bool,
    pub moved: bool,
    pub next_release: Moment,
}

impl Flow {
    /// Ready once the sender's FIN has been passed on.
    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        (from, to): (&mut Socket, &mut Socket),
        direction: Direction,
        shared: &mut Shared<'_>,
    ) -> Poll<Result<(), Stop>> {
        loop {
            let flushed = to.poll_flush(cx).map_err(|_| Stop::ReceiverGone)?.is_ready();
            if flushed && let Some(held) = self.pop_due(shared) {
                to.write(&held.bytes);
                if !held.bytes.is_empty() {
                    shared.passed(direction);
                }
                continue;
            }
            let is_clear = flushed && self.held.is_empty();
            match self.end {
                Some(_) if !is_clear => return Poll::Pending,
                Some(End::Reset) => return Poll::Ready(Err(Stop::SenderReset)),
                Some(End::Closed) => {
                    to.shutdown();
                    self.is_done = true;
                    return Poll::Ready(Ok(()));
                }
                None => {}
            }
            let is_faulted = shared.lots.as_ref().is_some_and(|lots| lots.needs_bytes(direction));
            let has_room = || self.held_bytes < MAX_HELD_BYTES && shared.faults.may_hold_more();
            if !(is_clear || (is_faulted && has_room())) {
                return Poll::Pending;
            }
            let spliced =
                if is_faulted { Ok(None) } else { ready!(from.poll_splice(cx, to, u64::MAX)) };
            let filled = match spliced {
                Ok(Some(_)) => {
                    shared.passed(direction);
                    continue;
                }
                Ok(None) if from.input().is_empty() => ready!(from.poll_fill(cx)),
                Ok(None) => Ok(from.input().len()),
                Err(error) => Err(error),
            };
            self.end = match filled {
                Ok(0) if !from.was_reset() => Some(End::Closed),
                Ok(0) | Err(_) => Some(End::Reset),
                Ok(_) => None,
            };
            if is_faulted {
                self.hold(from.input(), direction, shared).map_err(Stop::Cut)?;
            } else if self.end.is_none() {
                to.write(from.input());
                shared.passed(direction);
            }
            from.consume(from.input().len());
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether the sender ended with FIN.
    pub fn was_closed(&self) -> bool {
        self.end == Some(End::Closed)
    }

    /// Gives up, and forgets what is held.
    pub fn abandon(&mut self, faults: &Faults) {
        faults.held_bytes.set(faults.held_bytes.get() - self.held_bytes);
        (self.held, self.held_bytes, self.is_done) = (VecDeque::new(), 0, true);
    }

    /// Queues bytes, or with none the sender's end, behind what is already held.
    fn hold(
        &mut self,
        bytes: &[u8],
        direction: Direction,
        shared: &mut Shared<'_>,
    ) -> Result<(), Cut> {
        let Some(lots) = &mut shared.lots else { return Ok(()) };
        let is_answer = direction == Direction::Answer && shared.awaits_answer && !bytes.is_empty();
        if is_answer && let Some(cut) = lots.on_answer() {
            return Err(cut);
        }
        let delays = lots.delays(direction, &mut shared.faults.random.borrow_mut());
        let held = Held { arrived: now(), delays, bytes: bytes.into() };
        self.held_bytes += held.size();
        shared.faults.held_bytes.set(shared.faults.held_bytes.get() + held.size());
        self.held.push_back(held);
        Ok(())
    }

    #[inline]
    fn pop_due(&mut self, shared: &mut Shared<'_>) -> Option<Held> {
        let first = self.held.front()?;
        let holding = first.delays.iter().filter(|(fault, _)| fault.is_live());
        let release = holding.fold(first.arrived, |release, (_, delay)| release + *delay);
        if release > now() {
            shared.next_release = shared.next_release.min(release);
            return None;
        }
        let held = self.held.pop_front()?;
        if self.held.is_empty() {
            self.held.shrink_to(4);
        }
        self.held_bytes -= held.size();
        shared.faults.held_bytes.set(shared.faults.held_bytes.get() - held.size());
        Some(held)
    }
}

impl Held {
    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }
}

impl Shared<'_> {
    #[inline]
    fn passed(&mut self, direction: Direction) {
        self.moved = true;
        self.awaits_answer = direction == Direction::Request;
    }
}
