//! The report as one HTML file. Its tables need no script, and it loads nothing.

use askama::Template;
use brownout_model::Run;

use crate::outline::{Outline, outline};

const PLOT_SCRIPT: &str = include_str!("../assets/vendor/uPlot.iife.min.js");
const PLOT_STYLE: &str = include_str!("../assets/vendor/uPlot.min.css");
const CHARTS: &str = include_str!("../assets/charts.js");
const THEME: &str = include_str!("../assets/theme.css");

/// By file name, for a page that draws the same charts.
pub const ASSETS: &[(&str, &str)] = &[
    ("uPlot.js", PLOT_SCRIPT),
    ("uPlot.css", PLOT_STYLE),
    ("charts.js", CHARTS),
    ("theme.css", THEME),
];

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    run: &'a Run,
    outline: Outline,
    json: String,
}

pub fn html(run: &Run) -> String {
    Page { run, outline: outline(run), json: serde_json::json!(run).to_string() }.to_string()
}
