//! Listening: HTTP/1.1 and HTTP/2 on one port, with TLS if the settings have it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use brownout_policy::tls::Identity;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::error::{Error, Result};
use crate::{Platform, Reports, console};

const MAX_CONNECTIONS: usize = 50_000;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// From a request's head to its answer's. A stream then goes on for as long as it likes.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a server listens.
#[derive(Clone, Copy)]
pub struct Bound {
    address: SocketAddr,
    has_tls: bool,
}

impl Bound {
    /// With the address as it is bound, so that a banner shows who can reach it.
    pub fn url(self) -> String {
        format!("{}://{}", if self.has_tls { "https" } else { "http" }, self.address)
    }

    /// For a client on this machine.
    pub fn local_url(mut self) -> String {
        match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => self.address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => self.address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        self.url()
    }
}

impl Platform {
    /// Serves the API and the console for as long as the runtime lasts. `guests` are served beside it, to
    /// callers with a token.
    pub async fn listen(
        &self,
        address: SocketAddr,
        guests: Router,
        reports: Reports,
    ) -> Result<Bound> {
        self.0.settings.check_exposure(address).map_err(Error::invalid)?;
        let router = self.router(guests, console::routes(reports));
        let tls = self.0.settings.tls.as_ref().map(acceptor).transpose()?;
        serve(address, tls, router, |_| true).await
    }

    /// A loopback port for the executor's link alone, since the platform's certificate is not for that name.
    pub async fn listen_for_executor(&self) -> Result<String> {
        let routes = super::link_route().with_state(self.clone());
        serve((Ipv4Addr::LOCALHOST, 0).into(), None, routes, |_| true).await.map(Bound::url)
    }

    /// Lets commands on this machine find the API. They open the store themselves if it has TLS.
    pub fn publish(&self, url: &str) -> Result<()> {
        if self.0.settings.tls.is_some() {
            Ok(())
        } else {
            self.0.presence.publish(url).map_err(Error::broken)
        }
    }
}

/// Serves other routes in plain HTTP, with the API's limits on connections. A caller that `allows`
/// refuses is reset before anything is read.
pub async fn serve_plainly(
    address: SocketAddr,
    routes: Router,
    allows: impl Fn(IpAddr) -> bool + Send + 'static,
) -> Result<Bound> {
    serve(address, None, routes, allows).await
}

pub(super) async fn within_time(request: Request, next: Next) -> Result<Response> {
    timeout(ANSWER_TIMEOUT, next.run(request))
        .await
        .map_err(|_| Error::new(StatusCode::REQUEST_TIMEOUT, "the request took over a minute"))
}

async fn serve(
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
    allows: impl Fn(IpAddr) -> bool + Send + 'static,
) -> Result<Bound> {
    let bind = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        std::io::Result::Ok((socket.local_addr()?, socket.listen(4_096)?))
    };
    let (address, listener) =
        bind().map_err(|error| Error::conflict(format!("cannot listen on {address}: {error}")))?;
    let bound = Bound { address, has_tls: tls.is_some() };
    tokio::spawn(accept(listener, tls, router, allows));
    Ok(bound)
}

async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    allows: impl Fn(IpAddr) -> bool,
) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        match listener.accept().await {
            Ok((stranger, from)) if !allows(from.ip()) => _ = stranger.set_zero_linger(),
            Ok((stream, _)) => {
                let (Ok(seat), tls, router) =
                    (room.clone().try_acquire_owned(), tls.clone(), router.clone())
                else {
                    continue;
                };
                tokio::spawn(async move { (greet(stream, tls, router).await, seat).0 });
            }
            // Out of descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    timeout(HEAD_TIMEOUT, stream.peek(&mut [0])).await.ok()?.ok()?;
    match tls {
        Some(tls) => {
            converse(timeout(HEAD_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?, router).await
        }
        None => converse(stream, router).await,
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
) -> Option<()> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(HEAD_TIMEOUT);
    builder
        .serve_connection_with_upgrades(TokioIo::new(stream), TowerToHyperService::new(router))
        .await
        .ok()
}

fn acceptor(Identity { cert, key }: &Identity) -> Result<TlsAcceptor> {
    let bad = |path: &std::path::Path, error: &dyn std::fmt::Display| {
        Error::invalid(format!("tls: {}: {error}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(cert)
        .and_then(Iterator::collect)
        .map_err(|error| bad(cert, &error))?;
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| bad(key, &error))?;
    let mut config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .map_err(Error::broken)?
    .with_no_client_auth()
    .with_single_cert(chain, private_key)
    .map_err(|error| bad(cert, &error))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_banner_shows_the_bound_address_and_a_local_client_gets_loopback() {
        for (address, url, local_url) in [
            ("0.0.0.0:1", "http://0.0.0.0:1", "http://127.0.0.1:1"),
            ("[::]:1", "http://[::]:1", "http://[::1]:1"),
            ("127.0.0.2:1", "http://127.0.0.2:1", "http://127.0.0.2:1"),
        ] {
            let bound = Bound { address: address.parse().unwrap(), has_tls: false };
            assert_eq!([bound.url(), bound.local_url()], [url, local_url]);
        }
    }
}
