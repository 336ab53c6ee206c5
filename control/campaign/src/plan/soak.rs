//! A plan's `[soak]`: the period without faults at the end of a campaign.

use std::path::{Path, PathBuf};
use std::time::Duration;

use brownout_policy::file::{
    FilePath, Integer, KeyError, List, Name, OptionalWrapper, PositiveSeconds, UnderKey, Value,
};
use serde::Deserialize;

use super::value_source::{RawValueSource, ValueSource};

const MAX_SAMPLES: u64 = 10_000;
const MAX_CANARIES: usize = 32;
const MAX_METRICS: usize = 32;
const DEFAULT_CANARY_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Soak {
    pub duration: Duration,
    pub sample_every: Duration,
    pub canaries: Vec<Canary>,
    pub metrics: Vec<SoakMetric>,
}

/// A scenario that is run again and again during the soak.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Canary {
    pub scenario: PathBuf,
    pub every: Duration,
    pub min_count: u64,
}

/// A number that is sampled throughout the soak.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SoakMetric {
    pub name: String,
    pub reading: ValueSource,
    pub at_most: Option<f64>,
}

impl Soak {
    pub fn samples(&self) -> u64 {
        intervals_within(self.duration, self.sample_every)
    }
}

impl Canary {
    /// By default a canary may miss one run in ten, because canaries wait for each other.
    fn new(scenario: PathBuf, every: Duration, soak_duration: Duration) -> Self {
        let min_count = (intervals_within(soak_duration, every) * 9 / 10).max(1);
        Self { scenario, every, min_count }
    }
}

/// Counts the intervals that begin within `duration`.
fn intervals_within(duration: Duration, interval: Duration) -> u64 {
    duration.as_nanos().div_ceil(interval.as_nanos()) as u64
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RawSoak {
    /// How long the soak lasts.
    duration: Option<PositiveSeconds>,
    /// How often the metrics are sampled.
    sample_every: Option<PositiveSeconds>,
    /// The scenarios to repeat. By default that is the smoke check.
    canary: List<RawCanary, MAX_CANARIES>,
    /// The numbers to sample.
    metric: List<RawMetric, MAX_METRICS>,
}

impl RawSoak {
    pub fn validate(self, smoke: &Path) -> Result<Soak, KeyError> {
        let duration = self.duration.inner_or(Duration::from_secs(15 * 60));
        let mut canaries =
            self.canary.validate_each(|canary| canary.validate(duration)).under("canary")?;
        if canaries.is_empty() {
            canaries.push(Canary::new(smoke.into(), DEFAULT_CANARY_INTERVAL, duration));
        }
        let soak = Soak {
            duration,
            sample_every: self.sample_every.inner_or(Duration::from_secs(60)).min(duration),
            canaries,
            metrics: self.metric.validate_each(RawMetric::validate).under("metric")?,
        };
        if soak.samples() > MAX_SAMPLES {
            let message = format!("a soak takes at most {MAX_SAMPLES} samples");
            return Err(KeyError::at("sample_every", message));
        }
        Ok(soak)
    }
}

#[derive(Deserialize)]
struct RawCanary {
    /// The scenario's file.
    scenario: FilePath,
    /// How often it runs.
    every: Option<PositiveSeconds>,
    /// The soak fails if it runs fewer times than this.
    min_count: Option<Integer<u64, 1, { u32::MAX as u64 }>>,
}

impl RawCanary {
    fn validate(self, soak_duration: Duration) -> Result<Canary, KeyError> {
        let every = self.every.inner_or(DEFAULT_CANARY_INTERVAL);
        let mut canary = Canary::new(self.scenario.0, every, soak_duration);
        canary.min_count = self.min_count.inner_or(canary.min_count);
        let most = intervals_within(soak_duration, every);
        if canary.min_count > most {
            let message = format!("at this cadence it runs at most {most} times");
            return Err(KeyError::at("min_count", message));
        }
        Ok(canary)
    }
}

#[derive(Deserialize)]
struct RawMetric {
    #[serde(rename = "(flatten) source")]
    source: RawValueSource,
    /// The metric's name in the report.
    name: Name,
    /// The soak fails if a sample is above this.
    at_most: Option<Value>,
}

impl RawMetric {
    fn validate(self) -> Result<SoakMetric, KeyError> {
        let at_most = self.at_most.map(|limit| limit.number(-1e18..=1e18));
        Ok(SoakMetric {
            name: self.name.0,
            reading: self.source.validate()?,
            at_most: at_most.transpose().under("at_most")?,
        })
    }
}
