//! A byte queue that holds memory only while it holds bytes.

use std::cell::RefCell;
use std::ops::Deref;

use super::budget::{MemoryCharge, Pressure};
use crate::memory::budget;

/// Most heads and small messages fit in this. Hundreds of such blocks lie close together, where large
/// ones would each take a page, and an entry in the processor's TLB.
const SMALL_BLOCK_BYTES: usize = 1280;
const BLOCK_BYTES: usize = 16 << 10;
/// A block that grew past this is freed rather than pooled.
const MAX_POOLED_BYTES: usize = 128 << 10;
/// For the pool of small blocks, and for that of large ones.
const MAX_POOLED_BLOCKS: [usize; 2] = [1024, 256];

thread_local! {
    #[allow(clippy::vec_box, reason = "buffers borrow the boxes themselves")]
    static POOLS: RefCell<[Vec<Box<Block>>; 2]> = const { RefCell::new([const { Vec::new() }; 2]) };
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
    POOLS.with_borrow_mut(|pools| pools.iter_mut().for_each(|pool| pool.truncate(pool.len() / 2)));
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
        let size_class = match block.bytes.capacity() {
            SMALL_BLOCK_BYTES => 0,
            BLOCK_BYTES..=MAX_POOLED_BYTES => 1,
            _ => return,
        };
        if budget::pressure() == Pressure::None {
            block.bytes.clear();
            block.start = 0;
            // The pools are gone if the thread is ending.
            let _ = POOLS.try_with(|pools| {
                let pool = &mut pools.borrow_mut()[size_class];
                if pool.len() < MAX_POOLED_BLOCKS[size_class] {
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
        if self.0.as_ref().is_some_and(|block| block.spare_bytes() < room) {
            self.grow(room);
        }
        &mut self.0.get_or_insert_with(|| Block::borrow(room)).bytes
    }

    fn grow(&mut self, room: usize) {
        let Some(block) = &mut self.0 else { return };
        if block.bytes.capacity() < BLOCK_BYTES && budget::pressure() == Pressure::None {
            let mut larger = Block::borrow(self.len() + room);
            larger.bytes.extend_from_slice(self);
            *self = Self(Some(larger));
        } else {
            block.bytes.drain(..block.start);
            block.start = 0;
            block.reserve(room);
        }
    }
}

impl Block {
    /// An empty block with at least this much capacity.
    #[inline]
    fn borrow(room: usize) -> Box<Self> {
        if budget::pressure() != Pressure::None {
            return Self::new(room);
        }
        let size_class = usize::from(room > SMALL_BLOCK_BYTES);
        let pooled = POOLS.with_borrow_mut(|pools| pools[size_class].pop());
        let mut block =
            pooled.unwrap_or_else(|| Self::new([SMALL_BLOCK_BYTES, BLOCK_BYTES][size_class]));
        if block.spare_bytes() < room {
            block.reserve(room);
        }
        block
    }

    #[inline]
    fn spare_bytes(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    fn reserve(&mut self, room: usize) {
        self.bytes.reserve(room);
        self.charge.set(self.bytes.capacity());
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_keep_their_order_as_a_buffer_outgrows_its_blocks() {
        let bytes = Vec::from_iter((0..100_000).map(|index| (index % 251) as u8));
        let (mut buffer, mut consumed) = (Buffer::default(), 0);
        for (index, piece) in bytes.chunks(500).enumerate() {
            buffer.extend(piece);
            buffer.consume(100);
            consumed += 100;
            assert_eq!(*buffer, bytes[consumed..500 * (index + 1)]);
        }
    }

    #[test]
    fn a_small_message_takes_a_small_block() {
        let _held = [0; 10].map(|_| Buffer::from(&[0; 200][..]));
        assert_eq!(budget::used_bytes(), 10 * SMALL_BLOCK_BYTES);
    }
}
