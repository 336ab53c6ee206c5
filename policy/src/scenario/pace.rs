//! A load's rate over time: its stages and ramps.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Value, json};

use crate::file::{Node, Problem, Unit};
use crate::show_duration;

/// Requests per second.
pub const RATES: RangeInclusive<f64> = 0.001..=10_000_000.0;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stage {
    pub rate: f64,
    pub duration: Duration,
    /// It moves evenly from the rate before it to its own.
    pub is_ramp: bool,
}

/// Turns "how many requests so far" into a time. The last rate goes on for ever.
#[derive(Clone, Debug)]
pub struct Pace(Vec<Leg>);

#[derive(Clone, Copy, Debug, Default)]
struct Leg {
    start: f64,
    sent_before: f64,
    rate: f64,
    slope: f64,
}

impl Stage {
    pub fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["rate", "duration", "ramp"])?;
        Ok(Self {
            rate: table.required("rate", |node| node.number(0.0..=*RATES.end()))?,
            duration: table.required("duration", |node| node.positive_duration(Unit::Seconds))?,
            is_ramp: table.optional("ramp", Node::flag)?.unwrap_or(false),
        })
    }

    pub fn to_json(&self) -> Value {
        json!({ "rate": self.rate, "duration": show_duration(self.duration), "ramp": self.is_ramp.then_some(true) })
    }
}

impl Pace {
    pub fn steady(rate: f64) -> Self {
        Self(vec![Leg { rate, ..Leg::default() }])
    }

    pub(super) fn new(rate: f64, baseline: Duration, stages: &[Stage]) -> Self {
        let (mut legs, mut next) = (Vec::new(), Leg { rate, ..Leg::default() });
        for stage in [Stage { rate, duration: baseline, is_ramp: false }]
            .iter()
            .chain(stages)
            .filter(|stage| !stage.duration.is_zero())
        {
            let (from, seconds) =
                (if stage.is_ramp { next.rate } else { stage.rate }, stage.duration.as_secs_f64());
            legs.push(Leg { rate: from, slope: (stage.rate - from) / seconds, ..next });
            next = Leg {
                start: next.start + seconds,
                sent_before: next.sent_before + (from + stage.rate) / 2.0 * seconds,
                rate: stage.rate,
                slope: 0.0,
            };
        }
        legs.push(next);
        Self(legs)
    }

    /// When this many requests have gone before. `None` if that never happens.
    #[inline]
    pub fn time_of(&self, sent: f64) -> Option<Duration> {
        let leg = self.0[..self.0.partition_point(|leg| leg.sent_before <= sent)].last()?;
        let more = sent - leg.sent_before;
        // The mean of the rates at both ends, which stays exact as the slope nears zero.
        let mean_rate =
            (leg.rate + (leg.rate * leg.rate + 2.0 * leg.slope * more).max(0.0).sqrt()) / 2.0;
        let seconds =
            leg.start + if more == 0.0 && leg.slope > 0.0 { 0.0 } else { more / mean_rate };
        seconds.is_finite().then(|| Duration::from_nanos((seconds * 1e9).round() as u64))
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
        let (pace, mut seconds) = (Pace::new(0.0, Duration::from_secs(1), &stages), [0; 8]);
        (0..)
            .map_while(|sent| pace.time_of(f64::from(sent)))
            .for_each(|time| seconds[time.as_secs() as usize] += 1);
        assert_eq!(seconds, [0, 25, 75, 0, 40, 30, 10, 0]);
    }
}
