//! The routes, with the statuses and bodies that Toxiproxy gives.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use axum::http::{HeaderName, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use brownout_policy::sha256_hex;
use serde_json::{Value, json};
use tokio::sync::MutexGuard;

use super::proxies::Proxies;
use super::wire::{self, Problem, Result};
use super::{Server, VERSION};

const MAX_BODY_BYTES: usize = 1 << 20;

type Shared = State<Arc<Server>>;
type Both = Path<(String, String)>;

pub(super) fn all(server: Server) -> Router {
    let server = Arc::new(server);
    let version =
        ([(CONTENT_TYPE, "application/json")], format!("{{\"version\": \"{VERSION}\"}}\n"));
    let routes = Router::new()
        .route("/version", get(version))
        .route("/proxies", get(list).post(create))
        .route("/proxies/{proxy}", get(show).post(update).patch(update).delete(delete))
        .route("/proxies/{proxy}/toxics", get(list_toxics).post(add_toxic))
        .route(
            "/proxies/{proxy}/toxics/{toxic}",
            get(show_toxic).post(update_toxic).patch(update_toxic).delete(remove_toxic),
        )
        .route("/populate", post(populate))
        .route("/reset", post(reset));
    (if server.serves_metrics { routes.route("/metrics", get(metrics)) } else { routes })
        .route_layer(from_fn_with_state(server.clone(), guard))
        .fallback((StatusCode::NOT_FOUND, "404 page not found\n"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(server)
}

async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name: HeaderName| headers.get(name).map_or(&[][..], |value| value.as_bytes());
    // No web page may reach it. Hashes are compared so that the time taken says nothing of the token.
    if header(USER_AGENT).starts_with(b"Mozilla/") {
        return (StatusCode::FORBIDDEN, "User agent not allowed\n").into_response();
    } else if server.token.as_ref().is_some_and(|token| {
        sha256_hex(header(AUTHORIZATION)) != sha256_hex(format!("Bearer {token}"))
    }) {
        return Problem::new(401, "unauthorized").into_response();
    }
    // In a task of its own, so that a client that leaves cannot stop a change halfway.
    let answer = tokio::spawn(next.run(request))
        .await
        .unwrap_or_else(|panic| Problem::new(500, panic).into_response());
    ([("x-toxiproxy-request-id", format!("{:016x}", fastrand::u64(..)))], answer).into_response()
}

impl Server {
    async fn current(&self) -> Result<MutexGuard<'_, Proxies>> {
        let mut proxies = self.proxies.lock().await;
        proxies.refresh().await.map(|()| proxies)
    }
}

async fn list(server: Shared) -> Result<Json<Value>> {
    Ok(Json(
        server.current().await?.all().map(|(name, proxy)| (name.clone(), proxy.json())).collect(),
    ))
}

async fn create(server: Shared, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    Ok((StatusCode::CREATED, Json(server.current().await?.create(wire::json(&body)?).await?)))
}

async fn show(server: Shared, Path(name): Path<String>) -> Result<Json<Value>> {
    Ok(Json(server.current().await?.get(&name)?.json()))
}

async fn update(server: Shared, Path(name): Path<String>, body: Bytes) -> Result<Json<Value>> {
    server.current().await?.update(&name, wire::json(&body)?).await.map(Json)
}

async fn delete(server: Shared, Path(name): Path<String>) -> Result<StatusCode> {
    server.current().await?.delete(&name).await.map(|()| StatusCode::NO_CONTENT)
}

async fn list_toxics(server: Shared, Path(name): Path<String>) -> Result<Json<Value>> {
    Ok(Json(json!(server.current().await?.get(&name)?.toxics())))
}

async fn add_toxic(server: Shared, Path(name): Path<String>, body: Bytes) -> Result<Json<Value>> {
    Ok(Json(json!(server.current().await?.add_toxic(&name, wire::json(&body)?).await?)))
}

async fn show_toxic(server: Shared, Path((name, toxic)): Both) -> Result<Json<Value>> {
    Ok(Json(json!(server.current().await?.get(&name)?.toxic(&toxic)?)))
}

async fn update_toxic(
    server: Shared,
    Path((name, toxic)): Both,
    body: Bytes,
) -> Result<Json<Value>> {
    Ok(Json(json!(server.current().await?.update_toxic(&name, &toxic, wire::json(&body)?).await?)))
}

async fn remove_toxic(server: Shared, Path((name, toxic)): Both) -> Result<StatusCode> {
    server.current().await?.remove_toxic(&name, &toxic).await.map(|()| StatusCode::NO_CONTENT)
}

async fn reset(server: Shared) -> Result<StatusCode> {
    server.current().await?.reset().await.map(|()| StatusCode::NO_CONTENT)
}

async fn populate(server: Shared, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let outcome = match wire::json(&body) {
        Ok(entries) => server.current().await?.populate(entries).await,
        Err(problem) => Err((problem, Vec::new())),
    };
    Ok(match outcome {
        Ok(proxies) => (StatusCode::CREATED, Json(json!({ "proxies": proxies }))),
        Err((problem, proxies)) => (
            problem.code(),
            Json(json!({ "error": problem.error, "status": problem.status, "proxies": proxies })),
        ),
    })
}

async fn metrics(server: Shared) -> Result<impl IntoResponse> {
    let (proxies, mut page) = (server.current().await?, String::new());
    for name in ["toxiproxy_proxy_received_bytes_total", "toxiproxy_proxy_sent_bytes_total"] {
        page += &format!(
            "# HELP {name} Bytes passed on, counted as each connection ends.\n# TYPE {name} counter\n"
        );
        for (proxy_name, proxy) in proxies.all() {
            for (direction, bytes) in
                ["upstream", "downstream"].into_iter().zip(proxies.bytes(proxy))
            {
                let (listener, upstream) = (proxy.listen.to_string(), proxy.upstream.to_string());
                let labels = brownout_agent::labels([
                    ("direction", direction),
                    ("listener", &listener),
                    ("proxy", proxy_name),
                    ("upstream", &upstream),
                ]);
                page += &format!("{name}{{{labels}}} {bytes}\n");
            }
        }
    }
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
}
