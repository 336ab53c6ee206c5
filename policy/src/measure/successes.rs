//! Which responses count as successes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GrpcCode;
use crate::command::ErrorCode;
use crate::file::{Integer, List, ValidatingNewtype, sorted_set};

/// Redis and Kafka send these in their ordinary work, to tell a client what to do next.
const ROUTINE_ERRORS: [&[u8]; 6] = [
    b"MOVED",
    b"ASK",
    b"NOSCRIPT",
    b"MEMBER_ID_REQUIRED",
    b"REBALANCE_IN_PROGRESS",
    b"CONCURRENT_TRANSACTIONS",
];

/// Which answers are successes: by default every status but 429 and 5xx, and gRPC's OK. Listed
/// ones are added to those, except that a list with a 2xx status is the whole list of statuses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SuccessRules {
    statuses: Vec<u16>,
    grpc_codes: Vec<GrpcCode>,
    errors: Vec<String>,
}

/// What a shard needs to judge one request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SuccessCriteria {
    pub slow_after: Option<Duration>,
    pub successes: SuccessRules,
}

impl SuccessRules {
    /// A gRPC call is judged by its code alone.
    #[inline]
    pub fn accept(&self, status: u16, grpc_code: Option<GrpcCode>) -> bool {
        let is_whole_list = || self.statuses.iter().any(|listed| listed / 100 == 2);
        match grpc_code {
            Some(code) => code == GrpcCode::OK || self.grpc_codes.contains(&code),
            None => {
                self.statuses.contains(&status)
                    || (status < 500 && status != 429 && !is_whole_list())
            }
        }
    }

    /// Whether this is a 4xx that nobody listed as expected. It is no failure, since the service is
    /// up, but it does not show that the service works.
    pub fn is_refusal(&self, status: u16) -> bool {
        status >= 400 && self.accept(status, None) && !self.statuses.contains(&status)
    }

    /// A database's error is a failure, unless it is listed or only redirects the client.
    pub fn accept_error(&self, code: &[u8]) -> bool {
        let is_class = |listed: &str| {
            listed.len() == 2 && code.len() == 5 && code.starts_with(listed.as_bytes())
        };
        let is_listed =
            |listed: &String| listed.as_bytes().eq_ignore_ascii_case(code) || is_class(listed);
        ROUTINE_ERRORS.contains(&code) || self.errors.iter().any(is_listed)
    }

    /// As [`Self::accept_error`], for an error that has a number as well as a name.
    pub fn accept_numbered_error(&self, number: i32, name: &[u8]) -> bool {
        self.accept_error(name) || self.errors.iter().any(|listed| listed.parse() == Ok(number))
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(super) struct RawSuccesses {
    /// HTTP statuses that are successes
    ok_statuses: List<Integer<u16, 100, 599>, 500>,
    /// gRPC codes that are successes
    ok_grpc_codes: List<GrpcCode, 500>,
    /// A database's errors that are successes
    ok_errors: List<ErrorCode, 500>,
}

impl From<RawSuccesses> for SuccessRules {
    fn from(raw: RawSuccesses) -> Self {
        Self {
            statuses: sorted_set(raw.ok_statuses.into_inner()),
            grpc_codes: sorted_set(raw.ok_grpc_codes.0),
            errors: sorted_set(raw.ok_errors.into_inner()),
        }
    }
}

impl From<&SuccessRules> for RawSuccesses {
    fn from(successes: &SuccessRules) -> Self {
        Self {
            ok_statuses: successes.statuses.iter().copied().map(Integer).collect(),
            ok_grpc_codes: List(successes.grpc_codes.clone()),
            ok_errors: successes.errors.iter().cloned().map(ErrorCode).collect(),
        }
    }
}
