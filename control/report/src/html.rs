//! Writes the report as one HTML file, which loads nothing and whose tables need no script.

use askama::Template;
use brownout_model::Run;

use crate::outline::{Outline, outline};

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
struct HtmlReport<'a> {
    run: &'a Run,
    outline: Outline,
    json: String,
}

pub fn html(run: &Run) -> String {
    HtmlReport { run, outline: outline(run), json: serde_json::json!(run).to_string() }.to_string()
}
