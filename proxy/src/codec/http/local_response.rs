//! Responses that Brownout writes itself.

use std::fmt::Display;

use brownout_policy::GrpcCode;
use brownout_policy::fault::ErrorResponse;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, response};

use super::error::HeadError;
use super::grpc;
use super::message::{Response, append_field};

const GRPC_RETRY_PUSHBACK: &str = "grpc-retry-pushback-ms";
/// A body that is not valid as JSON, XML, UTF-8, gzip or protobuf.
const CORRUPT_BODY: &[u8] =
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0<{\"brownout\": malformed";

pub(crate) struct LocalResponse {
    head: response::Parts,
    body: Bytes,
    trailers: Option<HeaderMap>,
}

impl LocalResponse {
    /// A response for a refusal or a failure, with the cause as its body or gRPC message.
    pub fn with_explanation(status: u16, cause: impl Display, is_grpc: bool) -> Self {
        let text = format!("brownout: {cause}\n");
        if is_grpc {
            Self::grpc(GrpcCode::from_http_status(status), &text)
        } else {
            Self::plain(status, text)
        }
    }

    pub fn for_bad_request(error: HeadError) -> Self {
        let status = match error {
            HeadError::Malformed(_) => 400,
            HeadError::TooLarge => 431,
            HeadError::UnknownCoding | HeadError::UnsupportedConnect => 501,
            HeadError::Version => 505,
        };
        Self::with_explanation(status, format_args!("the request has {error}"), false)
    }

    /// A trailers-only gRPC response.
    pub fn grpc(code: GrpcCode, message: &str) -> Self {
        let (mut head, ()) = http::Response::new(()).into_parts();
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        head.headers.extend(grpc::status_fields(code, message));
        Self { head, body: Bytes::new(), trailers: None }
    }

    /// The response of an `error` fault.
    pub fn for_injected_error(error: &ErrorResponse, is_grpc: bool) -> Self {
        let text = error.body.clone().unwrap_or_else(|| "brownout: injected error\n".into());
        let mut response = if is_grpc {
            Self::grpc(error.grpc_code.unwrap_or(GrpcCode::UNAVAILABLE), &text)
        } else {
            Self::plain(error.status, text)
        };
        let headers = &mut response.head.headers;
        match error.retry_after {
            Some(wait) if is_grpc => {
                _ = headers.insert(GRPC_RETRY_PUSHBACK, (wait.as_millis() as u64).into())
            }
            Some(wait) => {
                _ = headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into())
            }
            None => {}
        }
        for (name, value) in &error.headers {
            if is_grpc && name == "content-type" {
                continue;
            }
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.try_into()) {
                headers.insert(name, value);
            }
        }
        response
    }

    /// The response of a `malformed` fault: the upstream's own head, with a body that no parser
    /// accepts.
    pub fn with_corrupt_body(mut head: response::Parts, is_grpc: bool) -> Self {
        head.headers.remove(http::header::TRAILER);
        if is_grpc {
            head.headers.remove(CONTENT_LENGTH);
            return Self {
                head,
                body: grpc::frame(CORRUPT_BODY),
                trailers: Some(grpc::status_fields(GrpcCode::OK, "")),
            };
        }
        head.headers.insert(CONTENT_LENGTH, CORRUPT_BODY.len().into());
        Self { head, body: Bytes::from_static(CORRUPT_BODY), trailers: None }
    }

    /// A 200 that the upstream once sent.
    pub fn replayed(fields: HeaderMap, body: Bytes) -> Self {
        let (mut head, ()) = http::Response::new(()).into_parts();
        head.headers = fields;
        let _ = head.headers.try_insert(CONTENT_LENGTH, body.len().into());
        Self { head, body, trailers: None }
    }

    pub fn add_field(&mut self, name: &'static str, value: &str) {
        append_field(&mut self.head.headers, name, value);
    }

    /// The status and, for gRPC, the code.
    pub fn result(&self) -> (u16, Option<GrpcCode>) {
        (
            self.head.status.as_u16(),
            grpc::code(self.trailers.as_ref().unwrap_or(&self.head.headers)),
        )
    }

    /// How long the response tells the client to wait. It is 0 if there is no such field, or it
    /// holds a date.
    pub fn retry_after_ms(&self) -> u32 {
        let number = |name| self.head.headers.get(name)?.to_str().ok()?.parse::<u32>().ok();
        if let Some(milliseconds) = number(GRPC_RETRY_PUSHBACK) {
            return milliseconds;
        }
        number(RETRY_AFTER.as_str()).unwrap_or(0).saturating_mul(1000)
    }

    /// Returns the head, the body and the trailers. A response to HEAD keeps its length but has no
    /// body.
    pub fn into_parts(self, is_head: bool) -> (Response, Bytes, Option<HeaderMap>) {
        let body = if is_head { Bytes::new() } else { self.body };
        (Response::Fields { head: self.head, has_body: !body.is_empty() }, body, self.trailers)
    }

    fn plain(status: u16, text: String) -> Self {
        let (mut head, ()) = http::Response::new(()).into_parts();
        head.status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        head.headers.insert(CONTENT_LENGTH, text.len().into());
        Self { head, body: text.into(), trailers: None }
    }
}
