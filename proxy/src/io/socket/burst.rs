//! Lets a long transfer gather in the kernel, since a wake-up for each segment costs more than the splice.

use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;

use crate::io::{Timer, now};

const PAUSE: Duration = Duration::from_micros(200);
/// A splice this large needs no help.
const GATHERED_BYTES: usize = 512 << 10;
/// At 10 Gbit/s this much takes a pause to arrive, so its last byte is no later for one.
const FAR_FROM_END_BYTES: u64 = 256 << 10;
/// With no known end, the last byte may wait out a pause. Beside a burst this long that is little.
const LONG_BURST_BYTES: u64 = 8 << 20;

/// What a socket has spliced out since it was last written to.
#[derive(Default)]
pub(super) struct Burst {
    bytes: u64,
    resumes: Option<Moment>,
    timer: Timer,
}

impl Burst {
    /// `limit` is what was known to be coming before the splice, or `u64::MAX`.
    pub fn note(&mut self, count: usize, limit: u64) {
        self.bytes += count as u64;
        self.resumes = may_pause(self.bytes, count, limit).then(|| now() + PAUSE);
    }

    /// The other side has spoken, and so may be waiting for each answer.
    #[inline]
    pub fn interrupt(&mut self) {
        self.bytes = 0;
    }

    pub fn poll_resume(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.resumes.map_or(Poll::Ready(()), |resumes| self.timer.poll_until(cx, resumes))
    }
}

fn may_pause(burst: u64, count: usize, limit: u64) -> bool {
    count < GATHERED_BYTES
        && match limit {
            u64::MAX => burst >= LONG_BURST_BYTES,
            known => known.saturating_sub(count as u64) >= FAR_FROM_END_BYTES,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_transfer_far_from_its_end_or_long_under_way_pauses() {
        const SEGMENT: usize = 64 << 10;
        assert!(may_pause(0, SEGMENT, 1 << 20));
        assert!(!may_pause(1 << 30, SEGMENT, 300 << 10), "its end is near");
        assert!(!may_pause(4 << 20, SEGMENT, u64::MAX), "it may be one answer of many");
        assert!(may_pause(8 << 20, SEGMENT, u64::MAX));
        assert!(!may_pause(1 << 30, 1 << 20, u64::MAX), "the bytes come faster than they leave");
    }
}
