//! How the console shows reports without this crate depending on the crate that renders them.

use brownout_model::Run;

/// The report renderer and its assets, which the program that embeds the platform supplies.
#[derive(Clone, Copy)]
pub struct ReportRenderer {
    /// The charts' scripts and styles, by file name.
    pub assets: &'static [(&'static str, &'static str)],
    /// Renders a run in the named format, or returns `None` if there is no such format.
    pub write: fn(&Run, &str) -> Option<String>,
}
