//! Starts the thread for a scenario's probes, and reads each probe once.

use brownout_loadgen::{OnDemandRequests, ProbeOutcome, ProbePlan};
use brownout_policy::address::HttpUrl;
use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::{Probe, Scenario};
use brownout_policy::tls::ClientTls;
use brownout_proxy::upstream::{PreparedRequest, Route, system_resolver};

use crate::served_policy::ServedPolicy;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// Each probe is identified by its position in [`Scenario::conditions`].
pub(crate) struct StartedProbes {
    pub prober: OnDemandRequests<ProbePlan>,
    pub initial_readings: Vec<(usize, ProbeOutcome)>,
}

/// Waits for the first readings, so that no fault starts before its abort conditions have been
/// read.
pub(crate) fn start_probes(
    scenario: &Scenario,
    served: &ServedPolicy,
) -> Result<Option<StartedProbes>, String> {
    let (mut plans, mut probe_indices) = (Vec::new(), Vec::new());
    let mut longest_timeout = std::time::Duration::ZERO;
    for (index, condition) in scenario.conditions().enumerate() {
        let Some(probe) = condition.probe() else {
            plans.push(None);
            continue;
        };
        let plan =
            plan_probe(probe, served).map_err(|why| format!("cannot start a probe: {why}"))?;
        plans.push(Some(plan));
        probe_indices.push(index);
        longest_timeout = longest_timeout.max(probe.timeout);
    }
    if probe_indices.is_empty() {
        return Ok(None);
    }
    let prober = OnDemandRequests::start(plans, served.driver)
        .map_err(|error| format!("cannot start the probes: {error}"))?;
    // A run of checks alone has no fault to guard, and waiting here would stall any other run.
    if !scenario.is_exclusive() {
        return Ok(Some(StartedProbes { prober, initial_readings: Vec::new() }));
    }
    for index in &probe_indices {
        prober.send(*index);
    }
    let mut initial_readings = Vec::new();
    for _ in &probe_indices {
        let received = prober.outcomes().recv_timeout(longest_timeout + brownout_proxy::LEASE);
        initial_readings.push(received.map_err(|_| "the probes' thread has stopped answering")?);
    }
    Ok(Some(StartedProbes { prober, initial_readings }))
}

fn plan_probe(probe: &Probe, served: &ServedPolicy) -> Result<ProbePlan, String> {
    let headers = probe.headers.resolve(&*served.secrets)?;
    let request = |url: &HttpUrl| {
        let tls = url.is_https.then(ClientTls::default);
        let route = Route::new(
            &url.endpoint,
            Protocol::Http,
            tls.as_ref(),
            &system_resolver(),
            (probe.timeout, MAX_HEAD_BYTES),
        );
        let route = route.map_err(|error| error.to_string())?;
        let prepared = PreparedRequest::new(&route, "GET", &url.target, &headers, None);
        Ok((route, prepared.map_err(|error| format!("its request would have {error}"))?))
    };
    Ok(ProbePlan {
        probe: probe.clone(),
        requests: probe.urls().into_iter().map(request).collect::<Result<_, String>>()?,
    })
}
