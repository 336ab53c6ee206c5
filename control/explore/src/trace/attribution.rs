//! Works out which calls are front requests, and which front request caused each of the others.
//!
//! A call can only have been caused by a request that its process was serving when it began. Among
//! several, a value that both carry decides, then the transaction, then what such requests usually do.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use brownout_capture::{Process, ProcessTree};
use brownout_findings::trace::Operation;

use super::call::{Call, OperationAt, Scope};

/// The operations that a server makes by itself, each with the front requests that cause it as well.
pub(crate) type BackgroundOperations = HashMap<OperationAt, HashSet<Arc<Operation>>>;

/// What the fault-free runs have shown, and one run alone cannot.
#[derive(Default)]
pub(crate) struct AttributionHints {
    pub front_operations: HashSet<OperationAt>,
    pub background_operations: BackgroundOperations,
}

/// Of more open requests than this, only the newest are considered.
const MAX_OPEN_REQUESTS: usize = 256;

/// What the calls so far have shown.
#[derive(Default)]
struct Attributor {
    /// The front request that alone carries each value, or `None` if several do.
    owners: HashMap<u64, Option<usize>>,
    /// The position of each connection's last call.
    last_on_connection: HashMap<u64, usize>,
    /// The operations that each kind of front request has surely caused.
    known_causes: HashSet<(Arc<Operation>, OperationAt)>,
    counts: HashMap<(usize, OperationAt), usize>,
}

/// `calls` must be in the order in which they began.
pub(super) fn attribute(calls: &mut [Call], hints: &AttributionHints) {
    let parents = possible_parents(calls);
    mark_front_requests(calls, &parents, hints);
    let fronts = || calls.iter().filter(|call| call.scope == Scope::IsFront);
    let has_fronts = fronts().next().is_some();
    let testers: HashSet<i32> = fronts().map(|front| front.caller().id).collect();
    let has_started_service = fronts()
        .flat_map(|front| &front.connection.servers)
        .any(|server| server.tree == ProcessTree::Service);
    let workers = find_workers(calls, &parents);

    let mut attributor = Attributor::new(calls);
    for index in 0..calls.len() {
        let (call, caller) = (&calls[index], calls[index].caller());
        if call.scope == Scope::IsFront {
            continue;
        }
        let mut roots: Vec<usize> =
            parents[index].iter().filter_map(|parent| root_of(calls, *parent)).collect();
        roots.sort_unstable();
        roots.dedup();
        if let Some(causes) = hints.background_operations.get(&call.operation_at()) {
            roots.retain(|root| causes.contains(calls[*root].operation()));
        }
        // A consumer may run in the server's process, but its messages are no part of any request.
        if call.traced.is_delivery() || call.operation().is_acknowledgement() {
            roots.clear();
        }
        let is_of_command = caller.tree == ProcessTree::Command;
        let (scope, is_sure) = match attributor.choose(calls, index, &roots) {
            Some((front, is_sure)) if !workers.contains(&caller.id) => {
                (Scope::CausedBy(front), is_sure)
            }
            _ if is_of_command && !has_fronts => (Scope::Command, true),
            _ if is_of_command && (has_started_service || testers.contains(&caller.id)) => {
                (Scope::Test, true)
            }
            _ => (Scope::Background, true),
        };
        (calls[index].scope, calls[index].is_scope_sure) = (scope, is_sure);
        attributor.learn(calls, index);
    }
}

/// For each call, the HTTP requests that its process may have been serving when it began.
fn possible_parents(calls: &[Call]) -> Vec<Vec<usize>> {
    let mut open: Vec<usize> = Vec::new();
    let mut parents = Vec::with_capacity(calls.len());
    for (index, call) in calls.iter().enumerate() {
        open.retain(|request| calls[*request].ended() >= call.began());
        let may_be_parent = |request: &usize| {
            let connection = &calls[*request].connection;
            connection.destination != call.connection.destination
                && connection.servers.iter().any(|server| call.caller().descends_from(server))
        };
        parents.push(
            open.iter().rev().copied().filter(may_be_parent).take(MAX_OPEN_REQUESTS).collect(),
        );
        if call.is_http() && !call.connection.servers.is_empty() {
            open.push(index);
        }
    }
    parents
}

/// A server that the tests started is the service if it makes calls while it serves requests, and is
/// not itself mostly called that way. Otherwise it is a stand-in for a dependency.
fn mark_front_requests(calls: &mut [Call], parents: &[Vec<usize>], hints: &AttributionHints) {
    let destination = |index: usize| calls[index].connection.destination;
    let make_calls: HashSet<SocketAddr> =
        parents.iter().flatten().map(|parent| destination(*parent)).collect();
    let mut outer_surplus: HashMap<SocketAddr, i64> = HashMap::new();
    for (index, parents) in parents.iter().enumerate() {
        *outer_surplus.entry(destination(index)).or_default() +=
            if parents.is_empty() { 1 } else { -1 };
    }
    let is_service = |call: &Call| {
        let address = call.connection.destination;
        hints.front_operations.contains(&call.operation_at())
            || (make_calls.contains(&address) && outer_surplus[&address] > 0)
    };
    let services: HashSet<SocketAddr> = calls
        .iter()
        .filter(|call| is_service(call))
        .map(|call| call.connection.destination)
        .collect();
    for call in
        calls.iter_mut().filter(|call| call.is_http() && call.caller().tree == ProcessTree::Command)
    {
        let servers = &call.connection.servers;
        let is_started_service = servers.iter().any(|server| server.tree == ProcessTree::Service);
        if is_started_service
            || (!servers.is_empty() && services.contains(&call.connection.destination))
        {
            call.scope = Scope::IsFront;
        }
    }
}

/// A worker may descend from the server, and its calls then fall within requests by chance. It shows
/// itself by waiting for messages, or by the many calls that it makes outside any request.
fn find_workers(calls: &[Call], parents: &[Vec<usize>]) -> HashSet<i32> {
    let first_front =
        calls.iter().position(|call| call.scope == Scope::IsFront).unwrap_or(calls.len());
    let mut weights: HashMap<i32, i64> = HashMap::new();
    let may_be_worker = |caller: &Process| !caller.has_listened();
    for (call, parents) in
        calls.iter().zip(parents).skip(first_front).filter(|(call, _)| may_be_worker(call.caller()))
    {
        let operation = call.operation();
        *weights.entry(call.caller().id).or_default() +=
            match (operation.is_wait(), operation.is_on_data()) {
                (true, _) => calls.len() as i64,
                (false, true) if parents.is_empty() => 2,
                (false, true) => -1,
                (false, false) => 0,
            };
    }
    weights.into_iter().filter(|(_, weight)| *weight > 0).map(|(id, _)| id).collect()
}

fn root_of(calls: &[Call], request: usize) -> Option<usize> {
    match calls[request].scope {
        Scope::IsFront => Some(request),
        Scope::CausedBy(front) => Some(front),
        Scope::Command | Scope::Background | Scope::Test => None,
    }
}

impl Attributor {
    fn new(calls: &[Call]) -> Self {
        let mut owners = HashMap::new();
        for (index, front) in
            calls.iter().enumerate().filter(|(_, call)| call.scope == Scope::IsFront)
        {
            for value in front.traced.values() {
                let owner = owners.entry(value).or_insert(Some(index));
                owner.take_if(|owner| *owner != index);
            }
        }
        Self { owners, ..Self::default() }
    }

    /// Returns the front request among `roots`, and whether that is sure.
    fn choose(&self, calls: &[Call], index: usize, roots: &[usize]) -> Option<(usize, bool)> {
        if let [] | [_] = roots {
            return roots.first().map(|root| (*root, true));
        }
        let call = &calls[index];
        let owner_of = |value| self.owners.get(&value).copied().flatten();
        let owners: HashSet<usize> = call
            .traced
            .values()
            .filter_map(owner_of)
            .filter(|owner| roots.contains(owner))
            .collect();
        if owners.len() == 1 {
            return owners.into_iter().next().map(|owner| (owner, true));
        }
        let previous =
            self.last_on_connection.get(&call.traced.connection).map(|previous| &calls[*previous]);
        if let Some(previous) = previous
            .filter(|previous| call.traced.is_in_transaction && previous.operation().is_on_data())
            && let Scope::CausedBy(front) = previous.scope
            && roots.contains(&front)
        {
            return Some((front, previous.is_scope_sure));
        }
        let operation = call.operation_at();
        let rank = |root: &usize| {
            let is_known_cause =
                self.known_causes.contains(&(calls[*root].operation().clone(), operation.clone()));
            // Requests of one kind are taken to make the same calls, so each gets its share.
            (!is_known_cause, self.counts.get(&(*root, operation.clone())).copied())
        };
        roots.iter().copied().min_by_key(rank).map(|root| (root, false))
    }

    fn learn(&mut self, calls: &[Call], index: usize) {
        let call = &calls[index];
        self.last_on_connection.insert(call.traced.connection, index);
        let Scope::CausedBy(front) = call.scope else { return };
        *self.counts.entry((front, call.operation_at())).or_default() += 1;
        if call.is_scope_sure {
            self.known_causes.insert((calls[front].operation().clone(), call.operation_at()));
        }
    }
}
