//! Opens a connection to whichever of an upstream's addresses accepts it.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::address::is_link_local;
use brownout_policy::measure::Failure;
use rustix::io::Errno;

use super::addresses::ResolvedAddresses;
use super::route::Route;
use crate::codec::http::error::ReadError;
use crate::io::{Socket, now, sleep_until, until};
use crate::transport::connection::Transport;
use crate::transport::error::describe_tls_error;
use crate::transport::tls::TlsConnector;

/// A connection that is made before the first lookup has finished checks for its result this often.
const LOOKUP_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Dialer {
    addresses: ResolvedAddresses,
    tls: Option<TlsConnector>,
    timeout: Duration,
    /// The position of the address that worked last, which is tried first.
    preferred_index: Cell<usize>,
    refuses_link_local: bool,
    proxy_header: Option<Arc<[u8]>>,
    /// A connection that is already open, which the next dial returns.
    pub open_connection: Cell<Option<Box<Transport>>>,
}

/// Why a connection could not be opened. Each message is to follow "the upstream".
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error("has a name with no address")]
    Unresolved,
    #[error("has a link-local address, which is refused")]
    LinkLocal,
    #[error("took no connection within connect_timeout")]
    TimedOut,
    #[error("cannot be reached: {}", io::Error::from(*.0))]
    Failed(Errno),
    #[error("{0}")]
    Handshake(String),
    #[error("had no stream free on any of {connections} connections within connect_timeout")]
    Full { connections: usize },
}

impl DialError {
    /// The connection ended like this before the server had sent its settings.
    pub fn in_http2_handshake(error: ReadError) -> Self {
        match error {
            ReadError::Tls(why) => Self::Handshake(why),
            _ => Self::Handshake("does not speak HTTP/2, which `protocol` says it does".into()),
        }
    }

    pub fn kind(&self) -> Failure {
        if self.is_local() { Failure::Brownout } else { Failure::Unreachable }
    }

    /// Whether our side ran out of something, so the upstream is not to blame.
    pub fn is_local(&self) -> bool {
        matches!(
            self,
            Self::Full { .. }
                | Self::Failed(
                    Errno::MFILE
                        | Errno::NFILE
                        | Errno::NOBUFS
                        | Errno::NOMEM
                        | Errno::ADDRNOTAVAIL
                )
        )
    }
}

impl Dialer {
    pub(super) fn new(route: &Route) -> Self {
        Self {
            addresses: route.addresses.clone(),
            tls: route.tls.clone(),
            timeout: route.connect_timeout,
            preferred_index: Cell::new(0),
            refuses_link_local: route.refuses_link_local,
            proxy_header: route.proxy_header.clone(),
            open_connection: Cell::new(None),
        }
    }

    pub async fn dial(&self) -> Result<Transport, DialError> {
        if let Some(transport) = self.open_connection.take() {
            return Ok(*transport);
        }
        let deadline = now() + self.timeout;
        let mut transport = Transport::plain(self.connect(deadline).await?);
        if let Some(header) = &self.proxy_header {
            transport.write(header);
            // A server that speaks first waits for the header. A failure shows at the next read.
            until(deadline, poll_fn(|cx| transport.poll_flush(cx))).await;
        }
        if let Some(tls) = &self.tls {
            let handshake = until(deadline, transport.start_tls(tls.session())).await;
            if let Err(error) = handshake.ok_or(DialError::TimedOut)? {
                let why =
                    describe_tls_error(&error).unwrap_or("hung up during the TLS handshake".into());
                return Err(DialError::Handshake(why));
            }
        }
        Ok(transport)
    }

    /// Tries every address in turn, each with an equal part of the time that is left.
    async fn connect(&self, deadline: Moment) -> Result<Socket, DialError> {
        let addresses = loop {
            match self.addresses.latest() {
                Some(addresses) => break addresses,
                None if now() >= deadline => return Err(DialError::Unresolved),
                None => sleep_until(now() + LOOKUP_POLL_INTERVAL).await,
            }
        };
        // This is checked at each dial, since a name can come to mean another address.
        if self.refuses_link_local && addresses.iter().any(|to| is_link_local(to.ip())) {
            return Err(DialError::LinkLocal);
        }
        let (first, mut error) = (self.preferred_index.get(), DialError::Unresolved);
        for tried in 0..addresses.len() {
            let index = (first + tried) % addresses.len();
            let timeout = deadline.since(now()) / (addresses.len() - tried) as u32;
            let failed = match until(now() + timeout, Socket::connect(addresses[index])).await {
                Some(Ok(socket)) => {
                    self.preferred_index.set(index);
                    return Ok(socket);
                }
                Some(Err(error)) => {
                    DialError::Failed(Errno::from_io_error(&error).unwrap_or(Errno::IO))
                }
                None => DialError::TimedOut,
            };
            // A machine without IPv6 fails locally on one address; the other's error says more.
            if tried == 0 || !failed.is_local() {
                error = failed;
            }
        }
        self.addresses.request_refresh();
        Err(error)
    }
}
