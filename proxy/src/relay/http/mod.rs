//! Relays HTTP. `http1` and `http2` read requests from a client, and give each to [`steps::relay_exchange`].
//! Where both sides speak HTTP/2, [`frames`] does so only for the requests that a fault hits.

mod capture;
mod client;
mod client_pools;
mod dispatch;
mod ending;
mod exchange;
mod faults;
mod forward;
mod frames;
mod goaway;
mod http1;
mod http2;
mod outcome;
mod stale;
mod steps;
mod stream_task;

use std::rc::Rc;

use frames::relay_frames;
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
    match http2_transport {
        Some(transport) if proxy.policy().protocol.is_http_2() => {
            Box::pin(relay_frames(proxy, transport)).await
        }
        Some(transport) => Box::pin(serve_http2(proxy, transport)).await,
        None => {}
    }
}
