//! An HTTP/2 caller's connection. Each stream gets a task, so that none waits for another.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::Failure;
use bytes::Bytes;
use h2::server::{Connection, SendResponse};
use h2::{Reason, RecvStream};
use http::header::HOST;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method, request};

use super::caller::Caller;
use super::ending::Next;
use super::exchange;
use crate::h2::{Adapter, Admission, Shared, Stream, Windows};
use crate::io::{Timer, now, spawn};
use crate::message::{Leg, Request};
use crate::shape::Paces;
use crate::shard::{Phase, Proxy};
use crate::tcp;
use crate::transport::Transport;

/// A reset frees its stream's place at once, so the stream limit alone does not bound the work.
const MAX_CANCELS_PER_SECOND: u32 = 10_000;

struct Session<'a> {
    proxy: &'a Rc<Proxy>,
    connection: Connection<Adapter, Bytes>,
    shared: Rc<Shared>,
    windows: Windows,
    paces: Rc<Paces>,
    /// Streams that the caller has cancelled since `counting_since`.
    cancels: Rc<Cell<u32>>,
    counting_since: Moment,
    idle_since: Option<Moment>,
    is_draining: bool,
    /// Set once the last GOAWAY is queued.
    close_by: Option<Moment>,
    timer: Timer,
}

pub(super) async fn serve(proxy: &Rc<Proxy>, transport: Box<Transport>) {
    let (shared, limits) = (Shared::new(*transport), proxy.policy().limits);
    let windows = Windows::new();
    let mut handshake = crate::h2::server(limits.max_head_bytes, &windows)
        .handshake(Adapter::to_caller(shared.clone()));
    let (mut timer, deadline) = (Timer::default(), now() + limits.head_timeout);
    let shaken = poll_fn(|cx| match Pin::new(&mut handshake).poll(cx) {
        Poll::Ready(shaken) => Poll::Ready(shaken.ok()),
        Poll::Pending if matches!(shared.end_turn(cx), Poll::Ready(Err(_))) => Poll::Ready(None),
        Poll::Pending => timer.poll_until(cx, deadline).map(|()| None),
    });
    if let Ok(Some(connection)) = proxy.unless_interrupted(shaken).await {
        let mut session = Session {
            proxy,
            connection,
            shared: shared.clone(),
            windows,
            paces: Rc::default(),
            cancels: Rc::default(),
            counting_since: now(),
            idle_since: None,
            is_draining: false,
            close_by: None,
            timer,
        };
        let _ = proxy.unless_interrupted(poll_fn(|cx| session.poll(cx))).await;
    }
    if proxy.interruption().is_some() {
        return shared.transport.borrow_mut().reset_on_close();
    }
    let mut lingering = tcp::Lingering::new(limits.head_timeout);
    poll_fn(|cx| lingering.poll(cx, proxy, &mut shared.transport.borrow_mut())).await;
}

impl Session<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            self.windows.adjust(&mut self.connection, &self.shared);
            while let Poll::Ready(accepted) = self.connection.poll_accept(cx) {
                let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
                self.start(request, respond);
            }
            if self.windows.adjust(&mut self.connection, &self.shared) {
                continue;
            }
            if matches!(self.shared.end_turn(cx), Poll::Ready(Err(_))) {
                return Poll::Ready(());
            }
            if let Some(deadline) = self.close_by {
                return self.timer.poll_until(cx, deadline);
            }
            ready!(self.poll_goodbye(cx));
        }
    }

    /// Ready once a GOAWAY has been queued.
    fn poll_goodbye(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (limits, now) = (&self.proxy.policy().limits, now());
        let is_flooding = self.cancels.get() > MAX_CANCELS_PER_SECOND;
        if now.since(self.counting_since) >= Duration::from_secs(1) {
            self.counting_since = now;
            self.cancels.set(0);
        }
        self.idle_since = (!self.connection.has_streams()).then(|| self.idle_since.unwrap_or(now));
        let is_stopping = self.proxy.phase() != Phase::Serving;
        let offence =
            self.shared.violation.get().or(is_flooding.then_some(Reason::ENHANCE_YOUR_CALM));
        let reason = match (offence, self.idle_since) {
            (Some(reason), _) => reason,
            (None, Some(_)) if is_stopping => Reason::NO_ERROR,
            (None, Some(since)) => {
                ready!(self.timer.poll_until(cx, since + limits.idle_timeout));
                Reason::NO_ERROR
            }
            (None, None) if is_stopping && !std::mem::replace(&mut self.is_draining, true) => {
                self.connection.graceful_shutdown();
                return Poll::Ready(());
            }
            (None, None) => return Poll::Pending,
        };
        self.connection.abrupt_shutdown(reason);
        self.close_by = Some(now + limits.head_timeout);
        Poll::Ready(())
    }

    #[inline]
    fn start(&mut self, request: http::Request<RecvStream>, mut respond: SendResponse<Bytes>) {
        self.idle_since = None;
        let (head, body) = request.into_parts();
        if !is_well_formed(&head) {
            return respond.send_reset(Reason::PROTOCOL_ERROR);
        }
        let Some(admission) = Admission::ask(&head, &self.shared) else {
            self.proxy.note_trouble(&"the memory budget is full, so streams are being refused");
            self.proxy.count_refusal(Failure::Brownout);
            return respond.send_reset(Reason::REFUSED_STREAM);
        };
        let has_body = !body.is_end_stream();
        let stream = Stream::from_caller(body, respond, self.shared.clone(), has_body);
        let mut caller = Caller::new(Leg::H2(Box::new(stream)), Some(self.paces.clone()));
        let (proxy, cancels, request) = (
            self.proxy.for_next_request(),
            self.cancels.clone(),
            Request::H2 { head: Box::new(head), has_body },
        );
        spawn(async move {
            let (_watcher, _admission) = (proxy.watch().await, admission);
            if let Next::Reset = exchange::run(&proxy, &mut caller, request).await {
                cancels.update(|cancels| cancels.saturating_add(1));
            }
        });
    }
}

/// The rules of RFC 9113 that `h2` leaves to its user.
#[inline]
fn is_well_formed(head: &request::Parts) -> bool {
    let is_sound = |(name, value): (&HeaderName, &HeaderValue)| {
        let names_another_host = |authority: &Authority| {
            !value.as_bytes().eq_ignore_ascii_case(authority.as_str().as_bytes())
        };
        value.as_bytes().trim_ascii().len() == value.len()
            && !(name == HOST && head.uri.authority().is_some_and(names_another_host))
    };
    let has_target = match head.method {
        Method::CONNECT => head.uri.authority().is_some(),
        _ => head.uri.path_and_query().is_some(),
    };
    has_target && head.headers.iter().all(is_sound)
}
