//! The order desk's dependency.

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
struct Books {
    shipments: u64,
    /// The shipment that was made for each idempotency key.
    by_key: HashMap<HeaderValue, u64>,
}

type Shared = State<Arc<Mutex<Books>>>;

/// `POST /shipments` ships, once for each `Idempotency-Key`. `GET /stats` counts the shipments.
pub struct Warehouse {
    service: Service,
    books: Arc<Mutex<Books>>,
}

impl Warehouse {
    pub fn start() -> io::Result<Self> {
        let routes = Router::new().route("/shipments", post(ship)).route("/stats", get(stats));
        let books = Arc::<Mutex<Books>>::default();
        Ok(Self { service: Service::start("warehouse", routes.with_state(books.clone()))?, books })
    }

    pub fn url(&self) -> String {
        self.service.url()
    }

    pub fn clear_books(&self) {
        *self.books.lock().unwrap_or_else(PoisonError::into_inner) = Books::default();
    }
}

/// The body is read so that the connection can be kept.
async fn ship(State(books): Shared, headers: HeaderMap, _order: Bytes) -> (StatusCode, String) {
    let mut books = books.lock().unwrap_or_else(PoisonError::into_inner);
    let next = books.shipments + 1;
    let key = headers.get("idempotency-key");
    let id = key.map_or(next, |key| *books.by_key.entry(key.clone()).or_insert(next));
    books.shipments = books.shipments.max(id);
    (StatusCode::CREATED, format!("{{\"id\":{id}}}\n"))
}

async fn stats(State(books): Shared) -> String {
    format!(
        "{{\"shipments\":{}}}\n",
        books.lock().unwrap_or_else(PoisonError::into_inner).shipments
    )
}
