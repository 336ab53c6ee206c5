//! In production, harm to clients must end the faults within seconds. Every key that could delay
//! or prevent a breach is checked here.

use std::time::Duration;

use super::refusal::{Refusal, refuse};
use crate::fault::{Fault, Impact};
use crate::measure::{Measure, Objective, SuccessRules};
use crate::scenario::{Load, Scenario};
use crate::{Share, show_duration};

/// With this window and this success rate, an outage under steady traffic breaches within six seconds.
const MAX_WINDOW: Duration = Duration::from_secs(60);
const MIN_SUCCESS_RATE: f64 = 0.9;
const MAX_P99: Duration = Duration::from_secs(5);
/// How many failed or slow requests `min_requests` may let pass where traffic is thin.
const MAX_TOLERATED: u64 = 10;
/// A higher `min_requests` is refused even if it tolerates nothing, since no run would measure enough.
const MAX_MIN_REQUESTS: u64 = 10_000;
/// A longer delay is allowed only if the objective has a `p99_ms` to notice it.
const MAX_UNWATCHED_DELAY: Duration = Duration::from_secs(1);
/// Our load must be able to show an outage within this.
const REACTION_TIME: Duration = Duration::from_secs(10);

pub(super) fn admit_in_production(scenario: &Scenario, environment: &str) -> Result<(), Refusal> {
    let guard = scenario.objective.as_ref().filter(|objective| {
        objective.measure != Measure::Upstream
            && objective.stop_on_breach
            && objective.successes == SuccessRules::default()
    });
    let Some(objective) = guard else {
        refuse!(
            "environment `{environment}` counts as production, where faults need an [objective] at \
             `proxy` or `load`, with the default success codes and stop_on_breach"
        );
    };
    admit_reaction_time(scenario, objective).map_err(|why| {
        Refusal(format!(
            "environment `{environment}` counts as production, where stop_on_breach must be able \
             to act within seconds: {why}"
        ))
    })
}

fn admit_reaction_time(scenario: &Scenario, objective: &Objective) -> Result<(), Refusal> {
    admit_bounds(objective)?;
    for fault in &scenario.faults {
        admit_visibility(fault, &scenario.faults, objective)?;
    }
    match &scenario.load {
        Some(load) if objective.measure == Measure::Load => admit_load(load, scenario, objective),
        _ => Ok(()),
    }
}

fn admit_bounds(objective: &Objective) -> Result<(), Refusal> {
    if objective.window > MAX_WINDOW {
        let [window, most] = [objective.window, MAX_WINDOW].map(show_duration);
        refuse!("a `window` of {window} is over {most}");
    }
    let success_rate = objective.success_rate.map(Share::fraction);
    if let Some(rate) = success_rate.filter(|rate| *rate < MIN_SUCCESS_RATE) {
        refuse!("a `success_rate` of {rate} is below {MIN_SUCCESS_RATE}");
    }
    if let Some(p99) = objective.p99.filter(|p99| *p99 > MAX_P99) {
        refuse!("a `p99_ms` of {} is over {}", p99.as_millis(), MAX_P99.as_millis());
    }
    let thresholds = objective.thresholds(true);
    let (min_requests, tolerated) = (thresholds.min_requests, thresholds.tolerated(0));
    if tolerated > MAX_TOLERATED {
        refuse!(
            "a `min_requests` of {min_requests} lets {tolerated} bad requests pass however few \
             there are in all; set one that lets at most {MAX_TOLERATED} pass"
        );
    }
    if objective.min_requests > Some(MAX_MIN_REQUESTS) {
        refuse!("a `min_requests` of {min_requests} is over {MAX_MIN_REQUESTS}");
    }
    Ok(())
}

/// Refuses a fault whose harm the objective has no bound for, or is measured in the wrong place for.
fn admit_visibility(fault: &Fault, all: &[Fault], objective: &Objective) -> Result<(), Refusal> {
    let kind = fault.effect.kind();
    let name = format!("{} on `{}`", kind.name(), fault.proxy);
    let live = all.iter().filter(|other| other.is_live_at(fault.at));
    let total_delay: Duration = live.map(|other| other.effect.longest_delay()).sum();
    let impact = fault.effect.impact(&objective.successes);
    // Our own load keeps its connections and cannot tell an old answer, so it is no guard either.
    if matches!(impact, Impact::HiddenFromProxy | Impact::Misleads) {
        refuse!("no objective can see what {name} does to real clients");
    }
    let needs_p99 = match impact {
        Impact::Delays => total_delay > MAX_UNWATCHED_DELAY,
        Impact::SlowsBySize => true,
        _ => false,
    };
    if needs_p99 && objective.p99.is_none() {
        refuse!(
            "{name} can hold a request for over {}, which only `p99_ms` would notice; on tcp that \
             takes measure = \"load\"",
            show_duration(MAX_UNWATCHED_DELAY)
        );
    }
    let breaks = kind.breaks() || impact == Impact::Fails;
    if breaks && objective.success_rate.is_none() {
        refuse!("{name} makes requests fail, which only `success_rate` would notice");
    }
    match impact {
        Impact::CountsAsSuccess => {
            refuse!("{name} gives an answer that counts as a success; use status 429 or a 5xx")
        }
        Impact::Corrupts if objective.measure == Measure::Proxy => {
            refuse!("{name} does not count as a failure at the proxy; set measure = \"load\"")
        }
        _ => Ok(()),
    }
}

/// An objective that is measured at our load notices nothing while too little load is sent.
fn admit_load(load: &Load, scenario: &Scenario, objective: &Objective) -> Result<(), Refusal> {
    let timeline = scenario.timeline();
    if let Some(duration) = load.duration.filter(|duration| *duration < timeline) {
        let [duration, timeline] = [duration, timeline].map(show_duration);
        refuse!("the load's `duration` is {duration}, and the faults go on until {timeline}");
    }
    let thresholds = objective.thresholds(true);
    // The window also holds what was sent before the harm began, at up to the peak rate.
    let tolerated =
        thresholds.tolerated((load.peak_rate() * objective.window.as_secs_f64()) as u64);
    let span = objective.window.min(REACTION_TIME);
    for fault in &scenario.faults {
        let rate = load.lowest_rate(fault.at..fault.until());
        if rate * span.as_secs_f64() < (tolerated + 1) as f64 {
            refuse!(
                "a breach takes {} bad requests, and at a `rate` of {rate} the load does not send \
                 that many in {}",
                tolerated + 1,
                show_duration(span)
            );
        }
    }
    if load.max_in_flight as u64 <= tolerated {
        refuse!(
            "a breach takes {} bad requests, and a service that hangs would get only \
             `max_in_flight`, {}",
            tolerated + 1,
            load.max_in_flight
        );
    }
    match objective.p99 {
        None if load.timeout > REACTION_TIME => refuse!(
            "a request that hangs would count only after the load's `timeout`; lower that to {}, \
             or set `p99_ms`",
            show_duration(REACTION_TIME)
        ),
        Some(p99) if p99 >= load.timeout && objective.success_rate.is_none() => {
            refuse!("the load's `timeout` ends each request before `p99_ms`; set `success_rate`")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ERROR: &str = "kind = 'error'";
    const STRICT: &str = "success_rate = 0.99";
    const AT_LOAD: &str = "success_rate = 0.99, measure = 'load'";

    fn admitted(fault: &str, objective: &str, load: &str) -> Result<(), String> {
        let text = format!(
            "fault = {{ proxy = 'p', share = 0.2, ttl = '1m', {fault} }}\n\
             objective = {{ {objective} }}\nload = {{ proxy = 'p', {load} }}"
        );
        let scenario = Scenario::from_toml(text.as_bytes(), "s").unwrap();
        admit_in_production(&scenario, "live").map_err(|refusal| refusal.0)
    }

    #[test]
    fn the_defaults_and_usual_objectives_are_admitted() {
        for (fault, objective, load) in [
            (ERROR, STRICT, "rate = 1, duration = '1s'"),
            (ERROR, "success_rate = 0.9", "rate = 100"),
            (ERROR, "success_rate = 1", "rate = 100"),
            (ERROR, "success_rate = 0.9999", "rate = 100"),
            (ERROR, "success_rate = 0.999, p99_ms = 300", "rate = 100"),
            (ERROR, AT_LOAD, "rate = 1"),
            (
                ERROR,
                AT_LOAD,
                "stage = [{ rate = 50, duration = '1m' }, { rate = 0, duration = '1m' }]",
            ),
            ("kind = 'latency', delay = '400ms'", STRICT, "rate = 100"),
            ("kind = 'latency', delay = '2s'", "p99_ms = 300", "rate = 100"),
            ("kind = 'malformed'", AT_LOAD, "rate = 100"),
        ] {
            assert_eq!(admitted(fault, objective, load), Ok(()), "{fault}; {objective}; {load}");
        }
    }

    #[test]
    fn each_key_of_the_objective_that_blunts_a_breach_is_named() {
        for (objective, key) in [
            ("success_rate = 0.99, min_requests = 1000000", "`min_requests`"),
            ("success_rate = 0.9, min_requests = 1000", "`min_requests`"),
            ("success_rate = 1, min_requests = 1000000", "`min_requests`"),
            ("success_rate = 0.99999, p99_ms = 300", "`min_requests`"),
            ("success_rate = 0.99, window = '1h'", "`window`"),
            ("success_rate = 0", "`success_rate`"),
            ("success_rate = 0.5", "`success_rate`"),
            ("success_rate = 0.99, p99_ms = 60000", "`p99_ms`"),
            ("p99_ms = 300", "`success_rate`"),
            ("success_rate = 0.99, ok_statuses = [503]", "default success codes"),
        ] {
            let why = admitted(ERROR, objective, "rate = 100").unwrap_err();
            assert!(why.contains(key), "{objective}: {why}");
        }
    }

    #[test]
    fn a_fault_that_the_objective_cannot_see_is_refused() {
        for (fault, words) in [
            ("kind = 'error', status = 404", "counts as a success"),
            ("kind = 'error', code = 'MOVED'", "counts as a success"),
            ("kind = 'malformed'", "measure = \"load\""),
            ("kind = 'latency', delay = '2s'", "`p99_ms`"),
            ("kind = 'throttle', bytes_per_second = 10", "`p99_ms`"),
        ] {
            let why = admitted(fault, STRICT, "rate = 100").unwrap_err();
            assert!(why.contains(words), "{fault}: {why}");
        }
    }

    #[test]
    fn load_that_is_the_only_guard_must_be_there_throughout() {
        for (load, key) in [
            ("rate = 100, duration = '1s'", "`duration`"),
            ("rate = 0.01", "`rate`"),
            ("stage = [{ rate = 50, duration = '1s' }, { rate = 0, duration = '1m' }]", "`rate`"),
            ("stage = [{ rate = 50, duration = '1m', ramp = true }]", "`rate`"),
            ("rate = 100, max_in_flight = 1", "`max_in_flight`"),
            ("rate = 100, timeout = '10m'", "`timeout`"),
        ] {
            let why = admitted(ERROR, AT_LOAD, load).unwrap_err();
            assert!(why.contains(key), "{load}: {why}");
        }
        let brief = "success_rate = 0.9, window = '100ms', measure = 'load'";
        assert!(admitted(ERROR, brief, "rate = 50").unwrap_err().contains("`rate`"));
    }
}
