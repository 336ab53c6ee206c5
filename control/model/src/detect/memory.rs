//! The operations that may yet come again, in bounded memory.
//!
//! There are two generations. An operation that comes again moves to the newer, and the older is
//! retired whole, so faulted and unfaulted operations are watched for equally long.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::findings::Attempt;
use nohash_hasher::IntMap;

use super::history::History;

/// A generation ends when it has taken this many attempts, or is this old.
const GENERATION_ATTEMPTS: usize = 100_000;
const GENERATION_AGE: Duration = Duration::from_secs(60);

pub(super) struct Memory {
    newer: Generation,
    older: Generation,
    newer_since: Moment,
}

#[derive(Default)]
struct Generation {
    /// The table holds only places, and so stays small enough for the processor's cache.
    places: IntMap<u64, u32>,
    entries: Vec<Option<Entry>>,
    attempts: usize,
}

struct Entry {
    proxy: usize,
    history: History,
}

impl Memory {
    pub fn new(now: Moment) -> Self {
        Self { newer: Generation::default(), older: Generation::default(), newer_since: now }
    }

    #[inline]
    pub fn add(&mut self, proxy: usize, attempt: &Attempt) {
        let Some(operation) = attempt.operation else { return };
        // The same request to two upstreams is two operations.
        let key = operation.get().wrapping_add(proxy as u64);
        let Generation { places, entries, attempts } = &mut self.newer;
        let place = *places.entry(key).or_insert(entries.len() as u32) as usize;
        if let Some(Some(entry)) = entries.get_mut(place) {
            *attempts += usize::from(entry.history.push(attempt));
            return;
        }
        let earlier = self
            .older
            .places
            .get(&key)
            .and_then(|place| self.older.entries[*place as usize].take());
        let entry = match earlier {
            Some(mut entry) => {
                entry.history.push(attempt);
                entry
            }
            None => Entry { proxy, history: History::new(attempt) },
        };
        *attempts += entry.history.len();
        entries.push(Some(entry));
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.newer.attempts >= GENERATION_ATTEMPTS
    }

    pub fn is_old(&self, now: Moment) -> bool {
        now.since(self.newer_since) >= GENERATION_AGE
    }

    /// Hands over each operation of the older generation, with its proxy and its endpoint.
    pub fn retire_older(&mut self, now: Moment, mut retire: impl FnMut(usize, u64, History)) {
        for Entry { proxy, history } in self.older.entries.drain(..).flatten() {
            retire(proxy, history.endpoint(), history);
        }
        self.older.places.clear();
        self.older.attempts = 0;
        std::mem::swap(&mut self.newer, &mut self.older);
        self.newer_since = now;
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.newer.attempts + self.older.attempts
    }
}
