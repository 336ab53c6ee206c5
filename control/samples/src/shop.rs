//! A shop that copes with a failing dependency, and not with a slow one.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{StatusCode, Uri};
use axum::routing::any;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use crate::Service;

const ATTEMPTS: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const MAX_PRICE_BYTES: usize = 4096;

type Engine = Client<HttpConnector, Body>;

/// `/checkout` asks the engine at `engine_url` for a price. It retries errors, and has no timeout.
pub fn shop(engine_url: &str) -> io::Result<Service> {
    let price_url: Uri = format!("{engine_url}/price").parse().map_err(io::Error::other)?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let engine = Client::builder(TokioExecutor::new()).build(connector);
    Service::start(
        "shop",
        Router::new().route("/checkout", any(move || checkout(engine, price_url))),
    )
}

async fn checkout(engine: Engine, price_url: Uri) -> Result<Bytes, StatusCode> {
    for attempt in 0..ATTEMPTS {
        if let Some(price) = ask(&engine, price_url.clone()).await {
            return Ok(price);
        }
        tokio::time::sleep(FIRST_BACKOFF * 2u32.pow(attempt)).await;
    }
    Err(StatusCode::BAD_GATEWAY)
}

async fn ask(engine: &Engine, url: Uri) -> Option<Bytes> {
    let answer = engine.get(url).await.ok()?;
    let status = answer.status();
    let body = axum::body::to_bytes(Body::new(answer.into_body()), MAX_PRICE_BYTES).await.ok()?;
    status.is_success().then_some(body)
}
