//! Lets a long body gather in the kernel, since a wake-up for each segment costs more than its splice.

use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;

use crate::io::{Timer, now};

const LENGTH: Duration = Duration::from_micros(200);
/// A splice this large needs no help.
const GATHERED_BYTES: usize = 512 << 10;
/// At 10 Gbit/s this much takes a pause to arrive, so the last byte is no later for one.
const FAR_FROM_END_BYTES: u64 = 256 << 10;

pub(super) struct Pause {
    ends: Moment,
    timer: Timer,
}

impl Pause {
    /// `limit` is what was known to be coming before the splice, or `u64::MAX`.
    pub fn after_splice(count: usize, limit: u64) -> Option<Box<Self>> {
        is_harmless(count, limit)
            .then(|| Box::new(Self { ends: now() + LENGTH, timer: Timer::default() }))
    }

    pub fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.timer.poll_until(cx, self.ends)
    }
}

fn is_harmless(count: usize, limit: u64) -> bool {
    count < GATHERED_BYTES
        && limit != u64::MAX
        && limit.saturating_sub(count as u64) >= FAR_FROM_END_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_body_that_is_known_to_be_far_from_its_end_pauses() {
        const SEGMENT: usize = 64 << 10;
        assert!(is_harmless(SEGMENT, 1 << 20));
        assert!(!is_harmless(SEGMENT, 300 << 10), "its end is near");
        assert!(!is_harmless(SEGMENT, u64::MAX), "any byte may be its last");
        assert!(!is_harmless(1 << 20, 1 << 30), "its bytes come faster than they leave");
    }
}
