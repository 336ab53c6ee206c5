//! Finds the work that a server does beside its requests, such as an outbox's relay or a call that
//! it does not wait for. Such calls fall within requests by chance, and so differently in each run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use brownout_findings::trace::Operation;

use crate::trace::{BackgroundOperations, Call, OperationAt, Scope, Trace};

pub(super) fn find(traces: [&Trace; 2]) -> BackgroundOperations {
    let [in_first, in_second] = traces.map(|trace| {
        let calls = trace.service_calls().filter(|call| call.operation().is_on_data());
        calls.map(Call::operation_at).collect::<HashSet<_>>()
    });
    let between_requests: HashSet<OperationAt> =
        traces.into_iter().flat_map(made_between_requests).collect();
    let mut background = BackgroundOperations::new();
    for operation in in_first.intersection(&in_second) {
        let [first, second] = traces.map(|trace| requests_with(trace, operation));
        let is_between = between_requests.contains(operation);
        let kinds: BTreeSet<&Arc<Operation>> = first.iter().map(|(kind, _)| kind).collect();
        let is_cause = |kind: &&Arc<Operation>| {
            let [in_first, in_second] = [&first, &second].map(|requests| {
                Vec::from_iter(requests.iter().filter(|(other, _)| other == *kind))
            });
            // A call that is known to come by itself has to be in the very same requests each time.
            if is_between { in_first == in_second } else { !in_second.is_empty() }
        };
        let causes: HashSet<Arc<Operation>> = kinds.into_iter().filter(is_cause).cloned().collect();
        if is_between || (causes.is_empty() && !first.is_empty()) {
            background.insert(operation.clone(), causes);
        }
    }
    background
}

/// What a server did outside any request, once it had started.
fn made_between_requests(trace: &Trace) -> impl Iterator<Item = OperationAt> {
    let after_start = trace.calls.iter().skip_while(|call| call.scope != Scope::IsFront);
    after_start
        .filter(|call| call.scope == Scope::Background && call.caller().has_listened())
        .map(Call::operation_at)
}

/// The front requests within which this operation fell, each by its kind and its turn among those.
fn requests_with(trace: &Trace, operation: &OperationAt) -> BTreeSet<(Arc<Operation>, usize)> {
    let fronts: BTreeSet<usize> = trace
        .calls
        .iter()
        .filter(|call| call.is_at(operation))
        .filter_map(|call| match call.scope {
            Scope::CausedBy(front) => Some(front),
            _ => None,
        })
        .collect();
    let mut turns = HashMap::new();
    let mut requests = BTreeSet::new();
    for front in trace.fronts() {
        let kind = trace.calls[front].operation();
        let turn: &mut usize = turns.entry(kind).or_default();
        *turn += 1;
        if fronts.contains(&front) {
            requests.insert((kind.clone(), *turn));
        }
    }
    requests
}

#[cfg(test)]
mod tests {
    use crate::baseline::Baseline;
    use crate::scripted::ScriptedService;

    fn sites(first: &str, second: &str) -> Vec<String> {
        let mut service = ScriptedService::new();
        let baseline = Baseline::new(vec![service.run(first), service.run(second)], false).unwrap();
        let steady = baseline.sites.iter().filter(|site| !site.calls.is_empty());
        steady.map(|site| format!("{} during {}", site.key.operation.1, site.key.during)).collect()
    }

    #[test]
    fn a_call_that_falls_in_another_request_each_time_is_background_work() {
        let first = "> POST /users 201 \n redis INCR users:1 > GET /items 200 \n POST /v1/events > GET /orders 200";
        let second = "> POST /users 201 \n redis INCR users:1 > GET /items 200 > GET /orders 200 \n POST /v1/events";
        assert_eq!(
            sites(first, second),
            ["INCR users: during POST /users", "POST /v1/events during background work"]
        );
    }

    #[test]
    fn a_call_that_only_one_run_makes_stays_with_its_request() {
        assert_eq!(sites("> GET /items 200 \n GET /items/1", "> GET /items 200"), [""; 0]);
    }
}
