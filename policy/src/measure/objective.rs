//! A scenario's `[objective]`: what clients must get.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::successes::{RawSuccesses, SuccessCriteria, SuccessRules};
use super::tally::{Counts, TICK};
use super::thresholds::Thresholds;
use crate::file::{
    FractionalMillis, Integer, KeyError, List, Name, OptionalWrapper, Seconds, UnderKey,
    ValidatingNewtype, sorted_set,
};
use crate::{Share, show_duration};

const MAX_WINDOW: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Objective {
    pub success_rate: Option<Share>,
    pub p99: Option<Duration>,
    pub window: Duration,
    pub stop_on_breach: bool,
    pub measure: Measure,
    pub min_requests: Option<u64>,
    /// The steps of the load that are judged, each by itself.
    pub steps: Vec<String>,
    pub successes: SuccessRules,
}

/// Where the objective is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// What callers of the faulted proxies got, injected faults included.
    Proxy,
    /// What our own load got.
    Load,
    /// What the upstream gave, injected effects left out.
    Upstream,
}

impl Objective {
    pub fn success_criteria(&self) -> SuccessCriteria {
        SuccessCriteria { slow_after: self.p99, successes: self.successes.clone() }
    }

    /// Returns the thresholds for one source of tallies. `has_requests` is false where whole
    /// connections are counted instead.
    pub fn thresholds(&self, has_requests: bool) -> Thresholds {
        let allowed_failures = self.success_rate.map_or(Share::ALL, Share::rest);
        let requests_to_allow_one_failure = match allowed_failures.ppm() {
            0 => 0,
            ppm => Share::MILLION.div_ceil(ppm),
        };
        let default = if has_requests { requests_to_allow_one_failure.max(100).into() } else { 1 };
        Thresholds {
            min_requests: self.min_requests.unwrap_or(default),
            window: self.window,
            allowed_failures,
            bounds_latency: self.p99.is_some(),
            has_requests,
        }
    }

    /// Says how a window with these `counts` breaches the objective at `place`.
    pub fn describe_breach(
        &self,
        thresholds: Thresholds,
        counts: Counts,
        window: Duration,
        place: &str,
    ) -> String {
        let unit = if thresholds.has_requests { "requests" } else { "connections" };
        let (count, what, allowed) = match self.success_rate {
            Some(rate) if thresholds.too_many_failures(counts) => {
                (counts.failures, "failed".into(), rate.rest().to_string())
            }
            _ => (
                counts.slow,
                format!("took over {} ms", self.p99_ms().unwrap_or_default()),
                "1%".into(),
            ),
        };
        let total = counts.requests.max(count);
        let window = show_duration(window);
        format!(
            "{count} of {total} {unit} {what} {place} within {window}, and the objective allows {allowed}"
        )
    }

    pub fn p99_ms(&self) -> Option<f64> {
        self.p99.map(|p99| p99.as_micros() as f64 / 1e3)
    }
}

impl Measure {
    /// Names where something was measured, such as "at load" or "at proxy `engine`".
    pub fn place(self, proxy: Option<&str>) -> String {
        match (self, proxy) {
            (Self::Upstream, Some(name)) => format!("at the upstream of `{name}`"),
            (_, Some(name)) => format!("at proxy `{name}`"),
            (_, None) => "at load".into(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Proxy => "proxy",
            Self::Load => "load",
            Self::Upstream => "upstream",
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct RawObjective {
    /// The least share of successes
    success_rate: Option<Share>,
    /// At most one request in a hundred takes longer
    p99_ms: Option<FractionalMillis>,
    /// Over which it is judged
    window: Option<Seconds>,
    /// A breach ends every fault
    stop_on_breach: Option<bool>,
    /// Where it is measured
    measure: Option<Measure>,
    /// Steps of the load to judge, each by itself. By default every step of a journey, and a mix as a whole
    #[serde(default)]
    step: List<Name, 100>,
    /// Fewer count as this many
    min_requests: Option<Integer<u64, 1, 1_000_000_000>>,
    #[serde(rename = "(flatten) successes")]
    #[schemars(flatten)]
    successes: RawSuccesses,
}

impl RawObjective {
    /// Gives `window` and `measure` other defaults than the usual ones.
    pub fn set_defaults(&mut self, window: Duration, measure: Measure) {
        self.window.get_or_insert(Seconds(window));
        self.measure.get_or_insert(measure);
    }

    pub fn validate(self) -> Result<Objective, KeyError> {
        let window = self.window.inner_or(Duration::from_secs(60));
        check_window(window).under("window")?;
        if self.success_rate.is_none() && self.p99_ms.is_none() {
            return Err(KeyError::new("an objective needs `success_rate`, `p99_ms` or both"));
        }
        let implied = if self.step.0.is_empty() { Measure::Proxy } else { Measure::Load };
        if implied == Measure::Load && self.measure.is_some_and(|measure| measure != implied) {
            return Err(KeyError::at("step", "steps are measured at `load`"));
        }
        let to_duration = |millis: f64| Duration::from_micros((millis * 1e3).round() as u64);
        Ok(Objective {
            success_rate: self.success_rate,
            p99: self.p99_ms.inner().map(to_duration),
            window,
            stop_on_breach: self.stop_on_breach.unwrap_or(true),
            measure: self.measure.unwrap_or(implied),
            steps: sorted_set(self.step.into_inner()),
            min_requests: self.min_requests.inner(),
            successes: self.successes.into(),
        })
    }
}

impl From<&Objective> for RawObjective {
    fn from(objective: &Objective) -> Self {
        Self {
            success_rate: objective.success_rate,
            p99_ms: objective.p99_ms().map(FractionalMillis),
            window: Some(Seconds(objective.window)),
            stop_on_breach: Some(objective.stop_on_breach),
            measure: Some(objective.measure),
            step: objective.steps.iter().cloned().map(Name).collect(),
            min_requests: objective.min_requests.map(Integer),
            successes: RawSuccesses::from(&objective.successes),
        }
    }
}

pub(crate) fn check_window(window: Duration) -> Result<(), String> {
    if !(TICK..=MAX_WINDOW).contains(&window) {
        return Err("a window lasts from 100ms to 1h".into());
    }
    Ok(())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn objective(text: &str) -> Objective {
        let file = crate::file::ParsedFile::from_toml(text.as_bytes()).unwrap();
        file.read(RawObjective::validate).unwrap()
    }

    #[test]
    fn exactly_on_the_bound_holds() {
        let thresholds = objective("success_rate=0.99\np99_ms=300").thresholds(true);
        let holds =
            |requests, failures, slow| thresholds.holds(Counts { requests, failures, slow });
        assert!(holds(300, 3, 3));
        assert!(!holds(299, 3, 0));
        assert!(!holds(299, 0, 3));
        assert!(holds(1, 1, 1), "n is raised to min_requests");
        assert!(!holds(2, 2, 0));
    }

    #[test]
    fn min_requests_follows_the_success_rate() {
        let min = |text, has_requests| objective(text).thresholds(has_requests).min_requests;
        assert_eq!(min("success_rate=0.9", true), 100);
        assert_eq!(min("success_rate=0.999", true), 1000);
        assert_eq!(min("success_rate=0.9997", true), 3334);
        assert_eq!(min("success_rate=1", true), 100);
        assert_eq!(min("p99_ms=5", true), 100);
        assert_eq!(min("success_rate=0.999", false), 1);
        assert_eq!(min("success_rate=0.999\nmin_requests=7", true), 7);
    }

    #[test]
    fn ok_statuses_add_to_the_default_unless_they_name_a_success() {
        let accepted = |list: &str| {
            let ok = objective(&format!("p99_ms=1\nok_statuses={list}")).successes;
            [200, 404, 429, 503].map(|status| ok.accept(status, None))
        };
        assert_eq!(accepted("[]"), [true, true, false, false]);
        assert_eq!(accepted("[429]"), [true, true, true, false]);
        assert_eq!(accepted("[200, 503]"), [true, false, false, true]);
    }
}
