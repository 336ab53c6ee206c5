//! A policy's `[toxiproxy]`: which proxies Toxiproxy's clients may make.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use super::{AllowedCallers, Bounds, ProxyPolicy};
use crate::HostPattern;
use crate::address::{Endpoint, is_link_local, parse_listen};
use crate::file::{Node, Problem};

const MAX_ENTRIES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Toxiproxy {
    pub listen: SocketAddr,
    pub bounds: Bounds,
    /// Port 0 stands for a free one.
    ports: Vec<RangeInclusive<u16>>,
    /// `None` stands for any host.
    upstreams: Vec<Option<HostPattern>>,
    /// Whether a proxy may listen beyond loopback.
    expose: bool,
    allow_from: AllowedCallers,
}

impl Toxiproxy {
    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&[
            "listen",
            "ports",
            "upstreams",
            "expose",
            "allow_from",
            "max_latency",
            "max_error_share",
            "max_fault_ttl",
        ])?;
        let listen = table
            .optional("listen", |node| node.parsed(parse_listen))?
            .unwrap_or(([127, 0, 0, 1], 8474).into());
        let upstream = |text: &str| (text != "*").then(|| HostPattern::parse(text)).transpose();
        Ok(Self {
            listen,
            bounds: Bounds::read(&table)?,
            ports: table.required("ports", |node| node.list(MAX_ENTRIES, read_ports))?,
            upstreams: table.required("upstreams", |node| {
                node.list(MAX_ENTRIES, |entry| entry.parsed(upstream))
            })?,
            expose: table.optional("expose", Node::flag)?.unwrap_or(!listen.ip().is_loopback()),
            allow_from: AllowedCallers::read(&table)?,
        })
    }

    pub(super) fn is_exposed(&self) -> bool {
        self.expose || !self.listen.ip().is_loopback()
    }

    /// Whether a caller at this address may use the API.
    pub fn allows(&self, caller: IpAddr) -> bool {
        // A list that is meant for the proxies' callers must not shut this machine out of an API on loopback.
        let is_own = self.listen.ip().is_loopback() && caller.to_canonical() == self.listen.ip();
        is_own || self.allow_from.contains(caller)
    }

    /// Refuses a link-local upstream, where clouds serve credentials, unless `upstreams` names it as such.
    /// `addresses` are what the upstream's name resolves to.
    pub fn check_link_local(
        &self,
        upstream: &Endpoint,
        addresses: &[IpAddr],
    ) -> Result<(), String> {
        let literal = upstream.literal().map(|address| address.ip());
        let is_refused = literal.iter().chain(addresses).any(|address| is_link_local(*address));
        if is_refused && !self.names_link_local(upstream) {
            return Err(format!(
                "{upstream} is link-local, which is refused unless a policy lists that address in `upstreams` under [toxiproxy]"
            ));
        }
        Ok(())
    }

    fn names_link_local(&self, upstream: &Endpoint) -> bool {
        let mut patterns = self.upstreams.iter().flatten();
        patterns.any(|hosts| hosts.is_link_local() && hosts.covers(upstream, &[]))
    }

    /// A `tcp` proxy within what the owner allows, which fits beside `others`. `name` is changed as far as that takes.
    pub fn proxy(
        &self,
        name: &str,
        listen: SocketAddr,
        upstream: &Endpoint,
        others: &[ProxyPolicy],
    ) -> Result<ProxyPolicy, String> {
        if !self.ports.iter().any(|ports| ports.contains(&listen.port())) {
            return Err(format!(
                "port {} is not among the `ports` under [toxiproxy]",
                listen.port()
            ));
        } else if !self.expose && !listen.ip().is_loopback() {
            return Err(
                "a proxy may listen beyond loopback only with expose = true under [toxiproxy]"
                    .into(),
            );
        } else if !self
            .upstreams
            .iter()
            .any(|hosts| hosts.as_ref().is_none_or(|hosts| hosts.covers(upstream, &[])))
        {
            return Err(format!("{upstream} is not among the `upstreams` under [toxiproxy]"));
        } else if others.len() >= super::MAX_PROXIES {
            return Err(format!("an agent has at most {} proxies", super::MAX_PROXIES));
        }
        self.check_link_local(upstream, &[])?;
        let plain = |letter: char| {
            if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' }
        };
        let stem: String = name.chars().take(60).map(plain).collect();
        let mut names =
            std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        let name = names.find(|name| {
            others.iter().all(|other| !other.name.chars().map(plain).eq(name.chars()))
        });
        let written =
            serde_json::json!({ "name": name, "listen": listen, "upstream": upstream.to_string() });
        let mut proxy = ProxyPolicy::read(&Node::from_json(&written, ""), others)
            .map_err(|problem| problem.to_string())?;
        (proxy.bounds, proxy.allow_from) = (self.bounds, self.allow_from.clone());
        proxy.refuses_link_local = !self.names_link_local(upstream);
        Ok(proxy)
    }
}

fn read_ports(node: &Node) -> Result<RangeInclusive<u16>, Problem> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let ends = first
            .trim()
            .parse()
            .ok()
            .zip(last.trim().parse().ok())
            .filter(|(first, last)| first <= last);
        ends.map(|(first, last)| first..=last)
            .ok_or_else(|| "write a port, or a range such as \"8666-8697\"".to_owned())
    };
    node.integer(0..=65_535).map(|port| port..=port).or_else(|_| node.parsed(range))
}

#[cfg(test)]
mod tests {
    use super::super::Policy;
    use super::*;

    const ALLOWED: &str = "work.faults = true\n[toxiproxy]\nports = [7000, '8666-8667']\nupstreams = ['redis:6379', '127.0.0.0/8']\n";

    #[test]
    fn only_the_listed_ports_and_upstreams_are_allowed() {
        let terms = Policy::from_toml(ALLOWED.as_bytes()).unwrap().toxiproxy.unwrap();
        let make = |listen: &str, upstream, others| {
            terms.proxy(
                "Redis:1",
                listen.parse().unwrap(),
                &Endpoint::parse(upstream).unwrap(),
                others,
            )
        };
        let first = [make("127.0.0.1:7000", "REDIS:6379", &[]).unwrap()];
        assert_eq!(make("127.0.0.1:8667", "127.0.0.9:1", &first).unwrap().name, "redis_1_2");
        for (listen, upstream, words) in [
            ("127.0.0.1:0", "redis:6379", "port 0"),
            ("0.0.0.0:8666", "redis:6379", "beyond loopback"),
            ("127.0.0.1:8666", "redis:22", "`upstreams`"),
            ("127.0.0.1:8666", "192.0.2.1:80", "`upstreams`"),
            ("127.0.0.1:8666", "127.0.0.1:8666", "loop"),
        ] {
            assert!(
                make(listen, upstream, &first).unwrap_err().contains(words),
                "{listen} {upstream}"
            );
        }
    }

    fn terms(lines: &str) -> Toxiproxy {
        let policy = format!(
            "agent.environment = 'ci'\nwork.faults = true\n[toxiproxy]\nports = 0\n{lines}"
        );
        Policy::from_toml(policy.as_bytes()).unwrap().toxiproxy.unwrap()
    }

    #[test]
    fn the_api_takes_callers_from_loopback_and_the_private_ranges_unless_others_are_named() {
        for (lines, caller, is_allowed) in [
            ("listen = '0.0.0.0:1'", "127.0.0.1", true),
            ("listen = '0.0.0.0:1'", "::ffff:172.17.0.1", true),
            ("listen = '0.0.0.0:1'", "192.0.2.1", false),
            ("listen = '[::]:1'", "2001:db8::1", false),
            ("listen = '0.0.0.0:1'\nallow_from = '192.0.2.0/24'", "192.0.2.1", true),
            ("listen = '0.0.0.0:1'\nallow_from = '192.0.2.0/24'", "10.0.0.1", false),
            ("allow_from = '192.0.2.0/24'", "127.0.0.1", true),
        ] {
            let terms = terms(&format!("upstreams = '*'\n{lines}"));
            assert_eq!(terms.allows(caller.parse().unwrap()), is_allowed, "{lines} {caller}");
        }
    }

    #[test]
    fn a_link_local_upstream_must_be_listed_as_such() {
        let make = |upstreams: &str, upstream: &str| {
            let (listen, upstream) =
                (([127, 0, 0, 1], 0).into(), Endpoint::parse(upstream).unwrap());
            terms(&format!("upstreams = {upstreams}")).proxy("a", listen, &upstream, &[])
        };
        for upstream in ["169.254.1.2:80", "[::ffff:169.254.1.2]:80", "[fe80::1]:80"] {
            for upstreams in ["'*'", "['0.0.0.0/0', '::/0']"] {
                assert!(make(upstreams, upstream).unwrap_err().contains("link-local"));
            }
            assert!(!make("['169.254.0.0/16', 'fe80::1']", upstream).unwrap().refuses_link_local);
        }
        assert!(make("'*'", "renamed.test:80").unwrap().refuses_link_local);
        let (terms, name) = (terms("upstreams = '*'"), Endpoint::parse("a.test:80").unwrap());
        assert!(terms.check_link_local(&name, &[[169, 254, 1, 2].into()]).is_err());
        assert!(terms.check_link_local(&name, &[[10, 0, 0, 1].into()]).is_ok());
    }

    #[test]
    fn it_is_refused_in_production_and_where_it_could_not_work() {
        for (before, after, words) in [
            ("agent.environment = 'live'\n", "", "production"),
            ("agent.production = true\n", "", "production"),
            ("", "listen = '0.0.0.0:8474'", "say where this is"),
            (
                "agent.environment = 'ci'\nplatform = { url = 'https://a', token_file = 't' }\n",
                "",
                "[platform]",
            ),
        ] {
            let problem =
                Policy::from_toml(format!("{before}{ALLOWED}{after}").as_bytes()).unwrap_err();
            assert!(problem.message.contains(words), "{problem}");
        }
    }
}
