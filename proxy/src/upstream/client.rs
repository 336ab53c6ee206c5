//! Sending a request whose body is in hand: for load, checks, probes and for `duplicate`.

use std::future::poll_fn;
use std::task::{Poll, ready};

use brownout_policy::policy_file::Protocol;
use brownout_policy::{GrpcCode, Moment};
use bytes::Bytes;

use super::connections::Upstream;
use super::dial::DialError;
use super::route::Route;
use crate::codec::http::error::{HeadError, ReadError};
use crate::codec::http::fields::write_field;
use crate::codec::http::grpc;
use crate::codec::http::head::RequestHead;
use crate::codec::http::message::Request;
use crate::io::now;
use crate::transport::body_pump::BodyPump;
use crate::transport::peer::HttpPeer;

/// A request that is written once and sent many times.
pub struct Prepared {
    request: Request,
    body: Bytes,
}

/// Belongs to one thread.
pub struct Client(Upstream);

/// An answer whose body is still arriving.
pub struct Fetched<'a> {
    status: u16,
    /// `None` unless this is a gRPC call. Inside, what the head settled.
    grpc: Option<Option<GrpcCode>>,
    upstream: &'a Upstream,
    peer: HttpPeer,
    upload: BodyPump,
    download: BodyPump,
    is_stream: bool,
    persists: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FetchError {
    /// This machine is out of descriptors or ports.
    #[error("the server {0}")]
    Local(String),
    #[error("the server {0}")]
    Unreachable(String),
    #[error("the server {0}")]
    Cut(String),
}

impl From<DialError> for FetchError {
    fn from(error: DialError) -> Self {
        if error.is_local() {
            Self::Local(error.to_string())
        } else {
            Self::Unreachable(error.to_string())
        }
    }
}

impl Prepared {
    /// Header names are in lower case, and values hold no line break. For gRPC, `body` is one
    /// encoded message.
    pub fn new(
        route: &Route,
        method: &str,
        target: &str,
        headers: &[(String, String)],
        body: Option<Vec<u8>>,
    ) -> Result<Self, HeadError> {
        let mut defaults = vec![
            ("host", route.host.as_str()),
            ("user-agent", concat!("brownout/", env!("CARGO_PKG_VERSION"))),
        ];
        let (method, body) = if route.protocol == Protocol::Grpc {
            defaults.extend([
                ("content-type", "application/grpc"),
                ("te", "trailers"),
                ("transfer-encoding", "chunked"),
            ]);
            ("POST", Some(grpc::frame(&body.unwrap_or_default())))
        } else {
            (method, body.map(Bytes::from))
        };
        let length = body.as_ref().map_or(0, Bytes::len).to_string();
        if route.protocol != Protocol::Grpc
            && (body.is_some() || matches!(method, "POST" | "PUT" | "PATCH"))
        {
            defaults.push(("content-length", &length));
        }
        defaults.retain(|(default, _)| headers.iter().all(|(name, _)| name != default));
        let mut head = format!("{method} {target} HTTP/1.1\r\n").into_bytes();
        for (name, value) in
            defaults.into_iter().chain(headers.iter().map(|(name, value)| (&**name, &**value)))
        {
            write_field(&mut head, name.as_bytes(), value.as_bytes());
        }
        head.extend(b"\r\n");
        let mut request = Request::H1(
            RequestHead::parse(&head)?.ok_or(HeadError::Malformed("an unfinished head"))?.0,
        );
        route.adapt(&mut request, false)?;
        Ok(Self { request, body: body.unwrap_or_default() })
    }
}

impl Client {
    pub fn new(route: Route) -> Self {
        Self(Upstream::new(route))
    }

    pub async fn send(&self, prepared: &Prepared) -> Result<Fetched<'_>, FetchError> {
        // A server closes connections that are idle, so one that was busy just now is not worth a system call.
        let is_in_doubt = !self.0.http1_pool.has_fresh(now());
        fetch_over(
            &self.0,
            &prepared.request,
            || BodyPump::holding(prepared.body.clone(), None),
            is_in_doubt,
        )
        .await
    }

    /// Opens a connection, and closes it without a word.
    pub async fn knock(&self) -> Result<(), FetchError> {
        self.0.dialer.dial().await.map(drop).map_err(Into::into)
    }

    /// Closes idle connections that are old or dead. Call it about once a second.
    pub fn sweep(&self, now: Moment) {
        self.0.sweep(now);
    }
}

/// Never sends a request again unless HTTP/2 proves that it was not started: a resend would hide
/// the very failures that load looks for.
pub(crate) async fn fetch<'a>(
    upstream: &'a Upstream,
    request: &Request,
    body: impl Fn() -> BodyPump,
) -> Result<Fetched<'a>, FetchError> {
    fetch_over(upstream, request, body, true).await
}

async fn fetch_over<'a>(
    upstream: &'a Upstream,
    request: &Request,
    body: impl Fn() -> BodyPump,
    ask_kernel: bool,
) -> Result<Fetched<'a>, FetchError> {
    let mut is_first_try = true;
    loop {
        let slot = match poll_fn(|cx| Poll::Ready(upstream.reuse(cx, ask_kernel))).await {
            Some(slot) => slot,
            None => Box::pin(upstream.connect()).await?,
        };
        let ask = async {
            let (mut peer, mut upload) = (slot.send(request)?, body());
            let response = poll_fn(|cx| {
                // A failed write must not hide an answer that can still be read.
                let _ = upload.poll(cx, None, &mut peer);
                loop {
                    match ready!(peer.poll_response(cx, request)) {
                        Ok(response) if response.is_interim() => {}
                        other => return Poll::Ready(other),
                    }
                }
            })
            .await?;
            let (status, grpc) =
                (response.status(), request.is_grpc().then(|| response.grpc_code()));
            let (is_stream, persists) = (
                response.is_stream(),
                request.persists()
                    && !request.binds_connection()
                    && response.persists()
                    && !response.opens_tunnel(),
            );
            Ok(Fetched {
                status,
                grpc,
                upstream,
                peer,
                upload,
                download: BodyPump::default(),
                is_stream,
                persists,
            })
        };
        match ask.await {
            Err(ReadError::NotStarted { .. }) if std::mem::take(&mut is_first_try) => {}
            other => return other.map_err(|error| FetchError::Cut(error.to_string())),
        }
    }
}

impl Fetched<'_> {
    /// Reads to where latency ends: the last byte of a body of known length, or a stream's first.
    pub async fn arrive(&mut self) -> Result<(), FetchError> {
        self.skip(self.is_stream).await
    }

    /// The status and, for gRPC, the code: OK for as long as the stream is going well.
    pub fn result(&self) -> (u16, Option<GrpcCode>) {
        let missing = if self.download.is_written() { GrpcCode::UNKNOWN } else { GrpcCode::OK };
        (
            self.status,
            self.grpc.map(|settled| settled.or(self.download.grpc_code).unwrap_or(missing)),
        )
    }

    /// The whole body, or `None` if it is longer than `limit`.
    pub async fn body(&mut self, limit: usize) -> Result<Option<Vec<u8>>, FetchError> {
        let mut body = Vec::new();
        loop {
            let part = poll_fn(|cx| self.peer.poll_chunk(cx))
                .await
                .map_err(|error| FetchError::Cut(error.to_string()))?;
            body.extend_from_slice(&part.data);
            self.download.grpc_code = part.trailers.as_ref().and_then(grpc::code);
            if part.is_last || body.len() > limit {
                return Ok(Some(body).filter(|body| body.len() <= limit));
            }
        }
    }

    /// Reads the rest, keeps the connection for another request, and returns the final `result`.
    pub async fn finish(mut self) -> Result<(u16, Option<GrpcCode>), FetchError> {
        self.skip(false).await?;
        let result = self.result();
        if self.persists
            && self.upload.is_written()
            && self.peer.http1().is_some_and(|http1| http1.transport.is_flushed())
        {
            self.upstream.keep(self.peer, now());
        }
        Ok(result)
    }

    async fn skip(&mut self, only_first_byte: bool) -> Result<(), FetchError> {
        let skipped = poll_fn(|cx| {
            let _ = self.upload.poll(cx, None, &mut self.peer);
            match self.download.poll_skip(cx, &mut self.peer) {
                Poll::Pending if only_first_byte && self.download.passed > 0 => Poll::Ready(Ok(())),
                other => other,
            }
        });
        skipped.await.map_err(|error| FetchError::Cut(error.to_string()))
    }
}
