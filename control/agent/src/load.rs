//! Starts the load generator for a scenario's `[load]`.

use std::ops::Range;
use std::sync::Arc;

use brownout_loadgen::{Arrivals, Generator, LoadPlan, Requests};
use brownout_policy::Moment;
use brownout_policy::address::HttpUrl;
use brownout_policy::measure::SuccessCriteria;
use brownout_policy::recording::Recording;
use brownout_policy::scenario::{Load, RateSchedule, Request, Scenario};

use crate::route::route_to;
use crate::served_policy::ServedPolicy;

pub(crate) struct RunningLoad {
    pub generator: Generator,
    pub url: HttpUrl,
    recording: Option<Arc<Recording>>,
    poisson_seed: Option<u64>,
}

impl RunningLoad {
    pub fn start(
        load: &Load,
        scenario: &Scenario,
        success_criteria: &SuccessCriteria,
        seed: u64,
        served: &ServedPolicy,
    ) -> Result<Self, String> {
        let cannot_start = |why| format!("cannot start the load: {why}");
        let destination = &load.destination;
        let (route, url) = route_to(destination, destination.protocol, load.timeout, served)
            .map_err(cannot_start)?;
        let recording = recording_to_replay(load, served)?;
        let draft =
            |request: &Request, path| request.draft(path, &load.request.headers, &*served.secrets);
        let requests = match &recording {
            Some(recording) => {
                Requests::recorded(route, recording.clone(), draft(&load.request, "/")?)
            }
            None => {
                let mut weighted = Vec::new();
                for (weight, path, request) in load.requests() {
                    weighted.push((weight, draft(request, path)?));
                }
                Requests::mix(route, weighted, seed, load.max_in_flight).map_err(cannot_start)?
            }
        };
        let peak_rate = match &scenario.capacity {
            Some(capacity) => capacity.max_rate.unwrap_or(served.policy.work.max_rate),
            None => load.peak_rate(),
        };
        let plan = LoadPlan {
            requests,
            peak_rate,
            timeout: load.timeout,
            max_in_flight: load.max_in_flight,
            success_criteria: success_criteria.clone(),
        };
        let generator = Generator::start(plan, served.driver)
            .map_err(|error| cannot_start(error.to_string()))?;
        Ok(Self { generator, url, recording, poisson_seed: load.is_poisson.then_some(seed) })
    }

    /// Sends requests at `pace` during `span`. A recording is replayed at its own pace instead.
    pub fn offer(&mut self, pace: RateSchedule, span: Range<Moment>) {
        let arrivals = match (&self.recording, self.poisson_seed) {
            (Some(recording), _) => Arrivals::Recorded(recording.clone()),
            (None, Some(seed)) => Arrivals::Poisson { pace, seed },
            (None, None) => Arrivals::Even(pace),
        };
        // The seed changes so that each trial of a rate gets different arrival times.
        self.poisson_seed = self.poisson_seed.map(|seed| seed.wrapping_add(1));
        self.generator.begin(&arrivals, span);
    }
}

fn recording_to_replay(
    load: &Load,
    served: &ServedPolicy,
) -> Result<Option<Arc<Recording>>, &'static str> {
    let Some(replay) = &load.replay else { return Ok(None) };
    match served.recording.get() {
        Some(recording) if replay.has_digest_of(recording) => Ok(Some(recording.clone())),
        _ => Err(
            "nothing of a recording is stored, so it is replayed only from its file, by the command that reads it",
        ),
    }
}
