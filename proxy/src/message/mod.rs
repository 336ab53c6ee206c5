//! Requests, answers and bodies, whichever version of HTTP carries them.

pub(crate) mod grpc;
mod leg;
mod own;
mod pump;
mod translate;

use brownout_policy::GrpcCode;
use brownout_policy::fault::RequestView;
use bytes::Bytes;
use http::{HeaderMap, Method, request, response};
pub(crate) use leg::{Leg, Manner};
pub(crate) use own::OwnAnswer;
pub(crate) use pump::{Pump, PumpError};
pub(crate) use translate::end_to_end;

use crate::h1::{AnswerHead, BodyError, Framing, HeadError, RequestHead};

#[derive(Clone)]
pub(crate) enum Request {
    H1(RequestHead),
    H2 { head: Box<request::Parts>, has_body: bool },
}

pub(crate) enum Answer {
    H1(AnswerHead),
    /// From HTTP/2, or our own.
    Fields {
        head: response::Parts,
        has_body: bool,
    },
}

/// The next stretch of a body.
#[derive(Default)]
pub(crate) struct Part {
    pub data: Bytes,
    pub is_last: bool,
    pub trailers: Option<HeaderMap>,
}

/// The peer can no longer be written to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gone;

/// What a peer did instead of sending a whole message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("closed the connection")]
    Closed,
    #[error("reset the connection")]
    Reset,
    #[error("sent {0}")]
    Head(#[from] HeadError),
    #[error("sent {0}")]
    Body(#[from] BodyError),
    #[error("{0}")]
    Tls(String),
    /// HTTP/2's proof that no work was done.
    #[error("turned the request away")]
    NotStarted { is_going_away: bool },
    #[error("reset the stream with {0:?}")]
    StreamReset(h2::Reason),
    #[error("sent malformed HTTP/2, or a head over max_head_bytes")]
    BrokeHttp2,
}

impl Request {
    #[inline]
    pub fn is(&self, method: &Method) -> bool {
        match self {
            Self::H1(head) => head.is(method.as_str()),
            Self::H2 { head, .. } => head.method == method,
        }
    }

    #[inline]
    pub fn has_body(&self) -> bool {
        match self {
            Self::H1(head) => head.framing != Framing::Length(0),
            Self::H2 { has_body, .. } => *has_body,
        }
    }

    /// Whether sending this twice is known to do no more work than sending it once.
    #[inline]
    pub fn is_safe_to_resend(&self) -> bool {
        (self.is(&Method::GET) || self.is(&Method::HEAD)) && !self.has_body()
    }

    /// Whether its connection is to carry another exchange. A stream's always is.
    #[inline]
    pub fn persists(&self) -> bool {
        !matches!(self, Self::H1(head) if !head.persists)
    }

    /// Whether it authenticates its connection, which nobody else may then use.
    #[inline]
    pub fn binds_connection(&self) -> bool {
        matches!(self, Self::H1(head) if head.binds_connection)
    }

    #[inline]
    pub fn expects_continue(&self) -> bool {
        match self {
            Self::H1(head) => head.expects_continue && self.has_body(),
            Self::H2 { head, has_body } => {
                *has_body && head.headers.contains_key(http::header::EXPECT)
            }
        }
    }

    #[inline]
    pub fn is_grpc(&self) -> bool {
        matches!(self, Self::H2 { head, .. } if grpc::is_grpc(&head.headers))
    }
}

impl RequestView for Request {
    #[inline]
    fn method(&self) -> &str {
        match self {
            Self::H1(head) => head.method(),
            Self::H2 { head, .. } => head.method.as_str(),
        }
    }

    #[inline]
    fn path(&self) -> &str {
        match self {
            Self::H1(head) => head.path(),
            Self::H2 { head, .. } => head.uri.path(),
        }
    }

    fn has_header(&self, name: &str, value: &str) -> bool {
        match self {
            Self::H1(head) => head.has_header(name, value),
            Self::H2 { head, .. } => {
                let is_host = name == "host"
                    && head.uri.authority().is_some_and(|host| host.as_str() == value);
                is_host || head.headers.get_all(name).iter().any(|found| found == value)
            }
        }
    }
}

impl Answer {
    #[inline]
    pub fn status(&self) -> u16 {
        match self {
            Self::H1(head) => head.status,
            Self::Fields { head, .. } => head.status.as_u16(),
        }
    }

    /// Whether another answer follows this one.
    #[inline]
    pub fn is_interim(&self) -> bool {
        self.status() < 200 && !self.opens_tunnel()
    }

    #[inline]
    pub fn opens_tunnel(&self) -> bool {
        matches!(self, Self::H1(head) if head.opens_tunnel)
    }

    #[inline]
    pub fn has_body(&self) -> bool {
        match self {
            Self::H1(head) => head.framing != Framing::Length(0),
            Self::Fields { has_body, .. } => *has_body,
        }
    }

    /// Whether the body's length is unknown, so that latency ends at its first byte.
    #[inline]
    pub fn is_stream(&self) -> bool {
        match self {
            Self::H1(head) => !matches!(head.framing, Framing::Length(_)),
            Self::Fields { head, has_body } => {
                *has_body && !head.headers.contains_key(http::header::CONTENT_LENGTH)
            }
        }
    }

    /// Whether the upstream's connection can carry another exchange after this one.
    #[inline]
    pub fn persists(&self) -> bool {
        !matches!(self, Self::H1(head) if !head.persists)
    }

    pub fn add_field(&mut self, name: &'static str, value: &str) {
        match self {
            Self::H1(head) => head.add_field(name, value),
            Self::Fields { head, .. } => append(&mut head.headers, name, value),
        }
    }

    /// A gRPC call's result, if the head already settles it.
    pub fn grpc_code(&self) -> Option<GrpcCode> {
        let stated = match self {
            Self::Fields { head, has_body: false } => grpc::code(&head.headers),
            _ => None,
        };
        stated.or((self.status() != 200).then(|| GrpcCode::from_http_status(self.status())))
    }
}

fn append(fields: &mut HeaderMap, name: &'static str, value: &str) {
    // A map that is already at its limit goes without.
    let _ = value.try_into().map(|value| fields.try_append(name, value));
}

impl From<&std::io::Error> for ReadError {
    fn from(error: &std::io::Error) -> Self {
        let closed = matches!(
            error.kind(),
            std::io::ErrorKind::BrokenPipe | std::io::ErrorKind::UnexpectedEof
        );
        crate::transport::blame(error)
            .map_or(if closed { Self::Closed } else { Self::Reset }, Self::Tls)
    }
}
