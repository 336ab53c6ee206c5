//! Formats a run or a comparison for people: as text, Markdown, HTML or JUnit XML.

mod chart;
pub mod comparison;
mod html;
mod junit;
mod markdown;
mod outcomes;
mod outline;
mod rows;
mod text;
pub mod words;

pub use html::{ASSETS, html};
pub use junit::junit;
pub use markdown::markdown;
pub use outline::outline;
pub use text::{table, text};
