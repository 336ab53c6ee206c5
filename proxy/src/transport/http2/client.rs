//! An HTTP/2 connection to a server, and the right to open one stream on it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use brownout_policy::Moment;
use bytes::Bytes;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use http::request;
use slab::Slab;

use super::MAX_STREAMS;
use super::connection::Http2Connection;
use crate::codec::http::error::ReadError;

pub(crate) struct ClientConnection {
    sender: RefCell<SendRequest<Bytes>>,
    connection: Rc<Http2Connection>,
    open_streams: Cell<usize>,
    /// It is 0 once the connection takes no more streams.
    max_streams: Cell<usize>,
    idle_since: Cell<Option<Moment>>,
    waiters: Rc<StreamWaiters>,
}

/// Counts as one of its connection's streams until it is dropped.
pub(crate) struct StreamLease(Rc<ClientConnection>);

/// The tasks that wait for a stream on any connection to one server.
#[derive(Default)]
pub(crate) struct StreamWaiters(RefCell<Slab<Waker>>);

/// While it lives, its task is woken whenever a stream may have become free.
pub(crate) struct StreamWaiter<'a> {
    waiters: &'a StreamWaiters,
    key: usize,
}

impl ClientConnection {
    pub fn new(
        sender: SendRequest<Bytes>,
        connection: Rc<Http2Connection>,
        waiters: Rc<StreamWaiters>,
    ) -> Rc<Self> {
        let (open_streams, max_streams, idle_since) = Default::default();
        let sender = RefCell::new(sender);
        let client = Self { sender, connection, open_streams, max_streams, idle_since, waiters };
        client.update_max_streams();
        Rc::new(client)
    }

    /// `None` if all of its streams are in use.
    #[inline]
    pub fn lease(self: &Rc<Self>) -> Option<StreamLease> {
        if self.open_streams.get() >= self.max_streams.get() {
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
    pub fn update_max_streams(&self) {
        let mut sender = self.sender.borrow_mut();
        let readiness = sender.poll_ready(&mut Context::from_waker(Waker::noop()));
        if matches!(readiness, Poll::Ready(Err(_))) {
            self.set_max_streams(0);
        } else {
            self.set_max_streams(sender.current_max_send_streams().min(MAX_STREAMS as usize));
        }
    }

    #[inline]
    pub fn set_max_streams(&self, max_streams: usize) {
        if self.max_streams.replace(max_streams) != max_streams {
            self.waiters.wake_all();
        }
    }
}

impl StreamLease {
    #[inline]
    pub fn connection(&self) -> &Http2Connection {
        &self.0.connection
    }

    /// Opens the stream by sending a request's head.
    #[inline]
    pub(super) fn send_head(
        &self,
        head: request::Parts,
        has_body: bool,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), ReadError> {
        // A clone of the sender has no stream of its own waiting to open, so it is always ready.
        let mut sender = self.0.sender.borrow().clone();
        sender.send_request(http::Request::from_parts(head, ()), !has_body).map_err(|_| {
            self.0.update_max_streams();
            ReadError::NotStarted { is_going_away: true }
        })
    }
}

impl Drop for StreamLease {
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
