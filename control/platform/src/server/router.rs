//! Joins the routes of the API, the console and other crates, and adds the layers that they share.

use std::time::Duration;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use tokio::time::timeout;

use crate::accounts::LOCAL_ACCOUNT;
use crate::api;
use crate::caller::{Caller, CallerKind, InProcessCaller};
use crate::console::{self, ReportRenderer};
use crate::error::Error;
use crate::state::AppState;

/// It is on every response, so that a client can tell a platform from any other server.
pub const VERSION_HEADER: &str = "brownout-version";
/// The time from a request's head to its response's head. A streamed body has no limit.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

/// Only a caller with a valid token reaches `extra_routes`.
pub(crate) fn public_router(
    state: &AppState,
    extra_routes: Router,
    reports: ReportRenderer,
) -> Router {
    build_router(state, extra_routes, console::routes(reports))
}

/// The API alone, in which a request without a token comes from `identity`.
pub(crate) fn in_process_router(state: &AppState, identity: InProcessCaller) -> Router {
    let (account, name, kind) = match identity {
        InProcessCaller::User => (LOCAL_ACCOUNT.into(), "local user", CallerKind::LocalUser),
        InProcessCaller::Operator(account) => {
            (account.trim().to_ascii_lowercase(), "operator", CallerKind::Operator)
        }
    };
    let caller = Caller { account, name: name.into(), kind, credential_hash: None };
    build_router(state, Router::new(), Router::new()).layer(Extension(caller))
}

fn build_router(state: &AppState, extra_routes: Router, console: Router<AppState>) -> Router {
    // The API is merged last, so that its fallback is the one that responds to an unknown path.
    api::require_any_token(extra_routes)
        .merge(api::routes(console))
        .layer(from_fn(limit_time_and_add_version))
        .layer(Extension(state.clone()))
        .with_state(state.clone())
}

async fn limit_time_and_add_version(request: Request, next: Next) -> Response {
    let mut response = timeout(RESPONSE_TIMEOUT, next.run(request)).await.unwrap_or_else(|_| {
        Error::new(StatusCode::REQUEST_TIMEOUT, "the request took over a minute").into_response()
    });
    let version = HeaderValue::from_static(env!("CARGO_PKG_VERSION"));
    response.headers_mut().insert(VERSION_HEADER, version);
    response
}
