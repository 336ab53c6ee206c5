//! Finds the call sites of the fault-free runs. Calls that repeat one site count once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::trace::{Call, During, OperationAt, Scope, Trace};

/// Later places at which one front request makes the same call count as the last of these.
const MAX_POSITIONS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SiteKey {
    pub operation: OperationAt,
    pub during: During,
    /// This counts from 1 among the places where one front request makes the same call.
    pub position: u32,
}

pub(crate) struct Site {
    pub key: SiteKey,
    /// The positions of its calls in the last fault-free run. It is empty unless the last two runs
    /// both reached the site.
    pub calls: Vec<usize>,
    pub writes: bool,
}

pub(super) fn keys(trace: &Trace) -> BTreeSet<SiteKey> {
    calls_by_site(trace).into_keys().collect()
}

/// The sites are in the order in which the runs reached them, the last run first.
pub(super) fn find(traces: &[Trace]) -> Vec<Site> {
    let in_both = traces.iter().rev().nth(1).map(keys).unwrap_or_default();
    let (mut sites, mut seen) = (Vec::new(), BTreeSet::new());
    for (age, trace) in traces.iter().rev().enumerate() {
        let mut found = Vec::from_iter(calls_by_site(trace));
        found.sort_by_key(|(_, calls)| calls.first().copied());
        for (key, mut calls) in found.into_iter().filter(|(key, _)| seen.insert(key.clone())) {
            let writes = calls.iter().any(|index| !trace.calls[*index].traced.is_read());
            calls.retain(|_| age == 0 && in_both.contains(&key));
            sites.push(Site { key, calls, writes });
        }
    }
    sites
}

fn calls_by_site(trace: &Trace) -> BTreeMap<SiteKey, Vec<usize>> {
    let mut sites: BTreeMap<SiteKey, Vec<usize>> = BTreeMap::new();
    let mut places: HashMap<usize, Places> = HashMap::new();
    let mut unsure = Vec::new();
    for (index, call) in
        trace.calls.iter().enumerate().filter(|(_, call)| call.operation().is_on_data())
    {
        let Some(during) = trace.during(call) else { continue };
        let position = match call.scope {
            Scope::CausedBy(front) => places.entry(front).or_default().position_of(call),
            _ => 1,
        };
        let key = SiteKey { operation: call.operation_at(), during, position };
        if call.is_scope_sure {
            sites.entry(key).or_default().push(index);
        } else {
            unsure.push((SiteKey { position: 1, ..key }, index));
        }
    }
    // A guess at the front request makes a site only of a call that is otherwise unknown.
    let known: BTreeSet<OperationAt> = sites.keys().map(|key| key.operation.clone()).collect();
    for (key, index) in unsure.into_iter().filter(|(key, _)| !known.contains(&key.operation)) {
        sites.entry(key).or_default().push(index);
    }
    sites
}

/// The places at which one front request has made each call. A place is known by the call before it,
/// so that the turns of a loop share theirs.
#[derive(Default)]
struct Places {
    last: Option<(OperationAt, u32)>,
    predecessors: HashMap<OperationAt, Vec<Option<OperationAt>>>,
}

impl Places {
    fn position_of(&mut self, call: &Call) -> u32 {
        let operation = call.operation_at();
        if let Some((_, position)) = self.last.as_ref().filter(|(last, _)| *last == operation) {
            return *position;
        }
        let predecessor = self.last.take().map(|(last, _)| last);
        let known = self.predecessors.entry(operation.clone()).or_default();
        let index = known.iter().position(|known| *known == predecessor).unwrap_or(known.len());
        if index == known.len() && index < MAX_POSITIONS {
            known.push(predecessor);
        }
        let position = index.min(MAX_POSITIONS - 1) as u32 + 1;
        self.last = Some((operation, position));
        position
    }
}
