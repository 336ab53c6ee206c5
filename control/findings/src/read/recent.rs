//! Remembers the ids under which a server has recently been given work, and so will recognise it.

use nohash_hasher::IntSet;

/// There are two generations of this many, and the older is dropped when the recent one is full.
const GENERATION_IDS: usize = 65_536;

#[derive(Default)]
pub(super) struct RecentIds {
    recent: IntSet<u64>,
    older: IntSet<u64>,
}

impl RecentIds {
    pub fn contains(&self, id: u64) -> bool {
        self.recent.contains(&id) || self.older.contains(&id)
    }

    pub fn insert(&mut self, id: u64) {
        if self.recent.len() == GENERATION_IDS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(id);
    }
}
