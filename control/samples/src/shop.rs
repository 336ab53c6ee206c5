//! A shop that copes with a failing dependency, and not with a slow one.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{StatusCode, Uri};
use axum::routing::any;

use crate::{Client, Service, client};

const ATTEMPTS: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const MAX_PRICE_BYTES: usize = 4096;

/// `/checkout` asks the engine at `engine_url` for a price. It retries errors, and has no timeout.
pub fn shop(engine_url: &str) -> io::Result<Service> {
    let price_url: Uri = format!("{engine_url}/price").parse().map_err(io::Error::other)?;
    let engine = client();
    Service::start(
        "shop",
        Router::new().route("/checkout", any(move || checkout(engine, price_url))),
    )
}

async fn checkout(engine: Client, price_url: Uri) -> Result<Bytes, StatusCode> {
    for attempt in 0..ATTEMPTS {
        if let Some(price) = ask(&engine, price_url.clone()).await {
            return Ok(price);
        }
        tokio::time::sleep(FIRST_BACKOFF * 2u32.pow(attempt)).await;
    }
    Err(StatusCode::BAD_GATEWAY)
}

async fn ask(engine: &Client, url: Uri) -> Option<Bytes> {
    let answer = engine.get(url).await.ok()?;
    let status = answer.status();
    let body = axum::body::to_bytes(Body::new(answer.into_body()), MAX_PRICE_BYTES).await.ok()?;
    status.is_success().then_some(body)
}
