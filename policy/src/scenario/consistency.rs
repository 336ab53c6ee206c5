//! Refuses a scenario whose sections are each valid, but do not fit together.

use std::time::Duration;

use super::capacity::Capacity;
use super::check::{Check, When};
use super::load::Load;
use crate::fault::Fault;
use crate::file::nearest;
use crate::measure::{Measure, Objective};
use crate::{Share, show_duration};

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
    if !load.is_steady() || load.duration.is_some() {
        return Err("a search sets its own times at a steady `rate`, so it takes no stage, replay, `users` or `duration`".into());
    }
    match faults {
        [] => {}
        [fault] => return check_searched_fault(capacity, fault),
        _ => return Err("a search varies one fault, and this has several".into()),
    }
    let lowest_useful_rate = load.rate.max(capacity.at_least.unwrap_or(0.0));
    if capacity.max_rate.is_some_and(|max_rate| max_rate < lowest_useful_rate) {
        return Err("`max_rate` is below the load's `rate`, or below `at_least`".into());
    }
    Ok(())
}

fn check_searched_fault(capacity: &Capacity, fault: &Fault) -> Result<(), String> {
    if fault.effect.kind().hits_whole_proxy() || fault.share == Share::NONE {
        return Err("this fault has no delay or share to vary".into());
    }
    if !fault.at.is_zero() || fault.count.is_some() || fault.after > 0 {
        return Err("the fault that is varied lasts through the search, so it takes no `at`, `count` or `after`".into());
    }
    if capacity.at_least.is_some_and(|level| level > capacity.varied.level_of(fault)) {
        return Err(
            "`at_least` is above the fault's own value, which is the most that is tried".into()
        );
    }
    Ok(())
}

/// Refuses the name of a step that the load does not have.
pub(super) fn check_step(name: &str, load: Option<&Load>) -> Result<(), String> {
    let names = load.map(Load::step_names).unwrap_or_default();
    match load.and_then(|load| load.step_index(name)) {
        Some(_) => Ok(()),
        None if names.is_empty() => Err("`step` needs a [load] with steps or a mix".into()),
        None => Err(format!(
            "the load has no step `{name}`; {}",
            nearest(name, &Vec::from_iter(names.iter().map(String::as_str)))
        )),
    }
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
