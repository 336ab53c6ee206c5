//! From a scenario's probes to a prober that has had a first look at each.

use brownout_loadgen::{OnDemandRequests, ProbePlan, Reading};
use brownout_policy::address::HttpUrl;
use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::{Probe, Scenario};
use brownout_policy::tls::ClientTls;
use brownout_proxy::upstream::{Prepared, Route, system_resolver};

use crate::Site;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// Probes are named by their position in [`Scenario::conditions`].
pub(crate) struct Probing {
    pub prober: OnDemandRequests<ProbePlan>,
    pub first: Vec<(usize, Reading)>,
}

/// Waits for the first readings, so that no fault starts behind a guard that was never looked at.
pub(crate) fn start_probes(scenario: &Scenario, site: &Site) -> Result<Option<Probing>, String> {
    let plans = scenario
        .conditions()
        .map(|condition| condition.probe().map(|probe| plan(probe, site)).transpose());
    let plans: Vec<_> =
        plans.collect::<Result<_, _>>().map_err(|why| format!("cannot start a probe: {why}"))?;
    let probes: Vec<usize> = (0..plans.len()).filter(|index| plans[*index].is_some()).collect();
    if probes.is_empty() {
        return Ok(None);
    }
    let prober = OnDemandRequests::start(plans, site.driver)
        .map_err(|error| format!("cannot start the probes: {error}"))?;
    // Such a run has no fault to guard, and waiting here would stall the run that it shares the agent with.
    if !scenario.is_exclusive() {
        return Ok(Some(Probing { prober, first: Vec::new() }));
    }
    let patience = scenario
        .conditions()
        .filter_map(|condition| Some(condition.probe()?.timeout))
        .max()
        .unwrap_or_default()
        + brownout_proxy::LEASE;
    probes.iter().for_each(|index| prober.send(*index));
    let first =
        probes.iter().map(|_| prober.outcomes().recv_timeout(patience)).collect::<Result<_, _>>();
    Ok(Some(Probing {
        first: first.map_err(|_| "the probes' thread has stopped answering")?,
        prober,
    }))
}

fn plan(probe: &Probe, site: &Site) -> Result<ProbePlan, String> {
    let headers = probe.headers.resolve(&*site.secrets)?;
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
        let prepared = Prepared::new(&route, "GET", &url.target, &headers, None);
        Ok((route, prepared.map_err(|error| format!("its request would have {error}"))?))
    };
    Ok(ProbePlan {
        probe: probe.clone(),
        requests: probe.urls().into_iter().map(request).collect::<Result<_, String>>()?,
    })
}
