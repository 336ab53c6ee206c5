//! The menu itself: each kind's name, price, keys and protocols.

use super::{ErrorAnswer, Latency, Slice, Throttle};
use crate::owner::Protocol;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Latency,
    Throttle,
    Slice,
    Error,
    Drop,
    Truncate,
    Malformed,
    DropAnswer,
    Duplicate,
    Restart,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Latency,
        Self::Throttle,
        Self::Slice,
        Self::Error,
        Self::Drop,
        Self::Truncate,
        Self::Malformed,
        Self::DropAnswer,
        Self::Duplicate,
        Self::Restart,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Latency => "latency",
            Self::Throttle => "throttle",
            Self::Slice => "slice",
            Self::Error => "error",
            Self::Drop => "drop",
            Self::Truncate => "truncate",
            Self::Malformed => "malformed",
            Self::DropAnswer => "drop_answer",
            Self::Duplicate => "duplicate",
            Self::Restart => "restart",
        }
    }

    /// Tokens for each started minute.
    #[inline]
    pub fn price(self) -> u64 {
        match self {
            Self::Latency | Self::Throttle | Self::Slice => 1,
            Self::Error | Self::Drop | Self::Truncate | Self::Malformed => 2,
            Self::DropAnswer | Self::Duplicate | Self::Restart => 3,
        }
    }

    /// Whether this kind takes part in the one draw, and the bound, of the kinds priced 2 or 3.
    #[inline]
    pub fn breaks(self) -> bool {
        self.price() >= 2 && self != Self::Restart
    }

    pub fn works_on(self, protocol: Protocol) -> bool {
        match self {
            Self::Error => protocol.has_requests(),
            Self::Malformed | Self::Duplicate => protocol.is_http(),
            _ => true,
        }
    }

    /// The keys that only this kind takes.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Latency => Latency::KEYS,
            Self::Throttle => Throttle::KEYS,
            Self::Slice => Slice::KEYS,
            Self::Error => ErrorAnswer::KEYS,
            Self::Truncate => &["after_bytes"],
            Self::Drop | Self::Malformed | Self::DropAnswer | Self::Duplicate | Self::Restart => {
                &[]
            }
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::Latency => "held, then passed on",
            Self::Throttle => "a slow stream",
            Self::Slice => "delivered in small pieces",
            Self::Error => "answered by Brownout; the upstream never sees it",
            Self::Drop => "the caller is cut off; the upstream never sees it",
            Self::Truncate => "the answer starts and is cut off",
            Self::Malformed => "a well-framed answer whose body does not parse",
            Self::DropAnswer => "the upstream does the work; the caller is cut off",
            Self::Duplicate => "the upstream gets the request a second time",
            Self::Restart => "open and new connections are reset",
        }
    }
}
