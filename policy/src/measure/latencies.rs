//! A mergeable histogram of latencies.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Longer latencies are recorded as a day, which bounds the histogram's size.
const MAX_MICROS: u64 = 86_400_000_000;

/// Keeps microseconds to three significant figures, and allocates nothing until the first record.
/// It serialises as pairs of a value and its count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct Latencies(Option<Box<Histogram<u64>>>);

impl Latencies {
    #[inline]
    pub fn record(&mut self, latency: Duration) {
        let whole_seconds = latency.as_secs().saturating_mul(1_000_000);
        let micros = whole_seconds.saturating_add(latency.subsec_micros().into());
        self.record_many(micros, 1);
    }

    pub fn merge(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Some(ours), Some(theirs)) => {
                ours.add(&**theirs).expect("the histogram resizes to fit")
            }
            (None, theirs) => self.0 = theirs.clone(),
            (_, None) => {}
        }
    }

    /// Returns `None` if nothing was recorded.
    pub fn quantile_ms(&self, quantile: f64) -> Option<f64> {
        self.0.as_ref().map(|histogram| histogram.value_at_quantile(quantile) as f64 / 1e3)
    }

    pub fn count_above(&self, limit: Duration) -> u64 {
        let limit = u64::try_from(limit.as_micros()).unwrap_or(u64::MAX);
        self.steps().filter(|(micros, _)| *micros > limit).map(|(_, count)| count).sum()
    }

    /// Returns each recorded latency in microseconds with its count, in rising order.
    pub fn steps(&self) -> impl Iterator<Item = (u64, u64)> {
        let recorded = self.0.iter().flat_map(|histogram| histogram.iter_recorded());
        recorded.map(|step| (step.value_iterated_to(), step.count_at_value()))
    }

    #[inline]
    fn record_many(&mut self, micros: u64, count: u64) {
        let histogram = self
            .0
            .get_or_insert_with(|| Box::new(Histogram::new(3).expect("3 figures are supported")));
        histogram.record_n(micros.min(MAX_MICROS), count).expect("the histogram resizes to fit");
    }
}

impl From<Vec<(u64, u64)>> for Latencies {
    fn from(pairs: Vec<(u64, u64)>) -> Self {
        let mut latencies = Self::default();
        for (micros, count) in pairs.into_iter().filter(|(_, count)| *count > 0) {
            latencies.record_many(micros, count);
        }
        latencies
    }
}

impl From<Latencies> for Vec<(u64, u64)> {
    fn from(latencies: Latencies) -> Self {
        latencies.steps().collect()
    }
}
