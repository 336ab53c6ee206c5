//! Formats a run, an exploration or a comparison for people: as text, Markdown, HTML or JUnit XML.

mod chart;
pub mod comparison;
mod exploration;
mod html;
mod junit;
mod markdown;
mod outcomes;
mod outline;
mod rows;
mod run_outline;
mod text;
pub mod words;

pub use html::{ASSETS, exploration_html, html};
pub use junit::{exploration_junit, junit};
pub use markdown::{exploration_markdown, markdown};
pub use run_outline::outline;
pub use text::{exploration_text, table, text};
