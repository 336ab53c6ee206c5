//! A customer, who stands in for the shop's own tests.

use std::io;

use axum::body::Body;
use axum::http::Request;

use crate::client;

/// Places orders at the desk one after another, and fails at the first that is not taken.
pub fn place_orders(desk_url: &str, count: u32) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let desk = client();
        for _ in 0..count {
            let order = Request::post(format!("{desk_url}/orders")).body(Body::empty());
            let response = desk.request(order.map_err(io::Error::other)?).await;
            let status = response.map_err(io::Error::other)?.status();
            if !status.is_success() {
                return Err(io::Error::other(format!("the desk answered {status}")));
            }
        }
        Ok(())
    })
}
