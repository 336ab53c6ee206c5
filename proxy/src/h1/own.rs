//! Answers that Brownout writes itself.

use std::fmt::Display;

use brownout_policy::fault::ErrorAnswer;

use super::HeadError;

#[derive(Debug)]
pub(crate) struct OwnAnswer {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl OwnAnswer {
    /// A refusal or a failure, with its cause as the body.
    pub fn explaining(status: u16, cause: impl Display) -> Self {
        let headers = vec![("content-type".into(), "text/plain; charset=utf-8".into())];
        Self { status, headers, body: format!("brownout: {cause}\n") }
    }

    pub fn refusing(error: HeadError) -> Self {
        let status = match error {
            HeadError::Malformed(_) => 400,
            HeadError::TooLarge => 431,
            HeadError::UnknownCoding => 501,
            HeadError::Version => 505,
        };
        Self::explaining(status, format_args!("the request has {error}"))
    }

    /// What an `error` fault answers.
    pub fn injecting(error: &ErrorAnswer) -> Self {
        let mut answer = Self::explaining(error.status, "injected error");
        answer.headers.retain(|(name, _)| error.headers.iter().all(|(given, _)| given != name));
        answer.headers.extend(error.headers.iter().cloned());
        if let Some(wait) = error.retry_after {
            answer.headers.push(("retry-after".into(), wait.as_secs_f64().ceil().to_string()));
        }
        if let Some(body) = &error.body {
            answer.body.clone_from(body);
        }
        answer
    }

    pub fn to_http_1(&self, with_body: bool, persists: bool) -> Vec<u8> {
        let reason = http::StatusCode::from_u16(self.status)
            .ok()
            .and_then(|status| status.canonical_reason());
        let mut bytes =
            format!("HTTP/1.1 {} {}\r\n", self.status, reason.unwrap_or("Error")).into_bytes();
        for (name, value) in &self.headers {
            write_field(&mut bytes, name.as_bytes(), value.as_bytes());
        }
        write_field(&mut bytes, b"content-length", self.body.len().to_string().as_bytes());
        write_field(&mut bytes, b"connection", if persists { b"keep-alive" } else { b"close" });
        bytes.extend(b"\r\n");
        if with_body {
            bytes.extend(self.body.as_bytes());
        }
        bytes
    }
}

pub(crate) fn write_field(head: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for part in [name, b": ", value, b"\r\n"] {
        head.extend_from_slice(part);
    }
}
