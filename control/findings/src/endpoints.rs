//! Groups one proxy's calls by endpoint, and keeps each endpoint's recent calls and evidence.

use brownout_policy::findings::Endpoint;
use nohash_hasher::IntMap;

use crate::evidence::EndpointEvidence;
use crate::read::{ReadContext, RoutedCall};
use crate::window::{CallWindow, WindowContext};

/// Further endpoints are judged together, as `OVERFLOW_KEY`.
const MAX_ENDPOINTS: usize = 4_000;
const OVERFLOW_KEY: u64 = 0;
/// Further procedures of one endpoint share a window.
const MAX_PROCEDURES: usize = 64;

#[derive(Default)]
pub(crate) struct EndpointTable {
    by_hash: IntMap<u64, EndpointState>,
    pub memory_bytes: usize,
}

pub(crate) struct EndpointState {
    pub endpoint: Endpoint,
    pub evidence: EndpointEvidence,
    /// A hash of the unrecognised words in the path. It becomes `None` once they have varied.
    unknown_words: Option<u64>,
    /// The keys are hashes of procedure names.
    windows: IntMap<u64, CallWindow>,
}

impl EndpointTable {
    pub fn add(
        &mut self,
        RoutedCall { route, procedure, call, .. }: RoutedCall<'_>,
        context: &ReadContext,
    ) {
        let hash = route.hash(context);
        let has_room =
            self.by_hash.len() < MAX_ENDPOINTS || self.by_hash.contains_key(&hash.endpoint);
        let entry = if has_room {
            let new =
                || EndpointState::new(route.endpoint(context, true), Some(hash.unknown_words));
            self.by_hash.entry(hash.endpoint).or_insert_with(new)
        } else {
            let new = || EndpointState::new(Endpoint { method: "OTHER".into(), path: None }, None);
            self.by_hash.entry(OVERFLOW_KEY).or_insert_with(new)
        };
        // Words that vary may be user data, so from now on the endpoint shows a placeholder for them.
        if entry.unknown_words.is_some_and(|words| words != hash.unknown_words) {
            entry.unknown_words = None;
            entry.endpoint = route.endpoint(context, false);
        }
        entry.evidence.count(&call);
        entry.evidence.has_procedures |= procedure.is_some();
        let procedure = procedure.unwrap_or(OVERFLOW_KEY);
        self.memory_bytes += call.memory_bytes();
        let has_room =
            entry.windows.len() < MAX_PROCEDURES || entry.windows.contains_key(&procedure);
        entry
            .windows
            .entry(if has_room { procedure } else { OVERFLOW_KEY })
            .or_default()
            .push(call);
    }

    pub fn entries(&self) -> impl Iterator<Item = &EndpointState> {
        self.by_hash.values()
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut EndpointState> {
        self.by_hash.values_mut()
    }

    /// Halves the windows that are at least as large as the mean, so a quiet endpoint keeps its
    /// history.
    pub fn free_memory(&mut self, window_context: WindowContext) {
        let windows: usize = self.entries().map(|entry| entry.windows.len()).sum();
        let mean = self.memory_bytes / windows.max(1);
        self.memory_bytes = 0;
        for entry in self.by_hash.values_mut() {
            for window in entry.windows.values_mut() {
                if window.memory_bytes >= mean {
                    window.retire_older_half(&mut entry.evidence, window_context);
                }
                self.memory_bytes += window.memory_bytes;
            }
        }
    }

    pub fn retire_all(&mut self, window_context: WindowContext) {
        for entry in self.by_hash.values_mut() {
            for window in entry.windows.values_mut() {
                window.retire_all(&mut entry.evidence, window_context);
            }
        }
    }
}

impl EndpointState {
    fn new(endpoint: Endpoint, unknown_words: Option<u64>) -> Self {
        Self {
            endpoint,
            evidence: EndpointEvidence::default(),
            unknown_words,
            windows: IntMap::default(),
        }
    }
}
