//! Serves the console's files, which are part of the binary.

use axum::Extension;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::reports::ReportRenderer;
use crate::error::{Error, Result};

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("../../console/", $name)))),+] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "console.css",
    "api.js",
    "hooks.js",
    "live.js",
    "main.js",
    "ui.js",
    "actions.js",
    "toml.js",
    "pages/agents.js",
    "pages/audit.js",
    "pages/compare.js",
    "pages/confirmations.js",
    "pages/fault-form.js",
    "pages/findings.js",
    "pages/password.js",
    "pages/people.js",
    "pages/review.js",
    "pages/enrolment.js",
    "pages/scenario-diff.js",
    "pages/schedule-form.js",
    "pages/tokens.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/scenarios.js",
    "pages/schedules.js",
    "pages/sign-in.js",
    "vendor/hooks.umd.js",
    "vendor/htm.umd.js",
    "vendor/preact.umd.js",
];

pub(super) async fn serve_file(
    Extension(reports): Extension<ReportRenderer>,
    uri: Uri,
) -> Result<impl IntoResponse> {
    let path = match uri.path().strip_prefix("/console/") {
        None | Some("") => "index.html",
        Some(path) => path,
    };
    let (files, name) = match path.strip_prefix("report/") {
        Some(name) => (reports.assets, name),
        None => (FILES, path),
    };
    let Some((_, content)) = files.iter().find(|(file_name, _)| *file_name == name) else {
        return Err(Error::not_found("file", path));
    };
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, media_type)], *content))
}
