//! Sample services on free loopback ports. They know nothing of Brownout, like any real service.

mod customer;
mod desk;
mod engine;
mod shop;
mod warehouse;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use axum::Router;
use axum::body::Body;
use axum::serve::ListenerExt;
pub use customer::place_orders;
pub use desk::{Flaw, OrderDesk};
pub use engine::start_engine;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
pub use shop::start_shop;
use tokio::sync::oneshot;
pub use warehouse::Warehouse;

type Client = hyper_util::client::legacy::Client<HttpConnector, Body>;

fn client() -> Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector)
}

/// A running service with a thread of its own. It stops when dropped.
pub struct Service {
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Service {
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    fn start(name: &str, routes: Router) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (stop, stopped) = oneshot::channel();
        runtime.spawn(axum::serve(listener, routes).into_future());
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { address, _stop: stop })
    }
}
