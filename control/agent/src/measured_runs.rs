//! Shares out what the shards measure among the runs under way. Each run collects at its own pace.

use std::collections::BTreeMap;

use brownout_proxy::{CollectedTallies, FaultCounts, ProxyId, ProxyTally, RunId, RunSettings};

#[derive(Default)]
pub(crate) struct MeasuredRuns {
    /// The oldest comes first.
    runs: Vec<(RunSettings, RunTallies)>,
    last_id: u64,
}

/// What has been measured for one run since it last took its share.
#[derive(Default)]
pub(crate) struct RunTallies {
    pub proxies: BTreeMap<ProxyId, ProxyTally>,
    /// This includes the faults of other runs.
    pub faults: BTreeMap<u64, FaultCounts>,
    pub lease_lapsed: bool,
}

impl MeasuredRuns {
    pub fn new_id(&mut self) -> RunId {
        self.last_id += 1;
        RunId(self.last_id)
    }

    pub fn settings(&self) -> Vec<RunSettings> {
        self.runs.iter().map(|(settings, _)| settings.clone()).collect()
    }

    /// Adds a run, or changes the one with the same id.
    pub fn set(&mut self, settings: RunSettings) {
        match self.runs.iter_mut().find(|(known, _)| known.id == settings.id) {
            Some((known, _)) => *known = settings,
            None => self.runs.push((settings, RunTallies::default())),
        }
    }

    pub fn remove(&mut self, id: RunId) {
        self.runs.retain(|(settings, _)| settings.id != id);
    }

    pub fn distribute(&mut self, collection: &CollectedTallies) {
        let all = self.settings();
        for (settings, own) in &mut self.runs {
            let mut shares = BTreeMap::<ProxyId, ProxyTally>::new();
            for ((proxy, run), tally) in &collection.proxies {
                let is_own = run.map_or_else(
                    || settings.reads_common_meters(*proxy, all.iter()),
                    |run| run == settings.id,
                );
                if is_own {
                    shares.entry(*proxy).or_default().merge(tally.clone());
                } else if run.is_none() && settings.claim_on(*proxy).is_some() {
                    shares.entry(*proxy).or_default().trouble.clone_from(&tally.trouble);
                }
            }
            for (proxy, share) in shares {
                own.proxies.entry(proxy).or_default().append(share);
            }
            for (id, counts) in &collection.faults {
                *own.faults.entry(*id).or_default() += *counts;
            }
            own.lease_lapsed |= collection.lease_lapsed;
        }
    }

    pub fn take(&mut self, id: RunId) -> RunTallies {
        let own = self.runs.iter_mut().find(|(settings, _)| settings.id == id);
        own.map(|(_, tallies)| std::mem::take(tallies)).unwrap_or_default()
    }
}
