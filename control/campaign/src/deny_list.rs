//! Keeps a campaign away from production, and from every host on its plan's deny list.

use std::net::{IpAddr, ToSocketAddrs};

use brownout_model::Announcement;
use brownout_policy::HostPattern;
use brownout_policy::address::{Endpoint, HttpUrl};

use crate::campaign::Campaign;
use crate::error::{Error, Result};
use crate::plan::{Plan, ValueSource};

/// Somewhere that the campaign may send traffic.
struct TrafficTarget {
    /// What names it, for the error message.
    source: String,
    endpoint: Endpoint,
    /// A word of a shell command may be no host at all, so it is never looked up.
    is_certain: bool,
}

/// Sends nothing, not even a DNS query, and so does not compare host names with denied networks.
pub fn check_targets(campaign: &Campaign, agent: &Announcement) -> Result<()> {
    refuse_denied_targets(campaign, agent, false)
}

/// Also resolves each host name, to compare its addresses with the denied networks.
pub(crate) fn check_resolved_targets(campaign: &Campaign, agent: &Announcement) -> Result<()> {
    refuse_denied_targets(campaign, agent, campaign.plan.deny.iter().any(HostPattern::is_network))
}

fn refuse_denied_targets(
    campaign: &Campaign,
    agent: &Announcement,
    resolves_names: bool,
) -> Result<()> {
    if agent.production {
        return Err(Error::refused(format!(
            "the environment `{}` counts as production, where no campaign or trial runs",
            agent.environment
        )));
    }
    let deny = &campaign.plan.deny;
    let mut resolved = Vec::new();
    for target in traffic_targets(campaign, agent) {
        refuse_if_denied(deny, &target, &[])?;
        if resolves_names && target.is_certain && !resolved.contains(&target.endpoint) {
            refuse_if_denied(deny, &target, &resolve_addresses(&target)?)?;
            resolved.push(target.endpoint);
        }
    }
    Ok(())
}

fn refuse_if_denied(
    deny: &[HostPattern],
    target: &TrafficTarget,
    addresses: &[IpAddr],
) -> Result<()> {
    match deny.iter().find(|entry| entry.covers(&target.endpoint, addresses)) {
        Some(entry) => Err(Error::refused(format!(
            "{} names {}, and `{entry}` is on the deny list",
            target.source, target.endpoint.host
        ))),
        None => Ok(()),
    }
}

fn traffic_targets(campaign: &Campaign, agent: &Announcement) -> Vec<TrafficTarget> {
    let certain = |source, endpoint| TrafficTarget { source, endpoint, is_certain: true };
    let mut targets = Vec::new();
    // Under load the service calls through every proxy, whether or not a case faults it.
    for proxy in &agent.proxies {
        for upstream in proxy.upstreams().filter_map(|upstream| Endpoint::parse(upstream).ok()) {
            targets.push(certain(format!("the proxy `{}`", proxy.name), upstream));
        }
    }
    for scenario in campaign.scenarios() {
        for endpoint in scenario.endpoints() {
            targets.push(certain(format!("the scenario `{}`", scenario.name), endpoint.clone()));
        }
        // With capture, a fault names its destination.
        let faults = scenario.faults.iter().filter(|_| campaign.plan.capture.is_some());
        for endpoint in faults.filter_map(|fault| Endpoint::parse(&fault.proxy).ok()) {
            targets.push(certain(format!("the scenario `{}`", scenario.name), endpoint));
        }
    }
    for reading in value_sources(&campaign.plan) {
        if let ValueSource::Probe { url, .. } = reading {
            targets.push(certain("a probe".into(), url.endpoint.clone()));
        }
    }
    for command in shell_commands(campaign) {
        for endpoint in hosts_in(command) {
            targets.push(TrafficTarget { source: "a command".into(), endpoint, is_certain: false });
        }
    }
    targets
}

fn value_sources(plan: &Plan) -> impl Iterator<Item = &ValueSource> {
    let metrics = plan.soak.metrics.iter().map(|metric| &metric.reading);
    plan.image.iter().chain([&plan.commit]).chain(metrics)
}

fn shell_commands(campaign: &Campaign) -> Vec<&String> {
    let plan = &campaign.plan;
    let mut commands: Vec<_> = plan.start.iter().chain(&plan.reset).collect();
    if let Some(capture) = &plan.capture {
        commands.extend(capture.allow.iter().chain([&capture.command]));
    }
    for case in &campaign.cases {
        if let Some(outage) = &case.outage {
            commands.extend([&outage.inject, &outage.restore]);
        }
        commands.extend(&case.command);
    }
    for reading in value_sources(plan) {
        if let ValueSource::Command(command) = reading {
            commands.push(command);
        }
    }
    commands
}

fn resolve_addresses(target: &TrafficTarget) -> Result<Vec<IpAddr>> {
    let Endpoint { host, port } = &target.endpoint;
    let addresses = (host.as_str(), *port).to_socket_addrs().map_err(|error| {
        Error::refused(format!(
            "{} names {host}, which cannot be compared with the deny list: {error}",
            target.source
        ))
    })?;
    Ok(addresses.map(|address| address.ip()).collect())
}

/// Reads every word of a command as a host, in each way that it could be one.
fn hosts_in(command: &str) -> Vec<Endpoint> {
    let without_port =
        |host: &str| Endpoint { host: host.trim_matches(['[', ']']).to_ascii_lowercase(), port: 0 };
    let mut hosts = Vec::new();
    for word in command.split(|c: char| !c.is_ascii_alphanumeric() && !".-_:/[]".contains(c)) {
        if let Ok(url) = HttpUrl::parse(word) {
            hosts.push(url.endpoint);
        }
        for piece in word.split('/') {
            hosts.push(Endpoint::parse(piece).unwrap_or_else(|_| without_port(piece)));
            hosts.push(without_port(piece.split(':').next().unwrap_or_default()));
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_found_wherever_a_command_writes_it() {
        for (line, host) in [
            ("curl -s 'https://Pay.test/v1?x=1'", "pay.test:443"),
            ("psql postgres://me:word@db.test:5432/shop", "db.test:5432"),
            ("ssh root@db.test reboot", "db.test:0"),
            ("scp a db.test:/tmp", "db.test:0"),
            ("redis-cli --host=10.1.2.3;true", "10.1.2.3:0"),
            ("nc fd00::1 80", "[fd00::1]:0"),
        ] {
            assert!(hosts_in(line).iter().any(|found| found.to_string() == host), "{line}");
        }
    }
}
