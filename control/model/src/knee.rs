//! The result of a search for the knee: the level of load, or of a fault, at which the objective stops holding.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::figures::Figures;

/// The result of a search for the knee. Its levels are in its `unit`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Knee {
    /// The objective holds at this rate. It is `None` if the objective held at no rate.
    pub low: Option<f64>,
    /// The objective fails at this rate. It is `None` if the knee is only known to be at least
    /// `low`.
    pub high: Option<f64>,
    /// What kept the search from confirming both ends of the bracket.
    pub limited_by: Option<SearchLimit>,
    /// The trials, in the order in which they were run.
    pub points: Vec<Trial>,
    #[serde(default, skip_serializing_if = "KneeUnit::is_default")]
    pub unit: KneeUnit,
    /// The step that failed at `high`, if steps are judged one by one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum KneeUnit {
    #[default]
    RequestsPerSecond,
    JourneysPerSecond,
    /// A fault's delay.
    DelayMs,
    /// A fault's share, from 0 to 1.
    Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Limit)]
pub enum SearchLimit {
    MaxRate,
    Generator,
    /// The search ran out of time, or was stopped.
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trial {
    pub rate: f64,
    /// In a search for a fault, its delay in milliseconds or its share. The other one is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// The step that failed, if steps are judged one by one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    pub outcome: TrialOutcome,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TrialOutcome {
    Held,
    Failed,
    /// The generator could not offer the rate, which says nothing about the service.
    GaveOut,
}

impl KneeUnit {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_of_fault(self) -> bool {
        matches!(self, Self::DelayMs | Self::Share)
    }

    /// A level with a short unit, such as "180 ms".
    pub fn format(self, level: f64) -> String {
        let unit = match self {
            Self::RequestsPerSecond | Self::JourneysPerSecond => "/s",
            Self::DelayMs => " ms",
            Self::Share => "%",
        };
        format!("{}{unit}", self.number(level))
    }

    pub(crate) fn number(self, level: f64) -> f64 {
        if self == Self::Share { (level * 1e6).round() / 1e4 } else { level }
    }
}

impl Trial {
    /// What the search varied.
    pub fn level(&self) -> f64 {
        self.delay_ms.or(self.share).unwrap_or(self.rate)
    }

    pub fn describe_level(&self) -> String {
        let unit = match (self.delay_ms, self.share) {
            (Some(_), _) => KneeUnit::DelayMs,
            (_, Some(_)) => KneeUnit::Share,
            _ => KneeUnit::default(),
        };
        unit.format(self.level())
    }
}

impl fmt::Display for Knee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.unit {
            KneeUnit::RequestsPerSecond => " requests a second",
            KneeUnit::JourneysPerSecond => " journeys a second",
            KneeUnit::DelayMs => " ms of delay",
            KneeUnit::Share => "% of calls faulted",
        };
        match [self.low, self.high].map(|level| level.map(|level| self.unit.number(level))) {
            [Some(low), Some(high)] => write!(f, "between {low} and {high}{unit}"),
            [Some(low), None] => write!(f, "at least {low}{unit}"),
            [None, Some(high)] => write!(f, "below {high}{unit}"),
            [None, None] => f.write_str("unknown"),
        }?;
        if let Some(step) = &self.step {
            write!(f, ", where `{step}` fails first")?;
        }
        f.write_str(match self.limited_by {
            None => "",
            Some(SearchLimit::MaxRate) if self.unit.is_of_fault() => {
                " (the search reached the fault's own value)"
            }
            Some(SearchLimit::MaxRate) => " (the search reached max_rate)",
            Some(SearchLimit::Generator) => " (the generator gave out first)",
            Some(SearchLimit::Unfinished) => " (not confirmed: the search was cut short)",
        })
    }
}
