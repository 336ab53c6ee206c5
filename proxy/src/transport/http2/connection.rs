//! The state of one HTTP/2 connection that its task and its streams share.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use crate::transport::connection::Transport;

/// The protocol grants this much to every new connection.
pub(super) const MIN_HEADROOM: usize = 65_535;
/// The connection's window follows what is held in steps of this size.
pub(super) const STEP_BYTES: usize = 16 << 10;
/// Thousands of clients can each fill their first window before they hear of a smaller one. With
/// the memory budget and its reserve full, all but about this much of it is left in the kernel.
pub(super) const PAUSE_BYTES: usize = 4 << 10;

/// What `h2`, the task that drives it and its streams share.
pub(crate) struct Http2Connection {
    pub transport: RefCell<Transport>,
    pub(super) read_this_turn: Cell<usize>,
    /// `h2` tries to read again for each stream that it hands over.
    pub(super) is_dry_this_turn: Cell<bool>,
    /// Rises whenever all that `h2` had to write has gone to the kernel.
    pub flushes: Cell<u64>,
    /// Until it is set, no stream has been reset by the client, or has an interim answer from the upstream.
    pub is_irregular: Cell<bool>,
    /// Reading has stopped at a frame for which the connection is to be ended.
    pub violation: Cell<Option<h2::Reason>>,
    pub(super) received_counts: ReceiveCounters,
    /// A client's streams that are being served.
    pub(super) admitted_streams: Cell<usize>,
    /// Streams that wait for the peer to open its window.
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
            is_dry_this_turn: Cell::new(false),
            flushes: Cell::new(0),
            is_irregular: Cell::new(false),
            violation: Cell::new(None),
            received_counts: ReceiveCounters::default(),
            admitted_streams: Cell::new(0),
            blocked_streams: Cell::new(0),
            is_paused: Cell::new(false),
            driver: RefCell::new(None),
        })
    }

    /// A stream has taken these bytes out of `h2`, and keeps the peer's window shut for them.
    #[inline]
    pub(super) fn hold(&self, bytes: usize) {
        let ReceiveCounters { received, held, unread, covered, .. } = &self.received_counts;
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
        self.received_counts.held.update(|held| held - bytes);
    }

    /// A stream has passed these bytes on, or dropped them.
    #[inline]
    pub(super) fn note_read(&self, bytes: usize) {
        self.received_counts.unread.update(|unread| unread - bytes);
        self.resume();
    }

    /// Has the connection look again at whether it must pause.
    #[inline]
    pub(super) fn resume(&self) {
        if self.is_paused.take() {
            self.wake_driver();
        }
    }

    /// Whether reading a client's connection is to wait for its streams. That would deadlock if they
    /// were waiting, by way of an answer, for a WINDOW_UPDATE that has yet to be read.
    pub(super) fn must_pause(&self) -> bool {
        self.received_counts.unread.get() >= PAUSE_BYTES && self.blocked_streams.get() == 0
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

/// What a connection's streams have taken in.
#[derive(Default)]
pub(super) struct ReceiveCounters {
    pub received: Cell<u64>,
    /// Bytes for which the peer has not been given its window back.
    pub held: Cell<usize>,
    /// Those of them that are still in the streams' hands.
    pub unread: Cell<usize>,
    /// What was held when the connection's window was last adjusted.
    pub covered: Cell<usize>,
    /// SETTINGS frames that the peer has acknowledged.
    pub acknowledged: Cell<u32>,
    /// The peer has yet to accept any of the windows that are for pressure.
    pub has_wide_streams: Cell<bool>,
}
