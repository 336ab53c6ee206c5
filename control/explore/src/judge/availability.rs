//! Finds a service that died, hung, or stayed broken.

use std::sync::Arc;
use std::time::Duration;

use brownout_capture::{Process, ProcessTree};
use brownout_model::CommandExit;
use brownout_policy::fault::Kind;
use brownout_policy::findings::{ClientOutcome, FaultInvolvement, FindingKind};
use brownout_policy::{Moment, counted};

use super::comparison::Comparison;
use super::verdict::{Observation, Recovery};
use crate::trace::{Call, Scope, Trace};

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
const FATAL_SIGNALS: [i32; 5] = [4, 6, 7, 8, 11];
/// A process's sockets close a moment before it is seen to have ended.
const EXIT_LAG: Duration = Duration::from_millis(500);

pub(super) fn crash(comparison: &Comparison<'_>) -> Option<Observation> {
    let trace = comparison.trace;
    let crash = |summary| {
        Some(Observation::new(
            FindingKind::Crash,
            true,
            summary,
            "it stayed up in the fault-free runs",
        ))
    };
    if let Some(CommandExit::Signal(signal)) = trace.exit
        && FATAL_SIGNALS.contains(&signal)
    {
        return crash(format!("the command was killed by signal {signal}"));
    }
    let has_crashed = |(process, ended): &&(Arc<Process>, Moment)| {
        *ended >= comparison.fault_began()
            && match process.tree {
                ProcessTree::Service => is_unusual_end(comparison, process),
                ProcessTree::Command => {
                    let is_usual = |usual: &Trace| {
                        usual.ended_processes.iter().any(|(other, at)| {
                            other.program == process.program && was_still_needed(usual, other, *at)
                        })
                    };
                    was_still_needed(trace, process, *ended)
                        && !comparison.baseline.traces.iter().any(is_usual)
                }
            }
    };
    let (process, _) = trace.ended_processes.iter().find(has_crashed)?;
    crash(format!("the service's `{}` process died", process.program))
}

/// Some processes of a service end by design, such as one that is forked for each job.
fn is_unusual_end(comparison: &Comparison<'_>, process: &Process) -> bool {
    let class = |process: &Process, trace: &Trace| {
        (process.program.clone(), process.has_listened(), process.first_seen < trace.started)
    };
    let own_class = class(process, comparison.trace);
    let made_faulted_call =
        comparison.hits.iter().any(|hit| comparison.call(*hit).caller().id == process.id);
    let ends_usually = comparison.baseline.traces.iter().any(|usual| {
        usual.ended_processes.iter().any(|(other, _)| {
            other.tree == ProcessTree::Service && class(other, usual) == own_class
        })
    });
    (process.has_listened() || process.first_seen < comparison.trace.started || made_faulted_call)
        && !ends_usually
}

/// The tests end a server that they started. It has crashed only if they were still calling it.
fn was_still_needed(trace: &Trace, process: &Process, ended: Moment) -> bool {
    let is_served = |front: &&Call| {
        front.connection.servers.iter().any(|server| process.descends_from(server))
            && front.caller().id != process.id
    };
    let mut fronts = trace.fronts().map(|front| &trace.calls[front]).filter(is_served).peekable();
    let was_refused = fronts.peek().is_some()
        && trace.refusals_after_exit.iter().any(|(_, server)| server.id == process.id);
    let serves = process.has_listened()
        || trace.calls.iter().any(|call| call.is_touched() && call.caller().id == process.id);
    let was_cut_off = |front: &Call| {
        let is_unanswered = front.traced.status == 0
            && front.traced.history().client_outcome == ClientOutcome::Failed;
        is_unanswered && (front.began()..=front.ended() + EXIT_LAG).contains(&ended)
    };
    was_refused || (serves && fronts.any(was_cut_off))
}

pub(super) fn no_recovery(comparison: &Comparison<'_>, recovery: Recovery) -> Option<Observation> {
    let found = |summary, basis: String| {
        Some(Observation::new(FindingKind::NoRecovery, true, summary, basis))
    };
    match recovery {
        Recovery::Recovered => None,
        Recovery::Failed { waited, tries } => {
            let summary =
                format!("the command still failed {} after the fault had ended", seconds(waited));
            found(
                summary,
                format!(
                    "it failed {} in a row with no fault, and had passed before",
                    counted(tries.into(), "time")
                ),
            )
        }
        // The command has started the service itself, so only its own later requests can show this.
        Recovery::NotChecked => {
            let later: Vec<&Call> = later_requests(comparison).collect();
            let waited = later.last()?.began().since(comparison.fault_ended());
            if later.len() < 2
                || waited < comparison.scenario.findings_settings.stall
                || !later.iter().all(|request| request.is_server_failure())
            {
                return None;
            }
            let summary =
                format!("requests still failed {} after the fault had ended", seconds(waited));
            found(
                summary,
                format!("all {} later requests that need the dependency failed", later.len()),
            )
        }
    }
}

pub(super) fn seems_unwell(comparison: &Comparison<'_>) -> bool {
    !comparison.trace.has_passed()
        && later_requests(comparison).last().is_some_and(Call::is_server_failure)
}

/// Whether the process that was hit has used the dependency again, and no later request has failed.
pub(super) fn has_shown_recovery(comparison: &Comparison<'_>) -> bool {
    let Some(hit) = comparison.hits.last().map(|hit| comparison.call(*hit)) else {
        return comparison.trace.has_passed();
    };
    let is_later_success = |call: &Call| {
        call.began() >= comparison.fault_ended()
            && call.dependency() == hit.dependency()
            && call.caller().id == hit.caller().id
            && call.traced.succeeded()
    };
    let has_used_it_again = comparison.trace.calls.iter().any(is_later_success);
    has_used_it_again
        && !later_requests(comparison).any(Call::is_server_failure)
        && (comparison.trace.has_passed() || !comparison.has_timed_fault())
}

/// The front requests after the faults that usually succeed, and call a faulted dependency.
fn later_requests<'a>(comparison: &'a Comparison<'a>) -> impl Iterator<Item = &'a Call> {
    let fault_ended = comparison.fault_ended();
    let is_faulted = |call: &Call| {
        comparison.scenario.faults.iter().any(|fault| fault.proxy == **call.dependency())
    };
    let needs_dependency = move |front: &usize| {
        comparison.usual_successes(*front).is_some_and(|[usual, _]| usual.calls().any(is_faulted))
    };
    let later = comparison
        .trace
        .fronts()
        .filter(move |front| comparison.call(*front).began() > fault_ended);
    later.filter(needs_dependency).map(|front| comparison.call(front))
}

pub(super) fn long_wait(comparison: &Comparison<'_>) -> Option<Observation> {
    let (stall, trace) = (comparison.scenario.findings_settings.stall, comparison.trace);
    let waited = |call: &Call| call.traced.history().waited();
    let is_usually_slow = |call: &Call| {
        comparison
            .baseline
            .calls()
            .any(|usual| usual.is_at(&call.operation_at()) && waited(usual) >= stall / 2)
    };
    let found = |call: &Call, what: &str| {
        let summary =
            format!("{} {what} {}, and no timeout fired", call.operation(), seconds(waited(call)));
        (!is_usually_slow(call)).then(|| {
            Observation::new(
                FindingKind::LongWait,
                true,
                summary,
                "without the fault it took less than half of that",
            )
        })
    };
    if comparison.has_fault(Kind::ConnectDelay) {
        return long_connect(comparison);
    }
    let Some(&hit) = comparison.hits.last() else {
        // A dependency that passes as bytes shows only in the front requests.
        let is_opaque = comparison
            .scenario
            .faults
            .iter()
            .all(|fault| !comparison.baseline.has_operations_at(&fault.proxy));
        let longest =
            trace.fronts().map(|front| &trace.calls[front]).max_by_key(|front| waited(front))?;
        return found(longest, "took").filter(|_| is_opaque && waited(longest) >= stall);
    };
    let (call, front) =
        (comparison.call(hit), comparison.front_of(hit).map(|front| comparison.call(front)));
    match front {
        // The service may give up on a call and answer, without closing the call's connection.
        Some(front) if waited(front) < stall && !front.has_client_left() => None,
        None if call.ended() > trace.command_ended + EXIT_LAG
            && call.caller().tree == ProcessTree::Command =>
        {
            None
        }
        _ if call.traced.history().fault_involvement == FaultInvolvement::Slowed => {
            found(call, "had no answer for")
                .filter(|_| waited(call) >= stall && !call.has_client_left())
        }
        // A request that never ends after its call has failed is waiting for something that will not come.
        Some(front)
            if waited(front) >= stall
                && !comparison.has_fault(Kind::Latency)
                && !comparison.has_timed_fault() =>
        {
            let is_idle = trace
                .calls
                .iter()
                .all(|other| other.scope != call.scope || other.began() + stall <= front.ended());
            found(front, "hung for").filter(|_| is_idle)
        }
        _ => None,
    }
}

/// A connection is on record only if the service was still waiting when it was let through.
fn long_connect(comparison: &Comparison<'_>) -> Option<Observation> {
    let (stall, trace) = (comparison.scenario.findings_settings.stall, comparison.trace);
    let connecting = |call: &Call| call.began().since(call.connection.opened);
    let held_its_request = |call: &&Call| {
        let Scope::CausedBy(front) = call.scope else { return false };
        let is_faulted =
            comparison.scenario.faults.iter().any(|fault| fault.proxy == **call.dependency());
        is_faulted
            && call.connection.opened >= trace.calls[front].began()
            && connecting(call) >= stall
    };
    let call = trace.calls.iter().find(held_its_request)?;
    let summary = format!(
        "connecting for {} took {}, and no timeout fired",
        call.operation(),
        seconds(connecting(call))
    );
    Some(Observation::new(
        FindingKind::LongWait,
        true,
        summary,
        "its request waited for all of that time",
    ))
}

fn seconds(duration: Duration) -> String {
    format!("{:.1} s", duration.as_secs_f64())
}
