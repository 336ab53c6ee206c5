//! A figure that the run measures, such as its p99, compared with a bound.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::comparison::{Comparison, RawComparison};
use crate::file::{KeyError, Name, UnderKey, Value, parse_milliseconds, parse_share};
use crate::measure::{Measure, Tally};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MeasuredCondition {
    figure: Figure,
    /// `None` stands for the place that the run's chart shows.
    pub measure: Option<Measure>,
    /// `None` stands for all measured proxies together.
    pub proxy: Option<String>,
    /// One step of the load, in place of all of it.
    pub step: Option<String>,
    comparison: Comparison,
    bound: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Figure {
    SuccessRate,
    Failures,
    Requests,
    P50Ms,
    P99Ms,
    MaxMs,
}

impl MeasuredCondition {
    /// Returns the figure, and whether the comparison is true of it. Returns `None` if nothing was measured.
    pub fn judge(&self, tally: &Tally) -> Option<(f64, bool)> {
        let counts = tally.counts_with_open();
        let value = match self.figure {
            Figure::SuccessRate if counts.requests == 0 => return None,
            Figure::SuccessRate => {
                counts.requests.saturating_sub(counts.failures) as f64 / counts.requests as f64
            }
            Figure::Failures => counts.failures as f64,
            Figure::Requests => counts.requests as f64,
            Figure::P50Ms => tally.latencies.quantile_ms(0.5)?,
            Figure::P99Ms => tally.latencies.quantile_ms(0.99)?,
            Figure::MaxMs => tally.latencies.quantile_ms(1.0)?,
        };
        Some((value, self.comparison.accepts(value.total_cmp(&self.bound))))
    }

    /// Says why a comparison that is true of `tally` would still prove nothing. `has_served` says
    /// whether any request was served there, baseline included.
    pub fn lacks_evidence(&self, tally: &Tally, has_served: bool) -> Option<&'static str> {
        let counts = tally.counts_with_open();
        let is_true_of = |value: f64| self.comparison.accepts(value.total_cmp(&self.bound));
        let expects_no_requests = self.figure == Figure::Requests && !is_true_of(1.0);
        let bounds_harm = match self.figure {
            Figure::Requests => false,
            Figure::Failures => is_true_of(0.0),
            Figure::SuccessRate => is_true_of(1.0),
            Figure::P50Ms | Figure::P99Ms | Figure::MaxMs => true,
        };
        if counts.requests == 0 && counts.failures == 0 && !expects_no_requests {
            Some("no request was measured")
        } else if bounds_harm && !has_served {
            Some("every request that was measured failed or got a 4xx")
        } else {
            None
        }
    }

    /// Whether it must wait for its window to fill. Until then a count of requests is low, whatever
    /// the service does.
    pub fn needs_whole_window(&self) -> bool {
        self.figure == Figure::Requests && !matches!(self.comparison, Comparison::Above)
    }

    /// How far `value` is from the bound.
    pub fn margin(&self, value: f64) -> f64 {
        (value - self.bound).abs()
    }

    /// Returns text such as "failures was 7, compared with 4".
    pub fn describe(&self, value: f64) -> String {
        let value = (value * 1e4).round() / 1e4;
        format!("{} was {value}, compared with {}", self.figure.name(), self.bound)
    }

    pub(super) fn is_latency(&self) -> bool {
        matches!(self.figure, Figure::P50Ms | Figure::P99Ms | Figure::MaxMs)
    }

    pub(super) fn bounds_harm_to_load(&self) -> bool {
        self.figure != Figure::Requests && matches!(self.measure, None | Some(Measure::Load))
    }

    pub(super) fn to_raw(&self) -> (RawFigureSelector, RawComparison) {
        let raw = RawFigureSelector {
            figure: Some(self.figure),
            measure: self.measure,
            proxy: self.proxy.clone().map(Name),
            step: self.step.clone().map(Name),
        };
        (raw, RawComparison::new(self.comparison, &self.bound))
    }
}

impl fmt::Display for MeasuredCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_step = self.step.as_ref().map(|step| format!(" of {step}")).unwrap_or_default();
        write!(f, "{}{of_step} {} {}", self.figure.name(), self.comparison, self.bound)
    }
}

impl Figure {
    fn parse_bound(self, operand: &Value) -> Result<f64, String> {
        match self {
            Self::SuccessRate => Ok(parse_share(operand)?.fraction()),
            Self::Failures | Self::Requests => Ok(operand.integer::<u64>(0..=1 << 50)? as f64),
            Self::P50Ms | Self::P99Ms | Self::MaxMs => parse_milliseconds(operand),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::SuccessRate => "success_rate",
            Self::Failures => "failures",
            Self::Requests => "requests",
            Self::P50Ms => "p50_ms",
            Self::P99Ms => "p99_ms",
            Self::MaxMs => "max_ms",
        }
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawFigureSelector {
    /// Something that the run measures
    figure: Option<Figure>,
    /// Where it is measured
    measure: Option<Measure>,
    /// Whose figure
    proxy: Option<Name>,
    /// One step or request of the load
    step: Option<Name>,
}

impl RawFigureSelector {
    pub fn validate(
        self,
        comparison: Comparison,
        operand: &Value,
    ) -> Result<MeasuredCondition, KeyError> {
        let figure = self.figure.ok_or(KeyError::missing("figure"))?;
        let measure = match (self.measure, &self.proxy) {
            (Some(Measure::Load), Some(_)) => {
                return Err(KeyError::at("proxy", "load is measured at no proxy"));
            }
            (None | Some(Measure::Load), None) if self.step.is_some() => Some(Measure::Load),
            _ if self.step.is_some() => {
                return Err(KeyError::at("step", "steps are measured at `load`"));
            }
            (None, Some(_)) => Some(Measure::Proxy),
            (measure, _) => measure,
        };
        Ok(MeasuredCondition {
            figure,
            measure,
            step: self.step.map(|name| name.0),
            proxy: self.proxy.map(|name| name.0.to_ascii_lowercase()),
            comparison,
            bound: figure.parse_bound(operand).under(comparison.key())?,
        })
    }
}
