//! An entry of a list of hosts that are denied, or allowed.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::address::{Endpoint, HttpUrl, is_link_local};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    written: String,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Network(IpNet),
    /// A name, and every name under it.
    Domain(String),
}

impl HostPattern {
    pub fn parse(written: &str) -> Result<Self, String> {
        let text = written.to_ascii_lowercase();
        let (host, port) = match (HttpUrl::parse(&text), Endpoint::parse(&text)) {
            (Ok(url), _) => (url.endpoint.host, None),
            (_, Ok(endpoint)) => (endpoint.host, Some(endpoint.port)),
            _ => (text, None),
        };
        let name = host.trim_start_matches("*.").trim_matches('.');
        let is_name = name.contains(|c: char| c.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        let hosts = match (host.parse::<IpAddr>(), host.parse()) {
            (Ok(address), _) => Hosts::Network(address.to_canonical().into()),
            (_, Ok(network)) => Hosts::Network(network),
            _ if is_name => Hosts::Domain(name.into()),
            _ => return Err("write a domain, an address or a network, as in \"prod.example.com\" or \"10.1.0.0/16\"".into()),
        };
        Ok(Self { written: written.into(), hosts, port })
    }

    pub fn is_network(&self) -> bool {
        matches!(self.hosts, Hosts::Network(_))
    }

    /// Whether it names link-local addresses and no others.
    pub fn is_link_local(&self) -> bool {
        let Hosts::Network(network) = &self.hosts else { return false };
        is_link_local(network.network()) && is_link_local(network.broadcast())
    }

    /// Whether `target` matches. `addresses` are what its host is known to resolve to.
    pub fn covers(&self, target: &Endpoint, addresses: &[IpAddr]) -> bool {
        if self.port.is_some_and(|port| port != target.port) {
            return false;
        }
        let host = target.host.trim_end_matches('.');
        match &self.hosts {
            Hosts::Network(network) => {
                let literal: Option<IpAddr> = host.parse().ok();
                let mut addresses = literal.iter().chain(addresses);
                addresses.any(|address| network.contains(&address.to_canonical()))
            }
            Hosts::Domain(domain) => match host.strip_suffix(domain) {
                Some(subdomain) => subdomain.is_empty() || subdomain.ends_with('.'),
                None => false,
            },
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_every_spelling_of_its_hosts_and_no_other() {
        for (entry, target, is_covered) in [
            ("Prod.test", "db.PROD.test.:5432", true),
            ("*.prod.test", "prod.test:80", true),
            ("prod.test", "preprod.test:80", false),
            ("https://pay.test/v1", "pay.test:8443", true),
            ("db.test:5432", "db.test:5433", false),
            ("10.1.0.0/16", "[::ffff:10.1.2.3]:80", true),
            ("10.1.0.0/16", "10.2.0.1:80", false),
            ("fd00::1", "[fd00:0::1]:80", true),
            ("192.0.2.0/24", "resolved.test:80", true),
        ] {
            let resolved = [[192, 0, 2, 7].into()];
            let covers = HostPattern::parse(entry)
                .unwrap()
                .covers(&Endpoint::parse(target).unwrap(), &resolved);
            assert_eq!(covers, is_covered, "{entry} {target}");
        }
        for entry in ["", "*", "prod-*.test", "10.1.*", "10.1", "10.0.0.0/33"] {
            assert!(HostPattern::parse(entry).is_err(), "{entry}");
        }
    }
}
