//! What a run's state machine needs to know about the agent that it runs on.

use std::collections::BTreeSet;
use std::time::SystemTime;

use brownout_findings::{DetectorConfig, LoadTarget};
use brownout_loadgen::{CheckOutcome, ProbeOutcome};
use brownout_policy::Moment;

use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;

pub(crate) struct RunEnvironment<'a> {
    pub policy: &'a Policy,
    pub driver: &'static str,
    pub seed: u64,
    /// The time of day at the run's start.
    pub wall_clock: SystemTime,
    /// The random key with which the findings detector hashes the traffic.
    pub hash_key: [u8; 16],
    pub load_url: Option<String>,
    /// The position of the proxy to which the load connects directly, if it does.
    pub load_proxy: Option<usize>,
    /// The first reading of each probe.
    pub initial_readings: Vec<(usize, ProbeOutcome)>,
    /// The results of the checks that came before the run.
    pub initial_check_results: Vec<(usize, CheckOutcome)>,
}

impl RunEnvironment<'_> {
    /// The URLs and proxies that the run uses. A comparison says if these differ.
    pub(super) fn targets(&self, scenario: &Scenario) -> Vec<String> {
        let mut names = Vec::from_iter(scenario.targets());
        for index in scenario.measured_proxies(self.policy) {
            names.push(self.policy.proxies[index].name.clone());
        }
        let mut targets = BTreeSet::new();
        for name in names {
            targets.insert(match self.policy.proxy_index(&name) {
                Some(index) if !self.policy.captures => {
                    let proxy = &self.policy.proxies[index];
                    format!("{} -> {}", proxy.name, proxy.upstream)
                }
                _ => name,
            });
        }
        Vec::from_iter(targets)
    }

    pub(super) fn proxy_names(&self) -> Vec<String> {
        self.policy.proxies.iter().map(|proxy| proxy.name.clone()).collect()
    }

    pub(super) fn detector_config(&self, scenario: &Scenario, run_start: Moment) -> DetectorConfig {
        let load = match self.load_proxy {
            _ if self.has_load_at_service(scenario) => LoadTarget::Service,
            Some(index) => LoadTarget::Proxy(index),
            None => LoadTarget::None,
        };
        DetectorConfig {
            findings_settings: scenario.findings_settings.clone(),
            proxies: self.proxy_names(),
            load,
            run_start,
            wall_clock: self.wall_clock,
            hash_key: self.hash_key,
        }
    }

    /// Whether the load stands in for a service's own clients, instead of calling a faulted proxy.
    pub(super) fn has_load_at_service(&self, scenario: &Scenario) -> bool {
        let faulted = scenario.measured_proxies(self.policy);
        let calls_faulted_proxy = self.load_proxy.is_some_and(|index| faulted.contains(&index));
        scenario.load.is_some() && !calls_faulted_proxy
    }
}
