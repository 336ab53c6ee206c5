//! The shop's dependency.

use std::io;

use axum::Router;
use axum::routing::get;

use crate::Service;

/// A pricing engine: `GET /price` answers at once.
pub fn engine() -> io::Result<Service> {
    Service::start("engine", Router::new().route("/price", get(async || "{\"cents\":1250}\n")))
}
