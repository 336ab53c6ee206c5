//! A scenario's `[load]`.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::Reader;
use super::destination::Destination;
use super::pace::{Pace, RATES, Stage};
use super::replay::Replay;
use super::request::{BODY_KEYS, Request};
use crate::address::parse_target;
use crate::file::{Node, Problem, Table, Unit};
use crate::policy_file::Protocol;
use crate::show_duration;

const MAX_STAGES: usize = 100;
const MAX_MIX: usize = 100;
const MAX_LENGTH: Duration = Duration::from_secs(24 * 3_600);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Load {
    pub destination: Destination,
    /// Requests per second: before the first stage, or in a recording's busiest second.
    pub rate: f64,
    stages: Vec<Stage>,
    pub is_poisson: bool,
    /// Counted from the end of the baseline. `None` is as long as the run.
    pub duration: Option<Duration>,
    /// With a mix or a replay, only its headers are used.
    pub request: Request,
    mix: Vec<Choice>,
    pub replay: Option<Replay>,
    /// From when a request was due until it counts as failed.
    pub timeout: Duration,
    /// A request that falls due while this many are unanswered is not sent.
    pub max_in_flight: usize,
}

#[derive(Clone, Debug, PartialEq)]
struct Choice {
    weight: f64,
    path: String,
    request: Request,
}

impl Load {
    /// What it chooses among: each request with its weight and its path.
    pub fn requests(&self) -> impl Iterator<Item = (f64, &str, &Request)> {
        let only = self.mix.is_empty().then(|| (1.0, self.destination.path(), &self.request));
        self.mix.iter().map(|choice| (choice.weight, &*choice.path, &choice.request)).chain(only)
    }

    pub fn pace(&self, baseline: Duration) -> Pace {
        Pace::new(self.rate, baseline, &self.stages)
    }

    pub fn peak_rate(&self) -> f64 {
        self.stages.iter().map(|stage| stage.rate).fold(self.rate, f64::max)
    }

    /// The lowest rate within `span`, which counts from the end of the baseline.
    pub(super) fn lowest_rate(&self, span: Range<Duration>) -> f64 {
        if self.stages.is_empty() {
            return self.rate;
        }
        let (mut lowest, mut start, mut previous) = (f64::INFINITY, Duration::ZERO, self.rate);
        for stage in &self.stages {
            let end = start + stage.duration;
            let first_rate = if stage.is_ramp { previous } else { stage.rate };
            if start < span.end && span.start < end {
                for moment in [span.start.max(start), span.end.min(end)] {
                    let progress = (moment - start).div_duration_f64(stage.duration);
                    lowest = lowest.min(first_rate + (stage.rate - first_rate) * progress);
                }
            }
            (start, previous) = (end, stage.rate);
        }
        lowest
    }

    pub fn is_steady(&self) -> bool {
        self.stages.is_empty() && self.replay.is_none()
    }

    /// For a person who is asked to allow it.
    pub fn describe(&self) -> String {
        let requests = self.requests().map(|(_, path, request)| request.describe(path));
        format!(
            "{} at {}{}/s to {}{}, for {}",
            Vec::from_iter(requests).join(", "),
            if self.is_steady() { "" } else { "up to " },
            self.peak_rate(),
            if self.destination.proxy().is_some() { "proxy " } else { "" },
            self.destination,
            self.duration.map_or("as long as the run".into(), show_duration)
        )
    }

    /// The variables that it reads.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.request.secrets().chain(self.mix.iter().flat_map(|choice| choice.request.secrets()))
    }

    pub(super) fn attach(&mut self, folder: &Path, read: Reader<'_>) -> Result<(), String> {
        self.destination.tls.iter_mut().for_each(|tls| tls.anchor(folder));
        if let Some(recording) =
            self.replay.as_mut().map(|replay| replay.attach(folder, read)).transpose()?.flatten()
        {
            (self.rate, self.duration) = (recording.peak_rate(), Some(recording.length()));
        }
        self.mix.iter_mut().try_for_each(|choice| choice.request.attach(folder, read))?;
        self.request.attach(folder, read)
    }

    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        let own = ["rate", "duration", "stage", "arrivals", "request", "timeout", "max_in_flight"];
        let table = node.table(&[Destination::KEYS, &own, Request::KEYS, Replay::KEYS].concat())?;
        let destination =
            Destination::read(&table, &[Protocol::Http, Protocol::Http2, Protocol::Grpc])?;
        let (is_grpc, replay) =
            (destination.protocol == Some(Protocol::Grpc), Replay::read(&table)?);
        let one_request = [&["method"][..], &BODY_KEYS].concat();
        table.exclude("stage", &["duration"])?;
        table.exclude("request", &one_request)?;
        table.exclude("replay", &[&one_request[..], &["stage", "arrivals", "request"]].concat())?;
        if replay.is_some() && (destination.path() != "/" || is_grpc) {
            return Err(table.problem("replay", "a recording has its own paths, so this goes to an HTTP `url` or `proxy` with no path"));
        }
        let stages =
            table.optional("stage", |node| node.list(MAX_STAGES, Stage::read))?.unwrap_or_default();
        let staged: Option<Duration> =
            (!stages.is_empty()).then(|| stages.iter().map(|stage| stage.duration).sum());
        if staged > Some(MAX_LENGTH)
            || (staged.is_some() && stages.iter().all(|stage| stage.rate < *RATES.start()))
        {
            return Err(table.problem(
                "stage",
                "stages last at most 24h together, and one needs a rate above 0",
            ));
        }
        let rate = match stages.first() {
            Some(first) => table
                .optional("rate", |node| node.number(0.0..=*RATES.end()))?
                .unwrap_or(if first.is_ramp { 0.0 } else { first.rate }),
            None if replay.is_some() && table.get("rate").is_none() => 0.0,
            None => table.required("rate", |node| node.number(RATES))?,
        };
        let span = |key| table.optional(key, |node| node.positive_duration(Unit::Seconds));
        Ok(Self {
            rate,
            duration: staged.or(span("duration")?),
            stages,
            is_poisson: table
                .optional("arrivals", |node| node.choice(&[("even", false), ("poisson", true)]))?
                .unwrap_or(false),
            request: Request::read(&table, is_grpc)?,
            mix: table
                .optional("request", |node| {
                    node.list(MAX_MIX, |node| Choice::read(node, &destination))
                })?
                .unwrap_or_default(),
            destination,
            replay,
            timeout: span("timeout")?.unwrap_or(Duration::from_secs(10)),
            max_in_flight: table
                .optional("max_in_flight", |node| node.integer(1..=100_000))?
                .unwrap_or(2_000),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let mut json = self.request.to_json();
        self.destination.add_to(&mut json);
        if !self.mix.is_empty() || self.replay.is_some() {
            json["method"] = Value::Null;
        }
        json["rate"] = json!((self.rate > 0.0 || !self.stages.is_empty()).then_some(self.rate));
        json["duration"] =
            json!(self.duration.filter(|_| self.stages.is_empty()).map(show_duration));
        json["stage"] = self.stages.iter().map(Stage::to_json).collect();
        json["arrivals"] = json!(self.is_poisson.then_some("poisson"));
        json["request"] = self.mix.iter().map(Choice::to_json).collect();
        json["timeout"] = json!(show_duration(self.timeout));
        json["max_in_flight"] = json!(self.max_in_flight);
        self.replay.iter().for_each(|replay| replay.add_to(&mut json));
        json
    }
}

impl Choice {
    fn read(node: &Node, destination: &Destination) -> Result<Self, Problem> {
        let table: Table<'_> = node.table(&[&["path", "weight"], Request::KEYS].concat())?;
        if table.get("message_file").is_some() && destination.protocol != Some(Protocol::Grpc) {
            return Err(table
                .problem("message_file", "in a mix, this needs protocol = \"grpc\" under [load]"));
        }
        Ok(Self {
            weight: table.optional("weight", |node| node.number(0.001..=1e6))?.unwrap_or(1.0),
            path: table
                .optional("path", |node| node.parsed(parse_target))?
                .unwrap_or_else(|| destination.path().into()),
            request: Request::read(&table, destination.protocol == Some(Protocol::Grpc))?,
        })
    }

    fn to_json(&self) -> Value {
        let mut json = self.request.to_json();
        (json["weight"], json["path"]) = (json!(self.weight), json!(self.path));
        json
    }
}
