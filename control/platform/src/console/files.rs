//! The console's files, which are part of the binary.

use axum::Extension;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::Reports;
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
    "pages/agents.js",
    "pages/audit.js",
    "pages/compare.js",
    "pages/confirmations.js",
    "pages/fault-form.js",
    "pages/findings.js",
    "pages/people.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/scenarios.js",
    "pages/schedules.js",
    "pages/sign-in.js",
    "vendor/hooks.umd.js",
    "vendor/htm.umd.js",
    "vendor/preact.umd.js",
];

pub(super) async fn serve(
    Extension(reports): Extension<Reports>,
    uri: Uri,
) -> Result<impl IntoResponse> {
    let path = uri
        .path()
        .strip_prefix("/console/")
        .filter(|path| !path.is_empty())
        .unwrap_or("index.html");
    let (files, name) =
        path.strip_prefix("report/").map_or((FILES, path), |name| (reports.assets, name));
    let (_, content) =
        files.iter().find(|file| file.0 == name).ok_or_else(|| Error::missing("file", path))?;
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, media_type)], *content))
}
