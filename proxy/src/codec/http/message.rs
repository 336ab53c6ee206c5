//! Requests, responses and bodies, whichever version of HTTP carries them.

use brownout_policy::GrpcCode;
use brownout_policy::fault::RequestView;
use bytes::Bytes;
use http::{HeaderMap, Method, request, response};

use super::head::{Framing, RequestHead, ResponseHead};
use crate::codec::http::grpc;

#[derive(Clone)]
pub(crate) enum Request {
    H1(RequestHead),
    H2 { head: Box<request::Parts>, has_body: bool },
}

pub(crate) enum Response {
    H1(ResponseHead),
    /// A response from an HTTP/2 upstream, or one that Brownout wrote itself.
    Fields {
        head: response::Parts,
        has_body: bool,
    },
}

/// The next part of a body, without its framing.
#[derive(Default)]
pub(crate) struct BodyChunk {
    pub data: Bytes,
    pub is_last: bool,
    pub trailers: Option<HeaderMap>,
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

    /// Whether the connection stays open for another exchange. An HTTP/2 connection always does.
    #[inline]
    pub fn persists(&self) -> bool {
        !matches!(self, Self::H1(head) if !head.persists)
    }

    /// Whether the request authenticates its upstream connection, which no other client may then
    /// use.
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

impl Response {
    #[inline]
    pub fn status(&self) -> u16 {
        match self {
            Self::H1(head) => head.status,
            Self::Fields { head, .. } => head.status.as_u16(),
        }
    }

    /// Whether another response follows this one.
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
            Self::Fields { head, .. } => append_field(&mut head.headers, name, value),
        }
    }

    /// A gRPC call's result, if the head already settles it.
    pub fn grpc_code(&self) -> Option<GrpcCode> {
        let in_fields = match self {
            Self::Fields { head, has_body: false } => grpc::code(&head.headers),
            _ => None,
        };
        grpc::code_of_head(self.status(), in_fields)
    }
}

pub(super) fn append_field(fields: &mut HeaderMap, name: &'static str, value: &str) {
    // The field is left out if the map is already at its size limit.
    if let Ok(value) = value.try_into() {
        let _ = fields.try_append(name, value);
    }
}
