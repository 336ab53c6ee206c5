//! The menu itself: each kind's name, price, keys and protocols.

use super::{Blackhole, ErrorAnswer, Latency, PacketLoss, Slice, SlowClose, Throttle};
use crate::policy_file::Protocol;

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
    SlowClose,
    Blackhole,
    PacketLoss,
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
        Self::SlowClose,
        Self::Blackhole,
        Self::PacketLoss,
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
            Self::SlowClose => "slow_close",
            Self::Blackhole => "blackhole",
            Self::PacketLoss => "packet_loss",
        }
    }

    /// Tokens for each started minute.
    #[inline]
    pub fn price(self) -> u64 {
        match self {
            Self::Latency | Self::Throttle | Self::Slice | Self::SlowClose => 1,
            Self::Error | Self::Drop | Self::Truncate | Self::Malformed | Self::Blackhole => 2,
            Self::DropAnswer | Self::Duplicate | Self::Restart | Self::PacketLoss => 3,
        }
    }

    /// Whether this kind takes part in the one draw, and the bound, of the kinds priced 2 or 3.
    #[inline]
    pub fn breaks(self) -> bool {
        self.price() >= 2 && self != Self::Restart
    }

    /// Whether it breaks one direction alone. It then has a draw of its own, since the other may be broken too.
    pub fn draws_alone(self) -> bool {
        matches!(self, Self::Blackhole | Self::PacketLoss)
    }

    pub fn works_on(self, protocol: Protocol) -> bool {
        match self {
            Self::Error => protocol.has_requests(),
            Self::Malformed | Self::Duplicate => protocol.is_http(),
            Self::SlowClose | Self::Blackhole | Self::PacketLoss => protocol == Protocol::Tcp,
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
            Self::SlowClose => SlowClose::KEYS,
            Self::Blackhole => Blackhole::KEYS,
            Self::PacketLoss => PacketLoss::KEYS,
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
            Self::SlowClose => "the close is passed on late",
            Self::Blackhole => "bytes are discarded, and then the connection is closed",
            Self::PacketLoss => "pieces of the stream go missing",
        }
    }
}
