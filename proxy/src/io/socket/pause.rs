//! Pauses between splices of a long body, so that its bytes collect in the kernel. A wake-up for
//! each segment would cost more than the splice.

use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;

use crate::io::{Timer, now};

const PAUSE_DURATION: Duration = Duration::from_micros(200);
/// After a splice this large, no pause is needed.
const LARGE_SPLICE_BYTES: usize = 512 << 10;
/// At 10 Gbit/s this much takes as long to arrive as a pause lasts. So with this much still to
/// come, a pause does not delay the last byte.
const FAR_FROM_END_BYTES: u64 = 256 << 10;

pub(super) struct SplicePause {
    ends_at: Moment,
    timer: Timer,
}

impl SplicePause {
    /// The pause to make after splicing `count` bytes, if any. `limit` is how many bytes were known
    /// to be coming before the splice, or `u64::MAX`.
    pub fn after_splice(count: usize, limit: u64) -> Option<Box<Self>> {
        should_pause(count, limit)
            .then(|| Box::new(Self { ends_at: now() + PAUSE_DURATION, timer: Timer::default() }))
    }

    pub fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.timer.poll_until(cx, self.ends_at)
    }
}

fn should_pause(count: usize, limit: u64) -> bool {
    count < LARGE_SPLICE_BYTES
        && limit != u64::MAX
        && limit.saturating_sub(count as u64) >= FAR_FROM_END_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_body_that_is_known_to_be_far_from_its_end_pauses() {
        const SEGMENT: usize = 64 << 10;
        assert!(should_pause(SEGMENT, 1 << 20));
        assert!(!should_pause(SEGMENT, 300 << 10), "its end is near");
        assert!(!should_pause(SEGMENT, u64::MAX), "any byte may be its last");
        assert!(!should_pause(1 << 20, 1 << 30), "its bytes come faster than they leave");
    }
}
