//! A scenario's `[load]`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;

use super::attachments::{FileReader, RecordingParser};
use super::data::{DataFile, DataTable};
use super::destination::Destination;
use super::mix::WeightedRequest;
use super::pace::{RateSchedule, Stage};
use super::replay::Replay;
use super::request::Request;
use super::secrets::{TextSource, VariableLookup};
use super::statement::{DatabaseSettings, Statement};
use super::step::{Step, StepTemplate};
use super::template::{Columns, Scope};
use crate::file::KeyError;
use crate::{counted, show_duration};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Load {
    pub destination: Destination,
    /// Requests or journeys per second: before the first stage, or in a recording's busiest second.
    /// It is 0 in a closed loop.
    pub rate: f64,
    /// In a closed loop, this many users each wait for one response before they go on.
    pub users: Option<usize>,
    /// The pause after each request of a user or a journey.
    pub think: Duration,
    pub(super) stages: Vec<Stage>,
    pub is_poisson: bool,
    /// This counts from the end of the baseline. `None` stands for as long as the run lasts.
    pub duration: Option<Duration>,
    /// With a mix, a journey or a replay, only its headers are used.
    pub request: Request,
    pub(super) mix: Vec<WeightedRequest>,
    pub(super) steps: Vec<Step>,
    pub(super) statement: Option<Statement>,
    pub database: DatabaseSettings,
    pub data: Option<DataFile>,
    pub replay: Option<Replay>,
    /// A request fails if it has no response this long after it was due.
    pub timeout: Duration,
    /// A request that falls due while this many are unanswered is not sent.
    pub max_in_flight: usize,
}

impl Load {
    /// Its HTTP requests, each with its weight and its path. A journey's are in order.
    pub fn requests(&self) -> impl Iterator<Item = (f64, &str, &Request)> {
        let is_single = self.mix.is_empty() && self.steps.is_empty() && self.statement.is_none();
        let only = is_single.then(|| (1.0, self.destination.path(), &self.request));
        let mix = self
            .mix
            .iter()
            .filter(|entry| entry.statement.is_none())
            .map(|entry| (entry.weight, &*entry.path, &entry.request));
        mix.chain(self.steps.iter().map(|step| (1.0, &*step.path, &step.request))).chain(only)
    }

    /// What it sends to a database, each with its weight.
    pub fn statements(&self) -> impl Iterator<Item = (f64, &Statement)> {
        let mix =
            self.mix.iter().filter_map(|entry| Some((entry.weight, entry.statement.as_ref()?)));
        mix.chain(self.statement.iter().map(|statement| (1.0, statement)))
    }

    pub fn is_journey(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn is_for_database(&self) -> bool {
        self.statements().next().is_some()
    }

    /// The names of a journey's steps, or of a mix's requests. They are distinct.
    pub fn step_names(&self) -> Vec<String> {
        let steps = self
            .steps
            .iter()
            .map(|step| step.name.clone().unwrap_or_else(|| step.request.describe(&step.path)));
        let mix = self.mix.iter().map(|entry| match (&entry.name, &entry.statement) {
            (Some(name), _) => name.clone(),
            (None, Some(statement)) => statement.describe(),
            (None, None) => entry.request.describe(&entry.path),
        });
        let mut taken = BTreeSet::new();
        let make_distinct = |name: String| {
            let numbered = (2..).map(|number| format!("{name} ({number})"));
            std::iter::once(name.clone())
                .chain(numbered)
                .find(|name| taken.insert(name.to_lowercase()))
                .unwrap_or_default()
        };
        steps.chain(mix).map(make_distinct).collect()
    }

    /// The share of the load's rate that goes to the step at this position.
    pub fn share_of_step(&self, index: usize) -> f64 {
        self.mix.get(index).map_or(1.0, |entry| {
            entry.weight / self.mix.iter().map(|entry| entry.weight).sum::<f64>()
        })
    }

    /// The position of the step with this name, in any letter case.
    pub fn step_index(&self, name: &str) -> Option<usize> {
        self.step_names().iter().position(|own| own.to_lowercase() == name.to_lowercase())
    }

    /// The names that its templates may use, before any step has captured one.
    pub fn scope<'a>(&'a self, data: Option<&'a DataTable>) -> Scope<'a> {
        let columns = data
            .map(|table| Columns::Named(&table.columns))
            .or(self.data.as_ref().map(DataFile::columns));
        Scope {
            columns: columns.unwrap_or_default(),
            captured: &[],
            is_strict: self.data.is_some() || self.is_journey() || self.is_for_database(),
        }
    }

    /// Fills in the secrets of a journey's steps.
    pub fn journey(
        &self,
        lookup: VariableLookup<'_>,
        data: Option<&DataTable>,
    ) -> Result<Vec<StepTemplate>, String> {
        let (mut captured, mut templates) = (Vec::new(), Vec::new());
        for step in &self.steps {
            let known_before = captured.len();
            step.add_captured(&mut captured);
            let scope = Scope { captured: &captured[..known_before], ..self.scope(data) };
            templates.push(step.template(
                &self.request.headers,
                lookup,
                scope,
                &captured,
                self.think,
            )?);
        }
        Ok(templates)
    }

    /// Refuses a placeholder that nothing fills.
    pub(super) fn check_placeholders(&self) -> Result<(), KeyError> {
        let mut captured = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            let scope = Scope { captured: &captured, ..self.scope(None) };
            step.literals()
                .try_for_each(|text| scope.check(text))
                .map_err(|why| KeyError::new(why).under_index(index).under("step"))?;
            step.add_captured(&mut captured);
        }
        let scope = Scope { captured: &captured, ..self.scope(None) };
        let of_requests =
            self.requests().flat_map(|(_, path, request)| request.literals().chain([path]));
        let of_statements = self.statements().flat_map(|(_, statement)| statement.literals());
        self.request
            .literals()
            .chain(of_requests)
            .chain(of_statements)
            .try_for_each(|text| scope.check(text))
            .map_err(KeyError::new)
    }

    pub fn pace(&self, baseline: Duration) -> RateSchedule {
        RateSchedule::new(self.rate, baseline, &self.stages)
    }

    pub fn peak_rate(&self) -> f64 {
        self.stages.iter().map(|stage| stage.rate).fold(self.rate, f64::max)
    }

    /// The most requests a second. It is `None` if only the responses set the pace.
    pub fn peak_request_rate(&self) -> Option<f64> {
        match self.users {
            Some(_)
                if self.think.is_zero() || self.steps.iter().any(|step| step.think.is_some()) =>
            {
                None
            }
            Some(users) => Some(users as f64 / self.think.as_secs_f64()),
            None => Some(self.peak_rate() * self.requests_per_start()),
        }
    }

    /// How many requests one journey has. It is 1 for any other load.
    pub fn requests_per_start(&self) -> f64 {
        self.steps.len().max(1) as f64
    }

    /// The lowest rate within `span`, which counts from the end of the baseline.
    pub(super) fn lowest_rate(&self, span: Range<Duration>) -> f64 {
        if self.stages.is_empty() {
            return self.rate;
        }
        let mut lowest = f64::INFINITY;
        let mut start = Duration::ZERO;
        let mut previous_rate = self.rate;
        for stage in &self.stages {
            let end = start + stage.duration;
            let first_rate = if stage.is_ramp { previous_rate } else { stage.rate };
            if start < span.end && span.start < end {
                for moment in [span.start.max(start), span.end.min(end)] {
                    let progress = (moment - start).div_duration_f64(stage.duration);
                    lowest = lowest.min(first_rate + (stage.rate - first_rate) * progress);
                }
            }
            start = end;
            previous_rate = stage.rate;
        }
        lowest
    }

    pub fn is_steady(&self) -> bool {
        self.stages.is_empty() && self.replay.is_none() && self.users.is_none()
    }

    /// Describes the load for a person who is asked to allow it.
    pub fn describe(&self) -> String {
        let statements = self.statements().map(|(_, statement)| statement.describe());
        let requests = self
            .requests()
            .map(|(_, path, request)| request.describe(path))
            .chain(statements)
            .join(if self.is_journey() { ", then " } else { ", " });
        let up_to = if self.is_steady() { "" } else { "up to " };
        let pace = self.users.map_or(format!("at {up_to}{}/s", self.peak_rate()), |users| {
            format!("from {}", counted(users as u64, "user"))
        });
        let proxy = if self.destination.proxy().is_some() { "proxy " } else { "" };
        let duration = self.duration.map_or("as long as the run".into(), show_duration);
        format!("{requests} {pace} to {proxy}{}, for {duration}", self.destination)
    }

    /// The variables that it reads.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        let password = self.database.password.as_ref().and_then(TextSource::variable);
        self.request
            .secrets()
            .chain(self.requests().flat_map(|(.., request)| request.secrets()))
            .chain(password)
    }

    pub(super) fn attach(
        &mut self,
        folder: &Path,
        read: FileReader<'_>,
        parse_recording: RecordingParser,
    ) -> Result<(), String> {
        self.destination.resolve_paths(folder);
        if let Some(replay) = &mut self.replay {
            replay.attach(folder, read, parse_recording)?;
            if let Some(recording) = replay.recording() {
                self.rate = recording.peak_rate();
                self.duration = Some(recording.length());
            }
        }
        for entry in &mut self.mix {
            entry.request.attach(folder, read)?;
        }
        for step in &mut self.steps {
            step.request.attach(folder, read)?;
        }
        if let Some(data) = &mut self.data {
            data.attach(folder, read)?;
        }
        self.check_placeholders().map_err(|error| error.to_string())?;
        self.request.attach(folder, read)
    }
}
