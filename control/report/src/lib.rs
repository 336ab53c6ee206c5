//! A run, written out for people.

mod chart;
mod text;
pub mod words;

pub use text::{table, text};
