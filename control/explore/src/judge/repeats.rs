//! Finds calls that were made more often than without the fault: double writes and retry storms.

use brownout_findings::trace::{Likeness, RepeatVerdict, TracedCall};
use brownout_policy::counted;
use brownout_policy::findings::FindingKind;

use super::comparison::Comparison;
use super::verdict::Observation;
use crate::baseline::DataRole;
use crate::case::PERSISTENT_HITS;
use crate::trace::{Call, Scope};

/// This bounds the work on a request with very many calls.
const MAX_COMPARED_CALLS: usize = 64;

/// The calls that are like one call, and how many of them the fault-free runs account for.
struct AlikeCalls<'a> {
    calls: Vec<&'a Call>,
    usual_count: usize,
}

/// The error says why it cannot be told whether a repeated write did its work again.
pub(super) fn double_write(
    comparison: &Comparison<'_>,
    hit: usize,
) -> Result<Option<Observation>, String> {
    let hit_call = comparison.call(hit);
    // A retry of the whole request also repeats the writes that came before the hit.
    let firsts: Vec<&Call> = match comparison.front_of(hit) {
        Some(front) => comparison
            .trace
            .caused_by(front)
            .filter(|call| call.began() <= hit_call.began())
            .collect(),
        None => vec![hit_call],
    };
    let has_front_succeeded =
        comparison.front_of(hit).is_some_and(|front| comparison.call(front).is_success());
    let is_write = |call: &Call| call.traced.is_write() && call.traced.may_be_done();
    let mut undetermined = None;
    for first in firsts.into_iter().rev().filter(|call| is_write(call)).take(MAX_COMPARED_CALLS) {
        // A request that succeeded has nothing to undo, so there a call with other numbers is a retry too.
        let levels =
            [Some(Likeness::SameRequest), has_front_succeeded.then_some(Likeness::SameShape)];
        let surplus = levels.into_iter().flatten().find_map(|level| {
            let alike = alike_calls(comparison, hit, first, level, &is_write);
            let retry = *alike.calls.iter().find(|call| call.began() > hit_call.began())?;
            (alike.calls.len() > alike.usual_count).then_some((alike, retry))
        });
        let Some((alike, retry)) = surplus.filter(|(_, retry)| is_retry(comparison, hit, retry))
        else {
            continue;
        };
        let usual = comparison.baseline.calls().filter(|call| call.is_at(&first.operation_at()));
        let usual: Vec<&TracedCall> =
            usual.map(|call| &call.traced).take(MAX_COMPARED_CALLS).collect();
        let trusts_keys = comparison.scenario.findings_settings.trusts_idempotency_keys;
        let (operation, is_durable) = (
            first.operation(),
            comparison.baseline.role(&first.operation_at()) == DataRole::Durable,
        );
        let repeat = match first.traced.judge_repeat(&retry.traced, &usual, trusts_keys) {
            RepeatVerdict::Harmless => judge_recomputed(comparison, first, retry),
            repeat => repeat,
        };
        match repeat {
            RepeatVerdict::DoneTwice(how) if is_durable || first.traced.is_additive() => {
                let summary =
                    format!("{operation} was sent again{how}, and the work was done twice");
                let basis = format!(
                    "it was done {}, and {} without the fault",
                    times(alike.calls.len()),
                    times(alike.usual_count)
                );
                let is_sure = !may_be_undone(comparison, hit, first);
                return Ok(Some(Observation::new(
                    FindingKind::DoubleWrite,
                    is_sure,
                    summary,
                    basis,
                )));
            }
            RepeatVerdict::Undetermined(why) if is_durable => {
                undetermined = Some(format!(
                    "{operation} at {} was sent again, and {why}",
                    first.dependency()
                ));
            }
            _ => {}
        }
    }
    undetermined.map_or(Ok(None), Err)
}

/// Setting a value twice is harmless, unless the retry reads the first attempt's value and builds on it.
fn judge_recomputed(comparison: &Comparison<'_>, first: &Call, retry: &Call) -> RepeatVerdict {
    let reads_it_again = |call: &&Call| {
        call.traced.is_read()
            && call.dependency() == first.dependency()
            && call.operation().target == first.operation().target
            && call.traced.key == first.traced.key
            && (first.ended()..retry.began()).contains(&call.began())
    };
    let only_sets = !first.traced.is_additive();
    let are_done = first.is_done_write() && retry.is_done_write();
    if !only_sets || !are_done || !comparison.trace.scope_of(retry).iter().any(reads_it_again) {
        return RepeatVerdict::Harmless;
    }
    match first.traced.count_changed_numbers(&retry.traced) {
        0 => RepeatVerdict::Harmless,
        1 => RepeatVerdict::DoneTwice(" with a number worked out from the first attempt's"),
        // Two of them may be only the old and the new version of a row.
        _ => RepeatVerdict::Undetermined(
            "it had other numbers, after the first attempt's were read back. If that is harmless, name it with --safe-to-repeat",
        ),
    }
}

pub(super) fn retry_storm(comparison: &Comparison<'_>, hit: usize) -> Option<Observation> {
    let (call, limit) = (comparison.call(hit), comparison.scenario.findings_settings.max_attempts);
    let attempts = attempts(comparison, hit);
    // A worker that keeps trying is doing its job.
    if attempts <= limit || call.scope == Scope::Background {
        return None;
    }
    let at_least = if attempts as u64 >= PERSISTENT_HITS { "at least " } else { "" };
    let cause = comparison
        .front_of(hit)
        .map_or("one call".into(), |front| format!("one {}", comparison.call(front).operation()));
    let summary = format!("{cause} became {at_least}{attempts} attempts at {}", call.operation());
    let basis = format!("max_attempts is {limit}, and the fault-free run made one");
    Some(Observation::new(FindingKind::RetryStorm, true, summary, basis))
}

/// How many attempts each call like the hit became.
pub(super) fn attempts(comparison: &Comparison<'_>, hit: usize) -> usize {
    let alike =
        alike_calls(comparison, hit, comparison.call(hit), Likeness::SameRequest, &|_| true);
    // Only a failure calls for another attempt, however many calls of a loop look alike.
    let failures = alike.calls.iter().filter(|call| call.is_touched()).count();
    let surplus = alike.calls.len().saturating_sub(alike.usual_count);
    let first_attempts = alike.usual_count.min(failures).max(1);
    (1 + surplus.div_ceil(first_attempts)).min(failures + 1)
}

fn alike_calls<'a>(
    comparison: &Comparison<'a>,
    hit: usize,
    model: &Call,
    level: Likeness,
    counts: &dyn Fn(&Call) -> bool,
) -> AlikeCalls<'a> {
    let operation = model.operation_at();
    let is_alike = |model: &Call, call: &Call| {
        call.is_at(&operation) && counts(call) && model.traced.likeness(&call.traced) >= level
    };
    let Some(front) = comparison.front_of(hit) else {
        // With no front request, the calls from this one on are compared with those from its counterpart on.
        let scope = comparison.trace.scope_of(model);
        let ordinal = scope
            .iter()
            .filter(|call| call.is_at(&operation) && call.began() < model.began())
            .count();
        let usual_counts = comparison.baseline.traces.iter().map(|trace| {
            let same_operation = trace
                .calls
                .iter()
                .filter(|call| call.scope == model.scope && call.is_at(&operation));
            let rest: Vec<&Call> = same_operation.skip(ordinal).collect();
            rest.iter().filter(|call| is_alike(rest[0], call)).count()
        });
        let calls = scope
            .into_iter()
            .filter(|call| call.began() >= model.began() && is_alike(model, call))
            .collect();
        return AlikeCalls { calls, usual_count: usual_counts.max().unwrap_or(0).max(1) };
    };
    let most_in_one_request = |front: usize| {
        let mut most = 0;
        for usual in
            comparison.baseline.fronts_like(comparison.call(front)).take(MAX_COMPARED_CALLS)
        {
            let same_operation: Vec<&Call> =
                usual.calls().filter(|call| call.is_at(&operation)).collect();
            for model in same_operation.iter().take(MAX_COMPARED_CALLS) {
                most = most.max(same_operation.iter().filter(|call| is_alike(model, call)).count());
            }
        }
        most
    };
    let peers = comparison.peers(front);
    let calls: Vec<&Call> =
        comparison.calls_of(&peers).into_iter().filter(|call| is_alike(model, call)).collect();
    // A call that carries a value of its own request is like none of another request's.
    let is_distinct = calls.iter().all(|call| call.is_scope_sure && call.scope == model.scope);
    let usual_count = if is_distinct {
        most_in_one_request(front)
    } else {
        peers.into_iter().map(most_in_one_request).sum()
    };
    AlikeCalls { calls, usual_count: usual_count.max(1) }
}

/// With no front request, a call that comes after other work may be a later test's. One about the
/// same thing is not, whatever concurrent tests have done meanwhile.
fn is_retry(comparison: &Comparison<'_>, hit: usize, retry: &Call) -> bool {
    let first = comparison.call(hit);
    let is_other_work = |call: &Call| {
        call.began() > first.ended()
            && call.began() < retry.began()
            && call.is_done_write()
            && call.caller().id == first.caller().id
    };
    first.scope != Scope::Command
        || first.traced.shares_identifier(&retry.traced)
        || !comparison.trace.service_calls().any(is_other_work)
}

/// Whether the request also made a write that it usually does not, which may have undone one of the two.
fn may_be_undone(comparison: &Comparison<'_>, hit: usize, doubled: &Call) -> bool {
    let Some(front) = comparison.front_of(hit) else { return false };
    let usual = comparison
        .baseline
        .fronts_like(comparison.call(front))
        .take(MAX_COMPARED_CALLS)
        .flat_map(|usual| usual.calls());
    comparison.trace.caused_by(front).any(|call| {
        let is_on_same_data = call.dependency() == doubled.dependency()
            && (call.is_http() || call.operation().target == doubled.operation().target);
        is_on_same_data
            && call.is_done_write()
            && call.operation() != doubled.operation()
            && !usual.clone().any(|usual| usual.is_at(&call.operation_at()))
    })
}

fn times(count: usize) -> String {
    match count {
        1 => "once".into(),
        2 => "twice".into(),
        _ => counted(count as u64, "time"),
    }
}
