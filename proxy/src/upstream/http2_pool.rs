//! HTTP/2 connections to one server, each of which carries many requests at once.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::Poll;
use std::time::Duration;

use brownout_policy::Moment;

use super::dial::{DialError, Dialer};
use super::http1_pool::IDLE_TIMEOUT;
use crate::io::{now, until};
use crate::transport::connection::Transport;
use crate::transport::http2::client::{ClientConnection, StreamLease, StreamSender, StreamWaiters};

/// When all of these are full, a request waits for `connect_timeout` and then fails.
const MAX_CONNECTIONS: usize = 64;

/// `S` opens the streams of one connection.
pub(crate) struct Http2Pool<S> {
    dialer: Rc<Dialer>,
    pub connect_timeout: Duration,
    /// Starts the task of a new connection, which calls [`Self::dial`] and then [`Self::add`].
    spawn_connection: Box<dyn Fn(Rc<Self>)>,
    connections: RefCell<Vec<Rc<ClientConnection<S>>>>,
    waiters: Rc<StreamWaiters>,
    /// Connections are made one at a time, since one may serve every request that waits.
    is_dialing: Cell<bool>,
    failed_dials: Cell<u64>,
    last_dial_error: RefCell<Option<DialError>>,
}

impl<S: StreamSender> Http2Pool<S> {
    pub(super) fn new(
        dialer: Rc<Dialer>,
        connect_timeout: Duration,
        spawn_connection: impl Fn(Rc<Self>) + 'static,
    ) -> Self {
        Self {
            dialer,
            connect_timeout,
            spawn_connection: Box::new(spawn_connection),
            connections: RefCell::default(),
            waiters: Rc::default(),
            is_dialing: Cell::default(),
            failed_dials: Cell::default(),
            last_dial_error: RefCell::default(),
        }
    }

    /// A free stream on a connection that is already open.
    #[inline]
    pub fn lease(&self) -> Option<StreamLease<S>> {
        self.connections.borrow().iter().find_map(ClientConnection::lease)
    }

    /// Waits for a stream to become free, and meanwhile opens another connection if it may.
    /// It gives up `connect_timeout` after the request began to wait.
    pub async fn wait_for_lease(
        self: &Rc<Self>,
        waiting_since: Moment,
    ) -> Result<StreamLease<S>, DialError> {
        let _waiter = self.waiters.register().await;
        let failed_dials_before = self.failed_dials.get();
        let lease = poll_fn(|_| {
            if let Some(lease) = self.lease() {
                return Poll::Ready(Ok(lease));
            }
            if let Some(error) = &*self.last_dial_error.borrow()
                && self.failed_dials.get() > failed_dials_before
            {
                return Poll::Ready(Err(error.clone()));
            }
            self.connections.borrow_mut().retain(|connection| connection.is_usable());
            if self.connections.borrow().len() < MAX_CONNECTIONS && !self.is_dialing.replace(true) {
                (self.spawn_connection)(self.clone());
            }
            Poll::Pending
        });
        match until(waiting_since + self.connect_timeout, lease).await {
            Some(result) => result,
            None if self.is_dialing.get() => Err(DialError::TimedOut),
            None => Err(DialError::Full { connections: MAX_CONNECTIONS }),
        }
    }

    /// Forgets old and dead connections. Each closes by itself once its last stream is dropped.
    pub fn sweep(&self, now: Moment) {
        let mut connections = self.connections.borrow_mut();
        connections.retain(|connection| {
            connection.is_usable() && connection.idle_time(now) < IDLE_TIMEOUT
        });
    }

    /// Connects, and runs `handshake`. `None` if that fails, which the waiting requests are told.
    pub async fn dial<T>(
        &self,
        handshake: impl AsyncFnOnce(Transport) -> Result<T, DialError>,
    ) -> Option<T> {
        let open = Box::pin(async { handshake(self.dialer.dial().await?).await });
        let opened = until(now() + self.connect_timeout, open).await;
        self.is_dialing.set(false);
        self.waiters.wake_all();
        match opened.unwrap_or(Err(DialError::TimedOut)) {
            Ok(opened) => Some(opened),
            Err(error) => {
                self.failed_dials.update(|count| count + 1);
                self.last_dial_error.replace(Some(error));
                None
            }
        }
    }

    /// Takes a new connection. Its task must set its limit on streams before it next waits.
    pub fn add(&self, sender: S) -> Weak<ClientConnection<S>> {
        let connection = ClientConnection::new(sender, self.waiters.clone());
        self.connections.borrow_mut().push(connection.clone());
        Rc::downgrade(&connection)
    }
}
