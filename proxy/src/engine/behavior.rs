//! Turns each fault kind into one of the few behaviours that the engine carries out.
//!
//! No other file of the data plane names a fault kind, so a new kind needs only an arm in [`Behavior::of`].

use std::time::Duration;

use brownout_policy::fault::Gate;
use brownout_policy::fault::{
    Blackhole, CertificateProblem, Direction, Effect, Latency, PacketLoss,
};

use super::action::InjectedResponse;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Behavior<'a> {
    /// Holds each message, or each read of a stream, for a sampled time.
    Delay(Direction, &'a Latency),
    /// Holds only the end of a stream.
    DelayClose(Direction, Duration),
    /// Lets bytes pass a few at a time.
    Pace(Direction, Pace),
    /// Holds the bytes of a stream until the fault ends.
    Pause(Direction),
    /// Throws bytes of a stream away.
    Discard(Direction, DiscardRule<'a>),
    /// Answers the client in place of forwarding the message that goes this way.
    Respond(Direction, InjectedResponse<'a>),
    Cut(CutPoint),
    /// Sends the request to the upstream a second time, or has a broker deliver a message again.
    Repeat,
    /// Answers a read with an earlier response that is at most this old.
    Replay(Duration),
    /// Acts on a new connection before it is established.
    Gate(Gate),
    /// Shows a certificate with this problem in a TLS handshake.
    ShowCertificate(CertificateProblem),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    /// If `is_shared`, all connections of the proxy share the rate.
    Rate {
        bytes_per_second: u64,
        is_shared: bool,
    },
    Pieces {
        bytes: usize,
        variation: usize,
        gap: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DiscardRule<'a> {
    /// Everything after some number of bytes is lost, and the connection is closed later.
    Tail(&'a Blackhole),
    /// Each read is lost by chance.
    Random(&'a PacketLoss),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CutPoint {
    /// Before the message that goes this way. The receiver sees none of it.
    Before(Direction),
    /// After this many bytes of the response's body.
    AfterResponseBytes(u64),
    /// Every connection of the proxy, open or new, for as long as the fault lives.
    AllConnections,
}

impl<'a> Behavior<'a> {
    #[inline]
    pub fn of(effect: &'a Effect) -> Self {
        match effect {
            Effect::Latency(latency) => Self::Delay(latency.direction, latency),
            Effect::SlowClose(close) => Self::DelayClose(close.direction, close.delay),
            Effect::Throttle(throttle) => {
                let (bytes_per_second, is_shared) = (throttle.bytes_per_second, throttle.per_proxy);
                Self::Pace(throttle.direction, Pace::Rate { bytes_per_second, is_shared })
            }
            Effect::Slice(slice) => Self::Pace(
                slice.direction,
                Pace::Pieces { bytes: slice.bytes, variation: slice.variation, gap: slice.gap },
            ),
            Effect::Pause(pause) => Self::Pause(pause.direction),
            Effect::Blackhole(hole) => Self::Discard(hole.direction, DiscardRule::Tail(hole)),
            Effect::PacketLoss(loss) => Self::Discard(loss.direction, DiscardRule::Random(loss)),
            Effect::Error(error) => {
                Self::Respond(Direction::Request, InjectedResponse::Error(error))
            }
            Effect::Malformed => Self::Respond(Direction::Response, InjectedResponse::CorruptBody),
            Effect::Drop => Self::Cut(CutPoint::Before(Direction::Request)),
            Effect::DropAnswer => Self::Cut(CutPoint::Before(Direction::Response)),
            Effect::Truncate { after_bytes } => {
                Self::Cut(CutPoint::AfterResponseBytes(*after_bytes))
            }
            Effect::Restart => Self::Cut(CutPoint::AllConnections),
            Effect::Duplicate => Self::Repeat,
            Effect::Stale(stale) => Self::Replay(stale.age),
            Effect::Refuse => Self::Gate(Gate::Refusing),
            Effect::ConnectDelay(connect) => Self::Gate(Gate::Delaying(connect.delay)),
            Effect::BadCertificate(bad) => Self::ShowCertificate(bad.problem),
        }
    }

    /// Whether it has to see the bytes of a stream that go this way, so that they cannot be spliced.
    #[inline]
    pub fn needs_bytes(self, direction: Direction) -> bool {
        match self {
            Self::Delay(own, _)
            | Self::DelayClose(own, _)
            | Self::Pace(own, _)
            | Self::Pause(own)
            | Self::Discard(own, _) => own == direction,
            Self::Cut(CutPoint::Before(Direction::Response) | CutPoint::AfterResponseBytes(_)) => {
                direction == Direction::Response
            }
            Self::Cut(_)
            | Self::Respond(..)
            | Self::Repeat
            | Self::Replay(_)
            | Self::Gate(_)
            | Self::ShowCertificate(_) => false,
        }
    }

    /// Whether it can act on a connection's traffic, or on a request that is or is not an HTTP GET.
    #[inline]
    pub fn acts_on_traffic(self, is_http_get: bool) -> bool {
        match self {
            Self::Replay(_) => is_http_get,
            Self::Gate(_) | Self::ShowCertificate(_) => false,
            _ => true,
        }
    }

    pub fn holds_bytes(self, direction: Direction) -> bool {
        matches!(self, Self::Delay(own, _) | Self::Pace(own, _) | Self::Pause(own) if own == direction)
    }

    pub fn paces(self, direction: Direction) -> bool {
        matches!(self, Self::Pace(own, _) if own == direction)
    }
}
