//! What the live faults of a proxy do to new connections, taken together.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    #[default]
    Open,
    Delaying(Duration),
    Refusing,
}

impl Gate {
    /// A refusal outranks any delay, and a longer delay a shorter one.
    pub fn strictest(gates: impl Iterator<Item = Self>) -> Self {
        gates.max().unwrap_or_default()
    }
}
