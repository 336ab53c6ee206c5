//! Locks a name out for a while after too many failed sign-ins. Each process counts by itself.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use brownout_model::Timestamp;

use crate::error::{Error, Result};
use crate::sync::lock;

const MAX_FAILURES: u32 = 10;
const WINDOW: Duration = Duration::from_secs(15 * 60);
const MAX_TRACKED_NAMES: usize = 100_000;

/// Keyed by account and person.
#[derive(Default)]
pub(crate) struct SignInThrottle(Mutex<HashMap<(String, String), FailedSignIns>>);

/// The failed sign-ins since the last successful one.
struct FailedSignIns {
    count: u32,
    window_end: Timestamp,
}

impl SignInThrottle {
    pub(super) fn ensure_not_locked(
        &self,
        account: &str,
        person: &str,
        now: Timestamp,
    ) -> Result<()> {
        if let Some(FailedSignIns { count, window_end }) =
            lock(&self.0).get(&throttle_key(account, person))
            && *count >= MAX_FAILURES
            && now < *window_end
        {
            return Err(Error::too_many_requests(format!(
                "too many failed sign-ins; try again after {window_end}"
            )));
        }
        Ok(())
    }

    /// Names that do not exist are counted too, or a lockout would reveal which names do. When the
    /// table is full they are ignored, so a flood of them cannot stop real names from being counted.
    pub(super) fn record_failure(&self, account: &str, person: &str, exists: bool, now: Timestamp) {
        let key = throttle_key(account, person);
        let mut tracked = lock(&self.0);
        let has_expired = tracked.get(&key).is_some_and(|failures| now >= failures.window_end);
        if has_expired || tracked.len() >= MAX_TRACKED_NAMES {
            tracked.retain(|_, failures| now < failures.window_end);
        }
        if exists || tracked.len() < MAX_TRACKED_NAMES {
            tracked
                .entry(key)
                .or_insert(FailedSignIns { count: 0, window_end: now + WINDOW })
                .count += 1;
        }
    }

    pub(super) fn record_success(&self, account: &str, person: &str) {
        lock(&self.0).remove(&throttle_key(account, person));
    }
}

fn throttle_key(account: &str, person: &str) -> (String, String) {
    (account.into(), person.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_locked_from_its_tenth_failure_to_the_end_of_the_window() {
        let (throttle, start) = (SignInThrottle::default(), Timestamp::from_ms(0));
        for exists in [true, false] {
            let person = exists.to_string();
            for now in [start, start + WINDOW] {
                for _ in 0..MAX_FAILURES {
                    assert!(throttle.ensure_not_locked("acme", &person, now).is_ok());
                    throttle.record_failure("acme", &person, exists, now);
                }
                assert!(throttle.ensure_not_locked("acme", &person, now + WINDOW / 2).is_err());
                assert!(throttle.ensure_not_locked("other", &person, now).is_ok());
            }
        }
    }
}
