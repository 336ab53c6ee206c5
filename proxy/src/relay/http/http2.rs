//! An HTTP/2 client's connection. Each stream gets a task, so that none waits for another.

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
use http::{Method, request};

use super::client::HttpClient;
use super::outcome::NextStep;
use super::steps::relay_exchange;
use crate::codec::http::message::Request;
use crate::engine::pacer::ConnectionRates;
use crate::io::{Timer, now, spawn};
use crate::relay::close::LingeringClose;
use crate::relay::lifecycle::Phase;
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;
use crate::transport::http2::adapter::IoAdapter;
use crate::transport::http2::connection::Http2Connection;
use crate::transport::http2::permit::StreamPermit;
use crate::transport::http2::server_builder;
use crate::transport::http2::stream::Http2Stream;
use crate::transport::http2::window::ReceiveWindows;
use crate::transport::peer::HttpPeer;

/// A reset frees its stream's place at once, so the limit on streams alone does not bound the work.
const MAX_CANCELS_PER_SECOND: u32 = 10_000;

struct Http2Server<'a> {
    proxy: &'a Rc<Proxy>,
    h2: Connection<IoAdapter, Bytes>,
    connection: Rc<Http2Connection>,
    windows: ReceiveWindows,
    rates: Rc<ConnectionRates>,
    /// Streams that the client has cancelled since `cancels_since`.
    cancels: Rc<Cell<u32>>,
    cancels_since: Moment,
    idle_since: Option<Moment>,
    is_draining: bool,
    /// Set once the last GOAWAY is queued.
    close_deadline: Option<Moment>,
    timer: Timer,
}

/// Serves the connection until it closes.
pub(super) async fn serve_http2(proxy: &Rc<Proxy>, transport: Box<Transport>) {
    let (connection, limits) = (Http2Connection::new(*transport), proxy.policy().limits);
    let windows = ReceiveWindows::new();
    let mut handshake = server_builder(limits.max_head_bytes, &windows)
        .handshake(IoAdapter::to_client(connection.clone()));
    let (mut timer, deadline) = (Timer::default(), now() + limits.head_timeout);
    let handshake = poll_fn(|cx| match Pin::new(&mut handshake).poll(cx) {
        Poll::Ready(result) => Poll::Ready(result.ok()),
        Poll::Pending if matches!(connection.end_turn(cx), Poll::Ready(Err(_))) => {
            Poll::Ready(None)
        }
        Poll::Pending => timer.poll_until(cx, deadline).map(|()| None),
    });
    if let Ok(Some(h2)) = proxy.lifecycle.unless_interrupted(handshake).await {
        let mut server = Http2Server {
            proxy,
            h2,
            connection: connection.clone(),
            windows,
            rates: Rc::default(),
            cancels: Rc::default(),
            cancels_since: now(),
            idle_since: None,
            is_draining: false,
            close_deadline: None,
            timer,
        };
        let _ = proxy.lifecycle.unless_interrupted(poll_fn(|cx| server.poll(cx))).await;
    }
    if proxy.lifecycle.interruption().is_some() {
        return connection.transport.borrow_mut().reset_on_close();
    }
    let mut close = LingeringClose::new(limits.head_timeout);
    poll_fn(|cx| close.poll(cx, &proxy.lifecycle, &mut connection.transport.borrow_mut())).await;
}

impl Http2Server<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            self.windows.adjust(&mut self.h2, &self.connection);
            while let Poll::Ready(accepted) = self.h2.poll_accept(cx) {
                let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
                self.start_stream(request, respond);
            }
            if self.windows.adjust(&mut self.h2, &self.connection) {
                continue;
            }
            if matches!(self.connection.end_turn(cx), Poll::Ready(Err(_))) {
                return Poll::Ready(());
            }
            if let Some(deadline) = self.close_deadline {
                return self.timer.poll_until(cx, deadline);
            }
            ready!(self.poll_goaway(cx));
        }
    }

    /// Ready once a GOAWAY has been queued, for a violation, for idleness or because the proxy drains.
    fn poll_goaway(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (limits, now) = (&self.proxy.policy().limits, now());
        let is_flooding = self.cancels.get() > MAX_CANCELS_PER_SECOND;
        if now.since(self.cancels_since) >= Duration::from_secs(1) {
            self.cancels_since = now;
            self.cancels.set(0);
        }
        self.idle_since = if self.h2.has_streams() { None } else { self.idle_since.or(Some(now)) };
        let is_stopping = self.proxy.lifecycle.phase() != Phase::Serving;
        let violation =
            self.connection.violation.get().or(is_flooding.then_some(Reason::ENHANCE_YOUR_CALM));
        let reason = match (violation, self.idle_since) {
            (Some(reason), _) => reason,
            (None, Some(_)) if is_stopping => Reason::NO_ERROR,
            (None, Some(since)) => {
                ready!(self.timer.poll_until(cx, since + limits.idle_timeout));
                Reason::NO_ERROR
            }
            (None, None) if is_stopping && !self.is_draining => {
                self.is_draining = true;
                self.h2.graceful_shutdown();
                return Poll::Ready(());
            }
            (None, None) => return Poll::Pending,
        };
        self.h2.abrupt_shutdown(reason);
        self.close_deadline = Some(now + limits.head_timeout);
        Poll::Ready(())
    }

    #[inline]
    fn start_stream(
        &mut self,
        request: http::Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) {
        self.idle_since = None;
        let (head, body) = request.into_parts();
        if !is_well_formed(&head) {
            return respond.send_reset(Reason::PROTOCOL_ERROR);
        }
        let Some(permit) = StreamPermit::try_acquire(&head, &self.connection) else {
            let meters = &self.proxy.meters;
            meters.report_problem(&"the memory budget is full, so streams are being refused");
            meters.count_refusal(Failure::Brownout, now());
            return respond.send_reset(Reason::REFUSED_STREAM);
        };
        let has_body = !body.is_end_stream();
        let stream = Http2Stream::from_client(body, respond, self.connection.clone(), has_body);
        let mut client = HttpClient::new(HttpPeer::H2(Box::new(stream)), Some(self.rates.clone()));
        let request = Request::H2 { head: Box::new(head), has_body };
        let (proxy, cancels) = (self.proxy.for_next_request(), self.cancels.clone());
        spawn(async move {
            let (_registration, _permit) = (proxy.lifecycle.register_task().await, permit);
            if let NextStep::Reset = relay_exchange(&proxy, &mut client, request).await {
                cancels.update(|cancels| cancels.saturating_add(1));
            }
        });
    }
}

/// Checks the rules of RFC 9113 that `h2` leaves to its user.
#[inline]
fn is_well_formed(head: &request::Parts) -> bool {
    let has_target = match head.method {
        Method::CONNECT => head.uri.authority().is_some(),
        _ => head.uri.path_and_query().is_some(),
    };
    for (name, value) in &head.headers {
        let value = value.as_bytes();
        let names_another_host = name == HOST
            && head
                .uri
                .authority()
                .is_some_and(|own| !value.eq_ignore_ascii_case(own.as_str().as_bytes()));
        if names_another_host || value.trim_ascii().len() != value.len() {
            return false;
        }
    }
    has_target
}
