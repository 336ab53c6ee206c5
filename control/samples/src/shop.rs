//! A shop that copes with a failing dependency, and not with a slow one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{StatusCode, Uri};
use axum::routing::any;

use crate::{Client, Service, client};

const ATTEMPTS: u32 = 10;
const FIRST_BACKOFF: Duration = Duration::from_millis(4);
const MAX_BACKOFF: Duration = Duration::from_millis(24);
const MAX_PRICE_BYTES: usize = 4096;

/// `/checkout` asks the engine at `engine_url` for a basket's price. It retries errors,
/// and has no timeout.
pub fn start_shop(engine_url: &str) -> io::Result<Service> {
    let price_url: Uri = format!("{engine_url}/price").parse().map_err(io::Error::other)?;
    let engine = client();
    let baskets = Arc::new(AtomicU64::new(1));
    let checkout = move || checkout(engine, price_url, baskets.fetch_add(1, Ordering::Relaxed));
    Service::start("shop", Router::new().route("/checkout", any(checkout)))
}

async fn checkout(engine: Client, price_url: Uri, basket: u64) -> Result<Bytes, StatusCode> {
    let price_url: Uri = format!("{price_url}?basket={basket}")
        .parse()
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    for attempt in 0..ATTEMPTS {
        if let Some(price) = fetch_price(&engine, price_url.clone()).await {
            return Ok(price);
        }
        tokio::time::sleep(MAX_BACKOFF.min(FIRST_BACKOFF * 2u32.pow(attempt))).await;
    }
    Err(StatusCode::BAD_GATEWAY)
}

async fn fetch_price(engine: &Client, url: Uri) -> Option<Bytes> {
    let response = engine.get(url).await.ok()?;
    let status = response.status();
    let body = axum::body::to_bytes(Body::new(response.into_body()), MAX_PRICE_BYTES).await.ok()?;
    status.is_success().then_some(body)
}
