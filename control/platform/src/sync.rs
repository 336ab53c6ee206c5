//! Locking a mutex without regard to poisoning.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, because no value that this crate keeps under a lock can be left half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
