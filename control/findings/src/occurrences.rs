//! Counts how often something was seen, and when it was first and last seen.

use brownout_policy::Moment;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Occurrences {
    pub count: u64,
    pub first: Moment,
    pub last: Moment,
}

impl Occurrences {
    pub fn joined(self, other: Self) -> Self {
        match (self.count, other.count) {
            (_, 0) => self,
            (0, _) => other,
            _ => Self {
                count: self.count + other.count,
                first: self.first.min(other.first),
                last: self.last.max(other.last),
            },
        }
    }

    pub fn add(&mut self, at: Moment) {
        self.first = if self.count == 0 { at } else { self.first.min(at) };
        self.last = self.last.max(at);
        self.count += 1;
    }
}
