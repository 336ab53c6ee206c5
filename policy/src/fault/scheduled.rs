//! One `[[fault]]` of a scenario: its effect, when it runs and what it applies to.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::definition::{Direction, Impact};
use super::kinds::{Effect, Kind};
use super::matcher::{Matcher, RawMatcher};
use super::parameters::{RawParameters, not_taken_by};
use crate::Share;
use crate::budget::started_minutes;
use crate::file::{
    GivenKeys, Integer, KeyError, Name, OptionalWrapper, PositiveSeconds, Seconds, UnderKey,
};
use crate::measure::SuccessRules;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    pub proxy: String,
    pub effect: Effect,
    /// When it starts, counted from the end of the baseline.
    pub at: Duration,
    pub ttl: Duration,
    pub share: Share,
    /// The fault ends after this many hits.
    pub count: Option<u64>,
    /// This many of the requests that it would hit pass first.
    pub after: u64,
    pub matcher: Matcher,
}

impl Fault {
    /// The tokens that the whole `ttl` costs.
    pub fn cost(&self) -> u64 {
        self.cost_of(self.ttl)
    }

    /// The tokens that it costs to have been live for `lived`.
    pub fn cost_of(&self, lived: Duration) -> u64 {
        self.effect.kind().price() * started_minutes(lived.min(self.ttl))
    }

    /// Whether its clients fail or wait before the proxy sees a request.
    pub fn is_hidden_from_proxy(&self) -> bool {
        self.effect.impact(&SuccessRules::default()) == Impact::HiddenFromProxy
    }

    /// When the `ttl` runs out, counted from the end of the baseline.
    pub fn until(&self) -> Duration {
        self.at + self.ttl
    }

    /// Whether it is live at `offset` from the end of the baseline.
    pub(crate) fn is_live_at(&self, offset: Duration) -> bool {
        (self.at..self.until()).contains(&offset)
    }
}

/// A short description that holds no body or header value, so a report may show it.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.effect.kind().name())?;
        if let Some(parameters) = self.effect.describe_parameters() {
            write!(f, " {parameters}")?;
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
        if self.after > 0 {
            write!(f, ", after {}", self.after)?;
        }
        if !self.matcher.is_empty() {
            write!(f, ", matching {}", self.matcher)?;
        }
        Ok(())
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct RawFault {
    /// A proxy of the policy, or with --capture a host:port
    proxy: Name,
    /// `brownout faults menu` says what each does
    kind: Kind,
    /// How long it lasts
    ttl: PositiveSeconds,
    /// When it starts, after the baseline
    at: Option<Seconds>,
    /// The part of the matching requests that it hits
    share: Option<Share>,
    /// It ends after this many hits
    count: Option<Integer<u64, 1, 1_000_000_000>>,
    /// This many of the requests that it would hit pass first
    after: Option<Integer<u64, 0, 1_000_000_000>>,
    /// Which requests
    #[serde(rename = "match", default)]
    matcher: RawMatcher,
    #[serde(rename = "(flatten) parameters")]
    #[schemars(flatten)]
    parameters: RawParameters,
    #[serde(rename = "(flatten) given", skip_serializing)]
    #[schemars(skip)]
    given: GivenKeys,
}

impl RawFault {
    pub fn validate(self) -> Result<Fault, KeyError> {
        if self.kind.hits_whole_proxy()
            && let Some(key) = self.given.first_of(&["share", "count", "after", "match"])
        {
            return Err(not_taken_by(self.kind, key));
        }
        Ok(Fault {
            proxy: self.proxy.0.to_ascii_lowercase(),
            effect: self.parameters.validate(self.kind)?,
            at: self.at.inner_or(Duration::ZERO),
            ttl: self.ttl.0,
            share: self.share.unwrap_or(Share::ALL),
            count: self.count.inner(),
            after: self.after.inner_or(0),
            matcher: self.matcher.validate().under("match")?,
        })
    }
}

impl From<&Fault> for RawFault {
    fn from(fault: &Fault) -> Self {
        let kind = fault.effect.kind();
        Self {
            proxy: Name(fault.proxy.clone()),
            kind,
            ttl: PositiveSeconds(fault.ttl),
            at: Some(Seconds(fault.at)),
            share: if kind.hits_whole_proxy() { None } else { Some(fault.share) },
            count: fault.count.map(Integer),
            after: (fault.after > 0).then_some(Integer(fault.after)),
            matcher: RawMatcher::from(&fault.matcher),
            parameters: RawParameters::FromEffect(fault.effect.clone()),
            given: GivenKeys::default(),
        }
    }
}
