//! The places where a run's requests are measured: the load, a proxy, or a proxy's upstream.

use brownout_policy::measure::{Measure, Tally};
use brownout_policy::policy_file::Policy;

use super::sample::TickSample;

#[derive(Clone)]
pub(super) struct MeasurementSource {
    pub measure: Measure,
    /// The proxy's position in the policy, and its name. The load has no proxy.
    pub proxy: Option<(usize, String)>,
    /// This is false for a TCP proxy, which counts connections instead.
    pub has_requests: bool,
}

impl MeasurementSource {
    pub const LOAD: Self = Self { measure: Measure::Load, proxy: None, has_requests: true };

    /// Returns the load for `Measure::Load`, and otherwise one source for each of these proxies.
    pub fn all(measure: Measure, proxies: &[usize], policy: &Policy) -> Vec<Self> {
        let source = |index: &usize| {
            let proxy = &policy.proxies[*index];
            Self {
                measure,
                proxy: Some((*index, proxy.name.clone())),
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
        self.measure.place(self.proxy_name().as_deref())
    }

    pub fn tally_in<'a>(&self, sample: &'a TickSample) -> Option<&'a Tally> {
        let proxy = self.proxy.as_ref().and_then(|(index, _)| sample.proxies.get(*index));
        match self.measure {
            Measure::Load => sample.load.as_ref().map(|load| &load.tally),
            Measure::Proxy => proxy.map(|proxy| &proxy.proxy),
            Measure::Upstream => proxy.map(|proxy| &proxy.upstream),
        }
    }

    pub fn is_proxy(&self, index: usize) -> bool {
        self.proxy.as_ref().is_some_and(|(ours, _)| *ours == index)
    }

    pub fn proxy_name(&self) -> Option<String> {
        self.proxy.as_ref().map(|(_, name)| name.clone())
    }
}
