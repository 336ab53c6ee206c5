//! An HTTP/2 client's connection whose streams are translated for an HTTP/1 upstream.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use brownout_policy::Moment;
use bytes::Bytes;
use h2::server::{Connection, SendResponse};
use h2::{Reason, RecvStream};
use http::header::HOST;
use http::{Method, request};

use super::client::HttpClient;
use super::goaway::{GoAway, GoAwayWatch};
use super::stream_task::{StreamTask, count_refused_stream};
use crate::codec::http::message::Request;
use crate::engine::pacer::ConnectionRates;
use crate::io::{Timer, now};
use crate::relay::close::LingeringClose;
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;
use crate::transport::http2::adapter::IoAdapter;
use crate::transport::http2::connection::Http2Connection;
use crate::transport::http2::h2_stream::H2Stream;
use crate::transport::http2::permit::StreamPermit;
use crate::transport::http2::window::ReceiveWindows;
use crate::transport::http2::{new_windows, server_builder};
use crate::transport::peer::HttpPeer;
use crate::upstream::caller::Caller;

struct Http2Server<'a> {
    proxy: &'a Rc<Proxy>,
    h2: Connection<IoAdapter, Bytes>,
    connection: Rc<Http2Connection>,
    windows: ReceiveWindows,
    rates: Rc<ConnectionRates>,
    caller: Rc<Caller>,
    goaway: GoAwayWatch,
    /// Set once the last GOAWAY is queued.
    close_deadline: Option<Moment>,
    timer: Timer,
}

/// Serves the connection until it closes.
pub(super) async fn serve_http2(proxy: &Rc<Proxy>, transport: Box<Transport>) {
    let caller = Rc::new(Caller::of(&transport));
    let (connection, limits) = (Http2Connection::new(*transport), proxy.policy().limits);
    let windows = new_windows();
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
            caller,
            goaway: GoAwayWatch::default(),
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
            self.windows.adjust(&mut self.h2, &self.connection.receive_counters);
            while let Poll::Ready(accepted) = self.h2.poll_accept(cx) {
                let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
                self.start_stream(request, respond);
            }
            if self.windows.adjust(&mut self.h2, &self.connection.receive_counters) {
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
        let goaway = match self.connection.violation.get() {
            Some(reason) => GoAway::Final(reason),
            None => ready!(self.goaway.poll(cx, self.proxy, self.h2.has_streams())),
        };
        match goaway {
            GoAway::Graceful => self.h2.graceful_shutdown(),
            GoAway::Final(reason) => {
                self.h2.abrupt_shutdown(reason);
                self.close_deadline = Some(now() + self.proxy.policy().limits.head_timeout);
            }
        }
        Poll::Ready(())
    }

    #[inline]
    fn start_stream(
        &mut self,
        request: http::Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) {
        self.goaway.note_stream();
        let (head, body) = request.into_parts();
        if !is_well_formed(&head) {
            return respond.send_reset(Reason::PROTOCOL_ERROR);
        }
        // Each stream's task holds a reference to the rates.
        let Some(permit) = StreamPermit::for_task(&head, Rc::strong_count(&self.rates) - 1) else {
            count_refused_stream(self.proxy);
            return respond.send_reset(Reason::REFUSED_STREAM);
        };
        let has_body = !body.is_end_stream();
        let stream = H2Stream::from_client(body, respond, self.connection.clone(), has_body);
        let mut client = HttpClient::new(HttpPeer::H2(Box::new(stream)), Some(self.rates.clone()));
        client.caller = Some(self.caller.clone());
        let request = Request::H2 { head: Box::new(head), has_body };
        let (proxy, cancels) = (self.proxy.for_next_request(), self.goaway.cancels.clone());
        StreamTask { proxy, client, request, dispatch: None, permit, cancels }.spawn();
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
