//! The shop's order desk, which has each order shipped. It comes with one flaw for each kind of
//! finding, and with that flaw repaired.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, StatusCode, Uri};
use axum::routing::{get, post};

use crate::{Client, Service, client};

const ATTEMPTS: u32 = 3;
const STORMING_ATTEMPTS: u32 = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(10);
/// For the desk whose callers are known to wait only a second.
const SHORT_TIMEOUT: Duration = Duration::from_millis(250);
const BREAKER_REST: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Retries with no idempotency key.
    DoubleWrite,
    /// Retries many times, at once.
    RetryStorm,
    IgnoredRetryAfter,
    /// Waits for the warehouse longer than its callers wait for it.
    TimeoutInversion,
    /// Has a circuit breaker that never closes again.
    NoRecovery,
}

#[derive(Clone, Copy, Debug)]
pub struct Desk {
    pub flaw: Flaw,
    pub is_repaired: bool,
    /// Every order is for the same thing, and nothing in a request's body tells them apart.
    pub sends_identical_requests: bool,
}

struct Clerk {
    desk: Desk,
    warehouse: Client,
    shipments_url: Uri,
    orders: AtomicU64,
    breaker_opened: Mutex<Option<Instant>>,
}

impl Desk {
    /// `POST /orders` takes an order, and `GET /stats` counts them.
    pub fn start(self, warehouse_url: &str) -> io::Result<Service> {
        let clerk = Clerk {
            desk: self,
            warehouse: client(),
            shipments_url: format!("{warehouse_url}/shipments")
                .parse()
                .map_err(io::Error::other)?,
            orders: AtomicU64::new(0),
            breaker_opened: Mutex::new(None),
        };
        let routes = Router::new().route("/orders", post(order)).route("/stats", get(stats));
        Service::start("desk", routes.with_state(Arc::new(clerk)))
    }

    fn has(self, flaw: Flaw) -> bool {
        self.flaw == flaw && !self.is_repaired
    }
}

async fn stats(State(clerk): State<Arc<Clerk>>) -> String {
    format!("{{\"orders\":{}}}\n", clerk.orders.load(Ordering::Relaxed))
}

/// The work goes on if the caller leaves, as it does in most frameworks.
async fn order(State(clerk): State<Arc<Clerk>>) -> StatusCode {
    let shipped = tokio::spawn(async move { clerk.take_order().await });
    if shipped.await.unwrap_or(false) { StatusCode::CREATED } else { StatusCode::BAD_GATEWAY }
}

impl Clerk {
    async fn take_order(&self) -> bool {
        let breaker = || self.breaker_opened.lock().unwrap_or_else(PoisonError::into_inner);
        if breaker().is_some_and(|opened| {
            opened.elapsed() < BREAKER_REST || self.desk.has(Flaw::NoRecovery)
        }) {
            return false;
        }
        let is_shipped = self.ship(self.orders.fetch_add(1, Ordering::Relaxed)).await;
        if !is_shipped && self.desk.flaw == Flaw::NoRecovery {
            *breaker() = Some(Instant::now());
        }
        is_shipped
    }

    async fn ship(&self, order: u64) -> bool {
        let is_storming = self.desk.has(Flaw::RetryStorm);
        let mut wait = Duration::ZERO;
        for attempt in 0..if is_storming { STORMING_ATTEMPTS } else { ATTEMPTS } {
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            let Err(asked) = self.ask(order).await else { return true };
            let backoff =
                if is_storming { Duration::ZERO } else { FIRST_BACKOFF * 2u32.pow(attempt) };
            wait =
                if self.desk.has(Flaw::IgnoredRetryAfter) { backoff } else { backoff.max(asked) };
        }
        false
    }

    /// A failure says how long the warehouse asked to be left alone.
    async fn ask(&self, order: u64) -> Result<(), Duration> {
        let mut request = Request::post(&self.shipments_url);
        if !self.desk.has(Flaw::DoubleWrite) {
            request = request.header("idempotency-key", format!("order-{order}"));
        }
        let body = if self.desk.sends_identical_requests {
            "{\"item\":7}".into()
        } else {
            format!("{{\"order\":{order}}}")
        };
        let request = request.body(Body::from(body)).map_err(|_| Duration::ZERO)?;
        let is_brisk = self.desk.flaw == Flaw::TimeoutInversion && self.desk.is_repaired;
        match tokio::time::timeout(
            if is_brisk { SHORT_TIMEOUT } else { TIMEOUT },
            self.warehouse.request(request),
        )
        .await
        {
            Ok(Ok(answer)) if answer.status().is_success() => Ok(()),
            Ok(Ok(answer)) => {
                let seconds = answer
                    .headers()
                    .get("retry-after")
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                Err(Duration::from_secs(seconds.unwrap_or(0)))
            }
            Ok(Err(_)) | Err(_) => Err(Duration::ZERO),
        }
    }
}
