//! An agent's metrics, health and readiness, over HTTP.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use brownout_agent::Monitor;

use crate::exit::Error;

/// Returns the URL of the metrics.
pub async fn serve(address: SocketAddr, monitor: Monitor) -> Result<String, Error> {
    let say = |is_fine| {
        if is_fine { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "no\n") }
    };
    let routes = Router::new()
        .route(
            "/metrics",
            get(async |monitor: State<Monitor>| {
                ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], monitor.prometheus())
            }),
        )
        .route("/healthz", get(async move |monitor: State<Monitor>| say(monitor.is_healthy())))
        .route("/readyz", get(async move |monitor: State<Monitor>| say(monitor.is_ready())));
    let bound =
        brownout_platform::serve_plainly(address, routes.with_state(monitor), |_| true).await;
    bound
        .map(|bound| bound.url() + "/metrics")
        .map_err(|error| Error::refused(format!("agent.metrics: {error}")))
}
