//! A policy's `[toxiproxy]`: which proxies Toxiproxy's clients may make.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use schemars::{JsonSchema, json_schema};
use serde::Deserialize;

use super::allowed_clients::AllowedClients;
use super::bounds::{Bounds, RawBounds};
use super::proxy::{MAX_PROXIES, ProxyPolicy, RawProxy};
use crate::HostPattern;
use crate::address::{Endpoint, is_link_local};
use crate::file::{
    List, ListenAddress, OptionalWrapper, ParsedFile, ValidatingNewtype, Value, text_schema,
    wrapper,
};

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
    allow_from: AllowedClients,
}

impl Toxiproxy {
    pub(super) fn is_exposed(&self) -> bool {
        self.expose || !self.listen.ip().is_loopback()
    }

    /// Whether a client at this address may use the API.
    pub fn allows(&self, client: IpAddr) -> bool {
        // `allow_from` is also meant for the proxies, so it must not lock this machine out of an
        // API that listens on loopback.
        let is_local = self.listen.ip().is_loopback() && client.to_canonical() == self.listen.ip();
        is_local || self.allow_from.contains(client)
    }

    /// Refuses a link-local upstream, where clouds serve credentials, unless `upstreams` lists it
    /// by a link-local pattern. `addresses` are what the upstream's name resolves to.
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

    /// Makes a `tcp` proxy, if the policy allows it. `name` is changed as far as it takes to be valid,
    /// and distinct from the names of `others`.
    pub fn proxy(
        &self,
        name: &str,
        listen: SocketAddr,
        upstream: &Endpoint,
        others: &[ProxyPolicy],
    ) -> Result<ProxyPolicy, String> {
        self.check_addresses(listen, upstream)?;
        if others.len() >= MAX_PROXIES {
            return Err(format!("an agent has at most {MAX_PROXIES} proxies"));
        }
        self.check_link_local(upstream, &[])?;
        let json = serde_json::json!({
            "name": unique_name(name, others),
            "listen": listen,
            "upstream": upstream.to_string(),
        });
        let mut proxy = ParsedFile::from_json(&json)
            .read(|raw: RawProxy| raw.validate(others))
            .map_err(|problem| problem.to_string())?;
        proxy.bounds = self.bounds;
        proxy.allow_from = self.allow_from.clone();
        proxy.refuses_link_local = !self.names_link_local(upstream);
        Ok(proxy)
    }

    fn check_addresses(&self, listen: SocketAddr, upstream: &Endpoint) -> Result<(), String> {
        let port = listen.port();
        if !self.ports.iter().any(|ports| ports.contains(&port)) {
            return Err(format!("port {port} is not among the `ports` under [toxiproxy]"));
        }
        if !self.expose && !listen.ip().is_loopback() {
            let message =
                "a proxy may listen beyond loopback only with expose = true under [toxiproxy]";
            return Err(message.into());
        }
        let covers_upstream = |hosts: &Option<HostPattern>| {
            hosts.as_ref().is_none_or(|hosts| hosts.covers(upstream, &[]))
        };
        if !self.upstreams.iter().any(covers_upstream) {
            return Err(format!("{upstream} is not among the `upstreams` under [toxiproxy]"));
        }
        Ok(())
    }
}

fn unique_name(wanted: &str, others: &[ProxyPolicy]) -> String {
    let normalize = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let is_taken =
        |name: &str| others.iter().any(|other| other.name.chars().map(normalize).eq(name.chars()));
    let stem: String = wanted.chars().take(60).map(normalize).collect();
    let mut name = stem.clone();
    let mut suffix = 1;
    while is_taken(&name) {
        suffix += 1;
        name = format!("{stem}_{suffix}");
    }
    name
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RawToxiproxy {
    /// Where Toxiproxy's API listens
    listen: Option<ListenAddress>,
    /// Ports and ranges that its proxies may listen on. 0 is a free one
    ports: List<PortRange, MAX_ENTRIES>,
    /// Domains, addresses, networks or host:port that they may reach
    upstreams: List<UpstreamPattern, MAX_ENTRIES>,
    /// Whether they may listen beyond loopback
    expose: Option<bool>,
    /// Callers' addresses or ranges. By default loopback and the private ranges
    #[serde(default)]
    allow_from: AllowedClients,
    #[serde(rename = "(flatten) bounds")]
    #[schemars(flatten)]
    bounds: RawBounds,
}

wrapper! {
    /// One port, or a range such as `8666-8697`.
    struct PortRange(RangeInclusive<u16>), json_schema!({ "type": ["string", "integer"] }), parse_ports
}

wrapper! {
    /// Some hosts, or `None` for `*`.
    struct UpstreamPattern(Option<HostPattern>), text_schema(), parse_upstream_pattern
}

impl From<RawToxiproxy> for Toxiproxy {
    fn from(raw: RawToxiproxy) -> Self {
        let listen = raw.listen.inner_or(([127, 0, 0, 1], 8474).into());
        Self {
            listen,
            bounds: raw.bounds.into(),
            ports: raw.ports.into_inner(),
            upstreams: raw.upstreams.into_inner(),
            expose: raw.expose.unwrap_or(!listen.ip().is_loopback()),
            allow_from: raw.allow_from,
        }
    }
}

fn parse_ports(value: &Value) -> Result<RangeInclusive<u16>, String> {
    if let Ok(port) = value.integer(0..=65_535) {
        return Ok(port..=port);
    }
    let text = value.text()?;
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse::<u16>(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write a port, or a range such as \"8666-8697\"".into()),
    }
}

fn parse_upstream_pattern(value: &Value) -> Result<Option<HostPattern>, String> {
    match value.text()? {
        "*" => Ok(None),
        text => HostPattern::parse(text).map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Policy;
    use super::*;

    const ALLOWED: &str = "work.faults = true\n[toxiproxy]\nports = [7000, '8666-8667']\nupstreams = ['redis:6379', '127.0.0.0/8']\n";

    #[test]
    fn only_the_listed_ports_and_upstreams_are_allowed() {
        let toxiproxy = Policy::from_toml(ALLOWED.as_bytes()).unwrap().toxiproxy.unwrap();
        let make = |listen: &str, upstream, others| {
            toxiproxy.proxy(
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

    fn toxiproxy(lines: &str) -> Toxiproxy {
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
            let toxiproxy = toxiproxy(&format!("upstreams = '*'\n{lines}"));
            assert_eq!(toxiproxy.allows(caller.parse().unwrap()), is_allowed, "{lines} {caller}");
        }
    }

    #[test]
    fn a_link_local_upstream_must_be_listed_as_such() {
        let make = |upstreams: &str, upstream: &str| {
            let (listen, upstream) =
                (([127, 0, 0, 1], 0).into(), Endpoint::parse(upstream).unwrap());
            toxiproxy(&format!("upstreams = {upstreams}")).proxy("a", listen, &upstream, &[])
        };
        for upstream in ["169.254.1.2:80", "[::ffff:169.254.1.2]:80", "[fe80::1]:80"] {
            for upstreams in ["'*'", "['0.0.0.0/0', '::/0']"] {
                assert!(make(upstreams, upstream).unwrap_err().contains("link-local"));
            }
            assert!(!make("['169.254.0.0/16', 'fe80::1']", upstream).unwrap().refuses_link_local);
        }
        assert!(make("'*'", "renamed.test:80").unwrap().refuses_link_local);
        let (toxiproxy, name) =
            (toxiproxy("upstreams = '*'"), Endpoint::parse("a.test:80").unwrap());
        assert!(toxiproxy.check_link_local(&name, &[[169, 254, 1, 2].into()]).is_err());
        assert!(toxiproxy.check_link_local(&name, &[[10, 0, 0, 1].into()]).is_ok());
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
