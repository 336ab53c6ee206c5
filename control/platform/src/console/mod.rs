//! The web console: its files, and the few routes that only it uses. For the rest it calls the API.

mod files;
mod reports;
mod scenario_file;
mod session;
mod views;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
pub use reports::ReportRenderer;

use crate::auth::origin::check_host_and_origin;
use crate::error::Result;
use crate::state::AppState;

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
     connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// This is enough for a sign-in.
const MAX_BODY_BYTES: usize = 16 << 10;

pub(crate) fn routes(reports: ReportRenderer) -> Router<AppState> {
    Router::new()
        .route("/", get(Redirect::temporary("console/")))
        .route("/console", get(Redirect::temporary("console/")))
        .route("/console/", get(files::serve_file))
        .route("/console/{*file}", get(files::serve_file))
        .route("/console/api/session", get(views::session_info).post(session::sign_in))
        .route("/console/api/now", get(views::live_status))
        .route("/console/api/confirmations", get(views::confirmation_queue))
        .route(
            "/console/api/scenarios",
            post(scenario_file::store).layer(DefaultBodyLimit::max(scenario_file::MAX_BODY_BYTES)),
        )
        .route("/console/api/runs/{id}/{format}", get(views::run_report))
        .route_layer(from_fn(check_origin_and_add_security_headers))
        .route_layer(Extension(reports))
        .route_layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn check_origin_and_add_security_headers(
    Extension(state): Extension<AppState>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (parts, body) = request.into_parts();
    check_host_and_origin(&parts, &state.settings.console_hosts)?;
    let headers = [
        (CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, next.run(Request::from_parts(parts, body)).await).into_response())
}
