//! A run, written out for people.

mod chart;
mod judgement;
mod text;
pub mod words;

pub use text::{table, text};
