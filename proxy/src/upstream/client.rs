//! An HTTP client for requests whose body is in memory. Load, checks, probes and the `duplicate`
//! fault use it.

use std::future::poll_fn;
use std::task::{Poll, ready};

use brownout_policy::policy_file::Protocol;
use brownout_policy::{GrpcCode, Moment};
use bytes::Bytes;
use itertools::Either;

use super::connections::Upstream;
use super::dial::DialError;
use super::route::Route;
use crate::codec::http::error::{HeadError, ReadError};
use crate::codec::http::fields::write_field;
use crate::codec::http::grpc;
use crate::codec::http::head::RequestHead;
use crate::codec::http::message::{Request, Response};
use crate::io::now;
use crate::transport::body_pump::BodyPump;
use crate::transport::peer::HttpPeer;

const USER_AGENT: &str = concat!("brownout/", env!("CARGO_PKG_VERSION"));
const GRPC_HEADERS: [(&str, &str); 3] =
    [("content-type", "application/grpc"), ("te", "trailers"), ("transfer-encoding", "chunked")];

/// A request that is encoded once and sent many times.
pub struct PreparedRequest {
    request: Request,
    body: Bytes,
}

/// An HTTP client for one server, with pooled connections. It belongs to one thread.
pub struct Client(Upstream);

/// A response whose body is still arriving.
pub struct FetchedResponse<'a> {
    status: u16,
    /// It is `None` unless this is a gRPC call. The inner value is the call's status, if the head
    /// settled it.
    grpc: Option<Option<GrpcCode>>,
    upstream: &'a Upstream,
    peer: HttpPeer,
    upload: BodyPump,
    download: BodyPump,
    is_stream: bool,
    persists: bool,
    head: Response,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FetchError {
    /// This machine is out of descriptors or ports.
    #[error("the server {0}")]
    Local(String),
    #[error("the server {0}")]
    Unreachable(String),
    /// The connection or the stream failed before the response was complete.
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

impl PreparedRequest {
    /// Header names are in lower case, and values hold no line break. For gRPC, `body` is one
    /// encoded message.
    pub fn new(
        route: &Route,
        method: &str,
        target: &str,
        headers: &[(String, String)],
        body: Option<Vec<u8>>,
    ) -> Result<Self, HeadError> {
        let is_grpc = route.protocol == Protocol::Grpc;
        let (method, body) = if is_grpc {
            ("POST", Some(grpc::frame(&body.unwrap_or_default())))
        } else {
            (method, body.map(Bytes::from))
        };
        let length = body.as_ref().map_or(0, Bytes::len).to_string();
        let mut defaults = vec![("host", route.host.as_str()), ("user-agent", USER_AGENT)];
        if is_grpc {
            defaults.extend(GRPC_HEADERS);
        } else if body.is_some() || matches!(method, "POST" | "PUT" | "PATCH") {
            defaults.push(("content-length", &length));
        }
        let mut request = Request::H1(build_head(method, target, &defaults, headers)?);
        route.adapt(&mut request)?;
        Ok(Self { request, body: body.unwrap_or_default() })
    }
}

/// A default is left out if `headers` has a field of the same name.
fn build_head(
    method: &str,
    target: &str,
    defaults: &[(&str, &str)],
    headers: &[(String, String)],
) -> Result<RequestHead, HeadError> {
    let mut bytes = Vec::with_capacity(512);
    for part in [method, " ", target, " HTTP/1.1\r\n"] {
        bytes.extend_from_slice(part.as_bytes());
    }
    for (name, value) in defaults {
        if headers.iter().all(|(given, _)| given != name) {
            write_field(&mut bytes, name.as_bytes(), value.as_bytes());
        }
    }
    for (name, value) in headers {
        write_field(&mut bytes, name.as_bytes(), value.as_bytes());
    }
    bytes.extend(b"\r\n");
    let (head, _) =
        RequestHead::parse(&bytes)?.ok_or(HeadError::Malformed("an unfinished head"))?;
    Ok(head)
}

impl Client {
    pub fn new(route: Route) -> Self {
        Self(Upstream::new(route))
    }

    pub fn route(&self) -> &Route {
        self.0.route()
    }

    pub async fn send(
        &self,
        prepared: &PreparedRequest,
    ) -> Result<FetchedResponse<'_>, FetchError> {
        // Servers close connections that are idle, so one that was just used is not worth a system
        // call to check.
        let may_be_closed = !self.0.http1_pool.has_just_used_connection(now());
        fetch_with_retry(
            &self.0,
            &prepared.request,
            || BodyPump::from_bytes(prepared.body.clone(), None),
            may_be_closed,
        )
        .await
    }

    /// Checks that the server accepts a connection, and closes it without sending a request.
    pub async fn check_connection(&self) -> Result<(), FetchError> {
        self.0.dialer.dial().await.map(drop).map_err(Into::into)
    }

    /// Closes idle connections that are old or dead. Call it about once a second.
    pub fn sweep(&self, now: Moment) {
        self.0.sweep(now);
    }
}

/// Sends a request, and returns once the final response's head has come. The request is sent again
/// only if HTTP/2 proves that it was not started, since a resend would hide the failures that load
/// tests look for.
pub(crate) async fn fetch<'a>(
    upstream: &'a Upstream,
    request: &Request,
    body: impl Fn() -> BodyPump,
) -> Result<FetchedResponse<'a>, FetchError> {
    fetch_with_retry(upstream, request, body, true).await
}

async fn fetch_with_retry<'a>(
    upstream: &'a Upstream,
    request: &Request,
    body: impl Fn() -> BodyPump,
    must_be_open: bool,
) -> Result<FetchedResponse<'a>, FetchError> {
    let mut is_first_try = true;
    loop {
        let slot = match poll_fn(|cx| Poll::Ready(upstream.reuse(cx, must_be_open))).await {
            Some(slot) => slot,
            None => Box::pin(upstream.connect()).await?,
        };
        let attempt = async {
            let (mut peer, mut upload) = (slot.send(request)?, body());
            let response = poll_fn(|cx| {
                // A failed write must not hide a response that can still be read.
                let _ = upload.poll(cx, None, &mut peer);
                loop {
                    match ready!(peer.poll_response(cx, request)) {
                        Ok(response) if response.is_interim() => {}
                        other => return Poll::Ready(other),
                    }
                }
            })
            .await?;
            Ok(FetchedResponse::new(upstream, peer, upload, request, response))
        };
        match attempt.await {
            Err(ReadError::NotStarted { .. }) if std::mem::take(&mut is_first_try) => {}
            other => return other.map_err(|error| FetchError::Cut(error.to_string())),
        }
    }
}

impl<'a> FetchedResponse<'a> {
    #[inline]
    fn new(
        upstream: &'a Upstream,
        peer: HttpPeer,
        upload: BodyPump,
        request: &Request,
        response: Response,
    ) -> Self {
        let persists = request.persists()
            && !request.binds_connection()
            && response.persists()
            && !response.opens_tunnel();
        Self {
            status: response.status(),
            grpc: request.is_grpc().then(|| response.grpc_code()),
            upstream,
            peer,
            upload,
            download: BodyPump::default(),
            is_stream: response.is_stream(),
            persists,
            head: response,
        }
    }

    /// Reads as much of the body as latency covers: all of a body of known length, or the first
    /// byte of a stream.
    pub async fn read_timed_part(&mut self) -> Result<(), FetchError> {
        self.skip_body(self.is_stream).await
    }

    /// The status and, for gRPC, the code. The code is OK while a stream is open and has not
    /// failed.
    pub fn result(&self) -> (u16, Option<GrpcCode>) {
        let Some(code_in_head) = self.grpc else { return (self.status, None) };
        let default = if self.download.is_written() { GrpcCode::UNKNOWN } else { GrpcCode::OK };
        let code = code_in_head.or(self.download.grpc_code).unwrap_or(default);
        (self.status, Some(code))
    }

    /// The values of the headers with this name, which is in lower case.
    pub fn header_values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        match &self.head {
            Response::H1(head) => Either::Left(
                head.fields()
                    .filter(|field| field.0.eq_ignore_ascii_case(name.as_bytes()))
                    .map(|field| field.1),
            ),
            Response::Fields { head, .. } => Either::Right(
                head.headers.get_all(name).into_iter().map(http::HeaderValue::as_bytes),
            ),
        }
    }

    /// The whole body, or `None` if it is longer than `limit`.
    pub async fn body(&mut self, limit: usize) -> Result<Option<Vec<u8>>, FetchError> {
        let mut body = Vec::new();
        loop {
            let read = poll_fn(|cx| {
                let _ = self.upload.poll(cx, None, &mut self.peer);
                self.download.poll_take(cx, &mut self.peer)
            });
            let data = read.await.map_err(|error| FetchError::Cut(error.to_string()))?;
            body.extend_from_slice(&data);
            if body.len() > limit {
                return Ok(None);
            }
            if self.download.is_written() {
                return Ok(Some(body));
            }
        }
    }

    /// Reads the rest, keeps the connection for another request, and returns the final `result`.
    pub async fn finish(mut self) -> Result<(u16, Option<GrpcCode>), FetchError> {
        self.skip_body(false).await?;
        let result = self.result();
        if self.persists
            && self.upload.is_written()
            && self.peer.http1().is_some_and(|http1| http1.transport.is_flushed())
        {
            self.upstream.keep(self.peer, now());
        }
        Ok(result)
    }

    async fn skip_body(&mut self, only_first_byte: bool) -> Result<(), FetchError> {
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
