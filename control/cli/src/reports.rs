//! The formats in which a run is written, on stdout and by the console.

use brownout_model::Run;
use brownout_platform::Reports;
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// For a pull request
    Markdown,
    /// One file, with its charts
    Html,
    /// XML, for CI
    Junit,
}

pub const FOR_CONSOLE: Reports = Reports {
    assets: brownout_report::ASSETS,
    write: |run, format| match format {
        "outline" => serde_json::to_string(&brownout_report::outline(run)).ok(),
        format => Format::from_str(format, false).ok().map(|format| format.write(run)),
    },
};

impl Format {
    pub fn write(self, run: &Run) -> String {
        match self {
            Self::Text => brownout_report::text(run, console::colors_enabled()),
            Self::Json => serde_json::json!(run).to_string(),
            Self::Markdown => brownout_report::markdown(run),
            Self::Html => brownout_report::html(run),
            Self::Junit => brownout_report::junit(run),
        }
    }
}
