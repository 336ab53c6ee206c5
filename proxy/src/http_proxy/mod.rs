//! Proxying HTTP. Either version of it ends up in the same [`exchange`].

mod caller;
mod ending;
mod exchange;
mod faults;
mod http1;
mod http2;
mod pipeline;
mod sighting;

use std::rc::Rc;

use crate::shard::Proxy;
use crate::transport::Transport;

/// One connection, to its close.
pub(crate) async fn serve(proxy: &Rc<Proxy>, transport: Box<Transport>) {
    let http_2 = match transport.agreed_protocol() {
        Some(b"h2") => Some(transport),
        _ => http1::serve(proxy, transport).await,
    };
    if let Some(transport) = http_2 {
        Box::pin(http2::serve(proxy, transport)).await;
    }
}
