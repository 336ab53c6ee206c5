//! Captures the first bytes of messages for the findings, within a limit for each shard.

use std::cell::Cell;
use std::hash::RandomState;
use std::sync::LazyLock;

use brownout_policy::findings::{CapturedMessage, Item, ItemTag};

/// The limit covers captures in progress and those not yet collected. Past it, captures are
/// truncated.
const MAX_SHARD_BYTES: usize = 16 << 20;

/// Emptied items keep room for this many bytes.
const IDLE_ITEM_BYTES: usize = 1 << 10;

/// A connection can outlive a run and that run's hash key, so logins are hashed with a key of the
/// process.
pub(super) static LOGIN_KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

thread_local! {
    static SHARD_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// The first bytes of one message. The default value has a limit of zero.
#[derive(Default)]
pub(crate) struct CaptureBuffer {
    bytes: Vec<u8>,
    limit: usize,
    is_truncated: bool,
    charge: CaptureCharge,
}

/// The [items](Item) that a codec has picked out of the frame that it is decoding.
#[derive(Default)]
pub(crate) struct FrameItems {
    bytes: Vec<u8>,
    is_enabled: bool,
}

/// Bytes that count against the shard's limit until this is dropped.
#[derive(Default)]
pub(crate) struct CaptureCharge(usize);

impl CaptureBuffer {
    #[inline]
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Makes room for a message of about this length in one allocation.
    #[inline]
    pub fn reserve(&mut self, length: usize) {
        self.bytes.reserve(length);
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8]) {
        let room = self.limit - self.bytes.len();
        let taken = bytes.get(..room).unwrap_or(bytes);
        if self.charge.try_add(taken.len()) {
            self.bytes.extend_from_slice(taken);
            self.is_truncated |= taken.len() < bytes.len();
        } else {
            // Bytes after a gap would be misread, so nothing more is captured.
            (self.limit, self.is_truncated) = (self.bytes.len(), true);
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.bytes.len() < self.limit
    }

    #[inline]
    pub fn is_still_capturing(&self) -> bool {
        !self.is_truncated
    }

    /// Records whether the whole message was passed to `add`.
    #[inline]
    pub fn end(&mut self, is_whole: bool) {
        self.is_truncated |= !is_whole;
    }

    /// Returns the capture. Its bytes go on counting against the limit, as part of `owner`.
    #[inline]
    pub fn finish(mut self, owner: &mut CaptureCharge) -> CapturedMessage {
        owner.0 += std::mem::take(&mut self.charge.0);
        CapturedMessage { bytes: self.bytes, is_whole: !self.is_truncated }
    }
}

impl FrameItems {
    /// Forgets the last frame's items. Those of the next are kept only if `is_enabled`.
    #[inline]
    pub fn restart(&mut self, is_enabled: bool) {
        self.bytes.clear();
        self.bytes.shrink_to(IDLE_ITEM_BYTES);
        self.is_enabled = is_enabled;
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    #[inline]
    pub fn add(&mut self, tag: ItemTag, bytes: &[u8]) {
        if self.is_enabled {
            Item { tag, bytes }.append_to(&mut self.bytes);
        }
    }

    #[inline]
    pub fn add_number(&mut self, tag: ItemTag, number: i64) {
        self.add(tag, &number.to_le_bytes());
    }

    pub fn all(&self) -> impl Iterator<Item = Item<'_>> {
        Item::all(&self.bytes)
    }

    pub fn move_to(&mut self, capture: &mut CaptureBuffer) {
        capture.add(&self.bytes);
        self.restart(false);
    }
}

impl CaptureCharge {
    #[inline]
    pub fn try_add(&mut self, bytes: usize) -> bool {
        let total = SHARD_BYTES.get() + bytes;
        if total > MAX_SHARD_BYTES {
            return false;
        }
        SHARD_BYTES.set(total);
        self.0 += bytes;
        true
    }
}

impl Drop for CaptureCharge {
    #[inline]
    fn drop(&mut self) {
        SHARD_BYTES.set(SHARD_BYTES.get() - self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_stops_at_its_own_limit_and_at_the_shard_limit() {
        let (mut small, mut owner) = (CaptureBuffer::new(4), CaptureCharge::default());
        small.add(b"abc");
        small.add(b"def");
        let small = small.finish(&mut owner);
        assert_eq!((&small.bytes[..], small.is_whole), (&b"abcd"[..], false));

        let mut large = CaptureBuffer::new(usize::MAX);
        large.add(&vec![0; MAX_SHARD_BYTES]);
        large.add(b"x");
        assert_eq!((large.len(), large.is_still_capturing()), (0, false));
        drop(owner);
        assert_eq!(SHARD_BYTES.get(), 0);
    }
}
