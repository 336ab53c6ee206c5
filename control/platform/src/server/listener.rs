//! Accepts connections, and serves HTTP/1.1 and HTTP/2 on one port, with or without TLS.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::error::{Error, Result};
use crate::settings::Settings;

const MAX_CONNECTIONS: usize = 50_000;
const LISTEN_BACKLOG: u32 = 4_096;
/// The time allowed for a client's first byte, for its TLS handshake, and for each request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Says whether a client's address may connect. It is boxed so that the server is compiled only once.
type ClientFilter = Box<dyn Fn(IpAddr) -> bool + Send>;

/// The address on which a server listens, and whether it uses TLS.
#[derive(Clone, Copy)]
pub struct ServerAddress {
    address: SocketAddr,
    has_tls: bool,
}

impl ServerAddress {
    /// Keeps a wildcard address as it is, so that a banner shows who can reach the server.
    pub fn url(self) -> String {
        format!("{}://{}", if self.has_tls { "https" } else { "http" }, self.address)
    }

    /// The URL for a client on this machine.
    pub fn local_url(mut self) -> String {
        match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => self.address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => self.address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        self.url()
    }
}

/// Serves another crate's routes in plain HTTP, with the API's limits on connections. A client whose
/// address `is_allowed` refuses is reset before anything is read from it.
pub async fn serve_plain_http(
    address: SocketAddr,
    routes: Router,
    is_allowed: impl Fn(IpAddr) -> bool + Send + 'static,
) -> Result<ServerAddress> {
    spawn_server(address, None, routes, Box::new(is_allowed))
}

/// Serves every client for as long as the runtime lasts.
pub(crate) fn serve(
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> Result<ServerAddress> {
    spawn_server(address, tls, router, Box::new(|_| true))
}

/// Returns `None` if the settings have no TLS.
pub(crate) fn tls_acceptor(settings: &Settings) -> Result<Option<TlsAcceptor>> {
    let Some(files) = &settings.tls else { return Ok(None) };
    let file_error = |path: &Path, error: &dyn Display| {
        Error::invalid(format!("tls: {}: {error}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(&files.cert)
        .and_then(Iterator::collect)
        .map_err(|error| file_error(&files.cert, &error))?;
    let key =
        PrivateKeyDer::from_pem_file(&files.key).map_err(|error| file_error(&files.key, &error))?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(Error::unavailable)?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|error| file_error(&files.cert, &error))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Some(Arc::new(config).into()))
}

fn spawn_server(
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
    is_allowed: ClientFilter,
) -> Result<ServerAddress> {
    let listen_error = |error| Error::conflict(format!("cannot listen on {address}: {error}"));
    let listener = bind(address).map_err(listen_error)?;
    let address = listener.local_addr().map_err(listen_error)?;
    let has_tls = tls.is_some();
    tokio::spawn(accept_connections(listener, tls, router, is_allowed));
    Ok(ServerAddress { address, has_tls })
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}

async fn accept_connections(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    is_allowed: ClientFilter,
) {
    let connection_permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            // The process has most likely run out of file descriptors.
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        if !is_allowed(client.ip()) {
            // Closing a socket whose linger time is zero resets the connection.
            let _ = stream.set_zero_linger();
            continue;
        }
        let Ok(permit) = connection_permits.clone().try_acquire_owned() else { continue };
        let (tls, router) = (tls.clone(), router.clone());
        tokio::spawn(async move {
            // An error concerns only this connection, which is then closed.
            let _ = serve_connection(stream, tls, router).await;
            drop(permit);
        });
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // Hyper starts its own timeout only once it knows the HTTP version, which takes the first bytes.
    timeout(HEAD_TIMEOUT, stream.peek(&mut [0])).await??;
    // With one stream type for both cases, hyper and h2 are compiled once instead of twice.
    let stream = match tls {
        Some(tls) => Either::Left(Box::new(timeout(HEAD_TIMEOUT, tls.accept(stream)).await??)),
        None => Either::Right(stream),
    };
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(HTTP2_PING_INTERVAL);
    builder
        .serve_connection_with_upgrades(TokioIo::new(stream), TowerToHyperService::new(router))
        .await
        .map_err(io::Error::other)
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
            let server = ServerAddress { address: address.parse().unwrap(), has_tls: false };
            assert_eq!([server.url(), server.local_url()], [url, local_url]);
        }
    }
}
