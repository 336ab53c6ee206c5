//! One direction of a connection: bytes in, perhaps held for a while, bytes out, then the end.

use std::cell::Cell;
use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::Direction;
use bytes::Bytes;

use super::lots::{Cut, Delays, Lots};
use crate::io::now;
use crate::shape::{Paces, Shaper, Terms};
use crate::shard::Faults;
use crate::transport::Transport;

#[derive(Default)]
pub(super) struct Flow {
    /// Made when a fault first sees this flow's bytes.
    holding: Option<Box<Holding>>,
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
    bytes: Bytes,
}

#[derive(Default)]
struct Holding {
    pieces: VecDeque<Held>,
    bytes: usize,
    shaper: Shaper,
    paces: Paces,
    /// What slicing may still add to this burst.
    allowance: Cell<Duration>,
    last_busy: Moment,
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
    pub max_latency: Duration,
    pub lots: Option<&'a mut Lots>,
    /// The caller's bytes were the last to go upstream.
    pub awaits_answer: bool,
    pub moved: bool,
    /// Passed on so far, by direction.
    pub bytes: [u64; 2],
    pub next_release: Moment,
}

impl Flow {
    /// Ready once the sender's FIN has been passed on.
    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        (from, to): (&mut Transport, &mut Transport),
        direction: Direction,
        shared: &mut Shared<'_>,
    ) -> Poll<Result<(), Stop>> {
        loop {
            let flushed = to.poll_flush(cx).map_err(|_| Stop::ReceiverGone)?.is_ready();
            if flushed && let Some(piece) = self.pop_due(direction, shared).map_err(Stop::Cut)? {
                to.write(&piece);
                if !piece.is_empty() {
                    shared.passed(direction, piece.len());
                }
                continue;
            }
            let is_clear = flushed && !self.is_holding();
            match self.end {
                Some(_) if !is_clear => return Poll::Pending,
                Some(End::Reset) => return Poll::Ready(Err(Stop::SenderReset)),
                Some(End::Closed) => {
                    to.end_like(from);
                    ready!(to.poll_shutdown(cx)).map_err(|_| Stop::ReceiverGone)?;
                    self.is_done = true;
                    return Poll::Ready(Ok(()));
                }
                None => {}
            }
            let is_faulted = shared.lots.as_ref().is_some_and(|lots| lots.needs_bytes(direction));
            // Bytes that the receiver has yet to take are held too.
            let has_room = || Faults::may_hold_more(self.held_bytes() + to.socket().queued_bytes());
            let reads_ahead =
                || shared.lots.as_ref().is_some_and(|lots| lots.reads_ahead(direction));
            if !(is_clear || (reads_ahead() && has_room())) {
                return Poll::Pending;
            }
            let spliced =
                if is_faulted { Ok(None) } else { ready!(from.poll_splice(cx, to, u64::MAX)) };
            let filled = match spliced {
                Ok(Some(count)) => {
                    shared.passed(direction, count);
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
                shared.passed(direction, from.input().len());
            }
            from.consume(from.input().len());
        }
    }

    pub fn is_holding(&self) -> bool {
        self.held_bytes() > 0
    }

    fn held_bytes(&self) -> usize {
        self.holding.as_ref().map_or(0, |holding| holding.bytes)
    }

    /// Whether the sender ended with FIN.
    pub fn was_closed(&self) -> bool {
        self.end == Some(End::Closed)
    }

    /// Gives up, and forgets what is held.
    pub fn abandon(&mut self, faults: &Faults) {
        faults.held.borrow_mut().subtract(self.held_bytes());
        (self.holding, self.is_done) = (None, true);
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
        let random = &mut shared.faults.random.borrow_mut();
        let kept = &bytes[..lots.keep(direction, bytes.len(), random)];
        if kept.is_empty() && !bytes.is_empty() {
            return Ok(());
        }
        let delays = lots.delays((direction, bytes.is_empty()), shared.max_latency, random);
        let held = Held { arrived: now(), delays, bytes: Bytes::copy_from_slice(kept) };
        // The nearest thing to a new exchange: the other side has spoken, or this one was quiet.
        let holding = self.holding.get_or_insert_default();
        let is_its_turn = shared.awaits_answer == (direction == Direction::Answer);
        if holding.pieces.is_empty()
            && (is_its_turn || held.arrived.since(holding.last_busy) > shared.max_latency)
        {
            holding.allowance.set(shared.max_latency.saturating_sub(lots.longest_delays()));
        }
        holding.bytes += held.size();
        shared.faults.held.borrow_mut().add(held.size());
        holding.pieces.push_back(held);
        Ok(())
    }

    /// The next bytes that may pass. They are none for the marker of the sender's end.
    #[inline]
    fn pop_due(
        &mut self,
        direction: Direction,
        shared: &mut Shared<'_>,
    ) -> Result<Option<Bytes>, Cut> {
        let (Some(holding), Some(lots)) = (self.holding.as_deref_mut(), &mut shared.lots) else {
            return Ok(None);
        };
        let Some(first) = holding.pieces.front_mut() else { return Ok(None) };
        let delays = first.delays.iter().filter(|(fault, _)| fault.is_live());
        let (release, now) =
            (delays.fold(first.arrived, |release, (_, delay)| release + *delay), now());
        let mut allowed = if release > now { Err(release) } else { Ok(first.bytes.len()) };
        if let Ok(mut count @ 1..) = allowed {
            if direction == Direction::Answer {
                count = lots.room_for_answer(count)?;
            }
            let terms =
                Terms { paces: &holding.paces, allowance: &holding.allowance, is_tcp: true };
            allowed = holding.shaper.allow(|| lots.shapers(direction), count, &terms, now);
            holding.last_busy = now;
        }
        let count = match allowed {
            Ok(count) => count,
            Err(due) => {
                shared.next_release = shared.next_release.min(due);
                return Ok(None);
            }
        };
        if direction == Direction::Answer {
            lots.note_answered(count);
        }
        let piece = first.bytes.split_to(count);
        let freed = count
            + holding
                .pieces
                .pop_front_if(|first| first.bytes.is_empty())
                .map_or(0, |held| held.size());
        if holding.pieces.is_empty() {
            holding.pieces.shrink_to(4);
        }
        holding.bytes -= freed;
        shared.faults.held.borrow_mut().subtract(freed);
        Ok(Some(piece))
    }
}

impl Held {
    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }
}

impl Shared<'_> {
    #[inline]
    fn passed(&mut self, direction: Direction, count: usize) {
        self.bytes[direction as usize] += count as u64;
        self.moved = true;
        self.awaits_answer = direction == Direction::Request;
    }
}
