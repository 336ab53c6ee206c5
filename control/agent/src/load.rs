//! Starts the load generator for a scenario's `[load]`.

use std::ops::Range;
use std::sync::Arc;

use brownout_loadgen::{
    Arrivals, ClosedLoop, Generator, Journey, LoadPlan, Requests, Statements, Workload,
};
use brownout_policy::Moment;
use brownout_policy::address::Endpoint;
use brownout_policy::measure::SuccessCriteria;
use brownout_policy::recording::Recording;
use brownout_policy::scenario::{
    DataFile, DataTable, Load, RateSchedule, Request, Scenario, Target, Varied,
};
use brownout_proxy::upstream::{DatabaseLogin, Route};

use crate::route::{route_to, route_to_database};
use crate::served_policy::ServedPolicy;
use crate::sync::lock;

pub(crate) struct RunningLoad {
    pub generator: Generator,
    pub endpoint: Endpoint,
    /// It has no query and no password.
    pub url: String,
    recording: Option<Arc<Recording>>,
    poisson_seed: Option<u64>,
    closed_loop: Option<ClosedLoop>,
}

/// What a load sends, and where to.
struct Aimed {
    route: Route,
    endpoint: Endpoint,
    url: String,
    workload: Workload,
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
        let (recording, data) = (recording_to_replay(load, served)?, data_to_use(load, served)?);
        let aimed = match load.is_for_database() {
            true => aim_at_database(load, data.as_deref(), seed, served),
            false => aim_at_service(load, recording.clone(), data.as_deref(), seed, served),
        };
        let Aimed { route, endpoint, url, workload } = aimed.map_err(cannot_start)?;
        let max_rate = served.policy.work.max_rate;
        let peak_rate = match &scenario.capacity {
            Some(capacity) if capacity.varied == Varied::Rate => {
                capacity.max_rate.map(|rate| rate * load.requests_per_start())
            }
            _ => load.peak_request_rate(),
        };
        let plan = LoadPlan {
            route,
            workload,
            data,
            step_names: load.step_names(),
            records_spans: load.is_journey() && scenario.seeks_findings(),
            peak_rate: peak_rate.unwrap_or(max_rate).min(max_rate),
            timeout: load.timeout,
            max_in_flight: load.users.unwrap_or(load.max_in_flight),
            success_criteria: success_criteria.clone(),
        };
        let generator = Generator::start(plan, served.driver)
            .map_err(|error| cannot_start(error.to_string()))?;
        let closed_loop = load.users.map(|users| ClosedLoop {
            users,
            think: load.think,
            max_rate: max_rate / load.requests_per_start(),
        });
        Ok(Self {
            generator,
            endpoint,
            url,
            recording,
            poisson_seed: load.is_poisson.then_some(seed),
            closed_loop,
        })
    }

    /// Sends requests at `pace` during `span`. A recording or a closed loop keeps its own pace instead.
    pub fn offer(&mut self, pace: RateSchedule, span: Range<Moment>) {
        if let Some(closed_loop) = self.closed_loop {
            return self.generator.begin_closed_loop(closed_loop, span);
        }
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

fn aim_at_service(
    load: &Load,
    recording: Option<Arc<Recording>>,
    data: Option<&DataTable>,
    seed: u64,
    served: &ServedPolicy,
) -> Result<Aimed, String> {
    let (route, url) =
        route_to(&load.destination, load.destination.protocol, load.timeout, served)?;
    let draft = |request: &Request, path| {
        request.draft(path, &load.request.headers, &*served.secrets, load.scope(data))
    };
    let most_open = load.users.unwrap_or(load.max_in_flight);
    let workload = match recording {
        Some(recording) => {
            Workload::Requests(Requests::recorded(recording, draft(&load.request, "/")?))
        }
        None if load.is_journey() => {
            Workload::Journey(Journey::new(load.journey(&*served.secrets, data)?, most_open)?)
        }
        None => {
            let weighted =
                load.requests().map(|(weight, path, request)| Ok((weight, draft(request, path)?)));
            Workload::Requests(Requests::mix(
                &route,
                weighted.collect::<Result<_, String>>()?,
                seed,
                most_open,
            )?)
        }
    };
    Ok(Aimed { route, url: url.without_query(), endpoint: url.endpoint, workload })
}

fn aim_at_database(
    load: &Load,
    data: Option<&DataTable>,
    seed: u64,
    served: &ServedPolicy,
) -> Result<Aimed, String> {
    let (route, endpoint, tls) = route_to_database(&load.destination, load.timeout, served)?;
    let settings = &load.database;
    let mut login = DatabaseLogin {
        user: settings.user.clone(),
        password: settings.password(&*served.secrets)?,
        database: settings.database.clone(),
        tls,
    };
    let mut url = endpoint.to_string();
    if let Target::Database(given) = &load.destination.target {
        login.user = login.user.or(given.user.clone());
        login.password = login.password.or(given.password.clone());
        login.database = login.database.or(given.database.clone());
        url = given.to_string();
    }
    let weighted = load
        .statements()
        .map(|(weight, statement)| Ok((weight, statement.template(load.scope(data))?)));
    let statements = Statements::new(
        weighted.collect::<Result<_, String>>()?,
        seed,
        login,
        settings.connections(),
    );
    Ok(Aimed { route, endpoint, url, workload: Workload::Statements(statements) })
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

fn data_to_use(load: &Load, served: &ServedPolicy) -> Result<Option<Arc<DataTable>>, &'static str> {
    let table = match &load.data {
        None => return Ok(None),
        Some(DataFile::Digest(digest)) => lock(&served.data).get(digest).cloned(),
        Some(DataFile::Loaded(table)) => Some(table.clone()),
        Some(DataFile::Unread(_)) => None,
    };
    table
        .map(Some)
        .ok_or("the rows of a `data` file are never stored, so run the scenario from its file")
}
