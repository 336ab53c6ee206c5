//! A part of the whole, kept in integers so that a bound is exact.

use std::fmt;

/// A share from 0 to 1, in parts per million.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u32);

impl Share {
    pub const MILLION: u32 = 1_000_000;
    pub const NONE: Self = Self(0);
    pub const HALF: Self = Self(Self::MILLION / 2);
    pub const ALL: Self = Self(Self::MILLION);

    /// Rounds to the nearest part per million. `None` outside 0 to 1, and where rounding would
    /// turn "a few" into "none" or "nearly all" into "all".
    pub fn from_fraction(fraction: f64) -> Option<Self> {
        if !(0.0..=1.0).contains(&fraction) {
            return None;
        }
        let share = Self((fraction * f64::from(Self::MILLION)).round() as u32);
        let rounded_to_an_end =
            matches!(share, Self::NONE | Self::ALL) && share.fraction() != fraction;
        (!rounded_to_an_end).then_some(share)
    }

    pub const fn ppm(self) -> u32 {
        self.0
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::MILLION)
    }

    /// What is left of the whole.
    pub const fn rest(self) -> Self {
        Self(Self::MILLION - self.0)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 10_000.0)
    }
}
