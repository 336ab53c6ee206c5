//! A policy together with the listeners that serve it, and the two steps of switching to another.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};

use brownout_model::{Announcement, Job};
use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::{Policy, ProxyPolicy, ProxyProtocol};
use brownout_policy::recording::Recording;
use brownout_policy::scenario::{DataTable, Footprint, ProxyClaim};
use brownout_proxy::io::Driver;
use brownout_proxy::{DataPlane, DataPlaneError, ProxyId};

/// Looks up a variable that the policy offers as a secret.
pub type SecretLookup = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// An immutable snapshot. A reload makes a new one, and a run keeps the one that it began with.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServedPolicy {
    pub policy: Policy,
    /// The proxies are in the policy's order.
    pub proxies: Vec<ListeningProxy>,
    pub shards: usize,
    /// Why the agent fell back to epoll, if it would have used io_uring.
    pub fallback: Option<String>,
    pub(crate) driver: Driver,
    pub(crate) secrets: SecretLookup,
    pub(crate) recording: OnceLock<Arc<Recording>>,
    /// The rows of `data` files, by their digests.
    pub(crate) data: Arc<Mutex<BTreeMap<String, Arc<DataTable>>>>,
}

#[derive(Clone)]
pub struct ListeningProxy {
    pub policy: ProxyPolicy,
    pub address: SocketAddr,
    pub(crate) id: ProxyId,
}

/// A policy whose ports are bound and whose files are read, but which serves no traffic yet.
pub(crate) struct StagedPolicy {
    /// Its `proxies` are still the old ones.
    served: ServedPolicy,
    /// Each proxy comes with its position in the policy.
    proxies: Vec<(usize, StagedProxy)>,
}

enum StagedProxy {
    Unchanged(ProxyId, SocketAddr),
    Changed(Box<brownout_proxy::StagedProxy>),
}

impl ServedPolicy {
    pub fn announcement(&self) -> Announcement {
        Announcement::new(&self.policy, self.driver(), self.proxies.iter().map(ListeningProxy::url))
    }

    pub(crate) fn footprint(&self, job: &Job) -> Footprint {
        match job.one_of {
            Some(_) => Footprint::whole_agent(&job.scenario),
            None => self.announcement().footprint(&job.scenario),
        }
    }

    /// The job's footprint, in the shards' terms.
    pub(crate) fn claims(&self, job: &Job) -> Option<BTreeMap<ProxyId, ProxyClaim>> {
        let by_id = |(name, claim): (&String, &ProxyClaim)| {
            Some((self.proxies[self.policy.proxy_index(name)?].id, claim.clone()))
        };
        Some(self.footprint(job).claims()?.iter().filter_map(by_id).collect())
    }

    /// Whether the job can start while all of `others` go on.
    pub(crate) fn fits_beside(&self, job: &Job, others: &[&Job]) -> bool {
        let others = Vec::from_iter(others.iter().map(|other| self.footprint(other)));
        others.is_empty() || self.footprint(job).fits_beside(&others, self.policy.work.max_rate)
    }

    /// A connection of our own to a proxy that wants a PROXY header needs one too.
    pub(crate) fn proxy_header_for(&self, endpoint: &Endpoint) -> Option<ProxyProtocol> {
        let wants_one = |proxy: &ListeningProxy| {
            proxy.policy.accept_proxy_protocol && endpoint.reaches(proxy.address)
        };
        self.proxies.iter().any(wants_one).then_some(ProxyProtocol::V2)
    }

    pub fn driver(&self) -> &'static str {
        self.driver.name()
    }

    /// Returns a copy with the proxies of `newer` added or updated. Existing proxies keep their
    /// positions, because a run refers to them by position.
    pub(crate) fn with_proxies_from(&self, newer: &Self) -> Self {
        let mut served = self.clone();
        for proxy in &newer.proxies {
            match served.policy.proxy_index(&proxy.policy.name) {
                Some(index) => {
                    served.policy.proxies[index] = proxy.policy.clone();
                    served.proxies[index] = proxy.clone();
                }
                None => {
                    served.policy.proxies.push(proxy.policy.clone());
                    served.proxies.push(proxy.clone());
                }
            }
        }
        served
    }

    /// Takes every step of switching to `policy` that can fail.
    pub(crate) fn stage(
        &self,
        policy: Policy,
        plane: &mut DataPlane,
    ) -> Result<StagedPolicy, DataPlaneError> {
        // Fixed ports are bound first, so that the kernel never hands out one of them as a free port.
        let mut binding_order: Vec<_> = policy.proxies.iter().enumerate().collect();
        binding_order.sort_by_key(|(_, proxy)| proxy.listen.port() == 0);
        let mut proxies = Vec::new();
        for (index, proxy) in binding_order {
            // Certificates may have been renewed under the same names, so TLS is always loaded again.
            let has_tls = proxy.tls.is_some()
                || proxy.upstreams().any(|(_, upstream)| upstream.tls.is_some());
            let staged = match self.listener_to_reuse(proxy, &policy) {
                Some(old) if old.policy == *proxy && !has_tls => {
                    StagedProxy::Unchanged(old.id, old.address)
                }
                old => StagedProxy::Changed(plane.stage(proxy, old.map(|old| old.id))?.into()),
            };
            proxies.push((index, staged));
        }
        proxies.sort_by_key(|(index, _)| *index);
        Ok(StagedPolicy { served: Self { policy, ..self.clone() }, proxies })
    }

    /// A proxy takes over the listener on its address. If it asks for any free port, it keeps the
    /// listener that had its name, unless another proxy of the new policy wants that address.
    fn listener_to_reuse(
        &self,
        proxy: &ProxyPolicy,
        new_policy: &Policy,
    ) -> Option<&ListeningProxy> {
        if proxy.is_captured {
            return self.proxies.iter().find(|old| old.policy.name == proxy.name);
        }
        if proxy.listen.port() != 0 {
            return self.proxies.iter().find(|old| old.address == proxy.listen);
        }
        self.proxies.iter().find(|old| {
            let is_same_proxy = old.policy.listen == proxy.listen && old.policy.name == proxy.name;
            is_same_proxy && new_policy.proxies.iter().all(|other| other.listen != old.address)
        })
    }
}

impl StagedPolicy {
    pub fn has_access_log(&self) -> bool {
        self.served.policy.agent.access_log.is_some()
    }

    /// Starts the staged proxies, and closes the listeners that are no longer wanted.
    pub fn commit(self, plane: &DataPlane) -> Result<ServedPolicy, DataPlaneError> {
        let Self { mut served, proxies } = self;
        let old_proxies = std::mem::take(&mut served.proxies);
        for (index, staged) in proxies {
            let (id, address) = match staged {
                StagedProxy::Unchanged(id, address) => (id, address),
                StagedProxy::Changed(staged) => plane.commit(*staged)?,
            };
            let policy = served.policy.proxies[index].clone();
            served.proxies.push(ListeningProxy { policy, address, id });
        }
        for old in old_proxies {
            if served.proxies.iter().all(|proxy| proxy.id != old.id) {
                plane.stop_listening(old.id)?;
            }
        }
        Ok(served)
    }
}

impl ListeningProxy {
    /// The address to which a client on this machine connects.
    pub fn local_address(&self) -> SocketAddr {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        SocketAddr::new(ip, self.address.port())
    }

    /// Returns `http(s)://host:port`, or `host:port` for a proxy that does not speak HTTP.
    pub fn url(&self) -> String {
        let scheme = match (self.policy.protocol.is_http(), &self.policy.tls) {
            (false, _) => "",
            (true, None) => "http://",
            (true, Some(_)) => "https://",
        };
        format!("{scheme}{}", self.local_address())
    }
}
