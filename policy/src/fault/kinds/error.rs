//! `error`: Brownout responds with an error, and the upstream never sees the request.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GrpcCode;
use crate::command::ErrorCode;
use crate::fault::definition::{Behavior, HitSelection, Impact, KindDefinition, KindProperties};
use crate::file::{
    FramedHeaders, HeaderTable, HeaderValue, Integer, KeyError, OptionalWrapper, Seconds,
    ValidatingNewtype, Value, text_schema, wrapper,
};
use crate::measure::SuccessRules;
use crate::policy_file::Bounds;
use crate::protocol::Protocol;

const MAX_BODY_BYTES: usize = 64 << 10;
const DEFAULT_STATUS: u16 = 503;

/// The response that Brownout gives in the upstream's place. This fault holds no bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ErrorResponse {
    pub status: u16,
    /// The code for a gRPC call. `None` stands for `unavailable`.
    pub grpc_code: Option<GrpcCode>,
    /// The number or the name of a database's or a broker's error.
    pub code: Option<String>,
    pub retry_after: Option<Duration>,
    pub body: Option<String>,
    /// Names are in lower case, and values hold no line break.
    pub headers: Vec<(String, String)>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::fault) struct RawErrorAnswer {
    /// The HTTP status
    status: Option<Integer<u16, 400, 599>>,
    /// The gRPC code, by name or number
    grpc_code: Option<GrpcCode>,
    /// The number or the name of a database's or a broker's error
    code: Option<ErrorCode>,
    /// Sets Retry-After
    retry_after: Option<Seconds>,
    /// The body, or a database's message
    body: Option<ErrorBody>,
    /// Headers to add
    headers: Option<FramedHeaders<HeaderValue>>,
}

wrapper! {
    #[derive(Serialize)]
    struct ErrorBody(String), text_schema(), parse_body
}

fn parse_body(value: &Value) -> Result<String, String> {
    let body = value.verbatim()?;
    if body.len() > MAX_BODY_BYTES {
        return Err(format!("the limit is {} KiB", MAX_BODY_BYTES >> 10));
    }
    Ok(body.into())
}

impl KindDefinition for ErrorResponse {
    type Raw = RawErrorAnswer;

    const PROPERTIES: KindProperties = KindProperties {
        aliases: &["errors"],
        works_on: Protocol::has_requests,
        ..KindProperties::new(
            "error",
            "answered by Brownout; the upstream never sees it",
            2,
            HitSelection::Exclusive,
        )
    };

    fn from_raw(raw: RawErrorAnswer) -> Result<Self, KeyError> {
        if raw.grpc_code == Some(GrpcCode::OK) {
            return Err(KeyError::at("grpc_code", "code 0 is OK, which is not an error"));
        }
        let headers = raw.headers.map(|headers| headers.0.into_inner()).unwrap_or_default();
        if raw.retry_after.is_some() && headers.iter().any(|(name, _)| name == "retry-after") {
            let message = "`headers` sets Retry-After as well; keep one of the two";
            return Err(KeyError::at("retry_after", message));
        }
        Ok(Self {
            status: raw.status.inner_or(DEFAULT_STATUS),
            grpc_code: raw.grpc_code,
            code: raw.code.inner(),
            retry_after: raw.retry_after.inner(),
            body: raw.body.inner(),
            headers,
        })
    }

    fn to_raw(&self) -> RawErrorAnswer {
        RawErrorAnswer {
            status: Some(Integer(self.status)),
            grpc_code: self.grpc_code,
            code: self.code.clone().map(ErrorCode),
            retry_after: self.retry_after.map(Seconds),
            body: self.body.clone().map(ErrorBody),
            headers: Some(FramedHeaders(HeaderTable::from_pairs(&self.headers))),
        }
    }
}

impl Behavior for ErrorResponse {
    fn impact(&self, successes: &SuccessRules) -> Impact {
        let is_success = match &self.code {
            Some(code) => successes.accept_error(code.as_bytes()),
            None => successes.accept(self.status, self.grpc_code),
        };
        if is_success { Impact::CountsAsSuccess } else { Impact::Fails }
    }

    fn describe(&self) -> Option<String> {
        match (self.grpc_code, &self.code) {
            (Some(code), _) => Some(code.name().into()),
            (None, Some(code)) => Some(code.clone()),
            // The default is left out, because a gRPC call would get UNAVAILABLE instead.
            (None, None) if self.status == DEFAULT_STATUS => None,
            (None, None) => Some(self.status.to_string()),
        }
    }

    fn admit(&self, protocol: Protocol, _: &Bounds) -> Result<(), String> {
        let name = protocol.name();
        if self.grpc_code.is_some() && !protocol.is_http_2() {
            let advice = if protocol.is_http() {
                "set protocol = \"grpc\" on the proxy, or use `status`"
            } else {
                "use `code`"
            };
            return Err(format!("grpc_code has no meaning on {name}; {advice}"));
        }
        if !protocol.is_http()
            && let Some(key) = self.first_http_only_key()
        {
            return Err(format!(
                "`{key}` has no meaning on {name}; an error there has a `code` and a `body`"
            ));
        }
        let Some(code) = &self.code else { return Ok(()) };
        if protocol.is_http() {
            let databases = Protocol::names_where(Protocol::has_commands);
            return Err(format!("`code` is for {databases}; use `status` or `grpc_code`"));
        }
        protocol.check_error_code(code)
    }
}

impl ErrorResponse {
    fn first_http_only_key(&self) -> Option<&'static str> {
        if self.status != DEFAULT_STATUS {
            Some("status")
        } else if self.retry_after.is_some() {
            Some("retry_after")
        } else if !self.headers.is_empty() {
            Some("headers")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn each_protocol_takes_only_its_own_form_of_error() {
        assert_eq!(describe("kind = 'errors', status = 429, headers.a = 1").unwrap(), "error 429");
        assert_eq!(admit("kind = 'error', code = 40001", "postgres"), Ok(()));
        assert_eq!(
            admit("kind = 'error', code = 6, match.command = 'offsetcommit'", "kafka"),
            Ok(())
        );
        assert_eq!(admit("kind = 'error', code = 'WriteConflict'", "mongodb"), Ok(()));
        for (keys, protocol, words) in [
            ("code = 'BUSY'", "postgres", "not the SQLSTATE"),
            ("code = 'BUSY'", "http", "is for redis, postgres, mysql"),
            ("code = 2006", "mysql", "no server sends"),
            ("code = 40001", "mysql", "such as 1213"),
            ("code = 200", "amqp", "404 (NOT_FOUND)"),
            ("code = 'NOT_LEADER'", "kafka", "`NOT_LEADER_OR_FOLLOWER`"),
            ("code = 'WriteConflit'", "mongodb", "`WriteConflict`"),
            ("match.command = 'publish'", "amqp", "basic.publish"),
            ("match.command = 'Produse'", "kafka", "`Produce`"),
            ("match.command = 'REPLACE'", "postgres", "no statement starts"),
            ("status = 500", "redis", "`status` has no meaning"),
            ("grpc_code = 14", "http", "grpc_code has no meaning"),
        ] {
            let refusal = admit(&format!("kind = 'error', {keys}"), protocol).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
