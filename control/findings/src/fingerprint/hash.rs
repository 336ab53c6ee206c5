//! Keyed hashing, which lets a value be recognised again without being stored.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::value::FieldValue;

/// The secret key of one run's hashes.
#[derive(Clone, Copy)]
pub(crate) struct HashKey {
    hasher: SipHasher13,
    integer_offset: u64,
}

impl HashKey {
    pub fn new(hash_key: &[u8; 16]) -> Self {
        let hasher = SipHasher13::new_with_key(hash_key);
        Self { hasher, integer_offset: hasher.finish() }
    }

    pub fn hash(&self, bytes: impl AsRef<[u8]>) -> u64 {
        self.hasher.hash(bytes.as_ref())
    }

    pub fn hash_value(&self, value: FieldValue<'_>) -> u64 {
        match value {
            FieldValue::Text(text) => self.hash(text),
            FieldValue::Bytes(bytes) => self.hash(bytes),
            FieldValue::Float(number) => self.hash(number.to_le_bytes()),
            FieldValue::Integer(number) => self.integer_offset.wrapping_add_signed(number),
        }
    }
}

/// Combines two numbers into one that is evenly distributed, using SplitMix64's finaliser.
#[inline]
pub(crate) fn mix_hashes(first: u64, second: u64) -> u64 {
    let mut bits =
        first.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) ^ second;
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
