//! Decides which destinations go through a proxy, and under which name.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;

use brownout_policy::address::{Endpoint, is_link_local};

use crate::log::Untouched;

/// What the user said about destinations.
#[derive(Clone, Debug, Default)]
pub struct DestinationRules {
    /// Hosts beyond this machine that may be faulted, each with a port or with 0 for any.
    allowed: Vec<ResolvedName>,
    skipped: Vec<ResolvedName>,
    /// The destinations that scenarios name, whose proxies must have exactly these names.
    named: Vec<ResolvedName>,
}

#[derive(Clone, Debug)]
struct ResolvedName {
    text: String,
    endpoint: Endpoint,
    addresses: Vec<IpAddr>,
}

/// What is known about a destination when a process dials it.
pub(crate) struct Destination<'a> {
    /// An IPv4 address is never in its IPv6 form here.
    pub address: SocketAddr,
    pub is_on_this_machine: bool,
    /// The program of the command that listens there, if the port is one that the kernel hands out.
    pub program_on_varying_port: Option<&'a str>,
}

impl DestinationRules {
    /// `host` is a name or an address, with or without a port.
    pub fn allow(&mut self, host: &str) -> Result<(), String> {
        let endpoint = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, 0).into(),
            Err(_) if host.contains(':') => {
                Endpoint::parse(host).map_err(|_| "write a host, or host:port")?
            }
            Err(_) => Endpoint { host: host.to_ascii_lowercase(), port: 0 },
        };
        let resolved = ResolvedName::resolve(host, endpoint)?;
        if resolved.addresses.iter().any(|ip| is_link_local(*ip)) {
            return Err("a link-local or metadata address is never faulted".into());
        }
        self.allowed.push(resolved);
        Ok(())
    }

    pub fn skip(&mut self, destination: &str) -> Result<(), String> {
        self.skipped.push(ResolvedName::resolve(destination, Endpoint::parse(destination)?)?);
        Ok(())
    }

    /// Makes `name`, from a scenario, the name of the proxy for what it resolves to.
    pub fn name(&mut self, name: &str) -> Result<(), String> {
        if name.ends_with(":*") || self.named.iter().any(|known| known.text == name) {
            return Ok(());
        }
        let endpoint = Endpoint::parse(name).map_err(
            |_| "with --capture, a fault's `proxy` is a destination such as \"127.0.0.1:5432\"",
        )?;
        let resolved = ResolvedName::resolve(name, endpoint)?;
        let addresses = Vec::from_iter(
            resolved.addresses.iter().map(|ip| SocketAddr::new(*ip, resolved.endpoint.port)),
        );
        if addresses.iter().any(|address| find(&self.skipped, *address).is_some()) {
            return Err("--skip names it too".into());
        }
        if !addresses.iter().all(|address| {
            is_on_this_machine(address.ip()) || find(&self.allowed, *address).is_some()
        }) {
            return Err(format!(
                "it is not on this machine; pass --allow {} to fault it",
                resolved.endpoint.host
            ));
        }
        self.named.push(resolved);
        Ok(())
    }

    /// Looks the allowed names up again, since a name may have come to mean other addresses.
    pub(crate) fn with_fresh_addresses(&self) -> Self {
        let mut rules = self.clone();
        for name in rules.allowed.iter_mut().chain(&mut rules.skipped) {
            let fresh = ResolvedName::resolve(&name.text, name.endpoint.clone());
            name.addresses.extend(fresh.into_iter().flat_map(|fresh| fresh.addresses));
            name.addresses.sort();
            name.addresses.dedup();
        }
        rules
    }

    pub(crate) fn allows_a_name(&self) -> bool {
        self.allowed.iter().any(|name| name.endpoint.literal().is_none())
    }

    /// The name of the destination's proxy, or why it has none.
    pub(crate) fn proxy_for(&self, destination: &Destination<'_>) -> Result<String, Untouched> {
        let address = destination.address;
        if find(&self.skipped, address).is_some() {
            return Err(Untouched::Skipped);
        }
        let allowed = find(&self.allowed, address).filter(|_| !is_link_local(address.ip()));
        if allowed.is_none() && !destination.is_on_this_machine {
            return Err(Untouched::NotAllowed);
        }
        Ok(match (find(&self.named, address), destination.program_on_varying_port, allowed) {
            (Some(named), ..) => named.text.clone(),
            (None, Some(program), _) => format!("{program}:*"),
            (None, None, Some(allowed)) => {
                Endpoint { port: address.port(), ..allowed.endpoint.clone() }.to_string()
            }
            (None, None, None) => address.to_string(),
        })
    }
}

impl ResolvedName {
    fn resolve(text: &str, endpoint: Endpoint) -> Result<Self, String> {
        let found = (endpoint.host.as_str(), endpoint.port).to_socket_addrs();
        let found =
            found.map_err(|error| format!("`{}` has no address: {error}", endpoint.host))?;
        let mut addresses: Vec<IpAddr> = found.map(|address| address.ip().to_canonical()).collect();
        // Some clients try both, whatever the hosts file says.
        if endpoint.host == "localhost" {
            addresses =
                vec![std::net::Ipv4Addr::LOCALHOST.into(), std::net::Ipv6Addr::LOCALHOST.into()];
        }
        Ok(Self { text: text.into(), endpoint, addresses })
    }
}

fn find(names: &[ResolvedName], address: SocketAddr) -> Option<&ResolvedName> {
    let has_port =
        |name: &ResolvedName| name.endpoint.port == 0 || name.endpoint.port == address.port();
    names.iter().find(|name| has_port(name) && name.addresses.contains(&address.ip()))
}

/// Whether the kernel routes this address to the machine itself. Asking sends no packet.
pub(crate) fn is_on_this_machine(ip: IpAddr) -> bool {
    if ip.is_loopback() || ip.is_unspecified() {
        return true;
    }
    let any: IpAddr = if ip.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
    let source = std::net::UdpSocket::bind((any, 0)).and_then(|socket| {
        socket.connect((ip, 9))?;
        socket.local_addr()
    });
    source.is_ok_and(|source| source.ip() == ip)
}

/// The ports that the kernel hands out to whoever asks for any.
pub(crate) fn ephemeral_ports() -> RangeInclusive<u16> {
    let text =
        std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut ports = text.split_whitespace().filter_map(|port| port.parse().ok());
    ports.next().unwrap_or(32_768)..=ports.next().unwrap_or(60_999)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(
        rules: &DestinationRules,
        address: &str,
        is_on_this_machine: bool,
    ) -> Result<String, Untouched> {
        let address = address.parse().unwrap();
        rules.proxy_for(&Destination { address, is_on_this_machine, program_on_varying_port: None })
    }

    #[test]
    fn only_this_machine_and_allowed_hosts_get_a_proxy() {
        let mut rules = DestinationRules::default();
        rules.allow("192.0.2.1").unwrap();
        rules.allow("192.0.2.2:443").unwrap();
        rules.skip("localhost:6379").unwrap();
        assert_eq!(proxy_for(&rules, "127.0.0.1:5432", true).unwrap(), "127.0.0.1:5432");
        assert_eq!(proxy_for(&rules, "192.0.2.1:80", false).unwrap(), "192.0.2.1:80");
        assert_eq!(proxy_for(&rules, "192.0.2.2:443", false).unwrap(), "192.0.2.2:443");
        assert_eq!(proxy_for(&rules, "192.0.2.2:80", false), Err(Untouched::NotAllowed));
        assert_eq!(proxy_for(&rules, "192.0.2.3:443", false), Err(Untouched::NotAllowed));
        assert_eq!(proxy_for(&rules, "127.0.0.1:6379", true), Err(Untouched::Skipped));
        assert_eq!(proxy_for(&rules, "[::1]:6379", true), Err(Untouched::Skipped));
        assert!(rules.allow("169.254.169.254").unwrap_err().contains("never"));
    }

    #[test]
    fn a_scenario_names_a_destination_in_its_own_spelling() {
        let mut rules = DestinationRules::default();
        rules.name("localhost:8443").unwrap();
        assert_eq!(proxy_for(&rules, "[::1]:8443", true).unwrap(), "localhost:8443");
        assert!(rules.name("engine").unwrap_err().contains("127.0.0.1:5432"));
        let address = "127.0.0.1:40000".parse().unwrap();
        let varying = Destination {
            address,
            is_on_this_machine: true,
            program_on_varying_port: Some("node"),
        };
        assert_eq!(rules.proxy_for(&varying).unwrap(), "node:*");
    }
}
