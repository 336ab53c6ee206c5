//! A fault: its kind's parameters, when it runs and what it applies to.

mod decide;
mod error;
mod kind;
mod latency;
mod matcher;
mod shaping;
mod stream;

use std::fmt;
use std::time::Duration;

pub use decide::{Candidate, Decision, Delay, decide, draw};
pub use error::ErrorAnswer;
pub use kind::Kind;
pub use latency::Latency;
pub use matcher::{Matcher, RequestView};
use serde_json::{Value, json};
pub use shaping::{Slice, Throttle};
pub use stream::{Blackhole, PacketLoss, SlowClose};

use crate::file::{Node, Problem, Table, Unit};
use crate::{Share, show_duration};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    pub proxy: String,
    pub effect: Effect,
    /// Counted from the end of the baseline.
    pub at: Duration,
    pub ttl: Duration,
    pub share: Share,
    pub count: Option<u64>,
    pub matcher: Matcher,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// When the fault ends, what it holds is released at once, in order.
    Latency(Latency),
    /// When the fault ends, the rest passes at full speed.
    Throttle(Throttle),
    /// When the fault ends, the rest passes whole.
    Slice(Slice),
    /// Holds nothing.
    Error(ErrorAnswer),
    /// Holds nothing.
    Drop,
    /// An answer that has not reached `after_bytes` when the fault ends passes whole.
    Truncate { after_bytes: u64 },
    /// An answer that begins after the fault ended passes; one being discarded is replaced at once.
    Malformed,
    /// An answer that begins after the fault ended passes; one being discarded is cut at once.
    DropAnswer,
    /// A copy that is still held when the fault ends is never sent.
    Duplicate,
    /// Holds nothing. The listener stays bound throughout.
    Restart,
    /// When the fault ends, a close that it holds is passed on.
    SlowClose(SlowClose),
    /// When the fault ends, a connection that has lost bytes is closed at once, and others go on.
    Blackhole(Blackhole),
    /// Holds nothing.
    PacketLoss(PacketLoss),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the caller to the upstream.
    Request,
    /// From the upstream to the caller.
    Answer,
}

const COMMON_KEYS: [&str; 7] = ["proxy", "kind", "ttl", "at", "share", "count", "match"];

impl Effect {
    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Self::Latency(_) => Kind::Latency,
            Self::Throttle(_) => Kind::Throttle,
            Self::Slice(_) => Kind::Slice,
            Self::Error(_) => Kind::Error,
            Self::Drop => Kind::Drop,
            Self::Truncate { .. } => Kind::Truncate,
            Self::Malformed => Kind::Malformed,
            Self::DropAnswer => Kind::DropAnswer,
            Self::Duplicate => Kind::Duplicate,
            Self::Restart => Kind::Restart,
            Self::SlowClose(_) => Kind::SlowClose,
            Self::Blackhole(_) => Kind::Blackhole,
            Self::PacketLoss(_) => Kind::PacketLoss,
        }
    }

    /// Which way it slows traffic, if it is one of the kinds that do.
    pub fn slows(&self) -> Option<Direction> {
        match self {
            Self::Latency(Latency { direction, .. })
            | Self::Throttle(Throttle { direction, .. })
            | Self::Slice(Slice { direction, .. }) => Some(*direction),
            _ => None,
        }
    }

    /// Which way it acts, if it has a `direction`.
    pub fn direction(&self) -> Option<Direction> {
        match self {
            Self::SlowClose(SlowClose { direction, .. })
            | Self::Blackhole(Blackhole { direction, .. })
            | Self::PacketLoss(PacketLoss { direction, .. }) => Some(*direction),
            _ => self.slows(),
        }
    }

    /// What counts against `max_latency` before the run. Shaping is cut off there as it happens.
    pub fn longest_delay(&self) -> Duration {
        match self {
            Self::Latency(latency) => latency.longest(),
            Self::SlowClose(close) => close.delay,
            _ => Duration::ZERO,
        }
    }

    fn read(kind: Kind, table: &Table<'_>) -> Result<Self, Problem> {
        Ok(match kind {
            Kind::Latency => Self::Latency(Latency::read(table)?),
            Kind::Throttle => Self::Throttle(Throttle::read(table)?),
            Kind::Slice => Self::Slice(Slice::read(table)?),
            Kind::Error => Self::Error(ErrorAnswer::read(table)?),
            Kind::Drop => Self::Drop,
            Kind::Truncate => Self::Truncate { after_bytes: after_bytes(table)? },
            Kind::Malformed => Self::Malformed,
            Kind::DropAnswer => Self::DropAnswer,
            Kind::Duplicate => Self::Duplicate,
            Kind::Restart => Self::Restart,
            Kind::SlowClose => Self::SlowClose(SlowClose::read(table)?),
            Kind::Blackhole => Self::Blackhole(Blackhole::read(table)?),
            Kind::PacketLoss => Self::PacketLoss(PacketLoss::read(table)?),
        })
    }
}

impl Direction {
    fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Answer => "answer",
        }
    }

    fn read(table: &Table<'_>) -> Result<Self, Problem> {
        let directions =
            [Self::Answer, Self::Request].map(|direction| (direction.name(), direction));
        Ok(table.optional("direction", |node| node.choice(&directions))?.unwrap_or(Self::Answer))
    }
}

impl Fault {
    /// Tokens for the whole `ttl`.
    pub fn cost(&self) -> u64 {
        self.cost_of(self.ttl)
    }

    /// Tokens for having been live this long.
    pub fn cost_of(&self, lived: Duration) -> u64 {
        self.effect.kind().price() * crate::budget::started_minutes(lived.min(self.ttl))
    }

    /// When the `ttl` runs out, counted from the end of the baseline.
    pub fn until(&self) -> Duration {
        self.at + self.ttl
    }

    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        let mut known = COMMON_KEYS.to_vec();
        for key in Kind::ALL.iter().flat_map(|kind| kind.keys()) {
            if !known.contains(key) {
                known.push(key);
            }
        }
        let table = node.table(&known)?;
        let kinds: Vec<_> = Kind::ALL
            .iter()
            .map(|kind| (kind.name(), *kind))
            .chain([("errors", Kind::Error)])
            .collect();
        if table
            .required("kind", Node::text)
            .is_ok_and(|kind| ["timeout", "hang"].contains(&&*kind.to_lowercase()))
        {
            let advice = "no fault is endless; use `latency` with a `delay` past the caller's timeout, or `drop_answer`";
            return Err(table.problem("kind", advice));
        }
        let kind = table.required("kind", |node| node.choice(&kinds))?;
        let takes = |key: &str| match key {
            "share" | "count" | "match" => kind != Kind::Restart,
            _ => COMMON_KEYS.contains(&key) || kind.keys().contains(&key),
        };
        if let Some(key) = known.iter().find(|key| table.get(key).is_some() && !takes(key)) {
            return Err(table.problem(
                key,
                format!("a fault of kind `{}` does not take this key", kind.name()),
            ));
        }
        Ok(Self {
            proxy: table.required("proxy", Node::name)?.to_ascii_lowercase(),
            effect: Effect::read(kind, &table)?,
            at: table.optional("at", |node| node.duration(Unit::Seconds))?.unwrap_or_default(),
            ttl: table.required("ttl", |node| node.positive_duration(Unit::Seconds))?,
            share: table.optional("share", Node::share)?.unwrap_or(Share::ALL),
            count: table.optional("count", |node| node.integer(1..=1_000_000_000))?,
            matcher: table.optional("match", Matcher::read)?.unwrap_or_default(),
        })
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut json = match &self.effect {
            Effect::Latency(latency) => latency.to_json(),
            Effect::Error(answer) => answer.to_json(),
            Effect::Throttle(throttle) => throttle.to_json(),
            Effect::Slice(slice) => slice.to_json(),
            Effect::SlowClose(close) => close.to_json(),
            Effect::Blackhole(hole) => hole.to_json(),
            Effect::PacketLoss(loss) => loss.to_json(),
            Effect::Truncate { after_bytes } => json!({ "after_bytes": after_bytes }),
            Effect::Drop
            | Effect::Malformed
            | Effect::DropAnswer
            | Effect::Duplicate
            | Effect::Restart => json!({}),
        };
        json["proxy"] = json!(self.proxy);
        json["kind"] = json!(self.effect.kind().name());
        json["at"] = json!(show_duration(self.at));
        json["ttl"] = json!(show_duration(self.ttl));
        json["share"] = json!((self.effect != Effect::Restart).then(|| self.share.fraction()));
        json["count"] = json!(self.count);
        json["match"] = self.matcher.to_json();
        json
    }
}

/// A short description that holds no body or header value, so it may stand in a report.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.effect.kind().name())?;
        match &self.effect {
            Effect::Latency(latency) => write!(f, " {latency}")?,
            Effect::Throttle(throttle) => write!(f, " {} B/s", throttle.bytes_per_second)?,
            Effect::Slice(slice) => {
                write!(f, " {} B every {}", slice.bytes, show_duration(slice.gap))?
            }
            Effect::Error(ErrorAnswer { grpc_code: Some(code), .. }) => {
                write!(f, " {}", code.name())?
            }
            Effect::Error(ErrorAnswer { code: Some(code), .. }) => write!(f, " {code}")?,
            // A gRPC call would get UNAVAILABLE instead, so the default goes unsaid.
            Effect::Error(ErrorAnswer { status: 503, .. }) => {}
            Effect::Error(answer) => write!(f, " {}", answer.status)?,
            Effect::Truncate { after_bytes } => write!(f, " after {after_bytes} B")?,
            Effect::SlowClose(close) => write!(f, " {}", show_duration(close.delay))?,
            Effect::Blackhole(hole) => write!(
                f,
                " after {} B, {} in {}",
                hole.after_bytes,
                if hole.reset { "reset" } else { "closed" },
                show_duration(hole.delay)
            )?,
            Effect::PacketLoss(loss) => write!(f, " {}", loss.loss_rate)?,
            Effect::Drop
            | Effect::Malformed
            | Effect::DropAnswer
            | Effect::Duplicate
            | Effect::Restart => {}
        }
        if self.effect.direction() == Some(Direction::Request) {
            f.write_str(" on requests")?;
        }
        if self.share != Share::ALL {
            write!(f, ", share {}", self.share)?;
        }
        if let Some(count) = self.count {
            write!(f, ", count {count}")?;
        }
        if !self.matcher.is_empty() {
            write!(f, ", matching {}", self.matcher)?;
        }
        Ok(())
    }
}

fn after_bytes(table: &Table<'_>) -> Result<u64, Problem> {
    Ok(table.optional("after_bytes", |node| node.integer(0..=1 << 40))?.unwrap_or(0))
}

pub(crate) fn pairs_to_json<T>(pairs: &[(String, T)], value: impl Fn(&T) -> Value) -> Value {
    Value::Object(pairs.iter().map(|(name, item)| (name.clone(), value(item))).collect())
}
