//! From a scenario's checks to a thread that has carried out those that come before the run.

use brownout_loadgen::{CheckPlan, Checked, OnDemandRequests};
use brownout_policy::scenario::{Check, Headers, Scenario, When};

use crate::Site;
use crate::route::route;

pub(crate) struct Checking {
    pub checker: OnDemandRequests<CheckPlan>,
    /// By position in the scenario. They end at the first that failed.
    pub first: Vec<(usize, Checked)>,
}

pub(crate) fn start_checks(scenario: &Scenario, site: &Site) -> Result<Option<Checking>, String> {
    if scenario.checks.is_empty() {
        return Ok(None);
    }
    let plans = scenario
        .checks
        .iter()
        .map(|check| plan(check, site).map(Some).map_err(|why| format!("check `{check}`: {why}")));
    let checker = OnDemandRequests::start(plans.collect::<Result<_, _>>()?, site.driver)
        .map_err(|error| format!("cannot start the checks: {error}"))?;
    let mut first: Vec<(usize, Checked)> = Vec::new();
    // A run of checks alone has nothing to hold back, and waiting here would stall the run beside it.
    for (index, check) in scenario
        .checks
        .iter()
        .enumerate()
        .filter(|(_, check)| check.when == When::Before && scenario.is_exclusive())
    {
        if first.iter().all(|(_, checked)| checked.failure.is_none()) {
            checker.send(index);
            let checked = checker.outcomes().recv_timeout(check.timeout + brownout_proxy::LEASE);
            first.push(checked.map_err(|_| "the checks' thread has stopped answering")?);
        }
    }
    Ok(Some(Checking { checker, first }))
}

fn plan(check: &Check, site: &Site) -> Result<CheckPlan, String> {
    let protocol = check.protocol(&site.policy);
    // The check's own timeout is the one to speak.
    let (route, url) = route(&check.destination, Some(protocol), 2 * check.timeout, site)?;
    CheckPlan::new(
        check.clone(),
        route,
        protocol,
        &check.request.draft(&url.target, &Headers::default(), &*site.secrets)?,
    )
}
