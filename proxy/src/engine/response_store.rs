//! The responses that one `stale` fault has seen. All shards share them, since a client's next
//! connection may go to any shard.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use brownout_policy::Moment;
use bytes::Bytes;
use http::HeaderMap;

const MAX_STORE_BYTES: usize = 16 << 20;
/// About what an entry, and each of its fields, takes beside its text.
const OVERHEAD_BYTES: usize = 128;

/// A hash of a request and of who sent it.
pub(crate) type RequestKey = [u8; 32];

#[derive(Default)]
pub(super) struct ResponseStore(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_key: HashMap<RequestKey, StoredResponse>,
    bytes: usize,
    /// When expired entries were last removed.
    swept_at: Moment,
}

#[derive(Clone)]
pub(crate) struct StoredResponse {
    pub fields: HeaderMap,
    pub body: Bytes,
    pub stored_at: Moment,
}

/// A read that the fault was drawn for.
pub(crate) struct StaleRead {
    pub key: RequestKey,
    /// Those of a response that is worth keeping.
    pub response_fields: Option<HeaderMap>,
}

impl ResponseStore {
    pub fn get(&self, key: &RequestKey, max_age: Duration, now: Moment) -> Option<StoredResponse> {
        self.entries()
            .by_key
            .get(key)
            .filter(|stored| now.since(stored.stored_at) <= max_age)
            .cloned()
    }

    /// A full store takes nothing new until entries expire. Returns how many bytes it holds.
    pub fn insert(&self, key: RequestKey, response: StoredResponse, max_age: Duration) -> usize {
        let (entries, now) = (&mut *self.entries(), response.stored_at);
        if now.since(entries.swept_at) >= Duration::from_secs(1) {
            entries.by_key.retain(|_, stored| now.since(stored.stored_at) <= max_age);
            entries.bytes = entries.by_key.values().map(StoredResponse::size).sum();
            entries.swept_at = now;
        }
        if entries.bytes + response.size() <= MAX_STORE_BYTES {
            entries.bytes += response.size();
            entries.bytes -=
                entries.by_key.insert(key, response).map_or(0, |replaced| replaced.size());
        }
        entries.bytes
    }

    pub fn clear(&self) {
        *self.entries() = Entries::default();
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl StoredResponse {
    fn size(&self) -> usize {
        let fields = self
            .fields
            .iter()
            .map(|(name, value)| OVERHEAD_BYTES + name.as_str().len() + value.len());
        OVERHEAD_BYTES + self.body.len() + fields.sum::<usize>()
    }
}

/// It shows nothing of the traffic.
impl std::fmt::Debug for ResponseStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ResponseStore").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_kept_for_its_age_and_within_the_limit() {
        let (store, age) = (ResponseStore::default(), Duration::from_secs(5));
        let at = |seconds| Moment::ZERO + Duration::from_secs(seconds);
        let body = Bytes::from(vec![0; 1 << 20]);
        let response = |seconds| StoredResponse {
            fields: HeaderMap::new(),
            body: body.clone(),
            stored_at: at(seconds),
        };
        for key in 0..40 {
            assert!(store.insert([key; 32], response(1), age) <= MAX_STORE_BYTES);
        }
        assert!(store.get(&[0; 32], age, at(6)).is_some());
        assert!(store.get(&[0; 32], age, at(7)).is_none());
        assert!(store.get(&[39; 32], age, at(1)).is_none());
        assert!(store.insert([39; 32], response(7), age) < 2 << 20);
    }
}
