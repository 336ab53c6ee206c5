//! From a scenario's `[load]` to a generator that is ready to begin.

use std::ops::Range;
use std::sync::Arc;

use brownout_loadgen::{Arrivals, Generator, Plan, Requests};
use brownout_policy::Moment;
use brownout_policy::address::HttpUrl;
use brownout_policy::measure::SuccessCriteria;
use brownout_policy::recording::Recording;
use brownout_policy::scenario::{Load, Pace, Request, Scenario};

use crate::Site;
use crate::route::route;

pub(crate) struct Loading {
    pub generator: Generator,
    pub url: HttpUrl,
    recording: Option<Arc<Recording>>,
    poisson_seed: Option<u64>,
}

impl Loading {
    pub fn start(
        load: &Load,
        scenario: &Scenario,
        success_criteria: &SuccessCriteria,
        seed: u64,
        site: &Site,
    ) -> Result<Self, String> {
        let cannot_start = |why| format!("cannot start the load: {why}");
        let (route, url) = route(&load.destination, load.destination.protocol, load.timeout, site)
            .map_err(cannot_start)?;
        let lent = |replay: &brownout_policy::scenario::Replay| {
            site.recording.get().filter(|recording| replay.is_of(recording)).cloned()
        };
        let absent = "nothing of a recording is stored, so it is replayed only from its file, by the command that reads it";
        let recording =
            load.replay.as_ref().map(|replay| lent(replay).ok_or(absent)).transpose()?;
        let draft =
            |request: &Request, path| request.draft(path, &load.request.headers, &*site.secrets);
        let requests = match &recording {
            Some(recording) => {
                Requests::recorded(route, recording.clone(), draft(&load.request, "/")?)
            }
            None => {
                let drafts = load
                    .requests()
                    .map(|(weight, path, request)| Ok((weight, draft(request, path)?)));
                Requests::mix(
                    route,
                    drafts.collect::<Result<_, String>>()?,
                    seed,
                    load.max_in_flight,
                )
                .map_err(cannot_start)?
            }
        };
        let peak_rate = scenario.capacity.as_ref().map_or(load.peak_rate(), |capacity| {
            capacity.max_rate.unwrap_or(site.policy.work.max_rate)
        });
        let plan = Plan {
            requests,
            peak_rate,
            timeout: load.timeout,
            max_in_flight: load.max_in_flight,
            success_criteria: success_criteria.clone(),
        };
        let generator =
            Generator::start(plan, site.driver).map_err(|error| cannot_start(error.to_string()))?;
        Ok(Self { generator, url, recording, poisson_seed: load.is_poisson.then_some(seed) })
    }

    /// A recording keeps its own pace.
    pub fn offer(&mut self, pace: Pace, span: Range<Moment>) {
        let arrivals = match (&self.recording, self.poisson_seed) {
            (Some(recording), _) => Arrivals::Recorded(recording.clone()),
            (None, Some(seed)) => Arrivals::Poisson { pace, seed },
            (None, None) => Arrivals::Even(pace),
        };
        // Three trials of a rate are three different draws.
        self.poisson_seed = self.poisson_seed.map(|seed| seed.wrapping_add(1));
        self.generator.begin(&arrivals, span);
    }
}
