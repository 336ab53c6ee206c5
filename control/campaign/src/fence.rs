//! What a campaign never touches: production, and anything on the deny list.

use std::net::{IpAddr, ToSocketAddrs};

use crate::plan::{Plan, Reading};
use brownout_model::Announcement;
use brownout_policy::HostPattern;
use brownout_policy::address::{Endpoint, HttpUrl};

use crate::Matrix;
use crate::error::{Error, Result};

impl Matrix {
    /// Without `looks_up_names` nothing at all is sent, and a name is not compared with denied networks.
    pub fn fence(&self, agent: &Announcement, looks_up_names: bool) -> Result<()> {
        if agent.production {
            return Err(Error::refused(format!(
                "the environment `{}` counts as production, where no campaign or trial runs",
                agent.environment
            )));
        }
        let deny = &self.plan.deny;
        let must_resolve = looks_up_names && deny.iter().any(HostPattern::is_network);
        let mut checked = Vec::new();
        for (place, target, is_surely_a_host) in self.targets(agent) {
            if checked.contains(&(target.clone(), is_surely_a_host)) {
                continue;
            }
            let covering =
                |addresses: &[IpAddr]| deny.iter().find(|entry| entry.covers(&target, addresses));
            let entry = match covering(&[]) {
                None if must_resolve && is_surely_a_host => covering(&resolve(&place, &target)?),
                entry => entry,
            };
            if let Some(entry) = entry {
                return Err(Error::refused(format!(
                    "{place} names {}, and `{entry}` is on the deny list",
                    target.host
                )));
            }
            checked.push((target, is_surely_a_host));
        }
        Ok(())
    }

    fn targets(&self, agent: &Announcement) -> Vec<(String, Endpoint, bool)> {
        let Plan { start, reset, commit, image, soak, .. } = &self.plan;
        let mut targets = Vec::new();
        // Under load the service calls through every proxy, faulted or not.
        for proxy in &agent.proxies {
            targets.extend(
                Endpoint::parse(&proxy.upstream)
                    .map(|to| (format!("the proxy `{}`", proxy.name), to, true)),
            );
        }
        for scenario in self.scenarios() {
            let place = format!("the scenario `{}`", scenario.name);
            targets.extend(
                scenario.endpoints().into_iter().map(|to| (place.clone(), to.clone(), true)),
            );
        }
        let mut commands: Vec<&String> = start.iter().chain(reset).collect();
        for case in &self.cases {
            commands.extend(
                case.outage
                    .iter()
                    .flat_map(|outage| [&outage.inject, &outage.restore])
                    .chain(&case.command),
            );
        }
        for reading in
            image.iter().chain([commit]).chain(soak.metrics.iter().map(|metric| &metric.reading))
        {
            match reading {
                Reading::Command(line) => commands.push(line),
                Reading::Probe { url, .. } => {
                    targets.push(("a probe".into(), url.endpoint.clone(), true))
                }
            }
        }
        targets.extend(
            commands
                .into_iter()
                .flat_map(|line| hosts_in(line))
                .map(|to| ("a command".into(), to, false)),
        );
        targets
    }
}

fn resolve(place: &str, target: &Endpoint) -> Result<Vec<IpAddr>> {
    let found = (target.host.as_str(), target.port).to_socket_addrs().map_err(|error| {
        Error::refused(format!(
            "{place} names {}, which cannot be compared with the deny list: {error}",
            target.host
        ))
    })?;
    Ok(found.map(|address| address.ip()).collect())
}

/// Every word of a command, as if it were a host.
fn hosts_in(line: &str) -> impl Iterator<Item = Endpoint> {
    let words = line.split(|c: char| !c.is_ascii_alphanumeric() && !".-_:/[]".contains(c));
    words.flat_map(|word| {
        let bare = |piece: &str| Endpoint {
            host: piece.trim_matches(['[', ']']).to_ascii_lowercase(),
            port: 0,
        };
        let pieces = word.split('/').flat_map(move |piece| {
            [
                Endpoint::parse(piece).unwrap_or_else(|_| bare(piece)),
                bare(piece.split(':').next().unwrap_or_default()),
            ]
        });
        HttpUrl::parse(word).ok().map(|url| url.endpoint).into_iter().chain(pieces)
    })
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
            assert!(hosts_in(line).any(|found| found.to_string() == host), "{line}");
        }
    }
}
