//! Requests, responses and bodies, whichever version of HTTP carries them.

use brownout_policy::GrpcCode;
use brownout_policy::fault::RequestView;
use bytes::Bytes;
use http::HeaderValue;
use http::{HeaderMap, Method, request, response};
use itertools::Either;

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

    /// The path and the query.
    pub fn target(&self) -> &[u8] {
        match self {
            Self::H1(head) => head.target(),
            Self::H2 { head, .. } => {
                head.uri.path_and_query().map_or("", |target| target.as_str()).as_bytes()
            }
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        match self {
            Self::H1(head) => Either::Left(head.fields()),
            Self::H2 { head, .. } => Either::Right(
                head.headers.iter().map(|(name, value)| (name.as_ref(), value.as_bytes())),
            ),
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

    fn header_values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        match self {
            Self::H1(head) => Either::Left(head.header_values(name)),
            Self::H2 { head, .. } => {
                let authority = head.uri.authority().filter(|_| name == "host");
                let values = head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
                Either::Right(
                    authority.map(|host| host.as_str().as_bytes()).into_iter().chain(values),
                )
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
