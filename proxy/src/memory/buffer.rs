//! A byte queue that holds memory only while it holds bytes.

use std::cell::RefCell;
use std::ops::Deref;

use super::budget::{MemoryCharge, Pressure};
use crate::memory::budget;

const BLOCK_BYTES: usize = 16 << 10;
/// A block that grew past this is freed rather than pooled.
const MAX_POOLED_BYTES: usize = 128 << 10;
const MAX_POOLED_BLOCKS: usize = 256;

thread_local! {
    #[allow(clippy::vec_box, reason = "buffers borrow the boxes themselves")]
    static POOL: RefCell<Vec<Box<Block>>> = const { RefCell::new(Vec::new()) };
}

/// A buffer borrows a block from its thread's pool when it is written to, and returns the block
/// once it is empty. The buffer itself is one word, since every idle connection has eight of them.
///
/// Blocks count against the memory budget, even while pooled. Under memory pressure the pool is not
/// used, and a new block is only as large as its contents.
#[derive(Debug, Default)]
pub struct Buffer(Option<Box<Block>>);

#[derive(Debug)]
struct Block {
    bytes: Vec<u8>,
    start: usize,
    charge: MemoryCharge,
}

pub(crate) fn halve_pool() {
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
        let Some(block) = &mut self.0 else { return };
        block.start += count;
        if block.start >= block.bytes.len() {
            self.clear();
        } else if budget::pressure() != Pressure::None {
            block.shrink();
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        let Some(mut block) = self.0.take() else { return };
        let is_reusable = (BLOCK_BYTES..=MAX_POOLED_BYTES).contains(&block.bytes.capacity());
        if is_reusable && budget::pressure() == Pressure::None {
            block.bytes.clear();
            block.start = 0;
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
        let block = self.0.get_or_insert_with(|| {
            if budget::pressure() == Pressure::None {
                POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| Block::new(BLOCK_BYTES))
            } else {
                Block::new(room)
            }
        });
        if block.bytes.capacity() - block.bytes.len() < room {
            block.bytes.drain(..block.start);
            block.start = 0;
            block.bytes.reserve(room);
            block.charge.set(block.bytes.capacity());
        }
        &mut block.bytes
    }
}

impl Block {
    fn new(capacity: usize) -> Box<Self> {
        let (bytes, charge) = (Vec::with_capacity(capacity), MemoryCharge::new(capacity));
        Box::new(Self { bytes, start: 0, charge })
    }

    /// Frees spare capacity, so that a few bytes after a large message do not keep all of its
    /// memory.
    #[cold]
    fn shrink(&mut self) {
        let rest = &self.bytes[self.start..];
        if self.bytes.capacity() > BLOCK_BYTES.max(4 * rest.len()) {
            (self.bytes, self.start) = (rest.to_vec(), 0);
            self.charge.set(self.bytes.capacity());
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |block| &block.bytes[block.start..])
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
