//! One thread's HTTP/2 connections to one server. Each is shared by many requests.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use bytes::Bytes;
use h2::Reason;
use h2::client::{Connection, SendRequest};

use super::dial::{DialError, Dialer};
use super::http1_pool::IDLE_TIMEOUT;
use super::route::Route;
use crate::codec::http::error::ReadError;
use crate::io::{now, spawn, until};
use crate::transport::http2::adapter::IoAdapter;
use crate::transport::http2::client::{ClientConnection, StreamLease, StreamWaiters};
use crate::transport::http2::client_builder;
use crate::transport::http2::connection::Http2Connection;
use crate::transport::http2::window::ReceiveWindows;

/// When all of these are full, a request waits for `connect_timeout` and then fails.
const MAX_CONNECTIONS: usize = 64;

pub(super) struct Http2Pool {
    dialer: Rc<Dialer>,
    connect_timeout: Duration,
    max_head_bytes: usize,
    connections: RefCell<Vec<Rc<ClientConnection>>>,
    waiters: Rc<StreamWaiters>,
    /// Connections are made one at a time, since one may serve every request that waits.
    is_dialing: Cell<bool>,
    failed_dials: Cell<u64>,
    last_dial_error: RefCell<Option<DialError>>,
}

/// The parts of a connection that its own task needs to keep it running.
struct ConnectionTask {
    h2: Connection<IoAdapter, Bytes>,
    connection: Rc<Http2Connection>,
    windows: ReceiveWindows,
}

impl Http2Pool {
    pub fn new(dialer: Rc<Dialer>, route: &Route) -> Self {
        Self {
            dialer,
            connect_timeout: route.connect_timeout,
            max_head_bytes: route.max_head_bytes,
            connections: RefCell::default(),
            waiters: Rc::default(),
            is_dialing: Cell::default(),
            failed_dials: Cell::default(),
            last_dial_error: RefCell::default(),
        }
    }

    /// A free stream on a connection that is already open.
    #[inline]
    pub fn lease(&self) -> Option<StreamLease> {
        self.connections.borrow().iter().find_map(ClientConnection::lease)
    }

    /// Waits for a stream to become free, and meanwhile opens another connection if it may.
    pub async fn wait_for_lease(self: &Rc<Self>) -> Result<StreamLease, DialError> {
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
                spawn(self.clone().run_connection());
            }
            Poll::Pending
        });
        match until(now() + self.connect_timeout, lease).await {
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

    /// The task of one connection, from dialling to its end.
    async fn run_connection(self: Rc<Self>) {
        let opened = until(now() + self.connect_timeout, Box::pin(self.open())).await;
        self.is_dialing.set(false);
        self.waiters.wake_all();
        let (sender, mut task) = match opened.unwrap_or(Err(DialError::TimedOut)) {
            Ok(opened) => opened,
            Err(error) => {
                self.failed_dials.update(|count| count + 1);
                self.last_dial_error.replace(Some(error));
                return;
            }
        };
        let client = ClientConnection::new(sender, task.connection.clone(), self.waiters.clone());
        // The task must keep neither the pool nor the sender alive, or the connection would never
        // close.
        let weak_client = Rc::downgrade(&client);
        self.connections.borrow_mut().push(client);
        drop(self);
        poll_fn(|cx| {
            let ended = task.poll(cx);
            match weak_client.upgrade() {
                Some(client) if ended.is_ready() => client.set_max_streams(0),
                Some(client) if client.is_usable() => client.update_max_streams(),
                _ => {}
            }
            ended
        })
        .await;
    }

    /// Connects, and waits for the server's settings.
    async fn open(&self) -> Result<(SendRequest<Bytes>, ConnectionTask), DialError> {
        let connection = Http2Connection::new(self.dialer.dial().await?);
        let windows = ReceiveWindows::new();
        let handshake = client_builder(self.max_head_bytes, &windows)
            .handshake(IoAdapter::to_upstream(connection.clone()));
        let (sender, mut h2) = handshake.await.map_err(handshake_error)?;
        poll_fn(|cx| {
            let ended = Pin::new(&mut h2).poll(cx);
            let _ = connection.end_turn(cx);
            if ended.is_pending() && sender.current_max_send_streams() > 0 {
                return Poll::Ready(Ok(()));
            }
            let error = ready!(ended).err().unwrap_or(Reason::PROTOCOL_ERROR.into());
            Poll::Ready(Err(handshake_error(error)))
        })
        .await?;
        Ok((sender, ConnectionTask { h2, connection, windows }))
    }
}

impl ConnectionTask {
    /// Ready once the connection has ended.
    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.windows.adjust(&mut self.h2, &self.connection);
        let mut has_ended = Pin::new(&mut self.h2).poll(cx).is_ready();
        while !has_ended && self.windows.adjust(&mut self.h2, &self.connection) {
            has_ended = Pin::new(&mut self.h2).poll(cx).is_ready();
        }
        has_ended |= matches!(self.connection.end_turn(cx), Poll::Ready(Err(_)));
        if has_ended { Poll::Ready(()) } else { Poll::Pending }
    }
}

fn handshake_error(error: h2::Error) -> DialError {
    match ReadError::from(error) {
        ReadError::Tls(why) => DialError::Handshake(why),
        _ => DialError::Handshake("does not speak HTTP/2, which `protocol` says it does".into()),
    }
}
