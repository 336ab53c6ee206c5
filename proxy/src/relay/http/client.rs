//! The client's side of an exchange: uploading its body, and noticing when it leaves.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use brownout_policy::Moment;

use crate::codec::http::error::ReadError;
use crate::codec::http::local_response::LocalResponse;
use crate::codec::http::translate::ResponseOptions;
use crate::engine::pacer::ConnectionRates;
use crate::engine::pipeline::PipelineTiming;
use crate::engine::record::HALF_CLOSE_WITHIN;
use crate::io::{Timer, now};
use crate::memory::budget;
use crate::relay::proxy::Proxy;
use crate::transport::body_pump::BodyPump;
use crate::transport::error::PumpError;
use crate::transport::http1::Http1Connection;

use super::client_pools::ClientPools;
use crate::transport::peer::HttpPeer;
use crate::upstream::caller::Caller;
use crate::upstream::replica::ReplicaState;

/// With this much unread input, the client is no longer read ahead.
const READ_AHEAD_BYTES: usize = 64 << 10;

/// An HTTP/1 client's connection, or one stream of an HTTP/2 client's.
pub(super) struct HttpClient {
    pub peer: HttpPeer,
    pub timer: Timer,
    /// Moves the current request's body.
    pub pump: BodyPump,
    pub upload: Upload,
    /// Made when a fault first paces this connection.
    pub rates: Option<Rc<ConnectionRates>>,
    /// It is set for a client of the frame relay.
    pub own_pools: Option<Rc<ClientPools>>,
    /// For HTTP/1 it is made when first needed.
    pub caller: Option<Rc<Caller>>,
    // The rest concerns only HTTP/1.
    pub pipeline: PipelineTiming,
    /// The client authenticates connections, as with NTLM, so nobody else may use its upstream one.
    pub pins_upstream: bool,
    pub pinned_upstream: Option<Box<PinnedUpstream>>,
    pub fin: Option<ClientFin>,
    has_forwarded_fin: bool,
    last_byte_at: Moment,
}

pub(super) struct PinnedUpstream {
    pub connection: Box<Http1Connection>,
    pub replica: Arc<ReplicaState>,
}

/// How far the request's body has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Upload {
    Sending,
    Sent,
    /// The upstream stopped taking it, or the client stopped sending it, before its end.
    Stopped,
}

/// What the client's FIN seems to mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClientFin {
    /// It has nothing more to send, and still waits for the response.
    HalfClosed,
    GaveUp,
}

impl HttpClient {
    #[inline]
    pub fn new(peer: HttpPeer, rates: Option<Rc<ConnectionRates>>) -> Self {
        Self {
            peer,
            timer: Timer::default(),
            pump: BodyPump::default(),
            upload: Upload::Sent,
            rates,
            own_pools: None,
            caller: None,
            pipeline: PipelineTiming::default(),
            pins_upstream: false,
            pinned_upstream: None,
            fin: None,
            has_forwarded_fin: false,
            last_byte_at: Moment::ZERO,
        }
    }

    #[inline]
    pub fn identify_caller(&mut self) {
        if let (None, HttpPeer::H1(connection)) = (&self.caller, &self.peer) {
            self.caller = Some(Rc::new(Caller::of(&connection.transport)));
        }
    }

    /// A request's head has just been read. Returns when it arrived, which is earlier if it was pipelined.
    #[inline]
    pub fn begin_request(&mut self, now: Moment) -> Moment {
        let arrived = match self.peer.http1() {
            Some(Http1Connection { transport, .. }) => {
                self.pipeline.begin_request(transport.filled(), transport.input().len(), now)
            }
            None => now,
        };
        self.last_byte_at = self.last_byte_at.max(arrived);
        self.start_upload(BodyPump::default());
        arrived
    }

    #[inline]
    pub fn start_upload(&mut self, pump: BodyPump) {
        self.pump = pump;
        self.upload = Upload::Sending;
        self.has_forwarded_fin = false;
    }

    /// Whether the client's FIN has been acted on, after all that came before it.
    pub fn has_forwarded_fin(&self) -> bool {
        self.has_forwarded_fin
    }

    /// Queues a response of our own. Returns whether the connection can carry another exchange.
    pub fn write_local_response(
        &mut self,
        response: LocalResponse,
        options: ResponseOptions,
    ) -> bool {
        let (head, body, trailers) = response.into_parts(options.is_head);
        let persists = self.peer.write_response(head, options) == Ok(true);
        let is_written = self.peer.write_data(body, trailers.is_none()).is_ok()
            && self.peer.write_end(trailers).is_ok();
        persists && is_written
    }

    /// Forwards the request's body if there is an upstream yet, and watches for the client's end.
    #[inline]
    pub fn drive(
        &mut self,
        cx: &mut Context<'_>,
        mut upstream: Option<&mut HttpPeer>,
    ) -> Result<(), ReadError> {
        if let HttpPeer::H2(stream) = &mut self.peer {
            stream.buffer_frames(cx);
            if stream.poll_reset(cx).is_ready() {
                return Err(ReadError::Reset);
            }
        }
        if let (Upload::Sending, Some(upstream)) = (self.upload, upstream.as_deref_mut())
            && self.poll_upload(cx, upstream)?.is_pending()
        {
            // An upload that is blocked reads nothing, and so would not notice a reset.
            if let Some(connection) = self.peer.http1()
                && !self.pump.is_written()
                && connection.transport.poll_broken(cx).is_ready()
            {
                return Err(ReadError::Reset);
            }
            return Ok(());
        }
        self.read_ahead(cx)?;
        match (self.fin, upstream) {
            (Some(fin), Some(upstream)) => self.forward_fin(cx, fin, upstream),
            _ => Ok(()),
        }
    }

    /// Finishes with a request whose response came before its end. An upstream that responded early
    /// may still want the body, and without an upstream the body is skipped. Returns whether the
    /// client's next bytes start its next request.
    pub async fn finish_upload(
        &mut self,
        proxy: &Proxy,
        upstream: &mut Option<HttpPeer>,
        persists: bool,
    ) -> bool {
        if upstream.is_none() && !persists {
            return false;
        }
        let (mut last_passed, mut deadline, mut was_cut_short) = (None, Moment::NEVER, false);
        let finished = poll_fn(|cx| {
            self.peer.buffer_frames(cx);
            let flushed = match self.peer.http1() {
                Some(connection) if !persists => {
                    connection.transport.poll_shutdown(cx).map_err(drop)
                }
                _ => self.peer.poll_flush(cx).map_err(drop),
            };
            if let (Upload::Sending, Some(peer)) = (self.upload, upstream.as_mut()) {
                match self.pump.poll(cx, Some(&mut self.peer), peer) {
                    Poll::Ready(Ok(())) => self.upload = Upload::Sent,
                    Poll::Pending if !has_upstream_left(cx, peer) => {}
                    _ => {
                        // A stream's end says nothing of its connection, so ours need not close either.
                        let was_stream = matches!(upstream.take(), Some(HttpPeer::H2(_)));
                        was_cut_short = !(was_stream && persists);
                    }
                }
            }
            let uploaded = match (self.upload, &upstream) {
                (Upload::Sent, _) => Poll::Ready(Ok(())),
                (Upload::Sending, Some(_)) => Poll::Pending,
                (Upload::Sending, None) if !was_cut_short => {
                    self.pump.poll_skip(cx, &mut self.peer).map_err(drop)
                }
                (Upload::Sending | Upload::Stopped, _) => Poll::Ready(Err(())),
            };
            // The timeout starts again whenever the body makes progress.
            if last_passed.replace(self.pump.passed) != Some(self.pump.passed) {
                deadline = now() + proxy.policy().limits.head_timeout;
            }
            match (uploaded, flushed) {
                (Poll::Ready(Err(())), _) | (_, Poll::Ready(Err(()))) => Poll::Ready(false),
                (Poll::Ready(Ok(())), Poll::Ready(Ok(()))) => Poll::Ready(true),
                _ => self.timer.poll_until(cx, deadline).map(|()| false),
            }
        });
        proxy.lifecycle.unless_interrupted(finished).await == Ok(true)
    }

    #[inline]
    fn poll_upload(
        &mut self,
        cx: &mut Context<'_>,
        upstream: &mut HttpPeer,
    ) -> Poll<Result<(), ReadError>> {
        self.upload = match ready!(self.pump.poll(cx, Some(&mut self.peer), upstream)) {
            Ok(()) => Upload::Sent,
            Err(PumpError::Write | PumpError::Truncated) => {
                // Whatever follows a request that was read to its end is the next request.
                let is_read = self.peer.http1().is_some_and(|connection| connection.is_body_done());
                if is_read { Upload::Sent } else { Upload::Stopped }
            }
            Err(PumpError::Read(ReadError::Closed)) if self.peer.http1().is_some() => {
                self.fin = Some(ClientFin::GaveUp);
                Upload::Stopped
            }
            Err(PumpError::Read(error)) => return Poll::Ready(Err(error)),
        };
        if self.pump.passed > 0 {
            self.last_byte_at = now();
        }
        Poll::Ready(Ok(()))
    }

    /// Reads what follows the request, in order to notice a FIN or a reset.
    #[inline]
    fn read_ahead(&mut self, cx: &mut Context<'_>) -> Result<(), ReadError> {
        if self.upload == Upload::Stopped && self.peer.http1().is_none() {
            // A client that reads only once it has written everything must get that far.
            let _ = self.pump.poll_skip(cx, &mut self.peer);
        }
        let Some(connection) = self.peer.http1() else { return Ok(()) };
        let max_unread_bytes = budget::read_limit().unwrap_or(READ_AHEAD_BYTES);
        while self.fin.is_none() {
            let unread_bytes = connection.transport.input().len();
            if self.upload == Upload::Stopped {
                connection.transport.consume(unread_bytes);
            } else if unread_bytes >= max_unread_bytes {
                break;
            }
            match connection.poll_more_input(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(())) => {
                    self.last_byte_at = now();
                    self.pipeline.note_arrival(connection.transport.filled(), self.last_byte_at);
                }
                Poll::Ready(Err(ReadError::Closed)) => {
                    let is_prompt = now().since(self.last_byte_at) <= HALF_CLOSE_WITHIN;
                    self.fin =
                        Some(if is_prompt { ClientFin::HalfClosed } else { ClientFin::GaveUp });
                }
                Poll::Ready(Err(error)) => return Err(error),
            }
        }
        if connection.transport.poll_broken(cx).is_ready() { Err(ReadError::Reset) } else { Ok(()) }
    }

    /// The FIN belongs to the last request, so it waits while pipelined requests are unread.
    fn forward_fin(
        &mut self,
        cx: &mut Context<'_>,
        fin: ClientFin,
        upstream: &mut HttpPeer,
    ) -> Result<(), ReadError> {
        let Some(connection) = self.peer.http1() else { return Ok(()) };
        self.has_forwarded_fin |=
            self.upload == Upload::Stopped || connection.transport.input().is_empty();
        match upstream {
            HttpPeer::H1(upstream) if self.has_forwarded_fin => {
                let _ = upstream.transport.poll_shutdown(cx);
            }
            // A stream's request has already ended, so all that is left is to cancel it.
            HttpPeer::H2(_) if fin == ClientFin::GaveUp => return Err(ReadError::Closed),
            HttpPeer::H1(_) | HttpPeer::H2(_) => {}
        }
        Ok(())
    }
}

fn has_upstream_left(cx: &mut Context<'_>, upstream: &mut HttpPeer) -> bool {
    match upstream {
        HttpPeer::H1(connection) => !connection.transport.is_open_and_idle(cx, false),
        HttpPeer::H2(stream) => stream.poll_reset(cx).is_ready(),
    }
}
