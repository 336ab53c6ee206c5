//! Whether the policy allows the requests that Brownout itself sends: load, checks and probes.

use super::refusal::{Refusal, find_proxy, refuse};
use crate::address::{Endpoint, HttpUrl};
use crate::policy_file::{Policy, ProxyPolicy};
use crate::protocol::Protocol;
use crate::scenario::{Check, Destination, Load, Probe, Target};

pub(super) fn admit_load(load: &Load, peak_rate: f64, policy: &Policy) -> Result<(), Refusal> {
    for (_, path, _) in load.requests() {
        // A path that a response gives may lead anywhere on the server.
        let path = if path.starts_with('/') { path } else { "/" };
        admit_destination(&load.destination, path, "load", policy)?;
    }
    if peak_rate > policy.work.max_rate {
        refuse!(
            "a rate of {peak_rate} a second is over the policy's max_rate, {}",
            policy.work.max_rate
        );
    }
    admit_secrets(load.secrets(), policy)?;
    if let Some(name) = load.destination.proxy().filter(|_| load.is_journey())
        && find_proxy(name, policy)?.protocol == Protocol::Grpc
    {
        refuse!("a journey speaks http or http2, and proxy `{name}` is grpc");
    }
    if load.is_for_database() {
        admit_statements(load, policy)
    } else {
        refuse_database(&load.destination, policy)
    }
}

/// A statement can do anything to a database. So being behind one of the agent's proxies is not
/// enough where others send the scenarios, or in production.
fn admit_statements(load: &Load, policy: &Policy) -> Result<(), Refusal> {
    let destination = &load.destination;
    admit_destination(destination, "/", "load", policy)?;
    let (protocol, endpoints) = match &destination.target {
        Target::Database(url) => (url.protocol, vec![&url.endpoint]),
        _ => {
            let proxy = find_proxy(destination.proxy().unwrap_or_default(), policy)?;
            (proxy.protocol, proxy.endpoints().collect())
        }
    };
    if load.statements().any(|(_, statement)| !statement.suits(protocol)) {
        refuse!(
            "proxy `{destination}` is {}; `command` is for redis, and `query` for postgres and mysql",
            protocol.name()
        );
    }
    let is_trusted = policy.platform.is_none() && !policy.agent.production;
    let is_allowed = |endpoint: &&Endpoint| {
        let is_near = destination.proxy().is_some() || needs_no_listing(endpoint, policy);
        (is_trusted && is_near)
            || policy
                .work
                .database_targets
                .iter()
                .any(|url| url.protocol == protocol && url.endpoint == **endpoint)
    };
    match endpoints.into_iter().find(|endpoint| !is_allowed(endpoint)) {
        Some(endpoint) => refuse!(
            "the policy does not allow load on {}://{endpoint}; add it to targets under [work]",
            protocol.name()
        ),
        None => Ok(()),
    }
}

pub(super) fn admit_check(check: &Check, policy: &Policy) -> Result<(), Refusal> {
    let protocol = check.protocol(policy);
    admit_destination(&check.destination, check.destination.path(), "a check", policy)?;
    check.refuse_unused_keys(protocol).map_err(Refusal)?;
    admit_secrets(check.request.secrets(), policy)?;
    if protocol == Protocol::Tcp { Ok(()) } else { refuse_database(&check.destination, policy) }
}

pub(super) fn admit_probe(probe: &Probe, policy: &Policy) -> Result<(), Refusal> {
    admit_secrets(probe.headers.secrets(), policy)?;
    probe.urls().into_iter().try_for_each(|url| admit_url(url, "a probe", policy))
}

fn admit_secrets<'a>(
    variables: impl Iterator<Item = &'a str>,
    policy: &Policy,
) -> Result<(), Refusal> {
    for variable in variables {
        if !policy.work.secrets.iter().any(|allowed| allowed == variable) {
            refuse!(
                "the policy does not offer the variable {variable}; add it to secrets under [work]"
            );
        }
    }
    Ok(())
}

/// The agent's own proxies are always allowed, and so is loopback unless a platform sends the scenarios.
fn needs_no_listing(endpoint: &Endpoint, policy: &Policy) -> bool {
    (policy.platform.is_none() && endpoint.is_loopback())
        || policy.proxies.iter().any(|proxy| endpoint.reaches(proxy.listen))
}

fn admit_url(url: &HttpUrl, purpose: &str, policy: &Policy) -> Result<(), Refusal> {
    if !needs_no_listing(&url.endpoint, policy)
        && !policy.work.targets.iter().any(|target| target.covers(url))
    {
        refuse!(
            "the policy does not allow {purpose} on {}; add it to targets under [work]",
            url.without_query()
        );
    }
    Ok(())
}

/// `path` takes the place of the destination's own.
fn admit_destination(
    destination: &Destination,
    path: &str,
    purpose: &str,
    policy: &Policy,
) -> Result<(), Refusal> {
    let work = &policy.work;
    if !work.load {
        refuse!("the policy does not allow {purpose}; set load = true under [work]");
    }
    match &destination.target {
        Target::Url(url) => {
            admit_url(&HttpUrl { target: path.into(), ..url.clone() }, purpose, policy)?
        }
        Target::Proxy { name, .. } => {
            let proxy =
                find_proxy(name, policy).map_err(|why| Refusal(format!("{purpose}: {why}")))?;
            if destination.tls.is_some() && proxy.tls.is_none() && proxy.protocol.is_http() {
                refuse!("{purpose}: proxy `{name}` does not take TLS, so `tls` would not be used");
            }
        }
        Target::Database(_) => {}
        Target::Tcp(endpoint) => {
            let mut listed = work.targets.iter().map(|url| &url.endpoint).chain(&work.tcp_targets);
            if !needs_no_listing(endpoint, policy) && !listed.any(|target| target == endpoint) {
                refuse!(
                    "the policy does not allow {purpose} on {destination}; add it to targets under [work]"
                );
            }
        }
    }
    Ok(())
}

/// HTTP is never sent to a database, which might run some of the bytes as commands.
fn refuse_database(destination: &Destination, policy: &Policy) -> Result<(), Refusal> {
    match destination.proxy().map(|name| find_proxy(name, policy)).transpose()? {
        Some(ProxyPolicy { name, protocol, .. }) if protocol.has_commands() => refuse!(
            "this sends HTTP, and proxy `{name}` is {}; give [load] a `command` or a `query`, aim it at a service that uses the proxy, or run a client with `-- CMD`",
            protocol.name()
        ),
        _ => Ok(()),
    }
}
