//! The formats in which a run is written, on stdout and by the console.

use brownout_model::{Exploration, Run};
use brownout_platform::ReportRenderer;
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    /// For a pull request
    Markdown,
    /// One file, with its charts
    Html,
    /// XML, for CI
    Junit,
}

pub const CONSOLE_REPORTS: ReportRenderer =
    ReportRenderer { assets: brownout_report::ASSETS, write: render_for_console };

/// Besides the command line's formats, the console asks for an outline that it lays out itself.
fn render_for_console(run: &Run, format: &str) -> Option<String> {
    if format == "outline" {
        return serde_json::to_string(&brownout_report::outline(run)).ok();
    }
    Some(ReportFormat::from_str(format, false).ok()?.render(run))
}

impl ReportFormat {
    pub fn render(self, run: &Run) -> String {
        match self {
            Self::Text => brownout_report::text(run, console::colors_enabled()),
            Self::Json => serde_json::json!(run).to_string(),
            Self::Markdown => brownout_report::markdown(run),
            Self::Html => brownout_report::html(run),
            Self::Junit => brownout_report::junit(run),
        }
    }

    pub fn render_exploration(self, exploration: &Exploration) -> String {
        match self {
            Self::Text => brownout_report::exploration_text(exploration, console::colors_enabled()),
            Self::Json => serde_json::json!(exploration).to_string(),
            Self::Markdown => brownout_report::exploration_markdown(exploration),
            Self::Html => brownout_report::exploration_html(exploration),
            Self::Junit => brownout_report::exploration_junit(exploration),
        }
    }
}
