//! Serves an agent's metrics, health and readiness over HTTP.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use brownout_agent::AgentMonitor;

use crate::error::Error;

/// Returns the URL of the metrics.
pub(crate) async fn serve(address: SocketAddr, monitor: AgentMonitor) -> Result<String, Error> {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route(
            "/healthz",
            get(async |monitor: State<AgentMonitor>| probe_response(monitor.is_healthy())),
        )
        .route(
            "/readyz",
            get(async |monitor: State<AgentMonitor>| probe_response(monitor.is_ready())),
        )
        .with_state(monitor);
    let server = brownout_platform::serve_plain_http(address, routes, |_| true)
        .await
        .map_err(|error| Error::refused(format!("agent.metrics: {error}")))?;
    Ok(server.url() + "/metrics")
}

async fn metrics(monitor: State<AgentMonitor>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], monitor.prometheus())
}

fn probe_response(is_ok: bool) -> (StatusCode, &'static str) {
    if is_ok { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "no\n") }
}
