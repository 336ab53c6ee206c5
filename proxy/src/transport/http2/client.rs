//! An HTTP/2 connection to a server, and the right to open one stream on it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use brownout_policy::Moment;
use slab::Slab;

/// Opens the streams of one connection, through `h2` or the frame relay.
pub(crate) trait StreamSender {
    /// Whether it can send a request now, given that a stream has no lease.
    fn has_room(&self) -> bool {
        true
    }
}

pub(crate) struct ClientConnection<S> {
    pub sender: S,
    open_streams: Cell<usize>,
    /// It is 0 once the connection takes no more streams.
    max_streams: Cell<usize>,
    idle_since: Cell<Option<Moment>>,
    waiters: Rc<StreamWaiters>,
}

/// Counts as one of its connection's streams until it is dropped.
pub(crate) struct StreamLease<S>(Rc<ClientConnection<S>>);

/// The tasks that wait for a stream on any connection to one server.
#[derive(Default)]
pub(crate) struct StreamWaiters(RefCell<Slab<Waker>>);

/// While it lives, its task is woken whenever a stream may have become free.
pub(crate) struct StreamWaiter<'a> {
    waiters: &'a StreamWaiters,
    key: usize,
}

impl<S> ClientConnection<S> {
    /// It takes no streams until [`Self::set_max_streams`] is called.
    pub fn new(sender: S, waiters: Rc<StreamWaiters>) -> Rc<Self> {
        let (open_streams, max_streams, idle_since) = Default::default();
        Rc::new(Self { sender, open_streams, max_streams, idle_since, waiters })
    }

    /// `None` if all of its streams are in use.
    #[inline]
    pub fn lease(self: &Rc<Self>) -> Option<StreamLease<S>>
    where
        S: StreamSender,
    {
        if self.open_streams.get() >= self.max_streams.get() || !self.sender.has_room() {
            return None;
        }
        self.open_streams.update(|streams| streams + 1);
        self.idle_since.set(None);
        Some(StreamLease(self.clone()))
    }

    #[inline]
    pub fn is_usable(&self) -> bool {
        self.max_streams.get() > 0
    }

    /// How long it has had no stream, counted from the first call that found it idle.
    pub fn idle_time(&self, now: Moment) -> Duration {
        if self.open_streams.get() > 0 {
            return Duration::ZERO;
        }
        let since = self.idle_since.get().unwrap_or(now);
        self.idle_since.set(Some(since));
        now.since(since)
    }

    /// Applies the limit from the server's latest SETTINGS or GOAWAY.
    #[inline]
    pub fn set_max_streams(&self, max_streams: usize) {
        if self.max_streams.replace(max_streams) != max_streams {
            self.waiters.wake_all();
        }
    }

    #[inline]
    pub fn wake_waiters(&self) {
        self.waiters.wake_all();
    }
}

impl<S> StreamLease<S> {
    #[inline]
    pub fn sender(&self) -> &S {
        &self.0.sender
    }

    /// The connection turned out to take no more streams.
    pub fn retire_connection(&self) {
        self.0.set_max_streams(0);
    }
}

impl<S> Drop for StreamLease<S> {
    #[inline]
    fn drop(&mut self) {
        self.0.open_streams.update(|streams| streams - 1);
        self.0.waiters.wake_all();
    }
}

impl StreamWaiters {
    pub async fn register(&self) -> StreamWaiter<'_> {
        let key = poll_fn(|cx| Poll::Ready(self.0.borrow_mut().insert(cx.waker().clone()))).await;
        StreamWaiter { waiters: self, key }
    }

    #[inline]
    pub fn wake_all(&self) {
        let waiters = self.0.borrow();
        // An empty slab still walks all its slots.
        if !waiters.is_empty() {
            waiters.iter().for_each(|(_, waker)| waker.wake_by_ref());
        }
    }
}

impl Drop for StreamWaiter<'_> {
    fn drop(&mut self) {
        self.waiters.0.borrow_mut().remove(self.key);
    }
}
