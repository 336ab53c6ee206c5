//! Relays HTTP. `http1` and `http2` read requests from a client, and give each to [`steps::relay_exchange`].

mod capture;
mod client;
mod ending;
mod exchange;
mod faults;
mod forward;
mod http1;
mod http2;
mod outcome;
mod steps;

use std::rc::Rc;

use http1::serve_http1;
use http2::serve_http2;

use super::proxy::Proxy;
use crate::transport::connection::Transport;

/// Serves one connection until it closes.
pub(crate) async fn serve_http(proxy: &Rc<Proxy>, transport: Box<Transport>) {
    let http2_transport = match transport.alpn_protocol() {
        Some(b"h2") => Some(transport),
        _ => serve_http1(proxy, transport).await,
    };
    if let Some(transport) = http2_transport {
        Box::pin(serve_http2(proxy, transport)).await;
    }
}
