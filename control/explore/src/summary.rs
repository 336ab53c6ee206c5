//! Describes the map and the table of cases, for the report.

use std::collections::{BTreeMap, BTreeSet};

use brownout_capture::{CaptureLog, ConnectionRecord, TlsState, Untouched};
use brownout_model::exploration::{CallSite, CaseResult, CausedCall, Dependency, FrontRequest};
use brownout_policy::policy_file::Protocol;

use crate::baseline::Baseline;
use crate::plan::Place;
use crate::trace::{During, Scope};

/// The name under which a dependency is shown. For TLS, that has the host which its client asked for.
pub(crate) fn label(baseline: &Baseline, proxy: &str) -> String {
    let names: BTreeSet<_> = connections_to(baseline, proxy)
        .filter_map(|connection| {
            Some((connection.server_name.as_ref()?, connection.destination.port()))
        })
        .collect();
    match names.first() {
        Some((name, port)) if names.len() == 1 && !proxy.ends_with('*') => format!("{name}:{port}"),
        _ => proxy.into(),
    }
}

fn connections_to<'a>(
    baseline: &'a Baseline,
    proxy: &'a str,
) -> impl Iterator<Item = &'a ConnectionRecord> + Clone {
    let connections = baseline.traces.iter().flat_map(|trace| &trace.connections);
    connections.map(|connection| &**connection).filter(move |connection| {
        &*connection.proxy == proxy
            && connection.protocol.is_some() | (connection.tls != TlsState::None)
    })
}

pub(crate) fn dependencies(baseline: Option<&Baseline>, log: &CaptureLog) -> Vec<Dependency> {
    let mut dependencies = Vec::new();
    if let Some(baseline) = baseline {
        let proxies: BTreeSet<&str> = baseline
            .traces
            .iter()
            .flat_map(|trace| &trace.connections)
            .map(|connection| &*connection.proxy)
            .collect();
        dependencies.extend(proxies.into_iter().filter_map(|proxy| dependency(baseline, proxy)));
    }
    for (address, (why, callers)) in &log.untouched {
        dependencies.push(Dependency {
            address: address.to_string(),
            protocol: Protocol::Tcp.name().into(),
            tls: false,
            callers: callers.iter().cloned().collect(),
            operations: Vec::new(),
            untouched: Some(match why {
                Untouched::NotAllowed => {
                    "it is not on this machine; name its host with --allow to fault it".into()
                }
                Untouched::Skipped => "--skip names it".into(),
                Untouched::TooManyDestinations => {
                    "it is beyond the limit of 256 destinations".into()
                }
            }),
        });
    }
    dependencies
}

/// `None` for the service itself, and for a port that was only checked to be open.
fn dependency(baseline: &Baseline, proxy: &str) -> Option<Dependency> {
    let calls = || baseline.calls().filter(|call| &**call.dependency() == proxy);
    if calls().next().is_some() && calls().all(|call| call.scope == Scope::IsFront) {
        return None;
    }
    let connections = connections_to(baseline, proxy);
    connections.clone().next()?;
    let protocols: BTreeSet<&str> = connections
        .clone()
        .filter_map(|connection| connection.protocol)
        .filter(|protocol| *protocol != Protocol::Tcp)
        .map(Protocol::name)
        .collect();
    let sites = baseline.sites.iter().filter(|site| &*site.key.operation.0 == proxy);
    let operations: BTreeSet<String> = sites.map(|site| site.key.operation.1.to_string()).collect();
    let callers: BTreeSet<String> =
        connections.clone().map(|connection| connection.caller.program.clone()).collect();
    let passes_tls =
        connections.clone().any(|connection| connection.tls == TlsState::PassedThrough);
    let untouched = passes_tls.then_some(
        "its TLS passes untouched, because the client pins its certificate or the server asks for the client's. \
         If a variable names the client's CA file, pass that variable with --ca-env",
    );
    Some(Dependency {
        address: label(baseline, proxy),
        protocol: protocols.first().copied().unwrap_or(Protocol::Tcp.name()).into(),
        tls: connections.clone().any(|connection| connection.tls != TlsState::None),
        callers: callers.into_iter().collect(),
        operations: operations.into_iter().collect(),
        untouched: untouched.map(String::from),
    })
}

pub(crate) fn front_requests(baseline: &Baseline) -> Vec<FrontRequest> {
    let (trace, mut seen) = (baseline.last_trace(), BTreeSet::new());
    let mut requests = Vec::new();
    for front in trace
        .fronts()
        .map(|front| &trace.calls[front])
        .filter(|front| seen.insert(front.operation_at()))
    {
        let during = During::Front(front.operation().clone());
        let sites = baseline.sites.iter().filter(|site| site.key.during == during);
        let calls = sites.map(|site| CausedCall {
            dependency: label(baseline, &site.key.operation.0),
            operation: site.key.operation.1.to_string(),
        });
        requests.push(FrontRequest {
            address: front.dependency().to_string(),
            operation: front.operation().to_string(),
            calls: calls.collect(),
        });
    }
    requests
}

/// One row for each site of the map, and then for each other place that has cases.
pub(crate) fn call_sites(
    baseline: &Baseline,
    mut results: BTreeMap<Place, Vec<CaseResult>>,
) -> Vec<CallSite> {
    let row = |place: &Place, cases, writes, not_tried: Option<&str>| {
        let dependency = match place {
            Place::Site(key) | Place::Uncovered(key) => &key.operation.0,
            Place::Connections(dependency) => dependency,
        };
        let after_fault =
            if matches!(place, Place::Uncovered(_)) { ", after another fault" } else { "" };
        CallSite {
            dependency: label(baseline, dependency),
            operation: place.operation(),
            during: place.during() + after_fault,
            position: place.site().map_or(1, |key| key.position),
            writes,
            cases,
            not_tried: not_tried.map(String::from),
        }
    };
    let mut rows = Vec::new();
    for site in &baseline.sites {
        let place = Place::Site(site.key.clone());
        let not_tried =
            site.calls.is_empty().then_some("the fault-free runs do not all make this call, as happens behind a cache that --reset does not empty");
        rows.push(row(&place, results.remove(&place).unwrap_or_default(), site.writes, not_tried));
    }
    for (place, cases) in results {
        let writes = place.site().is_some() && cases.iter().any(|case| case.fault == "drop_answer");
        rows.push(row(&place, cases, writes, None));
    }
    rows
}

pub(crate) fn notes(baseline: Option<&Baseline>, log: &CaptureLog) -> Vec<String> {
    let mut notes = Vec::new();
    for path in &log.unix_sockets {
        notes.push(format!("{path} is a Unix socket, which is not captured. A database there needs a TCP address, and a container has to be started beforehand"));
    }
    for program in &log.unreadable_programs {
        notes.push(format!("the connections of `{program}` are not captured, because it does not let its parent read it"));
    }
    let Some(baseline) = baseline else { return notes };
    if baseline.is_flaky {
        notes.push(
            "the command failed in a fault-free run, so no finding rests on its failing".into(),
        );
    }
    let is_in_process = baseline.sites.iter().any(|site| site.key.during == During::Command);
    if is_in_process {
        notes.push(
            "no request to a service was seen, so calls are judged against the whole command. \
             Tests that call the service over HTTP let more be told"
                .into(),
        );
    }
    notes
}
