//! Finds what one failed call left undone: lost writes, partial writes and hard dependencies.

use std::collections::BTreeSet;
use std::time::Duration;

use brownout_findings::trace::Likeness;
use brownout_policy::findings::{FaultInvolvement, FindingKind};

use super::comparison::Comparison;
use super::verdict::Observation;
use crate::baseline::DataRole;
use crate::trace::{Call, OperationAt, Scope};

/// A write to a table or key with one of these words records work that is to be done later.
const DEFERRAL_WORDS: [&str; 3] = ["outbox", "pending", "retry"];
/// With no front request, two writes this close together may belong to one operation.
const SAME_OPERATION_WITHIN: Duration = Duration::from_millis(500);

pub(super) fn lost_write(comparison: &Comparison<'_>, hit: usize) -> Option<Observation> {
    let call = refused_call(comparison, hit)?;
    let Some(front) = comparison.front_of(hit) else {
        return lost_write_of_command(comparison, call);
    };
    let (request, [usual, _]) = (comparison.call(front), comparison.usual_successes(front)?);
    // Another status, such as 202, tells the client that something is different.
    if !request.is_success()
        || request.traced.status != usual.request().traced.status
        || is_safe_method(request)
    {
        return None;
    }
    let peers = comparison.peers(front);
    let is_done_later = |operation: &OperationAt| {
        let (total, usual_totals) = comparison.totals(operation);
        let is_in_background =
            |other: &Call| other.scope == Scope::Background && other.began() > call.began();
        let by_worker = comparison.trace.calls.iter().any(|other| {
            is_in_background(other) && other.is_at(operation) && other.is_done_write()
        });
        by_worker
            || (comparison.trace.has_passed() && usual_totals.iter().all(|usual| total >= *usual))
    };
    let mut missing = missing_writes(comparison, &peers);
    missing.retain(|operation| !is_done_later(operation));
    if missing.is_empty()
        || defers_work(comparison, front)
        || has_written_elsewhere(comparison, front, call)
    {
        return None;
    }
    let summary = format!(
        "{} answered {}, and {} never happened",
        request.operation(),
        request.traced.status,
        list(&missing)
    );
    let basis = "both fault-free runs made that write for this request, and nothing was written in its place";
    Some(Observation::new(
        FindingKind::LostWrite,
        peers.len() == 1 || comparison.trace.has_passed(),
        summary,
        basis,
    ))
}

fn lost_write_of_command(comparison: &Comparison<'_>, call: &Call) -> Option<Observation> {
    let operation = call.operation_at();
    let (total, [usual, other_usual]) = comparison.totals(&operation);
    // Tests often ignore a failure to clean up after themselves.
    let is_cleanup = matches!(call.operation().name.as_str(), "DELETE" | "DEL" | "UNLINK");
    let is_new_write = |other: &Call| {
        other.is_done_write() && !comparison.baseline.is_known(&other.operation_at())
    };
    let is_lost = comparison.trace.has_passed() && usual == other_usual && total < usual;
    if call.scope != Scope::Command
        || !is_lost
        || is_cleanup
        || !comparison.baseline.is_durable_write(call)
        || comparison.trace.service_calls().any(is_new_write)
    {
        return None;
    }
    let summary = format!("the command passed, and {} never happened", call.operation());
    let basis = "both fault-free runs made that write, and nothing was written in its place";
    Some(Observation::new(FindingKind::LostWrite, true, summary, basis))
}

pub(super) fn partial_write(comparison: &Comparison<'_>, hit: usize) -> Option<Observation> {
    let call = refused_call(comparison, hit)?;
    let Some(front) = comparison.front_of(hit) else {
        return partial_write_of_command(comparison, hit);
    };
    let request = comparison.call(front);
    comparison.usual_successes(front)?;
    if request.is_success() || is_safe_method(request) || defers_work(comparison, front) {
        return None;
    }
    let is_left =
        |write: &&Call| write.is_done_write() && comparison.baseline.is_durable_write(write);
    let left: BTreeSet<OperationAt> =
        comparison.trace.caused_by(front).filter(is_left).map(Call::operation_at).collect();
    // Any other write that was tried after the failure, here or by a worker, may be the one that undoes.
    let may_undo = |other: &Call| {
        let is_ours = other.scope == call.scope
            || (other.scope == Scope::Background
                && !comparison.baseline.is_known(&other.operation_at()));
        let is_on_durable_data = !other.traced.is_read()
            && comparison.baseline.role(&other.operation_at()) == DataRole::Durable;
        is_ours
            && other.began() > call.began()
            && is_on_durable_data
            && !repeats_earlier_call(comparison, call, other)
    };
    let peers = comparison.peers(front);
    let missing = missing_writes(comparison, &peers);
    if left.is_empty() || missing.is_empty() || comparison.trace.calls.iter().any(may_undo) {
        return None;
    }
    let summary = format!(
        "{} {} after {} was done, and {} never happened",
        request.operation(),
        describe_failure(request),
        list(&left),
        list(&missing)
    );
    let basis = "the fault-free runs made all of those writes, and no later write could have undone the first";
    Some(Observation::new(FindingKind::PartialWrite, peers.len() == 1, summary, basis))
}

/// Nothing marks where a request begins, so only two writes about one thing, at different
/// dependencies, are taken to belong together.
fn partial_write_of_command(comparison: &Comparison<'_>, hit: usize) -> Option<Observation> {
    let (call, baseline) = (comparison.call(hit), comparison.baseline);
    let is_durable = |other: &&Call| {
        other.caller().id == call.caller().id
            && other.is_done_write()
            && baseline.is_durable_write(other)
    };
    let left = comparison.trace.calls[..hit].iter().rfind(is_durable)?;
    let belong_together = left.dependency() != call.dependency()
        && call.began().since(left.ended()) < SAME_OPERATION_WITHIN
        && left.traced.shares_identifier(&call.traced);
    let may_undo = |other: &Call| {
        !other.traced.is_read()
            && !repeats_earlier_call(comparison, call, other)
            && (left.traced.shares_identifier(&other.traced)
                || !baseline.is_known(&other.operation_at()))
    };
    let is_finished = |other: &Call| {
        other.is_at(&call.operation_at())
            && other.traced.is_done()
            && left.traced.shares_identifier(&other.traced)
    };
    let is_write =
        !call.traced.is_read() && baseline.role(&call.operation_at()) == DataRole::Durable;
    let later = &comparison.trace.calls[hit + 1..];
    if !has_command_failed(comparison, call)
        || !is_write
        || !belong_together
        || later.iter().any(|other| may_undo(other) || is_finished(other))
    {
        return None;
    }
    let summary = format!(
        "the command failed after {} was done, and {} never happened",
        left.operation(),
        call.operation()
    );
    let basis = "both writes carry one id, but with no front request they are not known to belong to one operation";
    Some(Observation::new(FindingKind::PartialWrite, false, summary, basis))
}

pub(super) fn hard_dependency(comparison: &Comparison<'_>, hit: usize) -> Option<Observation> {
    let call = refused_call(comparison, hit)?;
    if comparison.baseline.role(&call.operation_at()) != DataRole::Optional {
        return None;
    }
    let basis = "the service only reads that data, or caches it";
    let Some(front) = comparison.front_of(hit) else {
        // The tests of a client library need their one server, and rightly so.
        let has_other_dependency = comparison
            .baseline
            .sites
            .iter()
            .any(|site| site.writes && site.key.operation.0 != *call.dependency());
        let summary = format!("the command fails when {} does", call.operation());
        let basis =
            format!("{basis}, but with no front request the failure may be only a test's own");
        return (has_command_failed(comparison, call) && has_other_dependency)
            .then(|| Observation::new(FindingKind::HardDependency, false, summary, basis));
    };
    let request = comparison.call(front);
    comparison.usual_successes(front)?;
    let summary = format!(
        "{} {} when {} failed",
        request.operation(),
        describe_failure(request),
        call.operation()
    );
    request
        .is_server_failure()
        .then(|| Observation::new(FindingKind::HardDependency, true, summary, basis))
}

/// The hit, if the dependency never did it. A lost answer leaves the service unable to know.
fn refused_call<'a>(comparison: &Comparison<'a>, hit: usize) -> Option<&'a Call> {
    let call = comparison.call(hit);
    let is_refused = call.traced.history().fault_involvement == FaultInvolvement::Broken
        && !call.traced.may_be_done();
    (is_refused && comparison.scenario.faults.iter().all(|fault| !fault.matcher.is_empty()))
        .then_some(call)
}

fn has_command_failed(comparison: &Comparison<'_>, call: &Call) -> bool {
    call.scope == Scope::Command && !comparison.trace.has_passed() && !comparison.baseline.is_flaky
}

/// The durable writes that these requests made less often than in both fault-free runs.
fn missing_writes(comparison: &Comparison<'_>, fronts: &[usize]) -> BTreeSet<OperationAt> {
    let is_counted =
        |call: &&Call| call.is_done_write() && comparison.baseline.is_durable_write(call);
    let mut usual: [Vec<OperationAt>; 2] = Default::default();
    for counterparts in fronts.iter().filter_map(|front| comparison.usual_successes(*front)) {
        for (writes, counterpart) in usual.iter_mut().zip(counterparts) {
            writes.extend(counterpart.calls().filter(is_counted).map(Call::operation_at));
        }
    }
    let done: Vec<OperationAt> = comparison
        .calls_of(fronts)
        .into_iter()
        .filter(|call| call.traced.is_write() && call.traced.may_be_done())
        .map(Call::operation_at)
        .collect();
    let count = |writes: &[OperationAt], operation: &OperationAt| {
        writes.iter().filter(|write| *write == operation).count()
    };
    let candidates: BTreeSet<OperationAt> = usual[0].iter().cloned().collect();
    candidates
        .into_iter()
        .filter(|operation| {
            usual.iter().all(|writes| count(&done, operation) < count(writes, operation))
        })
        .collect()
}

/// Whether the request has committed a record of work to be done later.
fn defers_work(comparison: &Comparison<'_>, front: usize) -> bool {
    let calls: Vec<&Call> = comparison.trace.caused_by(front).collect();
    calls.iter().enumerate().any(|(index, call)| {
        let target = call.operation().target.as_deref().unwrap_or_default();
        let is_committed = calls[index..].iter().any(|later| {
            later.traced.connection == call.traced.connection && later.is_done_write()
        });
        !call.is_http()
            && !call.traced.is_read()
            && !call.is_touched()
            && is_committed
            && DEFERRAL_WORDS.iter().any(|word| target.contains(word))
    })
}

/// Whether the request made some write after the hit that it does not make without the fault.
fn has_written_elsewhere(comparison: &Comparison<'_>, front: usize, hit: &Call) -> bool {
    let usual = comparison.baseline.counterparts(comparison.trace, front);
    let writes = || {
        comparison
            .trace
            .caused_by(front)
            .filter(|call| !call.traced.is_read() && call.traced.is_done())
    };
    writes().filter(|call| call.began() > hit.began()).any(|call| {
        let operation = call.operation_at();
        let count = writes().filter(|other| other.is_at(&operation)).count();
        usual
            .iter()
            .all(|usual| count > usual.calls().filter(|other| other.is_at(&operation)).count())
    })
}

/// Whether `later` only tries again the hit, or a statement of the hit's transaction.
fn repeats_earlier_call(comparison: &Comparison<'_>, hit: &Call, later: &Call) -> bool {
    let is_model = |call: &&Call| {
        call.scope == hit.scope && call.began() <= hit.began() && !call.is_done_write()
    };
    let mut models = comparison.trace.calls.iter().rev().filter(is_model).take(64);
    models.any(|call| call.traced.likeness(&later.traced) == Likeness::SameRequest)
}

fn is_safe_method(request: &Call) -> bool {
    matches!(request.operation().name.as_str(), "GET" | "HEAD")
}

fn describe_failure(request: &Call) -> String {
    match request.traced.status {
        0 => "got no answer".into(),
        status => format!("answered {status}"),
    }
}

fn list(operations: &BTreeSet<OperationAt>) -> String {
    let names: Vec<String> =
        operations.iter().map(|(_, operation)| operation.to_string()).collect();
    names.join(" and ")
}
