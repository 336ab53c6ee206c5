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
const RETRY_STORM_ATTEMPTS: u32 = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(10);
/// The repair for a timeout inversion, where the desk's own clients wait four seconds. A shorter one
/// would expire on a busy machine, and the warehouse would then truly finish a write too late.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
const BREAKER_COOLDOWN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Retries with no idempotency key.
    DoubleWrite,
    /// Retries many times, at once.
    RetryStorm,
    /// Retries sooner than the warehouse asks.
    IgnoredRetryAfter,
    /// Waits for the warehouse longer than its callers wait for it.
    TimeoutInversion,
    /// Has a circuit breaker that never closes again.
    NoRecovery,
}

/// Chooses how the order service behaves.
#[derive(Clone, Copy, Debug)]
pub struct OrderDesk {
    pub flaw: Flaw,
    pub is_repaired: bool,
    /// Every order is for the same thing, and nothing in a request's body tells them apart.
    pub sends_identical_requests: bool,
}

struct DeskState {
    desk: OrderDesk,
    warehouse: Client,
    shipments_url: Uri,
    orders: AtomicU64,
    breaker_opened: Mutex<Option<Instant>>,
}

impl OrderDesk {
    /// `POST /orders` takes an order, and `GET /stats` counts them.
    pub fn start(self, warehouse_url: &str) -> io::Result<Service> {
        let state = DeskState {
            desk: self,
            warehouse: client(),
            shipments_url: format!("{warehouse_url}/shipments")
                .parse()
                .map_err(io::Error::other)?,
            orders: AtomicU64::new(0),
            breaker_opened: Mutex::new(None),
        };
        let routes = Router::new().route("/orders", post(create_order)).route("/stats", get(stats));
        Service::start("desk", routes.with_state(Arc::new(state)))
    }

    fn has_flaw(self, flaw: Flaw) -> bool {
        self.flaw == flaw && !self.is_repaired
    }
}

async fn stats(State(state): State<Arc<DeskState>>) -> String {
    format!("{{\"orders\":{}}}\n", state.orders.load(Ordering::Relaxed))
}

/// The work goes on if the client disconnects, as it does in most frameworks.
async fn create_order(State(state): State<Arc<DeskState>>) -> StatusCode {
    let shipped = tokio::spawn(async move { state.take_order().await });
    if shipped.await.unwrap_or(false) { StatusCode::CREATED } else { StatusCode::BAD_GATEWAY }
}

impl DeskState {
    async fn take_order(&self) -> bool {
        let breaker = || self.breaker_opened.lock().unwrap_or_else(PoisonError::into_inner);
        let never_closes = self.desk.has_flaw(Flaw::NoRecovery);
        if breaker().is_some_and(|opened| never_closes || opened.elapsed() < BREAKER_COOLDOWN) {
            return false;
        }
        let is_shipped = self.ship_with_retries(self.orders.fetch_add(1, Ordering::Relaxed)).await;
        if !is_shipped && self.desk.flaw == Flaw::NoRecovery {
            *breaker() = Some(Instant::now());
        }
        is_shipped
    }

    async fn ship_with_retries(&self, order_id: u64) -> bool {
        let is_storming = self.desk.has_flaw(Flaw::RetryStorm);
        let mut wait = Duration::ZERO;
        let attempts = if is_storming { RETRY_STORM_ATTEMPTS } else { ATTEMPTS };
        for attempt in 0..attempts {
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            let Err(retry_after) = self.request_shipment(order_id).await else { return true };
            let backoff =
                if is_storming { Duration::ZERO } else { FIRST_BACKOFF * 2u32.pow(attempt) };
            wait = if self.desk.has_flaw(Flaw::IgnoredRetryAfter) {
                backoff
            } else {
                backoff.max(retry_after)
            };
        }
        false
    }

    /// The error is the response's `Retry-After`, or zero without one.
    async fn request_shipment(&self, order_id: u64) -> Result<(), Duration> {
        let mut request = Request::post(&self.shipments_url);
        if !self.desk.has_flaw(Flaw::DoubleWrite) {
            request = request.header("idempotency-key", format!("order-{order_id}"));
        }
        let body = if self.desk.sends_identical_requests {
            "{\"item\":7}".into()
        } else {
            format!("{{\"order\":{order_id}}}")
        };
        let request = request.body(Body::from(body)).map_err(|_| Duration::ZERO)?;
        let has_short_timeout = self.desk.flaw == Flaw::TimeoutInversion && self.desk.is_repaired;
        let timeout = if has_short_timeout { SHORT_TIMEOUT } else { TIMEOUT };
        match tokio::time::timeout(timeout, self.warehouse.request(request)).await {
            Ok(Ok(response)) if response.status().is_success() => Ok(()),
            Ok(Ok(response)) => {
                let seconds = response
                    .headers()
                    .get("retry-after")
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                Err(Duration::from_secs(seconds.unwrap_or(0)))
            }
            Ok(Err(_)) | Err(_) => Err(Duration::ZERO),
        }
    }
}
