//! What a run needs to know about where it runs.

use std::collections::BTreeSet;
use std::time::SystemTime;

use brownout_findings::Load;
use brownout_loadgen::{Checked, Reading};
use brownout_policy::Moment;
use brownout_policy::address::HttpUrl;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;

pub(crate) struct Setting<'a> {
    pub policy: &'a Policy,
    pub driver: &'static str,
    pub seed: u64,
    /// The time of day at the run's start.
    pub wall_clock: SystemTime,
    /// The random key under which the findings hash what they read.
    pub secret: [u8; 16],
    pub load_url: Option<HttpUrl>,
    /// The position of the proxy that the load goes straight to.
    pub load_proxy: Option<usize>,
    /// The first look at each probe.
    pub readings: Vec<(usize, Reading)>,
    /// The checks that came before the run.
    pub checked: Vec<(usize, Checked)>,
}

impl Setting<'_> {
    /// Two runs are comparable only if these are the same.
    pub(super) fn targets(&self, scenario: &Scenario) -> Vec<String> {
        let measured = scenario
            .measured_proxies(self.policy)
            .into_iter()
            .map(|index| self.policy.proxies[index].name.clone());
        let with_upstream = |target: String| match self
            .policy
            .proxy_index(&target)
            .map(|index| &self.policy.proxies[index])
        {
            Some(proxy) => format!("{} -> {}", proxy.name, proxy.upstream),
            None => target,
        };
        Vec::from_iter(BTreeSet::from_iter(
            scenario.targets().into_iter().chain(measured).map(with_upstream),
        ))
    }

    pub(super) fn for_findings(
        &self,
        scenario: &Scenario,
        origin: Moment,
    ) -> brownout_findings::Setting {
        let load = match self.load_proxy {
            _ if self.has_front_load(scenario) => Load::AtService,
            Some(index) => Load::Through(index),
            None => Load::None,
        };
        brownout_findings::Setting {
            findings_settings: scenario.findings_settings.clone(),
            proxies: self.policy.proxies.iter().map(|proxy| proxy.name.clone()).collect(),
            load,
            origin,
            wall_clock: self.wall_clock,
            secret: self.secret,
        }
    }

    /// Whether our load stands for a service's own callers, rather than calling a faulted proxy.
    pub(super) fn has_front_load(&self, scenario: &Scenario) -> bool {
        scenario.load.is_some()
            && self
                .load_proxy
                .is_none_or(|index| !scenario.measured_proxies(self.policy).contains(&index))
    }
}
