//! The calls around a fault, beside the same calls without it.

use brownout_model::exploration::{CallTimelines, TimedCall};
use brownout_policy::findings::{ClientOutcome, FaultInvolvement};

use crate::baseline::Baseline;
use crate::trace::{Call, Scope, Trace};

const MAX_CALLS: usize = 12;
/// This many of them come before the call that was hit.
const CALLS_BEFORE: usize = 5;

/// `hit` is a position in `trace`.
pub(crate) fn timelines(baseline: &Baseline, trace: &Trace, hit: Option<usize>) -> CallTimelines {
    let usual = baseline.last_trace();
    let Some(hit) = hit.map(|hit| &trace.calls[hit]) else {
        let fronts = |trace: &Trace| {
            timeline(None, &Vec::from_iter(trace.fronts().map(|front| &trace.calls[front])), 0)
        };
        return CallTimelines { fault_free: fronts(usual), faulted: fronts(trace) };
    };
    let on_data = |calls: Vec<&'_ Call>| -> Vec<usize> {
        (0..calls.len()).filter(|index| calls[*index].operation().is_on_data()).collect()
    };
    let scope = trace.scope_of(hit);
    let skipped = on_data(scope.clone())
        .iter()
        .take_while(|index| scope[**index].began() < hit.began())
        .count()
        .saturating_sub(CALLS_BEFORE);
    let Scope::CausedBy(front) = hit.scope else {
        return CallTimelines {
            fault_free: timeline(None, &usual.scope_of(hit), skipped),
            faulted: timeline(None, &scope, skipped),
        };
    };
    let fault_free = baseline
        .counterparts(trace, front)
        .pop()
        .map(|usual| timeline(Some(usual.request()), &Vec::from_iter(usual.calls()), skipped));
    CallTimelines {
        fault_free: fault_free.unwrap_or_default(),
        faulted: timeline(Some(&trace.calls[front]), &scope, skipped),
    }
}

fn timeline(front: Option<&Call>, calls: &[&Call], skipped: usize) -> Vec<TimedCall> {
    let shown: Vec<&Call> = calls
        .iter()
        .copied()
        .filter(|call| call.operation().is_on_data())
        .skip(skipped)
        .take(MAX_CALLS)
        .collect();
    let Some(start) = front.or(shown.first().copied()).map(Call::began) else { return Vec::new() };
    let timed = |call: &Call, at: brownout_policy::Moment| TimedCall {
        at_ms: at.since(start).as_millis() as u64,
        operation: call.operation().to_string(),
        outcome: outcome(call),
    };
    let mut timeline: Vec<TimedCall> = shown.iter().map(|call| timed(call, call.began())).collect();
    timeline.extend(front.map(|front| TimedCall {
        operation: format!("answer to {}", front.operation()),
        ..timed(front, front.ended())
    }));
    timeline
}

fn outcome(call: &Call) -> String {
    let (history, status) = (call.traced.history(), call.traced.status);
    let waited = history.waited().as_secs_f64();
    match (history.fault_involvement, history.client_outcome) {
        (FaultInvolvement::Broken, _) if call.traced.may_be_done() => {
            "done, and its answer lost".into()
        }
        (FaultInvolvement::Broken, _) if call.operation().is_acknowledgement() => {
            "kept from the broker".into()
        }
        (FaultInvolvement::Broken, _) if status > 0 => format!("{status}, injected"),
        (FaultInvolvement::Broken, _) => "failed by the fault".into(),
        (_, ClientOutcome::Left) => format!("given up after {waited:.1} s"),
        (FaultInvolvement::Slowed, _) => format!("held for {waited:.1} s"),
        _ if status > 0 => status.to_string(),
        _ if call.is_http() => "none".into(),
        (_, ClientOutcome::Failed) => "error".into(),
        _ => "ok".into(),
    }
}
