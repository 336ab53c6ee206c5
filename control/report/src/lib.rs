//! A run or a comparison, written out for people.

mod chart;
pub mod comparison;
mod html;
mod judgement;
mod junit;
mod markdown;
mod outline;
mod rows;
mod text;
pub mod words;

pub use html::{ASSETS, html};
pub use junit::junit;
pub use markdown::markdown;
pub use outline::outline;
pub use text::{table, text};
