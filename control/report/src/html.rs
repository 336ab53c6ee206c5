//! Writes the report as one HTML file, which loads nothing and whose tables need no script.

use askama::Template;
use brownout_model::{Exploration, Run, Status};

use crate::exploration;
use crate::outline::Outline;
use crate::run_outline::outline;

const PLOT_SCRIPT: &str = include_str!("../assets/vendor/uPlot.iife.min.js");
const PLOT_STYLE: &str = include_str!("../assets/vendor/uPlot.min.css");
const CHARTS: &str = include_str!("../assets/charts.js");
const THEME: &str = include_str!("../assets/theme.css");

/// The charts' scripts and styles by file name, for another page that draws the same charts.
pub const ASSETS: &[(&str, &str)] = &[
    ("uPlot.js", PLOT_SCRIPT),
    ("uPlot.css", PLOT_STYLE),
    ("charts.js", CHARTS),
    ("theme.css", THEME),
];

#[derive(Template)]
#[template(path = "report.html")]
struct HtmlReport {
    outline: Outline,
    status: Status,
    /// These follow the outline's provenance.
    facts: Vec<String>,
    /// The run from which the charts are drawn.
    json: Option<String>,
}

pub fn html(run: &Run) -> String {
    let facts = run
        .started_at
        .iter()
        .map(ToString::to_string)
        .chain(run.started_by.change.clone())
        .collect();
    let json = run.exploration().is_none().then(|| serde_json::json!(run).to_string());
    HtmlReport { outline: outline(run), status: run.status, facts, json }.to_string()
}

pub fn exploration_html(exploration: &Exploration) -> String {
    let outline = exploration::outline(exploration, exploration.run.as_deref());
    HtmlReport { outline, status: exploration.verdict.into(), facts: Vec::new(), json: None }
        .to_string()
}
