//! A transport behind the I/O traits that `h2` wants.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::gate::Gate;
use super::split::Splitter;
use super::window::{Intake, MIN_HEADROOM, STEP_BYTES};
use crate::io::budget::{self, Pressure};
use crate::io::reserve::{Reservation, Reserve};
use crate::io::wake_later;
use crate::transport::Transport;

/// After this much, the streams' tasks get to take what has been read.
const READ_BYTES_PER_TURN: usize = 128 << 10;
/// Thousands of callers can each fill their first window before they hear of a smaller one. With
/// the memory budget and its reserve full, all but about this much of it is left in the kernel.
const PAUSE_BYTES: usize = 4 << 10;

/// What `h2`, the task that drives it and its streams share.
pub(crate) struct Shared {
    pub transport: RefCell<Transport>,
    read_this_turn: Cell<usize>,
    /// `h2` tries to read again for each stream that it hands over.
    is_dry_this_turn: Cell<bool>,
    /// Rises whenever all that `h2` had to write has gone to the kernel.
    pub flushes: Cell<u64>,
    /// Until it is set, no stream has been reset by the caller, or has an interim answer from the upstream.
    pub is_irregular: Cell<bool>,
    /// Reading has stopped at a frame for which the connection is to be ended.
    pub violation: Cell<Option<h2::Reason>>,
    pub(super) intake: Intake,
    /// A caller's streams that are being served.
    pub(super) admitted_streams: Cell<usize>,
    /// Streams that wait for the peer to open its window.
    pub(super) blocked_streams: Cell<usize>,
    /// Reading has stopped until the streams have passed on what they hold.
    is_paused: Cell<bool>,
    /// The task that drives the connection.
    driver: RefCell<Option<Waker>>,
}

pub(crate) struct Adapter {
    shared: Rc<Shared>,
    gate: Gate,
    splitter: Splitter,
    /// Held for a first window that was read while the memory budget was full.
    reservation: Reservation,
}

impl Adapter {
    pub fn to_caller(shared: Rc<Shared>) -> Self {
        Self::new(shared, Gate::new(true))
    }

    pub fn to_upstream(shared: Rc<Shared>) -> Self {
        Self::new(shared, Gate::new(false))
    }

    fn new(shared: Rc<Shared>, gate: Gate) -> Self {
        let reservation = Reservation::of(Reserve::FirstWindows);
        Self { shared, gate, splitter: Splitter::default(), reservation }
    }

    /// Whether the caller could still send a large window's worth into a full budget.
    #[inline]
    fn may_overrun(&self) -> bool {
        budget::pressure() == Pressure::Full
            && self.gate.is_from_caller
            && self.shared.intake.has_wide_streams.get()
    }

    /// How much may be read in this turn. Pending while a caller's first window has to wait.
    #[inline]
    fn poll_turn_bytes(&mut self, cx: &Context<'_>) -> Poll<usize> {
        let shared = &*self.shared;
        if shared.intake.unread.get() < PAUSE_BYTES {
            self.reservation.give_back();
        }
        if !self.may_overrun() {
            return Poll::Ready(READ_BYTES_PER_TURN);
        }
        // A caller that has left is read to its end, since that is what frees its streams.
        if shared.must_pause()
            && self.reservation.poll_take(cx, MIN_HEADROOM as u32).is_pending()
            && !shared.transport.borrow().socket().has_hung_up()
        {
            shared.is_paused.set(true);
            return Poll::Pending;
        }
        Poll::Ready(PAUSE_BYTES)
    }
}

impl Shared {
    pub fn new(mut transport: Transport) -> Rc<Self> {
        transport.send_directly();
        Rc::new(Self {
            transport: RefCell::new(transport),
            read_this_turn: Cell::new(0),
            is_dry_this_turn: Cell::new(false),
            flushes: Cell::new(0),
            is_irregular: Cell::new(false),
            violation: Cell::new(None),
            intake: Intake::default(),
            admitted_streams: Cell::new(0),
            blocked_streams: Cell::new(0),
            is_paused: Cell::new(false),
            driver: RefCell::new(None),
        })
    }

    /// A stream has taken these bytes out of `h2`, and keeps the peer's window shut for them.
    #[inline]
    pub(super) fn hold(&self, bytes: usize) {
        let Intake { received, held, unread, covered, .. } = &self.intake;
        received.update(|received| received + bytes as u64);
        held.update(|held| held + bytes);
        unread.update(|unread| unread + bytes);
        if held.get() >= covered.get() + STEP_BYTES {
            covered.set(held.get());
            self.wake_driver();
        }
    }

    #[inline]
    pub(super) fn release(&self, bytes: usize) {
        self.intake.held.update(|held| held - bytes);
    }

    /// A stream has passed these bytes on, or dropped them.
    #[inline]
    pub(super) fn note_read(&self, bytes: usize) {
        self.intake.unread.update(|unread| unread - bytes);
        self.resume();
    }

    /// Has the connection look again at whether it must pause.
    #[inline]
    pub(super) fn resume(&self) {
        if self.is_paused.take() {
            self.wake_driver();
        }
    }

    /// Whether reading a caller's connection is to wait for its streams. That would deadlock if they
    /// were waiting, by way of an answer, for a WINDOW_UPDATE that has yet to be read.
    fn must_pause(&self) -> bool {
        self.intake.unread.get() >= PAUSE_BYTES && self.blocked_streams.get() == 0
    }

    fn wake_driver(&self) {
        self.driver.borrow().iter().for_each(Waker::wake_by_ref);
    }

    /// Call this after each poll of the connection: all streams' frames leave in one write.
    #[inline]
    pub fn end_turn(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.driver.borrow_mut().get_or_insert_with(|| cx.waker().clone());
        self.read_this_turn.set(0);
        self.is_dry_this_turn.set(false);
        ready!(self.transport.borrow_mut().poll_flush(cx))?;
        self.flushes.set(self.flushes.get() + 1);
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Adapter {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.shared.is_dry_this_turn.get() {
            return Poll::Pending;
        }
        let turn_bytes = ready!(self.poll_turn_bytes(cx));
        if self.shared.read_this_turn.get() >= turn_bytes {
            wake_later(cx);
            return Poll::Pending;
        }
        let splits = self.may_overrun() || self.splitter.is_busy();
        let Self { shared, gate, splitter, .. } = self.get_mut();
        let (mut transport, room) = (shared.transport.borrow_mut(), buffer.remaining());
        while buffer.remaining() == room && room > 0 {
            if splits && !splitter.output.is_empty() {
                let count = splitter.output.len().min(room);
                buffer.put_slice(&splitter.output[..count]);
                splitter.output.consume(count);
                break;
            }
            let input = transport.input();
            let taken = if splits {
                splitter.take(gate, input)
            } else {
                gate.admit(input, room).inspect(|count| buffer.put_slice(&input[..*count]))
            };
            match taken {
                Ok(0) => match transport.poll_fill(cx)? {
                    Poll::Ready(0) => break,
                    Poll::Ready(_) => {}
                    Poll::Pending => {
                        shared.is_dry_this_turn.set(true);
                        return Poll::Pending;
                    }
                },
                Ok(count) => transport.consume(count),
                Err(reason) => {
                    shared.violation.set(Some(reason));
                    return Poll::Pending;
                }
            }
        }
        shared.is_irregular.set(gate.has_seen_irregular);
        shared.intake.acknowledged.set(gate.acknowledged);
        shared.read_this_turn.update(|read| read + room - buffer.remaining());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Adapter {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut transport = self.shared.transport.borrow_mut();
        ready!(transport.poll_room(cx))?;
        transport.write(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    /// `h2` flushes after every large frame. [`Shared::end_turn`] does it once instead.
    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shared.transport.borrow_mut().poll_shutdown(cx)
    }
}
