//! The web console: its files, and the few routes that only it uses. For the rest it calls the API.

mod files;
mod origin;
mod session;
mod views;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use brownout_model::Run;
pub(crate) use session::is_from_browser;

use crate::Platform;
use crate::error::Result;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// A sign-in is all that is ever sent here.
const MAX_BODY_BYTES: usize = 16 << 10;

/// How runs are written out, which is not the platform's to know.
#[derive(Clone, Copy)]
pub struct Reports {
    /// The charts' scripts and styles, by file name.
    pub assets: &'static [(&'static str, &'static str)],
    /// `None` if there is no such format.
    pub write: fn(&Run, &str) -> Option<String>,
}

pub(crate) fn routes(reports: Reports) -> Router<Platform> {
    Router::new()
        .route("/", get(Redirect::temporary("console/")))
        .route("/console", get(Redirect::temporary("console/")))
        .route("/console/", get(files::serve))
        .route("/console/{*file}", get(files::serve))
        .route("/console/api/session", get(views::session).post(session::sign_in))
        .route("/console/api/now", get(views::now))
        .route("/console/api/runs/{id}/{format}", get(views::report))
        .route_layer(from_fn(guard))
        .route_layer(Extension(reports))
        .route_layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn guard(
    Extension(platform): Extension<Platform>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (parts, body) = request.into_parts();
    origin::check(&parts, &platform.0.settings.console_hosts)?;
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, next.run(Request::from_parts(parts, body)).await).into_response())
}
