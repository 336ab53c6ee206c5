//! The parameters of `error`.

use std::time::Duration;

use serde_json::{Value, json};

use super::pairs_to_json;
use crate::file::{Node, Problem, Table, Unit};
use crate::{GrpcCode, show_duration};

const MAX_BODY_BYTES: usize = 64 << 10;
const DEFAULT_STATUS: u16 = 503;

/// The answer that Brownout gives in the upstream's place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ErrorAnswer {
    pub status: u16,
    /// For a gRPC call. `None` stands for `unavailable`.
    pub grpc_code: Option<GrpcCode>,
    /// For a database: a SQLSTATE, or the first word of a Redis error.
    pub code: Option<String>,
    pub retry_after: Option<Duration>,
    pub body: Option<String>,
    /// Names are in lower case, and values hold no line break.
    pub headers: Vec<(String, String)>,
}

impl ErrorAnswer {
    pub(super) const KEYS: &[&str] =
        &["status", "grpc_code", "code", "retry_after", "body", "headers"];

    /// The first key given that only HTTP has a place for.
    pub(crate) fn http_key(&self) -> Option<&'static str> {
        [
            ("status", self.status != DEFAULT_STATUS),
            ("retry_after", self.retry_after.is_some()),
            ("headers", !self.headers.is_empty()),
        ]
        .into_iter()
        .find_map(|(key, is_given)| is_given.then_some(key))
    }

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        let body = table.optional("body", Node::verbatim)?;
        if body.is_some_and(|body| body.len() > MAX_BODY_BYTES) {
            return Err(table.problem("body", format!("the limit is {} KiB", MAX_BODY_BYTES >> 10)));
        }
        let answer = Self {
            status: table
                .optional("status", |node| node.integer(400..=599))?
                .unwrap_or(DEFAULT_STATUS),
            grpc_code: table.optional("grpc_code", GrpcCode::read)?,
            code: table.optional("code", crate::command::read_error_code)?,
            retry_after: table.optional("retry_after", |node| node.duration(Unit::Seconds))?,
            body: body.map(str::to_owned),
            headers: table
                .optional("headers", |node| node.own_headers(Node::header_value))?
                .unwrap_or_default(),
        };
        if answer.grpc_code == Some(GrpcCode::OK) {
            return Err(table.problem("grpc_code", "code 0 is OK, which is not an error"));
        }
        if answer.retry_after.is_some()
            && answer.headers.iter().any(|(name, _)| name == "retry-after")
        {
            return Err(table.problem(
                "retry_after",
                "`headers` sets Retry-After as well; keep one of the two",
            ));
        }
        Ok(answer)
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "status": self.status,
            "code": self.code,
        "grpc_code": self.grpc_code.map(GrpcCode::name),
            "retry_after": self.retry_after.map(show_duration),
            "body": self.body,
            "headers": pairs_to_json(&self.headers, |value| json!(value)),
        })
    }
}
