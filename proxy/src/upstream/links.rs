//! One thread's HTTP/2 connections to one server, shared by many streams.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use brownout_policy::Moment;
use bytes::Bytes;
use h2::client::{Connection, SendRequest};
use http::request;
use slab::Slab;

use super::pool::IDLE_TIMEOUT;
use super::{DialError, Upstream};
use crate::h2::{Adapter, MAX_STREAMS, Shared, Stream, Windows};
use crate::io::{now, spawn, until};
use crate::message::ReadError;

/// When all of these are full, a request waits for `connect_timeout` and then fails.
pub(super) const MAX_LINKS: usize = 64;

#[derive(Default)]
pub(super) struct Links {
    open: RefCell<Vec<Rc<Link>>>,
    waiters: Rc<Waiters>,
    /// Connections are made one at a time, since one may serve all who wait.
    is_dialing: Cell<bool>,
    /// How many attempts have failed, and why the last did.
    failures: RefCell<(u64, Option<DialError>)>,
}

#[derive(Default)]
struct Waiters(RefCell<Slab<Waker>>);

struct Link {
    sender: RefCell<SendRequest<Bytes>>,
    connection: Rc<Shared>,
    streams: Cell<usize>,
    /// 0 once the connection takes no more.
    limit: Cell<usize>,
    idle_since: Cell<Option<Moment>>,
    waiters: Rc<Waiters>,
}

/// A connection whose server has sent its settings.
struct Opened {
    sender: SendRequest<Bytes>,
    connection: Connection<Adapter, Bytes>,
    shared: Rc<Shared>,
    windows: Windows,
}

/// One of a connection's streams.
pub(crate) struct Lease(Rc<Link>);

impl Links {
    #[inline]
    pub fn lease(&self) -> Option<Lease> {
        let open = self.open.borrow();
        let link = open.iter().find(|link| link.streams.get() < link.limit.get())?;
        link.streams.update(|streams| streams + 1);
        link.idle_since.set(None);
        Some(Lease(link.clone()))
    }

    /// A connection closes by itself once its last sender and stream are dropped.
    pub fn sweep(&self, now: Moment) {
        self.open.borrow_mut().retain(|link| {
            let idle_since =
                (link.streams.get() == 0).then(|| link.idle_since.get().unwrap_or(now));
            link.idle_since.set(idle_since);
            link.limit.get() > 0 && idle_since.is_none_or(|since| now.since(since) < IDLE_TIMEOUT)
        });
    }
}

pub(super) async fn wait_for_lease(upstream: &Rc<Upstream>) -> Result<Lease, DialError> {
    struct Place<'a>(&'a Waiters, usize);

    impl Drop for Place<'_> {
        fn drop(&mut self) {
            self.0.0.borrow_mut().remove(self.1);
        }
    }

    let links = &upstream.links;
    let _place = poll_fn(|cx| {
        Poll::Ready(Place(&links.waiters, links.waiters.0.borrow_mut().insert(cx.waker().clone())))
    })
    .await;
    let failed_before = links.failures.borrow().0;
    let lease = poll_fn(|_| {
        if let Some(lease) = links.lease() {
            return Poll::Ready(Ok(lease));
        }
        if let (count, Some(error)) = &*links.failures.borrow()
            && *count > failed_before
        {
            return Poll::Ready(Err(error.clone()));
        }
        links.open.borrow_mut().retain(|link| link.limit.get() > 0);
        if links.open.borrow().len() < MAX_LINKS && !links.is_dialing.replace(true) {
            spawn(run_link(upstream.clone()));
        }
        Poll::Pending
    });
    let timed_out =
        || Err(if links.is_dialing.get() { DialError::TimedOut } else { DialError::Full });
    until(now() + upstream.route.connect_timeout, lease).await.unwrap_or_else(timed_out)
}

/// One connection, from dialling to its end.
async fn run_link(upstream: Rc<Upstream>) {
    let links = &upstream.links;
    let opened = until(now() + upstream.route.connect_timeout, Box::pin(open(&upstream))).await;
    links.is_dialing.set(false);
    links.waiters.wake_all();
    let Opened { sender, mut connection, shared, mut windows } =
        match opened.unwrap_or(Err(DialError::TimedOut)) {
            Ok(opened) => opened,
            Err(error) => {
                let failures = &mut *links.failures.borrow_mut();
                *failures = (failures.0 + 1, Some(error));
                return;
            }
        };
    let (streams, limit, idle_since) = Default::default();
    let link = Rc::new(Link {
        sender: RefCell::new(sender),
        connection: shared.clone(),
        streams,
        limit,
        idle_since,
        waiters: links.waiters.clone(),
    });
    link.update_limit();
    let weak = Rc::downgrade(&link);
    links.open.borrow_mut().push(link);
    drop(upstream);
    poll_fn(|cx| {
        windows.adjust(&mut connection, &shared);
        let mut is_over = Pin::new(&mut connection).poll(cx).is_ready();
        while !is_over && windows.adjust(&mut connection, &shared) {
            is_over = Pin::new(&mut connection).poll(cx).is_ready();
        }
        is_over |= matches!(shared.end_turn(cx), Poll::Ready(Err(_)));
        match weak.upgrade() {
            Some(link) if is_over => link.set_limit(0),
            Some(link) if link.limit.get() > 0 => link.update_limit(),
            _ => {}
        }
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Connects, and waits for the server's settings.
async fn open(upstream: &Upstream) -> Result<Opened, DialError> {
    let failed = |error: h2::Error| match ReadError::from(error) {
        ReadError::Tls(why) => DialError::Handshake(why),
        _ => DialError::Handshake("does not speak HTTP/2, which `protocol` says it does".into()),
    };
    let shared = Shared::new(upstream.dialer.dial().await?);
    let windows = Windows::new();
    let handshake = crate::h2::client(upstream.route.max_head_bytes, &windows)
        .handshake(Adapter::to_upstream(shared.clone()));
    let (sender, mut connection) = handshake.await.map_err(failed)?;
    poll_fn(|cx| {
        let ended = Pin::new(&mut connection).poll(cx);
        let _ = shared.end_turn(cx);
        if ended.is_pending() && sender.current_max_send_streams() > 0 {
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(Err(failed(ready!(ended).err().unwrap_or(h2::Reason::PROTOCOL_ERROR.into()))))
    })
    .await?;
    Ok(Opened { sender, connection, shared, windows })
}

impl Link {
    #[inline]
    fn update_limit(&self) {
        let mut sender = self.sender.borrow_mut();
        let is_going_away = matches!(
            sender.poll_ready(&mut Context::from_waker(Waker::noop())),
            Poll::Ready(Err(_))
        );
        self.set_limit(if is_going_away {
            0
        } else {
            sender.current_max_send_streams().min(MAX_STREAMS as usize)
        });
    }

    #[inline]
    fn set_limit(&self, limit: usize) {
        if self.limit.replace(limit) != limit {
            self.waiters.wake_all();
        }
    }
}

impl Lease {
    #[inline]
    pub fn connection(&self) -> &Shared {
        &self.0.connection
    }

    #[inline]
    pub(super) fn send(self, head: request::Parts, has_body: bool) -> Result<Stream, ReadError> {
        // A clone of the sender has no stream of its own waiting to open, so it is always ready.
        let sent = self
            .0
            .sender
            .borrow()
            .clone()
            .send_request(http::Request::from_parts(head, ()), !has_body);
        match sent {
            Ok((response, send)) => Ok(Stream::to_upstream(response, send, has_body, self)),
            Err(_) => {
                self.0.update_limit();
                Err(ReadError::NotStarted { is_going_away: true })
            }
        }
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.0.streams.update(|streams| streams - 1);
        self.0.waiters.wake_all();
    }
}

impl Waiters {
    #[inline]
    fn wake_all(&self) {
        let waiters = self.0.borrow();
        if !waiters.is_empty() {
            waiters.iter().for_each(|(_, waker)| waker.wake_by_ref());
        }
    }
}
