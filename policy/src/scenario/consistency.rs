//! Refuses a scenario whose sections are each valid, but do not fit together.

use std::time::Duration;

use super::capacity::Capacity;
use super::check::{Check, When};
use super::load::Load;
use crate::fault::Fault;
use crate::measure::{Measure, Objective};
use crate::show_duration;

/// The agent starts nothing else while it waits for the checks that come before a run.
const MAX_WAIT_BEFORE_RUN: Duration = Duration::from_secs(20);

pub(super) fn check_capacity_search(
    capacity: &Capacity,
    load: Option<&Load>,
    objective: Option<&Objective>,
    faults: &[Fault],
) -> Result<(), String> {
    let (Some(load), Some(objective)) = (load, objective) else {
        return Err("this needs a [load], whose `rate` it starts at, and an [objective]".into());
    };
    if objective.measure != Measure::Load {
        return Err("a knee is measured at `load`".into());
    }
    if !faults.is_empty() || !load.is_steady() || load.duration.is_some() {
        let message = "a search sets its own rates and times, so it takes no fault, stage, replay \
                       or `duration`";
        return Err(message.into());
    }
    let lowest_useful_rate = load.rate.max(capacity.at_least.unwrap_or(0.0));
    if capacity.max_rate.is_some_and(|max_rate| max_rate < lowest_useful_rate) {
        return Err("`max_rate` is below the load's `rate`, or below `at_least`".into());
    }
    Ok(())
}

pub(super) fn check_wait_before_run(checks: &[Check]) -> Result<(), String> {
    let before_run = checks.iter().filter(|check| check.when == When::Before);
    let longest_wait: Duration = before_run.map(|check| check.timeout).sum();
    if longest_wait > MAX_WAIT_BEFORE_RUN {
        return Err(
            "the timeouts of the checks that come before a run add up to at most 20s".into()
        );
    }
    Ok(())
}

pub(super) fn check_recovery_target(
    target: Duration,
    recovery: Duration,
    objective: Option<&Objective>,
    faults: &[Fault],
) -> Result<(), String> {
    let (Some(objective), [_, ..]) = (objective, faults) else {
        let message = "this needs a [[fault]] to recover from, and an [objective] to say when that \
                       has happened";
        return Err(message.into());
    };
    let needed = target + objective.thresholds(true).recovery_span();
    if recovery <= needed {
        let needed = show_duration(needed);
        return Err(format!("seeing whether this is met takes a `recovery` of over {needed}"));
    }
    Ok(())
}
