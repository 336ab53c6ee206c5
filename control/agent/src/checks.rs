//! Starts the thread for a scenario's checks, and runs those that come before the run.

use brownout_loadgen::{CheckOutcome, CheckPlan, OnDemandRequests};
use brownout_policy::scenario::{Check, Headers, Scenario, Scope, When};

use crate::route::route_to;
use crate::served_policy::ServedPolicy;

pub(crate) struct StartedChecks {
    pub checker: OnDemandRequests<CheckPlan>,
    /// The results of the checks that come before the run, up to the first failure. Each has the
    /// check's position in the scenario.
    pub initial_results: Vec<(usize, CheckOutcome)>,
}

pub(crate) fn start_checks(
    scenario: &Scenario,
    served: &ServedPolicy,
) -> Result<Option<StartedChecks>, String> {
    if scenario.checks.is_empty() {
        return Ok(None);
    }
    let mut plans = Vec::new();
    for check in &scenario.checks {
        let plan = plan_check(check, served).map_err(|why| format!("check `{check}`: {why}"))?;
        plans.push(Some(plan));
    }
    let checker = OnDemandRequests::start(plans, served.driver)
        .map_err(|error| format!("cannot start the checks: {error}"))?;
    // A run of checks alone has no fault to hold back, and waiting here would stall any other run.
    if !scenario.is_exclusive() {
        return Ok(Some(StartedChecks { checker, initial_results: Vec::new() }));
    }
    let mut initial_results = Vec::new();
    for (index, check) in scenario.checks.iter().enumerate() {
        if check.when != When::Before {
            continue;
        }
        checker.send(index);
        let received = checker.outcomes().recv_timeout(check.timeout + brownout_proxy::LEASE);
        let (index, result) = received.map_err(|_| "the checks' thread has stopped answering")?;
        let has_failed = result.failure.is_some();
        initial_results.push((index, result));
        if has_failed {
            break;
        }
    }
    Ok(Some(StartedChecks { checker, initial_results }))
}

fn plan_check(check: &Check, served: &ServedPolicy) -> Result<CheckPlan, String> {
    let protocol = check.protocol(&served.policy);
    // The route's timeout is longer, so that the check's own timeout is the one reported.
    let (route, url) = route_to(&check.destination, Some(protocol), 2 * check.timeout, served)?;
    let request = check.request.draft(
        &url.target,
        &Headers::default(),
        &*served.secrets,
        Scope::default(),
    )?;
    CheckPlan::new(check.clone(), route, protocol, &request)
}
