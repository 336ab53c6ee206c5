//! The handle through which other threads start the control thread and talk to it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use brownout_model::{FromAgent, ToAgent};
use brownout_policy::fault::Gate;
use brownout_policy::policy_file::{Policy, ProxyPolicy};
use brownout_policy::recording::Recording;
use brownout_policy::scenario::DataTable;
use brownout_proxy::io::{Driver, now, raise_descriptor_limit};
use brownout_proxy::upstream::system_resolver;
use brownout_proxy::{CapturedConnection, DataPlane, LiveFault};
use crossbeam_channel::{Receiver, Sender};

use crate::control_loop::{ConfigChange, ControlLoop, ControlMessage};
use crate::differential::{Judgement, TappedTraffic};
use crate::error::StartError;
use crate::metrics::AgentMonitor;
use crate::proxy_set::ProxySet;
use crate::run_resources::{RunResources, SharedFaults};
use crate::served_policy::{SecretLookup, ServedPolicy};
use crate::sync::lock;

/// A running agent. Dropping it ends every run, and waits for the proxies to drain.
pub struct Agent {
    /// This is `None` only while the agent is being dropped.
    inbox: Option<Sender<ControlMessage>>,
    outbox: Receiver<FromAgent>,
    control_thread: Option<JoinHandle<()>>,
    served: Arc<Mutex<Arc<ServedPolicy>>>,
    monitor: AgentMonitor,
    live_faults: SharedFaults,
}

impl Agent {
    /// Returns once every proxy is listening.
    pub fn start(policy: Policy, secrets: SecretLookup) -> Result<Self, StartError> {
        raise_descriptor_limit();
        let (driver, fallback) = Driver::choose(policy.agent.driver)?;
        let needs_shards =
            policy.captures || !policy.proxies.is_empty() || policy.toxiproxy.is_some();
        let workers = if needs_shards { policy.agent.workers } else { Some(0) };
        let plane = DataPlane::start(driver, workers, system_resolver())?;
        let not_yet_listening = ServedPolicy {
            policy: policy.clone(),
            proxies: Vec::new(),
            shards: plane.shards(),
            fallback,
            driver,
            secrets,
            recording: OnceLock::new(),
            data: Arc::default(),
        };
        let monitor = AgentMonitor::default();
        let proxies = ProxySet::new(not_yet_listening, plane, monitor.clone());
        let served = proxies.published();

        // The channels are unbounded so that the control thread never waits. A run sends only a few
        // messages a second.
        let (inbox, inbox_receiver) = crossbeam_channel::unbounded();
        let (outbox_sender, outbox) = crossbeam_channel::unbounded();
        let resources = RunResources::new(proxies, outbox_sender, monitor.clone());
        let live_faults = resources.live_faults.clone();
        let mut control_loop = ControlLoop::new(resources);
        control_loop.apply_policy(policy)?;
        let control_thread = std::thread::Builder::new()
            .name("control".into())
            .spawn(move || control_loop.serve(&inbox_receiver))?;
        Ok(Self {
            inbox: Some(inbox),
            outbox,
            control_thread: Some(control_thread),
            served,
            monitor,
            live_faults,
        })
    }

    /// The policy that is being served now, with the addresses of its proxies.
    pub fn served_policy(&self) -> Arc<ServedPolicy> {
        lock(&self.served).clone()
    }

    pub fn monitor(&self) -> &AgentMonitor {
        &self.monitor
    }

    /// Switches to another policy without dropping a connection. After an error, the old policy is
    /// still in force, unchanged.
    pub fn reload(&self, policy: Policy) -> Result<(), String> {
        self.change_config(ConfigChange::Reload(policy.into()))
    }

    /// Serves a proxy that is not in the policy file, and returns its address. The proxy survives
    /// reloads, and adding it ends no run.
    pub fn add_dynamic_proxy(&self, proxy: ProxyPolicy) -> Result<SocketAddr, String> {
        let name = proxy.name.clone();
        self.change_config(ConfigChange::AddProxy(proxy.into()))?;
        let served = self.served_policy();
        let added = served.proxies.iter().find(|proxy| proxy.policy.name == name);
        Ok(added.ok_or("it was removed at once")?.address)
    }

    /// Removes a proxy that `add_dynamic_proxy` made, and resets its connections.
    pub fn remove_dynamic_proxy(&self, name: String) -> Result<(), String> {
        self.change_config(ConfigChange::RemoveProxy(name))
    }

    /// Makes the proxy of a captured destination, so that a scenario can name it.
    pub fn add_captured_proxy(&self, name: &str) -> Result<(), String> {
        self.change_config(ConfigChange::AddProxy(ProxyPolicy::captured(name.into()).into()))
    }

    /// Serves a captured connection on the proxy with this name, which is made if it is new.
    pub fn serve_captured(&self, proxy: String, connection: CapturedConnection) {
        self.post(ControlMessage::Captured(proxy, connection));
    }

    /// The live fault, if there is one, that refuses or delays this proxy's new connections.
    pub fn connect_fault(&self, proxy: &str) -> Option<Arc<LiveFault>> {
        let (live_faults, now) = (lock(&self.live_faults), now());
        let on_proxy =
            live_faults.values().filter(|live| live.fault.proxy.eq_ignore_ascii_case(proxy));
        on_proxy
            .filter(|live| live.gate(now) != Gate::Open)
            .max_by_key(|live| live.gate(now))
            .cloned()
    }

    /// From now on, the copies of traffic that differential runs make are sent here.
    pub fn tap_traffic(&self) -> Receiver<TappedTraffic> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        self.post(ControlMessage::TapTraffic(sender));
        receiver
    }

    /// Gives a differential run its findings. Call this before its command is reported to have exited.
    pub fn judge(&self, run: &str, judgement: Judgement) {
        self.post(ControlMessage::Judged(run.into(), judgement));
    }

    /// Sets the one recording that this agent's runs may replay. It is passed directly so that
    /// recorded traffic is never stored.
    pub fn set_recording(&self, recording: &Arc<Recording>) {
        self.served_policy().recording.get_or_init(|| recording.clone());
    }

    /// Lets runs use the rows of a `data` file, which are passed directly for the same reason.
    pub fn add_data(&self, table: &Arc<DataTable>) {
        lock(&self.served_policy().data).insert(table.digest.clone(), table.clone());
    }

    /// Delivers a message from the platform to the control thread.
    pub fn send(&self, message: ToAgent) {
        self.post(ControlMessage::FromPlatform(message));
    }

    /// The agent's messages for the platform. The channel closes if the control thread dies.
    pub fn outbox(&self) -> &Receiver<FromAgent> {
        &self.outbox
    }

    fn change_config(&self, change: ConfigChange) -> Result<(), String> {
        let (reply, outcome) = crossbeam_channel::bounded(1);
        self.post(ControlMessage::ChangeConfig(change, reply));
        outcome.recv().map_err(|_| "the agent has stopped")?
    }

    fn post(&self, message: ControlMessage) {
        if let Some(inbox) = &self.inbox {
            let _ = inbox.send(message);
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // Closing the inbox tells the control thread to stop.
        self.inbox = None;
        if let Some(thread) = self.control_thread.take() {
            // If the thread panicked, its message has been printed already.
            let _ = thread.join();
        }
    }
}
