//! The fault menu: what each kind does, what it costs and how a file spells it.

mod decide;
mod error;
mod latency;
mod matcher;

use std::fmt;
use std::time::Duration;

pub use decide::{Candidate, Decision, Delay, decide, draw};
pub use error::ErrorAnswer;
pub use latency::{Direction, Latency};
pub use matcher::{Matcher, RequestView};
use serde_json::{Value, json};

use crate::file::{Node, Problem, Table, Unit};
use crate::owner::Protocol;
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
    /// Held, then passed on. When the fault ends, what it holds is released at once, in order.
    Latency(Latency),
    /// Answered by us; the upstream never sees the request. Holds nothing.
    Error(ErrorAnswer),
    /// The caller is cut off; the upstream never sees the request. Holds nothing.
    Drop,
    /// The upstream finishes the work; the caller hears nothing and is cut off. An answer that
    /// begins after the fault ended passes; one that is being discarded is cut at once.
    DropAnswer,
}

/// One line of the menu: a name, its own keys and how to read them.
type Kind = (&'static str, &'static [&'static str], fn(&Table<'_>) -> Result<Effect, Problem>);

const MENU: [Kind; 5] = [
    ("latency", Latency::KEYS, |table| Latency::read(table).map(Effect::Latency)),
    ("error", ErrorAnswer::KEYS, |table| ErrorAnswer::read(table).map(Effect::Error)),
    ("errors", ErrorAnswer::KEYS, |table| ErrorAnswer::read(table).map(Effect::Error)),
    ("drop", &[], |_| Ok(Effect::Drop)),
    ("drop_answer", &[], |_| Ok(Effect::DropAnswer)),
];
const COMMON_KEYS: [&str; 7] = ["proxy", "kind", "ttl", "at", "share", "count", "match"];

impl Effect {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Latency(_) => "latency",
            Self::Error(_) => "error",
            Self::Drop => "drop",
            Self::DropAnswer => "drop_answer",
        }
    }

    /// Tokens for each started minute.
    pub fn price(&self) -> u64 {
        match self {
            Self::Latency(_) => 1,
            Self::Error(_) | Self::Drop => 2,
            Self::DropAnswer => 3,
        }
    }

    /// Whether this kind shares the one draw, and the bound, of the kinds priced 2 or 3.
    #[inline]
    pub fn breaks(&self) -> bool {
        self.price() >= 2
    }

    pub fn works_on(&self, protocol: Protocol) -> bool {
        match self {
            Self::Latency(_) | Self::Drop | Self::DropAnswer => true,
            Self::Error(_) => protocol.has_requests(),
        }
    }

    /// The longest that this fault can hold one exchange.
    pub fn longest_delay(&self) -> Duration {
        match self {
            Self::Latency(latency) => latency.delay + latency.jitter,
            Self::Error(_) | Self::Drop | Self::DropAnswer => Duration::ZERO,
        }
    }
}

impl Fault {
    /// Tokens for the whole `ttl`.
    pub fn cost(&self) -> u64 {
        self.cost_of(self.ttl)
    }

    /// Tokens for having been live this long.
    pub fn cost_of(&self, lived: Duration) -> u64 {
        self.effect.price() * crate::budget::started_minutes(lived.min(self.ttl))
    }

    /// When the `ttl` runs out, counted from the end of the baseline.
    pub fn until(&self) -> Duration {
        self.at + self.ttl
    }

    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        let mut known = COMMON_KEYS.to_vec();
        for key in MENU.iter().flat_map(|(_, keys, _)| *keys) {
            if !known.contains(key) {
                known.push(key);
            }
        }
        let table = node.table(&known)?;
        let (kind, own_keys, read_effect) =
            table.required("kind", |node| node.choice(&MENU.map(|kind| (kind.0, kind))))?;
        let is_foreign = |key: &&&str| !own_keys.contains(key) && table.get(key).is_some();
        if let Some(key) = known[COMMON_KEYS.len()..].iter().find(is_foreign) {
            return Err(
                table.problem(key, format!("a fault of kind `{kind}` does not take this key"))
            );
        }
        Ok(Self {
            proxy: table.required("proxy", Node::name)?.to_ascii_lowercase(),
            effect: read_effect(&table)?,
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
            Effect::Drop | Effect::DropAnswer => json!({}),
        };
        json["proxy"] = json!(self.proxy);
        json["kind"] = json!(self.effect.name());
        json["at"] = json!(show_duration(self.at));
        json["ttl"] = json!(show_duration(self.ttl));
        json["share"] = json!(self.share.fraction());
        json["count"] = json!(self.count);
        json["match"] = self.matcher.to_json();
        json
    }
}

/// A short description that holds no body or header value, so it may stand in a report.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.effect.name())?;
        match &self.effect {
            Effect::Latency(latency) => write!(f, " {latency}")?,
            Effect::Error(answer) => write!(f, " {}", answer.status)?,
            Effect::Drop | Effect::DropAnswer => {}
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

pub(crate) fn pairs_to_json<T>(pairs: &[(String, T)], value: impl Fn(&T) -> Value) -> Value {
    Value::Object(pairs.iter().map(|(name, item)| (name.clone(), value(item))).collect())
}
