//! The keys of `[load]`, and the checks between them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::data::RawDataFile;
use super::destination::{LOAD_PROTOCOLS, RawDestination, Target};
use super::load::Load;
use super::mix::{RawWeightedRequest, refuse_http_keys};
use super::pace::{RawStage, Stage};
use super::replay::RawReplay;
use super::request::RawRequest;
use super::statement::{RawDatabaseSettings, RawStatement};
use super::step::{MAX_STEPS, RawStep};
use crate::file::{
    FilePath, GivenKeys, Integer, KeyError, List, OptionalWrapper, PositiveSeconds, RATES,
    RateOrZero, Seconds, UnderKey, Value, key_names,
};
use crate::protocol::Protocol;

const MAX_STAGES: usize = 100;
const MAX_MIX: usize = 100;
const MAX_STAGED_DURATION: Duration = Duration::from_secs(24 * 3_600);

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawLoad {
    #[serde(rename = "(flatten) destination")]
    #[schemars(flatten)]
    destination: RawDestination,
    /// Requests, or journeys, a second
    // Whether this may be zero depends on the stages.
    #[schemars(with = "Option<RateOrZero>")]
    rate: Option<Value>,
    /// In place of a rate: a closed loop, in which each user waits for its answer
    users: Option<Integer<usize, 1, 10_000>>,
    /// The pause after each request of a user or a journey
    think: Option<Seconds>,
    /// A CSV file, whose columns fill {{data.NAME}}. Each journey or request takes the next row
    // Only Brownout writes a digest, so editors are not told of that form.
    #[schemars(with = "Option<FilePath>")]
    data: Option<RawDataFile>,
    /// One step of a journey
    #[serde(default)]
    step: List<RawStep, MAX_STEPS>,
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
    #[serde(rename = "(flatten) statement")]
    #[schemars(flatten)]
    statement: RawStatement,
    #[serde(rename = "(flatten) database")]
    #[schemars(flatten)]
    database: RawDatabaseSettings,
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
        self.given.refuse_together(
            "replay",
            &["stage", "arrivals", "request", "step", "users", "data"],
        )?;
        self.given.refuse_together("step", RawRequest::SINGLE_REQUEST_KEYS)?;
        self.given.refuse_together("step", &["request"])?;
        self.given.refuse_together("request", RawStatement::KEYS)?;
        self.given.refuse_together("users", &["rate", "stage", "arrivals"])?;
        refuse_http_keys(&self.given)?;
        if replay.is_some() && (destination.path() != "/" || is_grpc) {
            let message = "a recording has its own paths, so this goes to an HTTP `url` or `proxy` \
                           with no path";
            return Err(KeyError::at("replay", message));
        }
        let stages: Vec<Stage> = self.stage.0.into_iter().map(Stage::from).collect();
        let staged_duration = total_duration(&stages).under("stage")?;
        let load = Load {
            rate: starting_rate(self.rate, &stages, replay.is_some() || self.users.is_some())?,
            users: self.users.inner(),
            think: self.think.inner_or(Duration::ZERO),
            data: self.data.map(Into::into),
            steps: self
                .step
                .validate_each(|step| step.validate(destination.path()))
                .under("step")?,
            statement: self.statement.validate()?,
            database: self.database.into(),
            duration: staged_duration.or(self.duration.inner()),
            stages,
            is_poisson: self.arrivals == Some(RawArrivals::Poisson),
            request: self.request.validate(is_grpc)?,
            mix: self.mix.validate_each(|entry| entry.validate(&destination)).under("request")?,
            destination,
            replay,
            timeout: self.timeout.inner_or(Duration::from_secs(10)),
            max_in_flight: self.max_in_flight.inner_or(2_000),
        };
        if load.is_journey() && is_grpc {
            return Err(KeyError::at("protocol", "a journey speaks http or http2"));
        }
        if self.given.contains("think") && load.users.is_none() && !load.is_journey() {
            return Err(KeyError::at("think", "this goes with `users`, or with steps"));
        }
        check_names(&load)?;
        check_database(&load, &self.given)?;
        load.check_placeholders()?;
        Ok(load)
    }

    /// Leaves one of `agents` its share.
    pub fn divide_among(&mut self, agents: usize) -> Result<(), String> {
        if let Some(Integer(users)) = &mut self.users {
            if !users.is_multiple_of(agents) {
                return Err(format!("{users} users do not divide evenly among {agents} agents"));
            }
            *users /= agents;
        }
        let divisor = agents as f64;
        if let Some(Value::Float(rate)) = &mut self.rate {
            *rate /= divisor;
        }
        for stage in &mut self.stage.0 {
            stage.rate.0 /= divisor;
        }
        Ok(())
    }
}

fn check_names(load: &Load) -> Result<(), KeyError> {
    let given =
        load.steps.iter().map(|step| &step.name).chain(load.mix.iter().map(|entry| &entry.name));
    match given
        .zip(load.step_names())
        .find(|(given, distinct)| given.as_ref().is_some_and(|given| given != distinct))
    {
        Some((Some(name), _)) => {
            Err(KeyError::new(format!("two steps or requests are named `{name}`")))
        }
        _ => Ok(()),
    }
}

fn check_database(load: &Load, given: &GivenKeys) -> Result<(), KeyError> {
    let has_http = load.requests().next().is_some();
    match (&load.destination.target, load.is_for_database()) {
        (Target::Database(url), _)
            if has_http
                || load.statements().any(|(_, statement)| !statement.suits(url.protocol)) =>
        {
            let key = if url.protocol == Protocol::Redis { "command" } else { "query" };
            Err(KeyError::at("url", format!("load on {} needs a `{key}`", url.protocol.name())))
        }
        (Target::Url(_), true) => Err(KeyError::at(
            "url",
            "a `command` or a `query` goes to redis://, postgres:// or mysql://",
        )),
        (_, true) if has_http => {
            Err(KeyError::at("request", "a mix has requests or statements, and not both"))
        }
        (_, true) => Ok(()),
        (_, false) => match given.first_of(key_names::<RawDatabaseSettings>()) {
            Some(key) => Err(KeyError::at(key, "this key is for load on a database")),
            None => Ok(()),
        },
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

fn starting_rate(
    given: Option<Value>,
    stages: &[Stage],
    is_optional: bool,
) -> Result<f64, KeyError> {
    match (given, stages.first()) {
        (Some(rate), Some(_)) => rate.number(0.0..=*RATES.end()).under("rate"),
        (Some(rate), None) => rate.number(RATES).under("rate"),
        (None, Some(first)) if first.is_ramp => Ok(0.0),
        (None, Some(first)) => Ok(first.rate),
        (None, None) if is_optional => Ok(0.0),
        (None, None) => Err(KeyError::missing("rate")),
    }
}

impl From<&Load> for RawLoad {
    fn from(load: &Load) -> Self {
        let has_stages = !load.stages.is_empty();
        let mut request = RawRequest::from(&load.request);
        if !load.mix.is_empty()
            || load.replay.is_some()
            || load.is_journey()
            || load.is_for_database()
        {
            request.method = None;
        }
        Self {
            destination: RawDestination::from(&load.destination),
            rate: (load.rate > 0.0 || has_stages).then_some(Value::Float(load.rate)),
            duration: if has_stages { None } else { load.duration.map(PositiveSeconds) },
            users: load.users.map(Integer),
            think: (!load.think.is_zero()).then_some(Seconds(load.think)),
            data: load.data.as_ref().map(Into::into),
            step: load.steps.iter().map(RawStep::from).collect(),
            statement: load.statement.as_ref().map(RawStatement::from).unwrap_or_default(),
            database: (&load.database).into(),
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
