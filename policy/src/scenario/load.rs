//! A scenario's `[load]`.

use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::attachments::{FileReader, RecordingParser};
use super::destination::{Destination, LOAD_PROTOCOLS, RawDestination};
use super::pace::{RateSchedule, RawStage, Stage};
use super::replay::{RawReplay, Replay};
use super::request::{RawRequest, Request};
use crate::file::{
    GivenKeys, Integer, KeyError, List, OptionalWrapper, PositiveSeconds, RATES, RateOrZero,
    RequestTarget, UnderKey, Value, number_schema, wrapper,
};
use crate::protocol::Protocol;
use crate::show_duration;

const WEIGHTS: RangeInclusive<f64> = 0.001..=1e6;
const MAX_STAGES: usize = 100;
const MAX_MIX: usize = 100;
const MAX_STAGED_DURATION: Duration = Duration::from_secs(24 * 3_600);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Load {
    pub destination: Destination,
    /// Requests per second: before the first stage, or in a recording's busiest second.
    pub rate: f64,
    stages: Vec<Stage>,
    pub is_poisson: bool,
    /// This counts from the end of the baseline. `None` stands for as long as the run lasts.
    pub duration: Option<Duration>,
    /// With a mix or a replay, only its headers are used.
    pub request: Request,
    mix: Vec<WeightedRequest>,
    pub replay: Option<Replay>,
    /// A request fails if it has no response this long after it was due.
    pub timeout: Duration,
    /// A request that falls due while this many are unanswered is not sent.
    pub max_in_flight: usize,
}

#[derive(Clone, Debug, PartialEq)]
struct WeightedRequest {
    weight: f64,
    path: String,
    request: Request,
}

impl Load {
    /// The requests that it chooses among, each with its weight and its path.
    pub fn requests(&self) -> impl Iterator<Item = (f64, &str, &Request)> {
        let only = self.mix.is_empty().then(|| (1.0, self.destination.path(), &self.request));
        self.mix.iter().map(|entry| (entry.weight, &*entry.path, &entry.request)).chain(only)
    }

    pub fn pace(&self, baseline: Duration) -> RateSchedule {
        RateSchedule::new(self.rate, baseline, &self.stages)
    }

    pub fn peak_rate(&self) -> f64 {
        self.stages.iter().map(|stage| stage.rate).fold(self.rate, f64::max)
    }

    /// The most requests a second. It is `None` if only the responses set the pace.
    pub fn peak_request_rate(&self) -> Option<f64> {
        Some(self.peak_rate())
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
        self.stages.is_empty() && self.replay.is_none()
    }

    /// Describes the load for a person who is asked to allow it.
    pub fn describe(&self) -> String {
        let requests: Vec<String> =
            self.requests().map(|(_, path, request)| request.describe(path)).collect();
        let requests = requests.join(", ");
        let up_to = if self.is_steady() { "" } else { "up to " };
        let rate = self.peak_rate();
        let proxy = if self.destination.proxy().is_some() { "proxy " } else { "" };
        let duration = self.duration.map_or("as long as the run".into(), show_duration);
        format!("{requests} at {up_to}{rate}/s to {proxy}{}, for {duration}", self.destination)
    }

    /// The variables that it reads.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.request.secrets().chain(self.mix.iter().flat_map(|entry| entry.request.secrets()))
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
        self.request.attach(folder, read)
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawLoad {
    #[serde(rename = "(flatten) destination")]
    #[schemars(flatten)]
    destination: RawDestination,
    /// Requests a second
    // Whether this may be zero depends on the stages.
    #[schemars(with = "Option<RateOrZero>")]
    rate: Option<Value>,
    /// From the end of the baseline
    duration: Option<PositiveSeconds>,
    /// One rate for a time
    #[serde(default)]
    stage: List<RawStage, MAX_STAGES>,
    /// How requests are spaced
    arrivals: Option<RawArrivals>,
    /// One of a mix
    #[serde(rename = "request", default)]
    mix: List<RawWeightedRequest, MAX_MIX>,
    /// A request unanswered for this long has failed
    timeout: Option<PositiveSeconds>,
    /// Requests past this many are not sent
    max_in_flight: Option<Integer<usize, 1, 100_000>>,
    #[serde(rename = "(flatten) request")]
    #[schemars(flatten)]
    request: RawRequest,
    #[serde(rename = "(flatten) replay")]
    #[schemars(flatten)]
    replay: RawReplay,
    #[serde(rename = "(flatten) given", skip_serializing)]
    #[schemars(skip)]
    given: GivenKeys,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum RawArrivals {
    Even,
    Poisson,
}

impl RawLoad {
    pub fn validate(self) -> Result<Load, KeyError> {
        let has_grpc_message = self.request.has_grpc_message();
        let destination = self.destination.validate(LOAD_PROTOCOLS, has_grpc_message)?;
        let is_grpc = destination.protocol == Some(Protocol::Grpc);
        let replay = self.replay.validate(&self.given)?;
        self.given.refuse_together("stage", &["duration"])?;
        self.given.refuse_together("request", RawRequest::SINGLE_REQUEST_KEYS)?;
        self.given.refuse_together("replay", RawRequest::SINGLE_REQUEST_KEYS)?;
        self.given.refuse_together("replay", &["stage", "arrivals", "request"])?;
        if replay.is_some() && (destination.path() != "/" || is_grpc) {
            let message = "a recording has its own paths, so this goes to an HTTP `url` or `proxy` \
                           with no path";
            return Err(KeyError::at("replay", message));
        }
        let stages: Vec<Stage> = self.stage.0.into_iter().map(Stage::from).collect();
        let staged_duration = total_duration(&stages).under("stage")?;
        Ok(Load {
            rate: starting_rate(self.rate, &stages, replay.is_some())?,
            duration: staged_duration.or(self.duration.inner()),
            stages,
            is_poisson: self.arrivals == Some(RawArrivals::Poisson),
            request: self.request.validate(is_grpc)?,
            mix: self.mix.validate_each(|entry| entry.validate(&destination)).under("request")?,
            destination,
            replay,
            timeout: self.timeout.inner_or(Duration::from_secs(10)),
            max_in_flight: self.max_in_flight.inner_or(2_000),
        })
    }

    pub fn divide_rates(&mut self, divisor: f64) {
        if let Some(Value::Float(rate)) = &mut self.rate {
            *rate /= divisor;
        }
        for stage in &mut self.stage.0 {
            stage.rate.0 /= divisor;
        }
    }
}

/// Returns `None` if there are no stages.
fn total_duration(stages: &[Stage]) -> Result<Option<Duration>, String> {
    if stages.is_empty() {
        return Ok(None);
    }
    let total: Duration = stages.iter().map(|stage| stage.duration).sum();
    let sends_nothing = stages.iter().all(|stage| stage.rate < *RATES.start());
    if total > MAX_STAGED_DURATION || sends_nothing {
        return Err("stages last at most 24h together, and one needs a rate above 0".into());
    }
    Ok(Some(total))
}

fn starting_rate(given: Option<Value>, stages: &[Stage], is_replay: bool) -> Result<f64, KeyError> {
    match (given, stages.first()) {
        (Some(rate), Some(_)) => rate.number(0.0..=*RATES.end()).under("rate"),
        (Some(rate), None) => rate.number(RATES).under("rate"),
        (None, Some(first)) if first.is_ramp => Ok(0.0),
        (None, Some(first)) => Ok(first.rate),
        (None, None) if is_replay => Ok(0.0),
        (None, None) => Err(KeyError::missing("rate")),
    }
}

impl From<&Load> for RawLoad {
    fn from(load: &Load) -> Self {
        let has_stages = !load.stages.is_empty();
        let mut request = RawRequest::from(&load.request);
        if !load.mix.is_empty() || load.replay.is_some() {
            request.method = None;
        }
        Self {
            destination: RawDestination::from(&load.destination),
            rate: (load.rate > 0.0 || has_stages).then_some(Value::Float(load.rate)),
            duration: if has_stages { None } else { load.duration.map(PositiveSeconds) },
            stage: load.stages.iter().map(RawStage::from).collect(),
            arrivals: load.is_poisson.then_some(RawArrivals::Poisson),
            mix: load.mix.iter().map(RawWeightedRequest::from).collect(),
            timeout: Some(PositiveSeconds(load.timeout)),
            max_in_flight: Some(Integer(load.max_in_flight)),
            request,
            replay: load.replay.as_ref().map(RawReplay::from).unwrap_or_default(),
            given: GivenKeys::default(),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct RawWeightedRequest {
    /// In place of the load's
    path: Option<RequestTarget>,
    /// How often it is chosen
    weight: Option<Weight>,
    #[serde(rename = "(flatten) request")]
    #[schemars(flatten)]
    request: RawRequest,
}

wrapper! {
    #[derive(Serialize)]
    struct Weight(f64), number_schema(WEIGHTS), |value| value.number(WEIGHTS)
}

impl RawWeightedRequest {
    fn validate(self, destination: &Destination) -> Result<WeightedRequest, KeyError> {
        let is_grpc = destination.protocol == Some(Protocol::Grpc);
        if self.request.has_grpc_message() && !is_grpc {
            let message = "in a mix, this needs protocol = \"grpc\" under [load]";
            return Err(KeyError::at("message_file", message));
        }
        Ok(WeightedRequest {
            weight: self.weight.inner_or(1.0),
            path: self.path.inner_or(destination.path().into()),
            request: self.request.validate(is_grpc)?,
        })
    }
}

impl From<&WeightedRequest> for RawWeightedRequest {
    fn from(entry: &WeightedRequest) -> Self {
        Self {
            path: Some(RequestTarget(entry.path.clone())),
            weight: Some(Weight(entry.weight)),
            request: RawRequest::from(&entry.request),
        }
    }
}
