//! The ways in which reading an HTTP message can fail.

/// The most fields in one head, or in one set of trailers.
pub(crate) const MAX_FIELDS: usize = 512;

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
    /// The HTTP/2 server says that it did not start the request, so sending it again is safe.
    #[error("turned the request away")]
    NotStarted { is_going_away: bool },
    #[error("reset the stream with {0:?}")]
    StreamReset(h2::Reason),
    #[error("sent malformed HTTP/2, or a head over max_head_bytes")]
    Http2Violation,
}

impl ReadError {
    /// Servers retire connections all the time, so only the client's retry counts as a request.
    pub fn is_routine_refusal(&self) -> bool {
        matches!(self, Self::NotStarted { is_going_away: true })
    }
}

/// Why a request's or a response's head cannot be forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeadError {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("a head over max_head_bytes, or with more than {MAX_FIELDS} fields")]
    TooLarge,
    #[error("an unknown transfer coding")]
    UnknownCoding,
    #[error("a version other than HTTP/1.0 or HTTP/1.1")]
    Version,
    #[error("the method CONNECT, which is carried only from HTTP/1 to HTTP/1")]
    UnsupportedConnect,
}

impl From<httparse::Error> for HeadError {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooLarge,
            httparse::Error::Version => Self::Version,
            httparse::Error::HeaderName => Self::Malformed("a bad header name"),
            httparse::Error::HeaderValue => Self::Malformed("a bad header value"),
            _ => Self::Malformed("a bad first line or line end"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct BodyError(pub &'static str);
