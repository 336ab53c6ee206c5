//! Learns how each field behaves across an endpoint's operations: whether it is constant, varies or
//! counts.

use nohash_hasher::{IntMap, IntSet};

use crate::fingerprint::{FieldRole, Fingerprint, mix_hashes};

#[derive(Default)]
pub(crate) struct FieldProfile(IntMap<u64, FieldStats>);

#[derive(Clone, Copy, Default)]
pub(crate) struct FieldStats {
    /// How many messages had the field.
    pub samples: usize,
    distinct: usize,
    /// How often its number was above the previous one, and how often below.
    rises: usize,
    falls: usize,
    last: u64,
}

impl FieldProfile {
    /// The fingerprints must be of different operations, in the order in which they came.
    pub fn learn<'a>(fingerprints: impl Iterator<Item = &'a Fingerprint>) -> Self {
        let (mut profile, mut seen) = (Self::default(), IntSet::default());
        for field in fingerprints.flat_map(Fingerprint::fields) {
            let stats = profile.0.entry(mix_hashes(0, field.path_hash.into())).or_default();
            if stats.samples > 0 && field.role == FieldRole::Number {
                let step = field.value.wrapping_sub(stats.last).cast_signed();
                stats.rises += usize::from(step > 0);
                stats.falls += usize::from(step < 0);
            }
            stats.distinct += usize::from(seen.insert(field.digest()));
            stats.samples += 1;
            stats.last = field.value;
        }
        profile
    }

    pub fn of(&self, path_hash: u32) -> FieldStats {
        self.0.get(&mix_hashes(0, path_hash.into())).copied().unwrap_or_default()
    }
}

impl FieldStats {
    /// Whether hardly any two operations share a value.
    pub fn is_unique(&self) -> bool {
        self.samples >= 2 && self.distinct * 100 >= self.samples * 98
    }

    /// Whether most operations have a value of their own.
    pub fn varies(&self) -> bool {
        self.samples >= 2 && self.distinct * 3 > self.samples * 2
    }

    /// Whether few operations share each value. This allows for some being repeated on purpose.
    pub fn has_many_values(&self) -> bool {
        self.varies() || (self.distinct >= 4 && self.distinct * 5 >= self.samples * 2)
    }

    /// Whether the field takes only a handful of values.
    pub fn is_nearly_constant(&self) -> bool {
        self.samples >= 3 && self.distinct <= 4 && !self.varies()
    }

    /// Whether the field mostly counts up or down. Concurrent responses can arrive out of order.
    pub fn is_counter(&self) -> bool {
        self.samples >= 3
            && self.varies()
            && self.rises.max(self.falls) * 5 >= (self.samples - 1) * 4
    }
}
