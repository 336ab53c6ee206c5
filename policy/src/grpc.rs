//! gRPC status codes.

use schemars::json_schema;
use serde::{Serialize, Serializer};

use crate::file::{Value, impl_file_value, match_keyword};

const NAMES: [&str; 17] = [
    "ok",
    "cancelled",
    "unknown",
    "invalid_argument",
    "deadline_exceeded",
    "not_found",
    "already_exists",
    "permission_denied",
    "resource_exhausted",
    "failed_precondition",
    "aborted",
    "out_of_range",
    "unimplemented",
    "internal",
    "unavailable",
    "data_loss",
    "unauthenticated",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GrpcCode(u8);

impl GrpcCode {
    pub const OK: Self = Self(0);
    pub const UNKNOWN: Self = Self(2);
    pub const DEADLINE_EXCEEDED: Self = Self(4);
    pub const UNAVAILABLE: Self = Self(14);

    /// Reads a `grpc-status` field.
    pub fn from_field(value: &[u8]) -> Self {
        let number = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
        number.and_then(Self::from_number).unwrap_or(Self::UNKNOWN)
    }

    /// The code that a client assumes for a response that has no `grpc-status`.
    pub fn from_http_status(status: u16) -> Self {
        match status {
            400 => Self(13),
            401 => Self(16),
            403 => Self(7),
            404 => Self(12),
            429 | 502..=504 => Self::UNAVAILABLE,
            _ => Self::UNKNOWN,
        }
    }

    pub(crate) fn from_number(number: u8) -> Option<Self> {
        (usize::from(number) < NAMES.len()).then_some(Self(number))
    }

    pub fn number(self) -> u8 {
        self.0
    }

    pub fn name(self) -> &'static str {
        NAMES[usize::from(self.0)]
    }

    /// Reads a code's name or its number.
    fn parse(value: &Value) -> Result<Self, String> {
        if !value.is_word() {
            return value.integer(0..=NAMES.len() as u64 - 1).map(Self);
        }
        let codes = NAMES.into_iter().zip((0..).map(Self));
        match_keyword(value.text()?, codes.chain([("canceled", Self(1))]))
    }
}

impl_file_value!(GrpcCode, json_schema!({ "type": ["string", "integer"] }), GrpcCode::parse);

impl Serialize for GrpcCode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
