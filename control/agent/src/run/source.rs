//! The places where a run's requests are measured: the load, a proxy, or a proxy's upstream.

use brownout_loadgen::LoadTally;
use brownout_policy::measure::{Measure, Tally};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Load, Scenario};

use super::sample::TickSample;

#[derive(Clone)]
pub(super) struct MeasurementSource {
    pub measure: Measure,
    /// The proxy's position in the policy, and its name. The load has no proxy.
    pub proxy: Option<(usize, String)>,
    /// The position and the name of one step of the load.
    pub step: Option<(usize, String)>,
    /// This is false for a TCP proxy, which counts connections instead.
    pub has_requests: bool,
}

impl MeasurementSource {
    pub const LOAD: Self =
        Self { measure: Measure::Load, proxy: None, step: None, has_requests: true };

    /// The steps of the load at these positions, or the whole load if there are none.
    pub fn of_load(scenario: &Scenario, steps: impl IntoIterator<Item = usize>) -> Vec<Self> {
        let names = scenario.load.as_ref().map(Load::step_names).unwrap_or_default();
        let sources = Vec::from_iter(steps.into_iter().filter_map(|index| {
            Some(Self { step: Some((index, names.get(index)?.clone())), ..Self::LOAD })
        }));
        if sources.is_empty() { vec![Self::LOAD] } else { sources }
    }

    /// Returns the load for `Measure::Load`, and otherwise one source for each of these proxies.
    pub fn all(measure: Measure, proxies: &[usize], policy: &Policy) -> Vec<Self> {
        let source = |index: &usize| {
            let proxy = &policy.proxies[*index];
            Self {
                measure,
                proxy: Some((*index, proxy.name.clone())),
                step: None,
                has_requests: proxy.protocol.has_requests(),
            }
        };
        if measure == Measure::Load {
            vec![Self::LOAD]
        } else {
            proxies.iter().map(source).collect()
        }
    }

    /// Says where this is, in words that fit into a message.
    pub fn description(&self) -> String {
        self.step_name().map_or_else(
            || self.measure.place(self.proxy_name().as_deref()),
            |name| format!("at step `{name}`"),
        )
    }

    pub fn tally_in<'a>(&self, sample: &'a TickSample) -> Option<&'a Tally> {
        let proxy = self.proxy.as_ref().and_then(|(index, _)| sample.proxies.get(*index));
        match self.measure {
            Measure::Load => sample.load.as_ref().and_then(|load| self.tally_of(load)),
            Measure::Proxy => proxy.map(|proxy| &proxy.proxy),
            Measure::Upstream => proxy.map(|proxy| &proxy.upstream),
        }
    }

    pub fn tally_of<'a>(&self, load: &'a LoadTally) -> Option<&'a Tally> {
        match &self.step {
            Some((index, _)) => load.steps.get(*index).map(|step| &step.tally),
            None => Some(&load.tally),
        }
    }

    pub fn step_name(&self) -> Option<String> {
        self.step.as_ref().map(|(_, name)| name.clone())
    }

    pub fn is_proxy(&self, index: usize) -> bool {
        self.proxy.as_ref().is_some_and(|(ours, _)| *ours == index)
    }

    pub fn proxy_name(&self) -> Option<String> {
        self.proxy.as_ref().map(|(_, name)| name.clone())
    }
}
