//! The API's routes, with the statuses and bodies that Toxiproxy gives.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use brownout_policy::sha256_hex;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::registry::ProxyRegistry;
use crate::wire::{ApiError, Result, parse_body};

/// The version of Toxiproxy whose API this is. Some clients choose their HTTP methods by it.
pub const VERSION: &str = "2.12.0";
const MAX_BODY_BYTES: usize = 1 << 20;

struct Server {
    /// Requests take turns. None of them holds the lock while waiting for proxied traffic.
    registry: Mutex<ProxyRegistry>,
    token: Option<String>,
}

type ServerState = State<Arc<Server>>;
type ToxicPath = Path<(String, String)>;

pub fn router(registry: ProxyRegistry, token: Option<String>, serves_metrics: bool) -> Router {
    let server = Arc::new(Server { registry: registry.into(), token });
    let version =
        ([(CONTENT_TYPE, "application/json")], format!("{{\"version\": \"{VERSION}\"}}\n"));
    let mut routes = Router::new()
        .route("/version", get(version))
        .route("/proxies", get(list_proxies).post(create_proxy))
        .route(
            "/proxies/{proxy}",
            get(show_proxy).post(update_proxy).patch(update_proxy).delete(delete_proxy),
        )
        .route("/proxies/{proxy}/toxics", get(list_toxics).post(add_toxic))
        .route(
            "/proxies/{proxy}/toxics/{toxic}",
            get(show_toxic).post(update_toxic).patch(update_toxic).delete(remove_toxic),
        )
        .route("/populate", post(populate))
        .route("/reset", post(reset));
    if serves_metrics {
        routes = routes.route("/metrics", get(metrics));
    }
    routes
        .route_layer(from_fn_with_state(server.clone(), authorize))
        .fallback((StatusCode::NOT_FOUND, "404 page not found\n"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(server)
}

async fn authorize(State(server): ServerState, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name: HeaderName| headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    // Browsers are refused so that no web page can reach the API.
    if header(USER_AGENT).starts_with(b"Mozilla/") {
        return (StatusCode::FORBIDDEN, "User agent not allowed\n").into_response();
    }
    // Hashes are compared so that the time taken reveals nothing about the token.
    if let Some(token) = &server.token
        && sha256_hex(header(AUTHORIZATION)) != sha256_hex(format!("Bearer {token}"))
    {
        return ApiError::new(401, "unauthorized").into_response();
    }
    // The handler gets its own task, so that a client which disconnects cannot stop a change halfway.
    let response = tokio::spawn(next.run(request))
        .await
        .unwrap_or_else(|panic| ApiError::internal(panic).into_response());
    let request_id = format!("{:016x}", fastrand::u64(..));
    ([("x-toxiproxy-request-id", request_id)], response).into_response()
}

impl Server {
    /// Locks the registry and brings its toxics up to date.
    async fn lock_registry(&self) -> Result<MutexGuard<'_, ProxyRegistry>> {
        let mut registry = self.registry.lock().await;
        registry.drop_ended_toxics().await?;
        Ok(registry)
    }
}

async fn list_proxies(server: ServerState) -> Result<Json<Value>> {
    let registry = server.lock_registry().await?;
    Ok(Json(registry.proxies().map(|proxy| (proxy.name.clone(), proxy.to_json())).collect()))
}

async fn create_proxy(server: ServerState, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let mut registry = server.lock_registry().await?;
    let proxy = registry.create(parse_body(&body)?).await?;
    Ok((StatusCode::CREATED, Json(proxy)))
}

async fn show_proxy(server: ServerState, Path(name): Path<String>) -> Result<Json<Value>> {
    let registry = server.lock_registry().await?;
    Ok(Json(registry.get(&name)?.to_json()))
}

async fn update_proxy(
    server: ServerState,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Json<Value>> {
    let mut registry = server.lock_registry().await?;
    Ok(Json(registry.update(&name, parse_body(&body)?).await?))
}

async fn delete_proxy(server: ServerState, Path(name): Path<String>) -> Result<StatusCode> {
    server.lock_registry().await?.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn list_toxics(server: ServerState, Path(name): Path<String>) -> Result<Json<Value>> {
    let registry = server.lock_registry().await?;
    Ok(Json(json!(registry.get(&name)?.listed_toxics())))
}

async fn add_toxic(
    server: ServerState,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Json<Value>> {
    let mut registry = server.lock_registry().await?;
    let toxic = registry.add_toxic(&name, parse_body(&body)?).await?;
    Ok(Json(json!(toxic)))
}

async fn show_toxic(
    server: ServerState,
    Path((name, toxic_name)): ToxicPath,
) -> Result<Json<Value>> {
    let registry = server.lock_registry().await?;
    Ok(Json(json!(registry.get(&name)?.toxic(&toxic_name)?)))
}

async fn update_toxic(
    server: ServerState,
    Path((name, toxic_name)): ToxicPath,
    body: Bytes,
) -> Result<Json<Value>> {
    let mut registry = server.lock_registry().await?;
    let toxic = registry.update_toxic(&name, &toxic_name, parse_body(&body)?).await?;
    Ok(Json(json!(toxic)))
}

async fn remove_toxic(
    server: ServerState,
    Path((name, toxic_name)): ToxicPath,
) -> Result<StatusCode> {
    server.lock_registry().await?.remove_toxic(&name, &toxic_name).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn reset(server: ServerState) -> Result<StatusCode> {
    server.lock_registry().await?.reset().await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn populate(server: ServerState, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let mut created = Vec::new();
    let outcome = match parse_body(&body) {
        Ok(entries) => server.lock_registry().await?.populate(entries, &mut created).await,
        Err(error) => Err(error),
    };
    match outcome {
        Ok(()) => Ok((StatusCode::CREATED, Json(json!({ "proxies": created })))),
        Err(error) => {
            let body =
                json!({ "error": error.message, "status": error.status, "proxies": created });
            Ok((error.status_code(), Json(body)))
        }
    }
}

async fn metrics(server: ServerState) -> Result<impl IntoResponse> {
    let registry = server.lock_registry().await?;
    let page = crate::metrics::render(&registry);
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
}
