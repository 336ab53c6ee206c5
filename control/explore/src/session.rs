//! An agent in this process, the capture that feeds it, and the tracer that reads its traffic.

use std::hash::{BuildHasher, RandomState};
use std::sync::Weak;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use brownout_agent::TappedTraffic;
use brownout_agent::{Agent, CapturedConnection, LiveFault};
use brownout_capture::CaptureProxies;
use brownout_capture::{Capture, CaptureSettings};
use brownout_findings::STACK_BYTES;
use brownout_findings::trace::Tracer;
use brownout_policy::Moment;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;
use brownout_proxy::io::now;
use brownout_runner::{AgentMode, Error, LocalAgent, Reporter};
use crossbeam_channel::Receiver;
use serde_json::json;

/// A run collects its traffic ten times a second, so this is reached only if it has ended.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Session<'a> {
    pub(crate) capture: Capture,
    pub local: LocalAgent<'a>,
    pub(crate) reporter: &'a dyn Reporter,
    traffic: Arc<(Mutex<TracedTraffic>, Condvar)>,
}

pub(crate) struct TracedTraffic {
    pub tracer: Tracer,
    complete_until: Moment,
}

impl<'a> Session<'a> {
    /// `driver` is the policy's `agent.driver`.
    pub fn start(
        settings: CaptureSettings,
        driver: &str,
        mode: AgentMode,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, Error> {
        brownout_capture::check_support().map_err(Error::refused)?;
        // Every fault here is one that this process planned, so the budget need not hold it back.
        let policy = json!({
            "agent": { "driver": driver, "workers": 1 },
            "work": { "faults": true, "load": true },
            "budget": { "capacity": 1_000_000 },
        });
        let mut policy = Policy::from_json(&policy).map_err(Error::refused)?;
        policy.captures = true;
        let local = LocalAgent::start(policy, mode, reporter)?;

        let agent = Arc::downgrade(&local.agent);
        let capture = Capture::new(settings, AgentProxies(agent));
        let capture = capture.map_err(Error::refused)?;

        let hasher = RandomState::new();
        let hash_key = std::array::from_fn(|index| hasher.hash_one(index) as u8);
        let tracer = Tracer::new(hash_key, now(), SystemTime::now());
        let traffic =
            Arc::new((Mutex::new(TracedTraffic { tracer, complete_until: now() }), Condvar::new()));
        let (tap, shared) = (local.agent.tap_traffic(), traffic.clone());
        let thread = std::thread::Builder::new().name("tracer".into()).stack_size(STACK_BYTES);
        thread.spawn(move || trace_traffic(&tap, &shared)).map_err(Error::internal)?;
        Ok(Self { capture, local, reporter, traffic })
    }

    /// Makes the proxies that a scenario names. Call this before any process connects to them.
    pub fn prepare(&self, scenario: &Scenario) -> Result<(), Error> {
        for fault in &scenario.faults {
            let refuse =
                |why| Error::refused(format!("`{}` cannot be faulted: {why}", fault.proxy));
            self.capture.name_destination(&fault.proxy).map_err(refuse)?;
            self.local.agent.add_captured_proxy(&fault.proxy).map_err(Error::internal)?;
        }
        Ok(())
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.local.signals.is_stop_requested()
    }

    pub(crate) fn log(&self, line: impl std::fmt::Display) {
        self.reporter.write_log(line.into());
    }

    pub(crate) fn traffic(&self) -> MutexGuard<'_, TracedTraffic> {
        self.traffic.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until every call that has ended by now is traced.
    pub(crate) fn flushed_traffic(&self) -> MutexGuard<'_, TracedTraffic> {
        let wanted = now();
        let waited = self.traffic.1.wait_timeout_while(self.traffic(), FLUSH_TIMEOUT, |traffic| {
            traffic.complete_until < wanted
        });
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// Runs until the agent is dropped.
fn trace_traffic(
    tap: &Receiver<TappedTraffic>,
    (traffic, has_advanced): &(Mutex<TracedTraffic>, Condvar),
) {
    for TappedTraffic { complete_until, attempts } in tap {
        let mut traffic = traffic.lock().unwrap_or_else(PoisonError::into_inner);
        traffic.tracer.add(&attempts);
        traffic.complete_until = complete_until;
        has_advanced.notify_all();
    }
}

/// The capture's threads must not keep the agent alive.
struct AgentProxies(Weak<Agent>);

impl CaptureProxies for AgentProxies {
    fn serve(&self, proxy: String, connection: CapturedConnection) {
        if let Some(agent) = self.0.upgrade() {
            agent.serve_captured(proxy, connection);
        }
    }

    fn connect_fault(&self, proxy: &str) -> Option<Arc<LiveFault>> {
        self.0.upgrade()?.connect_fault(proxy)
    }
}
