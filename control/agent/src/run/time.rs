//! Converts durations to the whole milliseconds that frames and results hold.

use std::time::Duration;

pub(super) fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}
