//! What the agents of a run measured together, as the input for its verdict.

use std::collections::{BTreeMap, BTreeSet};

use brownout_policy::measure::{Counts, Measure, Tally};

use crate::{Breach, SecondFigures, SourceTally};

/// The keys are the names of proxies. The load has the empty name.
pub(super) type CountsBySource = BTreeMap<String, Counts>;

pub(super) struct FleetTotals<'a> {
    /// Where the objective is measured.
    pub measure: Measure,
    pub tcp_proxies: &'a BTreeSet<String>,
    pub after_baseline: &'a CountsBySource,
    pub tallies: &'a [SourceTally],
    pub seconds: &'a [SecondFigures],
    pub first_fault_ms: Option<u64>,
    /// The first breach, with its description.
    pub breach: Option<&'a (Breach, String)>,
}

impl FleetTotals<'_> {
    /// The total at one proxy, or at all proxies together.
    pub fn total(&self, measure: Measure, proxy: Option<&str>) -> Tally {
        let mut total = Tally::default();
        for source in self.tallies.iter().filter(|source| source.measure == measure) {
            let name = source.proxy.as_deref().unwrap_or_default();
            if proxy.is_none_or(|proxy| proxy.eq_ignore_ascii_case(name)) {
                total.merge(&source.tally());
            }
        }
        total
    }

    pub fn open_connections(&self, proxy: &str) -> u64 {
        let is_wanted = |source: &&SourceTally| {
            source.measure == self.measure && source.proxy.as_deref() == Some(proxy)
        };
        self.tallies.iter().find(is_wanted).map_or(0, |source| source.tally().open_connections)
    }

    pub fn had_faults_begun(&self, at_ms: u64) -> bool {
        self.first_fault_ms.is_some_and(|first| first < at_ms)
    }
}
