//! Pauses between the splices of a long transfer, so that its bytes collect in the kernel. A wake-up
//! for each segment would cost more than the splice.

use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;

use crate::io::{Timer, now};

const PAUSE_DURATION: Duration = Duration::from_micros(200);
/// A splice this large fills its pipe, so a pause would not make the next one larger.
const LARGE_SPLICE_BYTES: usize = 1 << 20;
/// At 10 Gbit/s this much takes as long to arrive as a pause lasts. So with this much still to
/// come, a pause does not delay the last byte.
const FAR_FROM_END_BYTES: u64 = 256 << 10;
/// Where the length is unknown, a pause may delay the last byte. It is risked only after this much
/// has gone one way with no answer, which takes over 30 times as long at 10 Gbit/s.
const LONG_TRANSFER_BYTES: u64 = 8 << 20;

/// A socket has this while it is spliced from.
#[derive(Default)]
pub(super) struct SplicePause {
    is_due: bool,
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
        self.is_due = should_pause(count, limit, self.spliced_bytes);
        self.ends_at = None;
    }

    /// Something was sent to the sender, which may be waiting for that between its messages.
    pub fn end_transfer(&mut self) {
        self.spliced_bytes = 0;
    }

    pub fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_due {
            return Poll::Ready(());
        }
        self.timer.poll_until(cx, *self.ends_at.get_or_insert_with(|| now() + PAUSE_DURATION))
    }
}

fn should_pause(count: usize, limit: u64, spliced_bytes: u64) -> bool {
    count < LARGE_SPLICE_BYTES
        && match limit {
            u64::MAX => spliced_bytes >= LONG_TRANSFER_BYTES,
            limit => limit.saturating_sub(count as u64) >= FAR_FROM_END_BYTES,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT: usize = 64 << 10;

    #[test]
    fn a_body_of_known_length_pauses_only_far_from_its_end() {
        assert!(should_pause(SEGMENT, 1 << 20, 0));
        assert!(!should_pause(SEGMENT, 300 << 10, 1 << 30), "its end is near");
        assert!(!should_pause(1 << 20, 1 << 30, 0), "its bytes come faster than they leave");
    }

    #[test]
    fn a_stream_pauses_only_once_much_has_gone_one_way_with_no_answer() {
        let mut pause = SplicePause::default();
        let mut splice = |count: u64, is_answered: bool| {
            if is_answered {
                pause.end_transfer();
            }
            (0..count).for_each(|_| pause.note_splice(SEGMENT, u64::MAX));
            pause.is_due
        };
        assert!(!splice(100, false) && !splice(100, true));
        assert!(splice(100, false) && !splice(1, true));
    }
}
