//! One proxy's endpoints, each with its recent calls and its evidence.

use brownout_policy::findings::Endpoint;
use nohash_hasher::IntMap;

use crate::evidence::Evidence;
use crate::read::{Context, Sighting};
use crate::window::{Circumstances, Window};

/// Further endpoints are judged together, as `OTHER`.
const MAX_ENDPOINTS: usize = 4_000;
const OTHER: u64 = 0;
/// Further procedures of one endpoint share a window.
const MAX_PROCEDURES: usize = 64;

#[derive(Default)]
pub(crate) struct Endpoints {
    by_hash: IntMap<u64, Entry>,
    pub memory_bytes: usize,
}

pub(crate) struct Entry {
    pub endpoint: Endpoint,
    pub evidence: Evidence,
    /// A hash of the words in its template that routes are not known to use.
    unknown_words: Option<u64>,
    windows: IntMap<u64, Window>,
}

impl Endpoints {
    pub fn add(&mut self, Sighting { route, procedure, call }: Sighting<'_>, context: &Context) {
        let hash = route.hash(context);
        let has_room =
            self.by_hash.len() < MAX_ENDPOINTS || self.by_hash.contains_key(&hash.endpoint);
        let entry = if has_room {
            let new = || Entry::new(route.endpoint(context, true), Some(hash.unknown_words));
            self.by_hash.entry(hash.endpoint).or_insert_with(new)
        } else {
            let new = || Entry::new(Endpoint { method: "OTHER".into(), path: None }, None);
            self.by_hash.entry(OTHER).or_insert_with(new)
        };
        if entry.unknown_words.take_if(|words| *words != hash.unknown_words).is_some() {
            entry.endpoint = route.endpoint(context, false);
        }
        entry.evidence.count(&call);
        entry.evidence.has_procedures |= procedure.is_some();
        let procedure = procedure.unwrap_or(OTHER);
        self.memory_bytes += call.memory_bytes();
        let has_room =
            entry.windows.len() < MAX_PROCEDURES || entry.windows.contains_key(&procedure);
        entry.windows.entry(if has_room { procedure } else { OTHER }).or_default().push(call);
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.by_hash.values()
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.by_hash.values_mut()
    }

    /// Halves the windows that are no smaller than the mean, so a quiet endpoint keeps its history.
    pub fn make_room(&mut self, circumstances: Circumstances) {
        let windows: usize = self.entries().map(|entry| entry.windows.len()).sum();
        let mean = self.memory_bytes / windows.max(1);
        self.memory_bytes = 0;
        for entry in self.by_hash.values_mut() {
            for window in entry.windows.values_mut() {
                if window.memory_bytes >= mean {
                    window.retire_older_half(&mut entry.evidence, circumstances);
                }
                self.memory_bytes += window.memory_bytes;
            }
        }
    }

    pub fn retire_all(&mut self, circumstances: Circumstances) {
        for entry in self.by_hash.values_mut() {
            for window in entry.windows.values_mut() {
                window.retire_all(&mut entry.evidence, circumstances);
            }
        }
    }
}

impl Entry {
    fn new(endpoint: Endpoint, unknown_words: Option<u64>) -> Self {
        Self { endpoint, evidence: Evidence::default(), unknown_words, windows: IntMap::default() }
    }
}
