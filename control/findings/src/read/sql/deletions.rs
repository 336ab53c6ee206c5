//! Remembers committed deletions, because an insert that replaces a deleted row repeats nothing.

use brownout_policy::Moment;
use nohash_hasher::IntMap;

use crate::fingerprint::mix_hashes;

/// At this size all are forgotten. The insert follows its deletion within moments.
const MAX_DELETIONS: usize = 4_096;

/// When rows were last deleted, by a hash of their table and of the one value that chose them.
#[derive(Default)]
pub(in crate::read) struct Deletions(IntMap<u64, Moment>);

impl Deletions {
    pub(super) fn add(&mut self, table: u64, value: u64, at: Moment) {
        if self.0.len() >= MAX_DELETIONS {
            self.0.clear();
        }
        self.0.insert(mix_hashes(table, value), at);
    }

    pub(super) fn latest(&self, table: u64, values: &[u64]) -> Moment {
        let times = values.iter().filter_map(|value| self.0.get(&mix_hashes(table, *value)));
        times.copied().max().unwrap_or_default()
    }
}
