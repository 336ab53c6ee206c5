//! A policy as it is being served.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};

use brownout_model::Announcement;
use brownout_policy::policy_file::{Policy, ProxyPolicy};
use brownout_policy::recording::Recording;
use brownout_proxy::io::Driver;
use brownout_proxy::{Plane, PlaneError, ProxyId};

/// Looks up a variable that the policy offers as a secret.
pub type Secrets = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// It never changes. A reload makes another, and a run keeps the one that it began with.
#[derive(Clone)]
#[non_exhaustive]
pub struct Site {
    pub policy: Policy,
    /// In the policy's order.
    pub proxies: Vec<Listening>,
    pub shards: usize,
    /// Why epoll is used although the policy would have io_uring.
    pub fallback: Option<String>,
    pub(crate) driver: Driver,
    pub(crate) secrets: Secrets,
    pub(crate) recording: OnceLock<Arc<Recording>>,
}

#[derive(Clone)]
pub struct Listening {
    pub policy: ProxyPolicy,
    pub address: SocketAddr,
    pub(crate) id: ProxyId,
}

/// A site whose ports are bound and whose files are read, and that nothing uses yet.
pub(crate) struct Plan {
    site: Site,
    /// By position in the policy. `Err` for a proxy that goes on as it is.
    proxies: Vec<(usize, Result<brownout_proxy::Staged, Listening>)>,
}

impl Site {
    pub fn announcement(&self) -> Announcement {
        Announcement::new(&self.policy, self.driver(), self.proxies.iter().map(Listening::url))
    }

    pub fn driver(&self) -> &'static str {
        self.driver.name()
    }

    /// For a run that began on this site: with the proxies that `later` has since made, and every position as it was.
    pub(crate) fn grown_to(&self, later: &Self) -> Self {
        let mut site = self.clone();
        for proxy in &later.proxies {
            match site.policy.proxy_index(&proxy.policy.name) {
                Some(index) => {
                    (site.policy.proxies[index], site.proxies[index]) =
                        (proxy.policy.clone(), proxy.clone())
                }
                None => {
                    site.policy.proxies.push(proxy.policy.clone());
                    site.proxies.push(proxy.clone());
                }
            }
        }
        site
    }

    /// Does all that can fail of moving to `policy`. A proxy keeps the listener of the one with its
    /// address or, on a free port, its name.
    pub(crate) fn plan(&self, policy: Policy, plane: &mut Plane) -> Result<Plan, PlaneError> {
        // Fixed ports first, so that a free port is never one that a later proxy asks for.
        let mut order: Vec<_> = policy.proxies.iter().enumerate().collect();
        order.sort_by_key(|(_, proxy)| proxy.listen.port() == 0);
        let stage = |(index, proxy): (usize, &ProxyPolicy)| {
            let is_same_door = |old: &&Listening| match proxy.listen.port() {
                0 => {
                    old.policy.listen == proxy.listen
                        && old.policy.name == proxy.name
                        && policy.proxies.iter().all(|other| other.listen != old.address)
                }
                _ => old.address == proxy.listen,
            };
            Ok(match self.proxies.iter().find(is_same_door) {
                // Certificates may have been renewed under the same names.
                Some(old)
                    if old.policy == *proxy
                        && proxy.tls.is_none()
                        && proxy.upstream_tls.is_none() =>
                {
                    (index, Err(old.clone()))
                }
                old => (index, Ok(plane.stage(proxy, old.map(|old| old.id))?)),
            })
        };
        let mut proxies = order.into_iter().map(stage).collect::<Result<Vec<_>, PlaneError>>()?;
        proxies.sort_by_key(|(index, _)| *index);
        Ok(Plan { site: Self { policy, ..self.clone() }, proxies })
    }
}

impl Plan {
    pub fn carry_out(self, plane: &Plane) -> Result<Site, PlaneError> {
        let Self { mut site, proxies } = self;
        let earlier = std::mem::take(&mut site.proxies);
        for (index, staged) in proxies {
            let (id, address) = staged
                .map_or_else(|old| Ok((old.id, old.address)), |staged| plane.commit(staged))?;
            site.proxies.push(Listening {
                policy: site.policy.proxies[index].clone(),
                address,
                id,
            });
        }
        earlier
            .iter()
            .filter(|old| site.proxies.iter().all(|proxy| proxy.id != old.id))
            .try_for_each(|old| plane.stop_listening(old.id))?;
        Ok(site)
    }
}

impl Listening {
    /// Where a caller on this machine connects.
    pub fn local_address(&self) -> SocketAddr {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        SocketAddr::new(ip, self.address.port())
    }

    /// `http(s)://host:port`, or `host:port` where the proxy is not HTTP.
    pub fn url(&self) -> String {
        let scheme = match (self.policy.protocol.is_http(), &self.policy.tls) {
            (false, _) => "",
            (true, None) => "http://",
            (true, Some(_)) => "https://",
        };
        format!("{scheme}{}", self.local_address())
    }
}
