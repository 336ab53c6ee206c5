//! The state of one HTTP/2 connection that its task and its streams share.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use super::window::{ReceiveCounters, WINDOW_STEP_BYTES};
use crate::transport::connection::Transport;

/// What `h2`, the task that drives it and its streams share.
pub(crate) struct Http2Connection {
    pub transport: RefCell<Transport>,
    pub(super) read_this_turn: Cell<usize>,
    /// The socket had nothing to read in this turn. We remember that because `h2` tries to read
    /// again for each stream that it hands over.
    pub(super) is_drained_this_turn: Cell<bool>,
    /// Counts the times that everything `h2` had to write has gone to the kernel.
    pub flushes: Cell<u64>,
    /// The client has reset a stream, or the upstream may have sent an interim response.
    pub has_seen_reset_or_interim: Cell<bool>,
    /// The error of an invalid frame at which reading has stopped. The connection is to be ended
    /// with it.
    pub violation: Cell<Option<h2::Reason>>,
    pub receive_counters: ReceiveCounters,
    /// How many streams are waiting for the peer to open its window.
    pub(super) blocked_streams: Cell<usize>,
    /// Reading has stopped until the streams have passed on what they hold.
    pub(super) is_paused: Cell<bool>,
    /// The task that drives the connection.
    driver: RefCell<Option<Waker>>,
}

impl Http2Connection {
    pub fn new(mut transport: Transport) -> Rc<Self> {
        transport.send_directly();
        Rc::new(Self {
            transport: RefCell::new(transport),
            read_this_turn: Cell::new(0),
            is_drained_this_turn: Cell::new(false),
            flushes: Cell::new(0),
            has_seen_reset_or_interim: Cell::new(false),
            violation: Cell::new(None),
            receive_counters: ReceiveCounters::default(),
            blocked_streams: Cell::new(0),
            is_paused: Cell::new(false),
            driver: RefCell::new(None),
        })
    }

    /// A stream has taken these bytes out of `h2`, and keeps the peer's window shut for them.
    #[inline]
    pub(super) fn note_buffered(&self, bytes: usize) {
        let ReceiveCounters { received, held, unread, held_at_last_adjustment, .. } =
            &self.receive_counters;
        received.update(|received| received + bytes as u64);
        held.update(|held| held + bytes);
        unread.update(|unread| unread + bytes);
        if held.get() >= held_at_last_adjustment.get() + WINDOW_STEP_BYTES {
            held_at_last_adjustment.set(held.get());
            self.wake_driver();
        }
    }

    #[inline]
    pub(super) fn note_released(&self, bytes: usize) {
        self.receive_counters.held.update(|held| held - bytes);
    }

    /// A stream has passed these bytes on, or dropped them.
    #[inline]
    pub(super) fn note_read(&self, bytes: usize) {
        self.receive_counters.unread.update(|unread| unread - bytes);
        self.resume();
    }

    /// Wakes a paused connection, so that it checks whether it may read again.
    #[inline]
    pub(super) fn resume(&self) {
        if self.is_paused.take() {
            self.wake_driver();
        }
    }

    fn wake_driver(&self) {
        self.driver.borrow().iter().for_each(Waker::wake_by_ref);
    }

    /// Call this after each poll of the connection. It sends the frames of all streams in one
    /// write.
    #[inline]
    pub fn end_turn(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.driver.borrow_mut().get_or_insert_with(|| cx.waker().clone());
        self.read_this_turn.set(0);
        self.is_drained_this_turn.set(false);
        ready!(self.transport.borrow_mut().poll_flush(cx))?;
        self.flushes.set(self.flushes.get() + 1);
        Poll::Ready(Ok(()))
    }
}
