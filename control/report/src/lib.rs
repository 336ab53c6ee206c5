//! A run or a comparison, written out for people.

mod chart;
pub mod comparison;
mod judgement;
mod text;
pub mod words;

pub use text::{table, text};
