//! The agent: a policy's proxies, and the control thread that runs jobs on them.

mod access_log;
mod active;
mod analysis;
mod checks;
mod control;
mod gate;
mod load;
mod metrics;
mod probes;
mod route;
mod run;
mod site;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;

use brownout_model::{FromAgent, ToAgent};
use brownout_policy::policy_file::{Policy, ProxyPolicy};
use brownout_policy::recording::Recording;
use brownout_proxy::io::{Driver, raise_descriptor_limit};
use brownout_proxy::upstream::system_resolver;
use brownout_proxy::{Plane, PlaneError};
pub use brownout_proxy::{check_tls, client_config};
use control::{Change, Control, Order};
use crossbeam_channel::{Receiver, Sender};
pub use metrics::{Monitor, labels};
pub use site::{Listening, Secrets, Site};

/// Dropping it ends any run, drains the proxies and waits for that.
pub struct Agent {
    /// `None` only while dropping.
    orders: Option<Sender<Order>>,
    news: Receiver<FromAgent>,
    control: Option<JoinHandle<()>>,
    site: Arc<Mutex<Arc<Site>>>,
    monitor: Monitor,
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
        let workers = if policy.proxies.is_empty() && policy.toxiproxy.is_none() {
            Some(0)
        } else {
            policy.agent.workers
        };
        let plane = Plane::start(driver, workers, system_resolver())?;
        let empty = Site {
            policy: policy.clone(),
            proxies: Vec::new(),
            shards: plane.shards(),
            fallback,
            driver,
            secrets,
            recording: OnceLock::new(),
        };
        // Unbounded, so that the control thread never waits. A run sends a few messages a second.
        let ((orders, inbox), (outbox, news)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        let mut control = Control::new(empty, plane, outbox);
        control.adopt(policy)?;
        let (site, monitor) = (control.published.clone(), control.monitor.clone());
        let control = std::thread::Builder::new()
            .name("control".into())
            .spawn(move || control.serve(&inbox))?;
        Ok(Self { orders: Some(orders), news, control: Some(control), site, monitor })
    }

    pub fn site(&self) -> Arc<Site> {
        lock(&self.site).clone()
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Moves to another policy, and drops no connection. After an error, the old one stands whole.
    pub fn reload(&self, policy: Policy) -> Result<(), String> {
        self.change(Change::Policy(policy.into()))
    }

    /// Serves a proxy beside the policy's, through reloads too, and says where. No run ends for it.
    pub fn add_guest(&self, proxy: ProxyPolicy) -> Result<SocketAddr, String> {
        let name = proxy.name.clone();
        self.change(Change::AddGuest(proxy.into()))?;
        let site = self.site();
        site.proxies
            .iter()
            .find(|proxy| proxy.policy.name == name)
            .map(|proxy| proxy.address)
            .ok_or("it was removed at once".into())
    }

    /// Its connections are reset.
    pub fn remove_guest(&self, name: String) -> Result<(), String> {
        self.change(Change::RemoveGuest(name))
    }

    fn change(&self, change: Change) -> Result<(), String> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        self.order(Order::Change(change, reply));
        answer.recv().map_err(|_| "the agent has stopped")?
    }

    /// Hands over the one recording that its runs may replay, which so never passes through a store.
    pub fn lend(&self, recording: &Arc<Recording>) {
        self.site().recording.get_or_init(|| recording.clone());
    }

    /// If the control thread has died, `news` says so by closing.
    pub fn send(&self, message: ToAgent) {
        self.order(Order::Link(message));
    }

    pub fn news(&self) -> &Receiver<FromAgent> {
        &self.news
    }

    fn order(&self, order: Order) {
        let _ = self.orders.as_ref().map(|orders| orders.send(order));
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.orders = None;
        // A thread that panicked has already said so.
        let _ = self.control.take().map(JoinHandle::join);
    }
}

/// Nothing that is kept under a lock here can be left half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
