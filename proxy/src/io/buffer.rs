//! A byte queue that holds memory only while it holds bytes.

use std::cell::RefCell;
use std::ops::Deref;

const BLOCK_BYTES: usize = 16 << 10;
/// A block that grew past this is freed rather than pooled.
const MAX_POOLED_BYTES: usize = 128 << 10;
const MAX_POOLED_BLOCKS: usize = 256;

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Borrows a block from its thread's pool when written to, and returns it once emptied.
#[derive(Debug, Default)]
pub struct Buffer {
    block: Vec<u8>,
    start: usize,
}

pub(super) fn halve_pool() {
    POOL.with_borrow_mut(|pool| pool.truncate(pool.len() / 2));
}

impl Buffer {
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.with_room(bytes.len()).extend_from_slice(bytes);
        }
    }

    /// Removes bytes from the front.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start >= self.block.len() {
            self.clear();
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.start = 0;
        let mut block = std::mem::take(&mut self.block);
        if (1..=MAX_POOLED_BYTES).contains(&block.capacity()) {
            block.clear();
            // The pool is gone if the thread is ending.
            let _ = POOL.try_with(|pool| {
                let mut pool = pool.borrow_mut();
                if pool.len() < MAX_POOLED_BLOCKS {
                    pool.push(block);
                }
            });
        }
    }

    /// Moves all of `other` to the back.
    #[inline]
    pub fn append(&mut self, other: &mut Self) {
        if self.is_empty() {
            std::mem::swap(self, other);
        } else {
            self.extend(other);
        }
        other.clear();
    }

    /// The block, with at least this much spare capacity.
    #[inline]
    pub(crate) fn with_room(&mut self, room: usize) -> &mut Vec<u8> {
        if self.block.capacity() == 0 {
            self.block =
                POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES));
        }
        if self.block.capacity() - self.block.len() < room {
            self.block.drain(..self.start);
            self.start = 0;
            self.block.reserve(room);
        }
        &mut self.block
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.block[self.start..]
    }
}

impl From<&[u8]> for Buffer {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        let mut buffer = Self::default();
        buffer.extend(bytes);
        buffer
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}
