//! A copy of a message's first bytes for the findings, within one allowance for each shard.

use std::cell::Cell;

use brownout_policy::findings::Captured;

/// For copies in the making and those that wait to be collected. Past it, copies are cut short.
const MAX_SHARD_BYTES: usize = 16 << 20;

thread_local! {
    static SHARD_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// The default takes nothing.
#[derive(Default)]
pub(crate) struct CaptureBuffer {
    bytes: Vec<u8>,
    limit: usize,
    is_cut: bool,
    charge: CaptureCharge,
}

/// Bytes that count against the shard's allowance until this is dropped.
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
            self.is_cut |= taken.len() < bytes.len();
        } else {
            // What follows a gap would be misread.
            (self.limit, self.is_cut) = (self.bytes.len(), true);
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
    pub fn takes_more(&self) -> bool {
        !self.is_cut
    }

    /// Says whether all of the message has been offered.
    #[inline]
    pub fn end(&mut self, is_whole: bool) {
        self.is_cut |= !is_whole;
    }

    /// The bytes stay charged, to `keeper`.
    #[inline]
    pub fn finish(mut self, keeper: &mut CaptureCharge) -> Captured {
        keeper.0 += std::mem::take(&mut self.charge.0);
        Captured { bytes: self.bytes, is_whole: !self.is_cut }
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
    fn a_copy_stops_at_its_own_limit_and_at_the_shards() {
        let (mut small, mut keeper) = (CaptureBuffer::new(4), CaptureCharge::default());
        small.add(b"abc");
        small.add(b"def");
        let small = small.finish(&mut keeper);
        assert_eq!((&small.bytes[..], small.is_whole), (&b"abcd"[..], false));

        let mut large = CaptureBuffer::new(usize::MAX);
        large.add(&vec![0; MAX_SHARD_BYTES]);
        large.add(b"x");
        assert_eq!((large.len(), large.takes_more()), (0, false));
        drop(keeper);
        assert_eq!(SHARD_BYTES.get(), 0);
    }
}
