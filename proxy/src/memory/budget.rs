//! The memory budget: one count for each thread of the bytes that it holds for traffic.
//!
//! No flow waits for another flow to free memory. That could deadlock, and would let stalled peers
//! starve the rest. Instead, the fuller the budget, the less every flow reads at a time. A flow
//! whose receiver keeps up loses only speed, and one whose receiver has stopped holds very little.

use std::cell::Cell;

use bytes::Bytes;

use super::reserve;

/// The budget of each thread, and so of each shard.
const BUDGET_BYTES: usize = 160 << 20;
/// Pressure eases only this far below where it rose, so that it does not flap.
const HYSTERESIS_BYTES: usize = 8 << 20;
/// Counting a piece this small would cost more memory than it holds.
const MAX_UNCOUNTED_BYTES: usize = 256;

thread_local! {
    static USED_BYTES: Cell<usize> = const { Cell::new(0) };
    static PRESSURE: Cell<Pressure> = const { Cell::new(Pressure::None) };
}

/// How much of the budget is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    #[default]
    None,
    /// At least three fifths of the budget is in use.
    Moderate,
    /// At least four fifths of it is in use.
    High,
    /// All of it is in use.
    Full,
}

/// Bytes that count against this thread's budget until it is dropped.
#[derive(Debug, Default)]
pub(crate) struct MemoryCharge(usize);

/// Bytes that stay on the budget for as long as any part of them is held, even inside `h2`.
#[derive(Default)]
pub(crate) struct ChargedBytes {
    bytes: Vec<u8>,
    charge: MemoryCharge,
}

#[inline]
pub(crate) fn pressure() -> Pressure {
    PRESSURE.get()
}

/// The most that a flow should take in before it has passed on what it has. `None` without
/// pressure.
#[inline]
pub(crate) fn read_limit() -> Option<usize> {
    pressure().read_limit()
}

/// The size past which a copy of a body is dropped: `limit`, or less if the budget is full.
pub(crate) fn copy_limit(limit: usize) -> usize {
    match read_limit() {
        Some(read_limit) if pressure() == Pressure::Full => limit.min(read_limit),
        _ => limit,
    }
}

impl Pressure {
    fn read_limit(self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Moderate => Some(16 << 10),
            Self::High => Some(4 << 10),
            Self::Full => Some(2 << 10),
        }
    }

    fn for_usage(used_bytes: usize) -> Self {
        if used_bytes < BUDGET_BYTES / 5 * 3 {
            Self::None
        } else if used_bytes < BUDGET_BYTES / 5 * 4 {
            Self::Moderate
        } else if used_bytes < BUDGET_BYTES {
            Self::High
        } else {
            Self::Full
        }
    }

    /// The pressure that follows this one when `used_bytes` are in use.
    fn next(self, used_bytes: usize) -> Self {
        self.clamp(Self::for_usage(used_bytes), Self::for_usage(used_bytes + HYSTERESIS_BYTES))
    }
}

impl MemoryCharge {
    #[inline]
    pub fn new(bytes: usize) -> Self {
        let mut charge = Self::default();
        charge.set(bytes);
        charge
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.0
    }

    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes() + bytes);
    }

    #[inline]
    pub fn subtract(&mut self, bytes: usize) {
        self.set(self.bytes() - bytes);
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.0, bytes);
        if before != bytes {
            update_usage(before, bytes);
        }
    }
}

fn update_usage(freed: usize, taken: usize) {
    // A prepared request may be dropped on another thread than the one that made it.
    let used = (USED_BYTES.get() + taken).saturating_sub(freed);
    USED_BYTES.set(used);
    let before = PRESSURE.replace(pressure().next(used));
    if before == Pressure::Full && pressure() != Pressure::Full {
        reserve::wake_waiters();
    }
}

impl Drop for MemoryCharge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

impl ChargedBytes {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn remove_front(&mut self, count: usize) {
        self.bytes.drain(..count);
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.capacity() > MAX_UNCOUNTED_BYTES {
            self.charge.set(self.bytes.capacity());
        }
    }
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<ChargedBytes> for Bytes {
    #[inline]
    fn from(charged: ChargedBytes) -> Self {
        if charged.charge.bytes() == 0 { charged.bytes.into() } else { Self::from_owner(charged) }
    }
}

#[cfg(test)]
pub(crate) fn used_bytes() -> usize {
    USED_BYTES.get()
}

#[cfg(test)]
impl Pressure {
    /// Puts this thread under at least this pressure.
    pub fn apply(self) -> MemoryCharge {
        let mut charge = MemoryCharge::default();
        while pressure() < self {
            charge.add(1 << 20);
        }
        charge
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_rises_at_each_step_and_eases_only_well_below_it() {
        let mut charge = MemoryCharge::default();
        for (mib, expected) in [
            (95, Pressure::None),
            (96, Pressure::Moderate),
            (90, Pressure::Moderate),
            (128, Pressure::High),
            (500, Pressure::Full),
            (153, Pressure::Full),
            (151, Pressure::High),
            (87, Pressure::None),
        ] {
            charge.set(mib << 20);
            assert_eq!(pressure(), expected, "at {mib} MiB");
        }
    }

    #[test]
    fn bytes_stay_counted_until_their_last_part_is_dropped() {
        let mut charged = ChargedBytes::default();
        charged.extend(&[7; 10_000]);
        let mut back = Bytes::from(charged);
        let front = back.split_to(9_999);
        drop(front);
        assert_eq!((USED_BYTES.get(), &*back), (10_000, &[7][..]));
        drop(back);
        assert_eq!(USED_BYTES.get(), 0);
    }
}
