//! The agent: a policy's proxies, and the control thread that runs jobs on them.

mod active;
mod checks;
mod control;
mod gate;
mod load;
mod probes;
mod route;
mod run;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use brownout_model::{Announcement, FromAgent, ToAgent};
use brownout_policy::owner::{Policy, ProxyPolicy};
use brownout_policy::recording::Recording;
use brownout_proxy::io::{Driver, raise_descriptor_limit};
use brownout_proxy::upstream::system_resolver;
use brownout_proxy::{Plane, PlaneError, ProxyId};
pub use brownout_proxy::{check_tls, client_config};
use crossbeam_channel::{Receiver, Sender};

/// Looks up a variable that the policy offers as a secret.
pub type Secrets = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// Dropping it ends any run, drains the proxies and waits for that.
pub struct Agent {
    /// `None` only while dropping.
    jobs: Option<Sender<ToAgent>>,
    news: Receiver<FromAgent>,
    control: Option<JoinHandle<()>>,
    site: Arc<Site>,
}

/// What does not change while an agent runs.
#[non_exhaustive]
pub struct Site {
    pub policy: Policy,

    /// In the policy's order.
    pub proxies: Vec<Listening>,
    pub shards: usize,
    /// Why epoll is used although the policy would have io_uring.
    pub fallback: Option<String>,
    driver: Driver,
    secrets: Secrets,
    recording: OnceLock<Arc<Recording>>,
}

pub struct Listening {
    pub policy: ProxyPolicy,
    pub address: SocketAddr,
    id: ProxyId,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Plane(#[from] PlaneError),
}

impl Agent {
    /// Returns once every proxy is listening.
    pub fn start(policy: Policy, secrets: Secrets) -> Result<Self, StartError> {
        raise_descriptor_limit();
        let (driver, fallback) = Driver::choose(policy.agent.driver)?;
        let workers = if policy.proxies.is_empty() { Some(0) } else { policy.agent.workers };
        let mut plane = Plane::start(driver, workers, system_resolver())?;
        let mut proxies = Vec::new();
        // Fixed ports first, so that a free port is never one that a later proxy asks for.
        let mut order: Vec<_> = policy.proxies.iter().enumerate().collect();
        order.sort_by_key(|(_, proxy)| proxy.listen.port() == 0);
        for (index, proxy) in order {
            let (id, address) = plane.add_proxy(proxy)?;
            proxies.push((index, Listening { policy: proxy.clone(), address, id }));
        }
        proxies.sort_by_key(|(index, _)| *index);
        let proxies = proxies.into_iter().map(|(_, proxy)| proxy).collect();
        let site = Arc::new(Site {
            policy,
            proxies,
            shards: plane.shards(),
            fallback,
            driver,
            secrets,
            recording: OnceLock::new(),
        });

        // Unbounded, so that the control thread never waits. A run sends a few messages a second.
        let (jobs, inbox) = crossbeam_channel::unbounded();
        let (outbox, news) = crossbeam_channel::unbounded();
        let control = control::Control::new(site.clone(), plane, outbox);
        let control = std::thread::Builder::new()
            .name("control".into())
            .spawn(move || control.serve(&inbox))?;
        Ok(Self { jobs: Some(jobs), news, control: Some(control), site })
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Hands over the one recording that its runs may replay, which so never passes through a store.
    pub fn lend(&self, recording: &Arc<Recording>) {
        self.site.recording.get_or_init(|| recording.clone());
    }

    /// If the control thread has died, `news` says so by closing.
    pub fn send(&self, message: ToAgent) {
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(message));
    }

    pub fn news(&self) -> &Receiver<FromAgent> {
        &self.news
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.jobs = None;
        // A thread that panicked has already said so.
        let _ = self.control.take().map(JoinHandle::join);
    }
}

impl Site {
    pub fn announcement(&self) -> Announcement {
        Announcement::new(&self.policy, self.driver(), self.proxies.iter().map(Listening::url))
    }

    pub fn driver(&self) -> &'static str {
        self.driver.name()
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
