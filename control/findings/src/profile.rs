//! What each field does across the operations of one endpoint: stay the same, vary, or count up.

use nohash_hasher::{IntMap, IntSet};

use crate::sketch::{Role, Sketch, mix};

#[derive(Default)]
pub(crate) struct Profile(IntMap<u64, Usage>);

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// Messages that had the field.
    pub samples: usize,
    distinct: usize,
    /// Times that it was a number above the one before, and below it.
    rises: usize,
    falls: usize,
    last: u64,
}

impl Profile {
    /// The sketches are of different operations, in the order in which they came.
    pub fn learn<'a>(sketches: impl Iterator<Item = &'a Sketch>) -> Self {
        let (mut profile, mut seen) = (Self::default(), IntSet::default());
        for field in sketches.flat_map(Sketch::fields) {
            let usage = profile.0.entry(mix(0, field.name.into())).or_default();
            if usage.samples > 0 && field.role == Role::Number {
                let step = field.value.wrapping_sub(usage.last).cast_signed();
                usage.rises += usize::from(step > 0);
                usage.falls += usize::from(step < 0);
            }
            usage.distinct += usize::from(seen.insert(field.digest()));
            usage.samples += 1;
            usage.last = field.value;
        }
        profile
    }

    pub fn of(&self, name: u32) -> Usage {
        self.0.get(&mix(0, name.into())).copied().unwrap_or_default()
    }
}

impl Usage {
    /// Hardly any two operations share a value.
    pub fn is_unique(&self) -> bool {
        self.samples >= 2 && self.distinct * 100 >= self.samples * 98
    }

    /// Most operations have a value of their own.
    pub fn varies(&self) -> bool {
        self.samples >= 2 && self.distinct * 3 > self.samples * 2
    }

    /// Few operations share each value, even if some are done twice on purpose.
    pub fn has_many_values(&self) -> bool {
        self.varies() || (self.distinct >= 4 && self.distinct * 5 >= self.samples * 2)
    }

    /// It takes only a handful of values.
    pub fn is_nearly_constant(&self) -> bool {
        self.samples >= 3 && self.distinct <= 4 && !self.varies()
    }

    /// It counts up or down, though not every time, since concurrent answers arrive out of order.
    pub fn is_counter(&self) -> bool {
        self.samples >= 3
            && self.varies()
            && self.rises.max(self.falls) * 5 >= (self.samples - 1) * 4
    }
}
