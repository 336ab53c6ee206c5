//! The quiet stretch that ends a campaign.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Reading, span};
use brownout_policy::file::{Node, Problem, Table, Unit};

const MAX_SAMPLES: u64 = 10_000;
const MAX_CANARIES: usize = 32;
const MAX_METRICS: usize = 32;
const DEFAULT_CADENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Soak {
    pub duration: Duration,
    pub sample_every: Duration,
    pub canaries: Vec<Canary>,
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Canary {
    pub scenario: PathBuf,
    pub every: Duration,
    pub min_count: u64,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    pub name: String,
    pub reading: Reading,
    pub at_most: Option<f64>,
}

/// How many periods begin within `duration`.
fn turns(duration: Duration, period: Duration) -> u64 {
    duration.as_nanos().div_ceil(period.as_nanos()) as u64
}

impl Soak {
    pub(super) const KEYS: &[&str] = &["duration", "sample_every", "canary", "metric"];

    pub fn samples(&self) -> u64 {
        turns(self.duration, self.sample_every)
    }

    pub(super) fn read(table: &Table<'_>, smoke: &Path) -> Result<Self, Problem> {
        let duration = span(table, "duration", 15 * 60)?;
        let read_canary = |node: &Node| Canary::read(node, duration);
        let canaries = table.optional("canary", |node| node.list(MAX_CANARIES, read_canary))?;
        let soak = Self {
            duration,
            sample_every: span(table, "sample_every", 60)?.min(duration),
            canaries: canaries
                .filter(|canaries| !canaries.is_empty())
                .unwrap_or_else(|| vec![Canary::new(smoke.into(), DEFAULT_CADENCE, duration)]),
            metrics: table
                .optional("metric", |node| node.list(MAX_METRICS, Metric::read))?
                .unwrap_or_default(),
        };
        if soak.samples() > MAX_SAMPLES {
            return Err(table
                .problem("sample_every", format!("a soak takes at most {MAX_SAMPLES} samples")));
        }
        Ok(soak)
    }
}

impl Canary {
    /// It may miss one turn in ten, since canaries wait for each other.
    fn new(scenario: PathBuf, every: Duration, soak: Duration) -> Self {
        Self { scenario, every, min_count: (turns(soak, every) * 9 / 10).max(1) }
    }

    fn read(node: &Node, soak: Duration) -> Result<Self, Problem> {
        let table = node.table(&["scenario", "every", "min_count"])?;
        let every = table
            .optional("every", |node| node.positive_duration(Unit::Seconds))?
            .unwrap_or(DEFAULT_CADENCE);
        let canary = Self::new(table.required("scenario", Node::path)?, every, soak);
        let min_count = table.optional("min_count", |node| node.integer(1..=u32::MAX.into()))?;
        let most = turns(soak, every);
        if min_count.is_some_and(|count| count > most) {
            return Err(
                table.problem("min_count", format!("at this cadence it runs at most {most} times"))
            );
        }
        Ok(Self { min_count: min_count.unwrap_or(canary.min_count), ..canary })
    }
}

impl Metric {
    fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&[Reading::KEYS, &["name", "at_most"]].concat())?;
        Ok(Self {
            name: table.required("name", Node::name)?,
            reading: Reading::read(&table)?,
            at_most: table.optional("at_most", |node| node.number(-1e18..=1e18))?,
        })
    }
}
