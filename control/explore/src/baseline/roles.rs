//! Tells data that the service must keep from what it only caches, and from what it only reads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use brownout_findings::trace::OperationKind;

use crate::trace::{Call, OperationAt, Trace};

/// How many earlier calls of a process are searched for the read that a cache write follows.
const LOOK_BACK: usize = 8;
/// Keys with these words expire like a cache's, and have no source to fall back on.
const SESSION_WORDS: [&str; 7] = ["sess", "token", "auth", "cart", "basket", "otp", "idem"];

/// The roles are ordered from what the service could best do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DataRole {
    /// The service only reads it, or caches it.
    Optional,
    /// It is meant to expire, as a lease, a rate limit or a session is, or its role is unknown.
    Transient,
    Durable,
}

/// Data that has one role: a whole dependency or, in Redis, the keys with one prefix or one key.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Store {
    dependency: Arc<str>,
    prefix: Option<String>,
    key: Option<u64>,
}

/// Gives each operation of these runs the role of its data.
pub(super) fn classify(traces: &[Trace]) -> HashMap<OperationAt, DataRole> {
    let mut store_roles: HashMap<Store, DataRole> = HashMap::new();
    for trace in traces {
        let calls: Vec<&Call> =
            trace.service_calls().filter(|call| call.operation().is_on_data()).collect();
        let expiring: HashSet<u64> = calls
            .iter()
            .filter(|call| call.traced.sets_expiry)
            .filter_map(|call| call.traced.key)
            .collect();
        for (index, call) in calls.iter().enumerate() {
            let earlier = calls[..index].iter().rev().take(LOOK_BACK * 4).copied();
            let earlier: Vec<&Call> =
                earlier.filter(|other| other.scope == call.scope).take(LOOK_BACK).collect();
            let role = store_roles.entry(store_of(call)).or_insert(DataRole::Optional);
            *role = role_of_call(call, &earlier, &expiring).max(*role);
        }
    }
    let mut roles = HashMap::new();
    for call in traces.iter().flat_map(|trace| &trace.calls) {
        let role = store_roles.get(&store_of(call)).copied().unwrap_or(DataRole::Transient);
        roles
            .entry(call.operation_at())
            .and_modify(|known| *known = role.max(*known))
            .or_insert(role);
    }
    roles
}

fn store_of(call: &Call) -> Store {
    let is_redis = call.operation().kind == OperationKind::Redis;
    let prefix = call.operation().target.clone().filter(|_| is_redis);
    Store {
        dependency: call.dependency().clone(),
        key: call.traced.key.filter(|_| prefix.is_none()),
        prefix,
    }
}

/// `earlier` are the calls before it in its scope, the latest first.
fn role_of_call(call: &Call, earlier: &[&Call], expiring_keys: &HashSet<u64>) -> DataRole {
    let (operation, traced) = (call.operation(), &call.traced);
    if traced.is_declared_safe || operation.is_acknowledgement() {
        return DataRole::Transient;
    }
    if operation.kind != OperationKind::Redis {
        return if traced.is_read() { DataRole::Optional } else { DataRole::Durable };
    }
    let prefix = operation.target.as_deref().unwrap_or_default().to_ascii_lowercase();
    let is_session =
        SESSION_WORDS.iter().any(|word| prefix.contains(word)) && !prefix.contains("cache");
    let is_removal = matches!(operation.name.as_str(), "DEL" | "UNLINK");
    if traced.is_read() || is_removal || prefix.contains("cache") {
        return if is_session { DataRole::Transient } else { DataRole::Optional };
    }
    let is_elsewhere = |other: &&Call| other.dependency() != call.dependency();
    let read_at =
        earlier.iter().position(|other| other.traced.is_read() && other.traced.key == traced.key);
    let fills_a_miss = read_at.is_some_and(|at| earlier[..at].iter().any(is_elsewhere));
    let copies_a_source =
        traced.sets_expiry && (read_at.is_some() || earlier.iter().any(is_elsewhere));
    let sets_value = matches!(operation.name.as_str(), "SET" | "SETEX" | "PSETEX" | "MSET")
        && !traced.is_conditional;
    if sets_value && !is_session && (fills_a_miss || copies_a_source) {
        DataRole::Optional
    } else if traced.key.is_some_and(|key| expiring_keys.contains(&key)) {
        DataRole::Transient
    } else {
        DataRole::Durable
    }
}
