//! Compares the runs before a change with the runs after it, to say whether anything regressed.

mod comparison;
mod figures;
mod line;
mod results;
mod significance;
#[cfg(test)]
mod simulation;
mod states;
mod statuses;
mod steps;

pub use comparison::{Comparison, MAX_REPEATS, compare};
pub use line::{Change, ComparisonLine, ComparisonSubject};
