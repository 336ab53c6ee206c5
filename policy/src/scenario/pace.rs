//! A load's rate over time: its stages and ramps.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::file::{PositiveSeconds, RateOrZero};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stage {
    pub rate: f64,
    pub duration: Duration,
    /// Whether the rate moves evenly from the previous stage's to this one's.
    pub is_ramp: bool,
}

/// Tells when a request is due from the number of requests before it. The last rate goes on forever.
#[derive(Clone, Debug)]
pub struct RateSchedule(Vec<RateSegment>);

/// A stretch of time in which the rate is constant, or changes linearly.
#[derive(Clone, Copy, Debug, Default)]
struct RateSegment {
    start_seconds: f64,
    sent_before: f64,
    start_rate: f64,
    /// How much the rate changes each second.
    slope: f64,
}

impl RateSchedule {
    pub fn steady(rate: f64) -> Self {
        Self(vec![RateSegment { start_rate: rate, ..RateSegment::default() }])
    }

    pub(super) fn new(rate: f64, baseline: Duration, stages: &[Stage]) -> Self {
        let baseline = Stage { rate, duration: baseline, is_ramp: false };
        let mut segments = Vec::new();
        let mut next = RateSegment { start_rate: rate, ..RateSegment::default() };
        for stage in std::iter::once(&baseline).chain(stages) {
            if stage.duration.is_zero() {
                continue;
            }
            let seconds = stage.duration.as_secs_f64();
            let start_rate = if stage.is_ramp { next.start_rate } else { stage.rate };
            let slope = (stage.rate - start_rate) / seconds;
            segments.push(RateSegment { start_rate, slope, ..next });
            next = RateSegment {
                start_seconds: next.start_seconds + seconds,
                sent_before: next.sent_before + (start_rate + stage.rate) / 2.0 * seconds,
                start_rate: stage.rate,
                slope: 0.0,
            };
        }
        segments.push(next);
        Self(segments)
    }

    /// Returns the time by which `sent` requests have been sent, or `None` if that never happens.
    #[inline]
    pub fn time_of(&self, sent: f64) -> Option<Duration> {
        let started = self.0.partition_point(|segment| segment.sent_before <= sent);
        let segment = self.0[..started].last()?;
        let seconds = segment.start_seconds + segment.seconds_to_send(sent - segment.sent_before);
        seconds.is_finite().then(|| Duration::from_nanos((seconds * 1e9).round() as u64))
    }
}

impl RateSegment {
    #[inline]
    fn seconds_to_send(&self, requests: f64) -> f64 {
        // A ramp up from zero would otherwise divide zero by zero.
        if requests == 0.0 && self.slope > 0.0 {
            return 0.0;
        }
        let end_rate_squared = self.start_rate * self.start_rate + 2.0 * self.slope * requests;
        // Dividing by the mean rate, rather than by the slope, stays exact as the slope nears zero.
        let mean_rate = (self.start_rate + end_rate_squared.max(0.0).sqrt()) / 2.0;
        requests / mean_rate
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawStage {
    /// Requests a second
    pub rate: RateOrZero,
    /// How long
    duration: PositiveSeconds,
    /// Move to the rate evenly
    ramp: Option<bool>,
}

impl From<RawStage> for Stage {
    fn from(raw: RawStage) -> Self {
        Self { rate: raw.rate.0, duration: raw.duration.0, is_ramp: raw.ramp.unwrap_or(false) }
    }
}

impl From<&Stage> for RawStage {
    fn from(stage: &Stage) -> Self {
        Self {
            rate: RateOrZero(stage.rate),
            duration: PositiveSeconds(stage.duration),
            ramp: stage.is_ramp.then_some(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_second_of_stages_and_ramps_gets_the_area_under_its_rate() {
        let stage = |rate, seconds, is_ramp| Stage {
            rate,
            duration: Duration::from_secs(seconds),
            is_ramp,
        };
        let stages = [
            stage(100.0, 2, true),
            stage(0.0, 1, false),
            stage(40.0, 1, false),
            stage(0.0, 2, true),
        ];
        let (pace, mut seconds) = (RateSchedule::new(0.0, Duration::from_secs(1), &stages), [0; 8]);
        (0..)
            .map_while(|sent| pace.time_of(f64::from(sent)))
            .for_each(|time| seconds[time.as_secs() as usize] += 1);
        assert_eq!(seconds, [0, 25, 75, 0, 40, 30, 10, 0]);
    }
}
