//! gRPC status codes.

use crate::file::{Node, Problem};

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
        number.filter(|number| usize::from(*number) < NAMES.len()).map_or(Self::UNKNOWN, Self)
    }

    /// What a client makes of an answer that has no `grpc-status`.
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

    /// By name or by number.
    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        if node.text().is_ok_and(|text| text.starts_with(char::is_alphabetic)) {
            let codes: Vec<_> =
                NAMES.into_iter().zip((0..).map(Self)).chain([("canceled", Self(1))]).collect();
            return node.choice(&codes);
        }
        node.integer(0..=NAMES.len() as u64 - 1).map(Self)
    }
}
