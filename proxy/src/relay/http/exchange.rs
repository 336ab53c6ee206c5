//! The state of one request and its response, and the wait that every step of it uses.

use std::fmt::Display;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::Direction;
use brownout_policy::measure::Failure;
use http::Method;

use super::client::{ClientFin, HttpClient, Upload};
use super::dispatch::{Dispatch, begin_record};
use super::outcome::{Abort, Disconnect};
use crate::codec::http::error::ReadError;
use crate::codec::http::local_response::LocalResponse;
use crate::codec::http::message::Request;
use crate::codec::http::translate::ResponseOptions;
use crate::engine::action::MessageAction;
use crate::engine::exchange_faults::ExchangeFaults;
use crate::engine::fault::FrontRequestScope;
use crate::engine::record::ExchangeRecord;
use crate::engine::response_store::StaleRead;
use crate::io::now;
use crate::relay::proxy::Proxy;
use crate::transport::body_pump::BodyPump;
use crate::transport::peer::HttpPeer;
use crate::upstream::lease::ReplicaLease;

pub(super) struct Exchange<'a> {
    pub proxy: &'a Rc<Proxy>,
    pub client: &'a mut HttpClient,
    /// It is translated to the upstream's version of HTTP before it is sent.
    pub request: Request,
    pub info: RequestInfo,
    /// When the request's head was read. The record may begin earlier, when a pipelined request arrived.
    pub began: Moment,
    /// `None` if no fault was drawn.
    pub faults: Option<Box<ExchangeFaults>>,
    pub stale_read: Option<Box<StaleRead>>,
    pub record: ExchangeRecord,
    pub replica: ReplicaLease,
    /// `None` until the request is sent.
    pub upstream: Option<HttpPeer>,
    /// Moves the response's body. The client owns the pump for the request's.
    pub download: BodyPump,
    pub has_response_started: bool,
    is_being_paced: bool,
    _scope: Option<Box<FrontRequestScope>>,
}

/// What the client's own head said, before any translation.
#[derive(Clone, Copy)]
pub(super) struct RequestInfo {
    pub is_head: bool,
    pub is_grpc: bool,
    /// Such a client takes no interim responses and no chunks.
    pub is_http_10: bool,
    pub persists: bool,
    /// The client may be holding its body back for a 100 that has not come.
    pub awaits_continue: bool,
    pub unread_interim_responses: u32,
}

impl RequestInfo {
    pub fn response_options(&self, persists: bool) -> ResponseOptions {
        ResponseOptions { is_head: self.is_head, accepts_chunked: !self.is_http_10, persists }
    }
}

impl<'a> Exchange<'a> {
    #[inline]
    pub fn begin(
        proxy: &'a Rc<Proxy>,
        client: &'a mut HttpClient,
        request: Request,
        dispatch: Option<Dispatch>,
    ) -> Self {
        let began = now();
        let arrived = client.begin_request(began);
        let info = RequestInfo {
            is_head: request.is(&Method::HEAD),
            is_grpc: request.is_grpc(),
            is_http_10: matches!(&request, Request::H1(head) if !head.is_http_11),
            persists: request.persists(),
            awaits_continue: request.expects_continue(),
            unread_interim_responses: 0,
        };
        if proxy.needs_caller() {
            client.identify_caller();
        }
        let (caller, pinned) = (
            client.caller.as_deref(),
            client.pinned_upstream.as_ref().map(|pinned| &pinned.replica),
        );
        let Dispatch { replica, faults } =
            dispatch.unwrap_or_else(|| Dispatch::new(proxy, &request, caller, pinned, began));
        Self {
            record: begin_record(proxy, &request, caller, &replica, arrived),
            faults,
            replica,
            stale_read: None,
            _scope: proxy.faults.open_scope(&request),
            proxy,
            client,
            request,
            info,
            began,
            upstream: None,
            download: BodyPump::default(),
            has_response_started: false,
            is_being_paced: false,
        }
    }

    /// Waits for `step`. Meanwhile the request's body goes on flowing, and the client is watched.
    #[inline]
    pub fn wait_for<T>(
        &mut self,
        mut step: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<Result<T, Abort>>,
    ) -> impl Future<Output = Result<T, Abort>> {
        poll_fn(move |cx| {
            if let Some(cause) = self.proxy.lifecycle.interruption() {
                return Poll::Ready(Err(Abort::Disconnect(Disconnect::ResetConnection, cause)));
            }
            if self.faults.is_some() && self.proxy.must_await_expiry() {
                return Poll::Pending;
            }
            // A client that has all of its response may leave before we hear that the send is done.
            let is_only_flushing = self.has_response_started
                && self.download.is_written()
                && self.client.upload == Upload::Sent;
            if is_only_flushing {
                return step(self, cx);
            }
            self.drive_client(cx)?;
            let stepped = step(self, cx);
            if self.faults.is_some() {
                self.pause_clock_while_paced();
            }
            stepped
        })
    }

    /// What the engine wants done with the message that goes this way.
    pub fn action(&self, direction: Direction) -> MessageAction<'_> {
        self.faults.as_ref().map_or(MessageAction::Forward, |faults| faults.action(direction))
    }

    /// How much more time faults may add to this exchange.
    pub fn latency_left(&self) -> Duration {
        self.faults.as_ref().map_or(Duration::ZERO, |faults| faults.budget.left())
    }

    pub fn bad_gateway(&self, what_it_did: &dyn Display, cause: Failure) -> Abort {
        Abort::bad_gateway(self.proxy, self.info.is_grpc, what_it_did, cause)
    }

    /// Many servers hang up on a client that has closed its side, which is then the client's doing.
    pub fn cause_of_upstream_close(&self) -> Failure {
        if self.client.has_forwarded_fin() { Failure::Abandoned } else { Failure::Cut }
    }

    #[inline]
    fn drive_client(&mut self, cx: &mut Context<'_>) -> Result<(), Abort> {
        if let Some(upstream) = &mut self.upstream {
            upstream.buffer_frames(cx);
        }
        match self.client.drive(cx, self.upstream.as_mut()) {
            Ok(()) if self.client.fin == Some(ClientFin::GaveUp) => {
                self.record.note_client_gave_up(now())
            }
            Ok(()) => {}
            Err(ReadError::Body(error)) if !self.has_response_started => {
                self.client.upload = Upload::Stopped;
                let explanation = format!("the request has {error}");
                let response = LocalResponse::with_explanation(400, explanation, false);
                return Err(Abort::respond(response, Failure::Brownout));
            }
            Err(_) => return Err(Abort::CLIENT_LEFT),
        }
        Ok(())
    }

    /// Time for which a fault paces either body is not the upstream's.
    fn pause_clock_while_paced(&mut self) {
        let is_being_paced =
            self.download.is_waiting_on_fault() || self.client.pump.is_waiting_on_fault();
        if is_being_paced != self.is_being_paced {
            self.is_being_paced = is_being_paced;
            if is_being_paced {
                self.record.pause_upstream_clock(now());
            } else {
                self.record.resume_upstream_clock(now());
            }
        }
    }
}
