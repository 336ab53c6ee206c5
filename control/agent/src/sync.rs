//! Locking that survives a panic on another thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, because no value that the agent keeps under a lock can be left half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
