//! The ways in which an HTTP exchange can come out.

use std::fmt::Display;

use brownout_policy::measure::Failure;
use brownout_policy::{GrpcCode, Moment};
use h2::Reason;

use crate::codec::http::error::ReadError;
use crate::codec::http::local_response::LocalResponse;
use crate::relay::proxy::Proxy;
use crate::transport::http1::Http1Connection;

/// The upstream's whole response has reached the client.
#[derive(Clone, Copy)]
pub(super) struct Delivered {
    pub opens_tunnel: bool,
    pub client_persists: bool,
    pub upstream_persists: bool,
}

/// What the client gets in place of the upstream's whole response, and why.
pub(super) enum Abort {
    Respond(Box<LocalResponse>, Failure),
    Disconnect(Disconnect, Failure),
    /// The upstream's head is malformed or unfinished, and a captured client gets it as it is.
    PassAsBytes,
}

/// How the client is cut off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disconnect {
    /// RST on HTTP/1, a reset of the stream on HTTP/2, and `UNAVAILABLE` on gRPC.
    Reset,
    /// As `Reset`, but FIN on HTTP/1 if the framing shows that the response is short.
    Close,
    /// The upstream reset its stream, and an HTTP/2 client gets the same reason.
    ResetStream(Reason),
    /// The client's whole connection is reset, in any version.
    ResetConnection,
}

/// How an HTTP/2 client learns that its stream is cut off.
pub(super) enum StreamEnd {
    Reset(Reason),
    GrpcStatus(GrpcCode, &'static str),
}

/// What becomes of an HTTP/1 client's connection. For an HTTP/2 stream, `Reset` says that it was cancelled.
pub(super) enum NextStep {
    ReadRequest {
        idle_since: Moment,
    },
    Close,
    Reset,
    /// The rest passes as bytes, to and from this upstream connection.
    Tunnel(Box<Http1Connection>),
}

impl Abort {
    pub const CLIENT_LEFT: Self = Self::Disconnect(Disconnect::Reset, Failure::Abandoned);
    pub const CUT_BY_FAULT: Self = Self::Disconnect(Disconnect::Reset, Failure::Fault);

    pub fn respond(response: LocalResponse, cause: Failure) -> Self {
        Self::Respond(Box::new(response), cause)
    }

    /// `what_it_did` reads as words that follow "the upstream".
    pub fn bad_gateway(
        proxy: &Proxy,
        is_grpc: bool,
        what_it_did: &dyn Display,
        cause: Failure,
    ) -> Self {
        let explanation = format!("the upstream {what_it_did}");
        if cause != Failure::Abandoned {
            proxy.meters.report_problem(&explanation);
        }
        // A captured client does not know of a proxy, so it gets what the upstream gave: no response.
        if proxy.policy().is_captured {
            return Self::Disconnect(Disconnect::Reset, cause);
        }
        Self::respond(LocalResponse::with_explanation(502, explanation, is_grpc), cause)
    }

    /// Passes on to an HTTP/2 client that the upstream refused or reset its stream before any head.
    pub fn mirroring_reset(error: &ReadError) -> Option<Self> {
        let reason = match error {
            ReadError::NotStarted { .. } => Reason::REFUSED_STREAM,
            ReadError::StreamReset(reason) => *reason,
            _ => return None,
        };
        Some(Self::Disconnect(Disconnect::ResetStream(reason), Failure::Cut))
    }

    pub fn cause(&self) -> Failure {
        match self {
            Self::Respond(_, cause) | Self::Disconnect(_, cause) => *cause,
            Self::PassAsBytes => Failure::Cut,
        }
    }
}

impl Disconnect {
    pub fn for_stream(self, is_grpc: bool, cause: Failure) -> StreamEnd {
        match (self, cause) {
            (Self::ResetStream(reason), _) => StreamEnd::Reset(reason),
            _ if !is_grpc => StreamEnd::Reset(Reason::INTERNAL_ERROR),
            (_, Failure::Fault) => {
                StreamEnd::GrpcStatus(GrpcCode::UNAVAILABLE, "brownout: injected cut")
            }
            _ => StreamEnd::GrpcStatus(GrpcCode::UNAVAILABLE, "brownout: the upstream broke off"),
        }
    }

    /// Passes on what the upstream did in the middle of its response.
    pub fn mirroring(error: &ReadError) -> Self {
        match error {
            ReadError::Closed => Self::Close,
            // With NO_ERROR a short response could pass for a whole one.
            ReadError::StreamReset(reason) if *reason != Reason::NO_ERROR => {
                Self::ResetStream(*reason)
            }
            _ => Self::Reset,
        }
    }
}
