//! The pricing engine, which the shop calls for every checkout.

use std::io;

use axum::Router;
use axum::routing::get;

use crate::Service;

/// `GET /price` answers at once.
pub fn start_engine() -> io::Result<Service> {
    Service::start("engine", Router::new().route("/price", get(async || "{\"cents\":1250}\n")))
}
