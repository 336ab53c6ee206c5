//! An `[[invariant]]` or an `[[abort_if]]`: a measured figure or a probe, and a comparison.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use super::probe::Probe;
use super::value::Comparison;
use crate::file::{Node, Problem, Table, Unit};
use crate::measure::{Measure, TICK, Tally};
use crate::show_duration;

const MAX_WINDOW: Duration = Duration::from_secs(60 * 60);
const FIGURE_KEYS: [&str; 3] = ["figure", "measure", "proxy"];

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Condition {
    name: Option<String>,
    pub subject: Subject,
    /// Whether it is looked at all through the run. An abort condition always is.
    pub always: bool,
    /// What a figure is measured over, when it is looked at all through the run.
    pub window: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Figure(FigureTest),
    Probe(Box<Probe>),
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FigureTest {
    figure: Figure,
    /// `None` stands for the place that the run's chart shows.
    pub measure: Option<Measure>,
    /// `None` stands for all measured proxies together.
    pub proxy: Option<String>,
    comparison: Comparison,
    bound: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Figure {
    SuccessRate,
    Failures,
    Requests,
    P50,
    P99,
    Max,
}

impl Condition {
    /// For a scenario whose objective is measured at the load.
    pub(super) fn bounds_harm_to_load(&self) -> bool {
        let Subject::Figure(test) = &self.subject else { return false };
        test.figure != Figure::Requests && test.measure.is_none_or(|place| place == Measure::Load)
    }

    pub fn probe(&self) -> Option<&Probe> {
        match &self.subject {
            Subject::Probe(probe) => Some(probe),
            Subject::Figure(_) => None,
        }
    }

    pub(super) fn read(node: &Node, is_abort: bool) -> Result<Self, Problem> {
        let own: &[&str] =
            if is_abort { &["name", "window"] } else { &["name", "window", "always"] };
        let comparisons = Comparison::ALL.map(Comparison::key);
        let table = node.table(&[own, &FIGURE_KEYS, Probe::KEYS, &comparisons].concat())?;
        let (comparison, operand) = Comparison::read(node, &table)?;
        let (subject, foreign) = match (table.get("figure"), table.get("url")) {
            (Some(_), None) => {
                (Subject::Figure(FigureTest::read(&table, comparison, operand)?), Probe::KEYS)
            }
            (None, Some(_)) => (
                Subject::Probe(Probe::read(&table, comparison, operand)?.into()),
                &["measure", "proxy", "window"][..],
            ),
            _ => return Err(node.problem("a condition needs exactly one of `figure` and `url`")),
        };
        if let Some(key) = foreign.iter().find(|key| table.get(key).is_some()) {
            let other = if table.get("url").is_some() { "figure" } else { "url" };
            return Err(table.problem(key, format!("this key goes with `{other}`")));
        }
        let always = table.optional("always", Node::flag)?.unwrap_or(is_abort);
        let window = table.optional("window", |node| node.duration(Unit::Seconds))?;
        match window {
            Some(_) if !always => Err(table.problem(
                "window",
                "without always = true, a figure is measured over the whole run",
            )),
            Some(window) if !(TICK..=MAX_WINDOW).contains(&window) => {
                Err(table.problem("window", "a window lasts from 100ms to 1h"))
            }
            _ => Ok(Self {
                name: table.optional("name", Node::name)?,
                subject,
                always,
                window: window.unwrap_or(Duration::from_secs(1)),
            }),
        }
    }

    pub(super) fn to_json(&self, is_abort: bool) -> Value {
        let mut json = match &self.subject {
            Subject::Probe(probe) => probe.to_json(),
            Subject::Figure(test) => json!({
                "figure": test.figure.name(),
                "measure": test.measure,
                "proxy": test.proxy,
                "window": self.always.then(|| show_duration(self.window)),
                test.comparison.key(): test.bound,
            }),
        };
        json["name"] = json!(self.name);
        json["always"] = json!((self.always && !is_abort).then_some(true));
        json
    }
}

/// Its name, or else what it compares.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, &self.subject) {
            (Some(name), _) => f.write_str(name),
            (None, Subject::Probe(probe)) => probe.fmt(f),
            (None, Subject::Figure(test)) => {
                write!(f, "{} {} {}", test.figure.name(), test.comparison, test.bound)
            }
        }
    }
}

impl FigureTest {
    /// The figure, and whether the comparison is true of it. `None` if nothing gives it a value.
    pub fn judge(&self, tally: &Tally) -> Option<(f64, bool)> {
        let counts = tally.counts_with_open();
        let value = match self.figure {
            Figure::SuccessRate if counts.requests == 0 => return None,
            Figure::SuccessRate => {
                counts.requests.saturating_sub(counts.failures) as f64 / counts.requests as f64
            }
            Figure::Failures => counts.failures as f64,
            Figure::Requests => counts.requests as f64,
            Figure::P50 => tally.latencies.quantile_ms(0.5)?,
            Figure::P99 => tally.latencies.quantile_ms(0.99)?,
            Figure::Max => tally.latencies.quantile_ms(1.0)?,
        };
        Some((value, self.comparison.accepts(value.total_cmp(&self.bound))))
    }

    /// Why it would mean nothing that the comparison is true of `tally`. `has_served` says
    /// whether any request was served there, baseline included.
    pub fn lacks_evidence(&self, tally: &Tally, has_served: bool) -> Option<&'static str> {
        let counts = tally.counts_with_open();
        let is_true_of = |value: f64| self.comparison.accepts(value.total_cmp(&self.bound));
        let expects_no_requests = self.figure == Figure::Requests && !is_true_of(1.0);
        let bounds_harm = match self.figure {
            Figure::Requests => false,
            Figure::Failures => is_true_of(0.0),
            Figure::SuccessRate => is_true_of(1.0),
            Figure::P50 | Figure::P99 | Figure::Max => true,
        };
        if counts.requests == 0 && counts.failures == 0 && !expects_no_requests {
            Some("no request was measured")
        } else if bounds_harm && !has_served {
            Some("every request that was measured failed or got a 4xx")
        } else {
            None
        }
    }

    /// A count of requests is low in a window that has yet to fill, whatever the service does.
    pub fn needs_whole_window(&self) -> bool {
        self.figure == Figure::Requests && !matches!(self.comparison, Comparison::Above)
    }

    pub fn margin(&self, value: f64) -> f64 {
        (value - self.bound).abs()
    }

    /// Such as "failures was 7, compared with 4".
    pub fn describe(&self, value: f64) -> String {
        let value = (value * 1e4).round() / 1e4;
        format!("{} was {value}, compared with {}", self.figure.name(), self.bound)
    }

    pub(super) fn is_latency(&self) -> bool {
        matches!(self.figure, Figure::P50 | Figure::P99 | Figure::Max)
    }

    fn read(table: &Table<'_>, comparison: Comparison, operand: &Node) -> Result<Self, Problem> {
        let figure = table.required("figure", |node| {
            node.choice(&Figure::ALL.map(|figure| (figure.name(), figure)))
        })?;
        let (measure, proxy) =
            (table.optional("measure", Measure::read)?, table.optional("proxy", Node::name)?);
        if measure == Some(Measure::Load) && proxy.is_some() {
            return Err(table.problem("proxy", "load is measured at no proxy"));
        }
        let bound = match figure {
            Figure::SuccessRate => operand.share()?.fraction(),
            Figure::Failures | Figure::Requests => operand.integer::<u64>(0..=1 << 50)? as f64,
            Figure::P50 | Figure::P99 | Figure::Max => operand.milliseconds()?,
        };
        Ok(Self {
            figure,
            measure: measure.or(proxy.as_ref().map(|_| Measure::Proxy)),
            proxy: proxy.map(|name| name.to_ascii_lowercase()),
            comparison,
            bound,
        })
    }
}

impl Figure {
    const ALL: [Self; 6] =
        [Self::SuccessRate, Self::Failures, Self::Requests, Self::P50, Self::P99, Self::Max];

    fn name(self) -> &'static str {
        match self {
            Self::SuccessRate => "success_rate",
            Self::Failures => "failures",
            Self::Requests => "requests",
            Self::P50 => "p50_ms",
            Self::P99 => "p99_ms",
            Self::Max => "max_ms",
        }
    }
}
