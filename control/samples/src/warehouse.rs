//! The warehouse, which the order desk calls to ship each order.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::routing::{get, post};

use crate::Service;

#[derive(Default)]
struct ShipmentLog {
    shipments: u64,
    /// The shipment that was made for each idempotency key.
    by_key: HashMap<HeaderValue, u64>,
}

type SharedLog = State<Arc<Mutex<ShipmentLog>>>;

/// `POST /shipments` ships, once for each `Idempotency-Key`. `GET /stats` counts the shipments.
pub struct Warehouse {
    service: Service,
    log: Arc<Mutex<ShipmentLog>>,
}

impl Warehouse {
    pub fn start() -> io::Result<Self> {
        let routes = Router::new().route("/shipments", post(ship)).route("/stats", get(stats));
        let log = Arc::<Mutex<ShipmentLog>>::default();
        Ok(Self { service: Service::start("warehouse", routes.with_state(log.clone()))?, log })
    }

    pub fn url(&self) -> String {
        self.service.url()
    }

    /// Forgets every shipment.
    pub fn reset(&self) {
        *self.log.lock().unwrap_or_else(PoisonError::into_inner) = ShipmentLog::default();
    }
}

/// The unused body is read so that the connection can be reused.
async fn ship(State(log): SharedLog, headers: HeaderMap, _order: Bytes) -> (StatusCode, String) {
    let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
    let next = log.shipments + 1;
    let key = headers.get("idempotency-key");
    let id = key.map_or(next, |key| *log.by_key.entry(key.clone()).or_insert(next));
    log.shipments = log.shipments.max(id);
    (StatusCode::CREATED, format!("{{\"id\":{id}}}\n"))
}

async fn stats(State(log): SharedLog) -> String {
    format!("{{\"shipments\":{}}}\n", log.lock().unwrap_or_else(PoisonError::into_inner).shipments)
}
