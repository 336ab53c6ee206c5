//! Pauses between the splices of a long transfer, so that its bytes collect in the kernel. A wake-up
//! for each segment would cost more than the splice.

use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;

use crate::io::{Timer, now};

/// The pause in a body of known length.
const BODY_PAUSE: Duration = Duration::from_micros(200);
/// The pause in a stream of unknown length.
const STREAM_PAUSE: Duration = Duration::from_micros(400);
/// A splice this large fills its pipe, so a pause would not make the next one larger.
const LARGE_SPLICE_BYTES: usize = 1 << 20;
/// At 10 Gbit/s this much takes as long to arrive as a body's pause lasts. So with this much
/// still to come, a pause does not delay the last byte.
const FAR_FROM_END_BYTES: u64 = 256 << 10;
/// Where the length is unknown, a pause may delay the last byte. It is risked only after this much
/// has gone one way with no answer, which takes over 30 times as long at 10 Gbit/s.
const LONG_TRANSFER_BYTES: u64 = 16 << 20;

/// A socket has this while it is spliced from.
#[derive(Default)]
pub(super) struct SplicePause {
    /// The pause that is due before the next splice.
    duration: Option<Duration>,
    /// The pause starts once the spliced bytes have left, since that takes about as long.
    ends_at: Option<Moment>,
    timer: Timer,
    /// What has been spliced since the transfer began.
    spliced_bytes: u64,
}

impl SplicePause {
    /// `count` bytes have been spliced. `limit` is how many bytes were known to be coming before
    /// that, or `u64::MAX`.
    pub fn note_splice(&mut self, count: usize, limit: u64) {
        self.spliced_bytes += count as u64;
        self.duration = pause_after(count, limit, self.spliced_bytes);
        self.ends_at = None;
    }

    /// Something was sent to the sender, which may be waiting for that between its messages.
    pub fn end_transfer(&mut self) {
        self.spliced_bytes = 0;
    }

    pub fn is_long_transfer(&self) -> bool {
        self.spliced_bytes >= LONG_TRANSFER_BYTES
    }

    pub fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(duration) = self.duration else { return Poll::Ready(()) };
        self.timer.poll_until(cx, *self.ends_at.get_or_insert_with(|| now() + duration))
    }
}

fn pause_after(count: usize, limit: u64, spliced_bytes: u64) -> Option<Duration> {
    if count >= LARGE_SPLICE_BYTES {
        return None;
    }
    match limit {
        u64::MAX => (spliced_bytes >= LONG_TRANSFER_BYTES).then_some(STREAM_PAUSE),
        limit => (limit.saturating_sub(count as u64) >= FAR_FROM_END_BYTES).then_some(BODY_PAUSE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT: usize = 64 << 10;

    #[test]
    fn a_body_of_known_length_pauses_only_far_from_its_end() {
        assert_eq!(pause_after(SEGMENT, 1 << 20, 0), Some(BODY_PAUSE));
        assert_eq!(pause_after(SEGMENT, 300 << 10, 1 << 30), None, "its end is near");
        assert_eq!(pause_after(1 << 20, 1 << 30, 0), None, "its bytes come faster than they leave");
    }

    #[test]
    fn a_stream_pauses_only_once_much_has_gone_one_way_with_no_answer() {
        let mut pause = SplicePause::default();
        let mut splice = |count: u64, is_answered: bool| {
            if is_answered {
                pause.end_transfer();
            }
            (0..count).for_each(|_| pause.note_splice(SEGMENT, u64::MAX));
            assert_eq!(pause.is_long_transfer(), pause.duration.is_some());
            pause.duration
        };
        assert_eq!([splice(200, false), splice(200, true)], [None, None]);
        assert_eq!([splice(200, false), splice(1, true)], [Some(STREAM_PAUSE), None]);
    }
}
