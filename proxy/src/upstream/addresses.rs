//! Resolves an upstream's name in the background, so that no shard blocks on a lookup.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use brownout_policy::address::Endpoint;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// However many connections fail, lookups are at least this far apart.
const MIN_LOOKUP_INTERVAL: Duration = Duration::from_millis(200);

/// Looks a name up. It may block.
pub type Resolver = Arc<dyn Fn(&Endpoint) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

pub fn system_resolver() -> Resolver {
    Arc::new(|endpoint| Ok((endpoint.host.as_str(), endpoint.port).to_socket_addrs()?.collect()))
}

/// The latest addresses of one name. Each name has its own resolver thread, so a slow lookup stalls
/// nothing else. The thread ends when the last clone is dropped. A failed lookup keeps the earlier
/// addresses.
#[derive(Clone)]
pub(crate) struct ResolvedAddresses {
    latest: Arc<ArcSwapOption<Vec<SocketAddr>>>,
    refresh: Sender<()>,
}

impl ResolvedAddresses {
    pub fn start_resolving(endpoint: &Endpoint, resolver: &Resolver) -> io::Result<Self> {
        let (refresh, refresh_requests) = crossbeam_channel::bounded(1);
        let literal = endpoint.literal();
        let latest = Arc::new(ArcSwapOption::from_pointee(literal.map(|address| vec![address])));
        if literal.is_none() {
            let (endpoint, resolver, latest) = (endpoint.clone(), resolver.clone(), latest.clone());
            let resolve = move || keep_resolving(&endpoint, &resolver, &latest, &refresh_requests);
            std::thread::Builder::new().name("resolver".into()).spawn(resolve)?;
        }
        Ok(Self { latest, refresh })
    }

    pub fn fixed(address: SocketAddr) -> Self {
        let latest = Arc::new(ArcSwapOption::from_pointee(vec![address]));
        Self { latest, refresh: crossbeam_channel::bounded(0).0 }
    }

    /// One of the name's addresses. If it stops working, the name is looked up again.
    pub(super) fn only(&self, address: SocketAddr) -> Self {
        Self { refresh: self.refresh.clone(), ..Self::fixed(address) }
    }

    #[cfg(test)]
    pub(super) fn replace(&self, addresses: &[&str]) {
        let parsed = addresses.iter().map(|address| address.parse().unwrap());
        self.latest.store(Some(Arc::new(parsed.collect())));
    }

    /// `None` until the first lookup is over.
    pub(super) fn latest(&self) -> Option<Arc<Vec<SocketAddr>>> {
        self.latest.load_full()
    }

    /// Asks for an early lookup, because no known address works.
    pub(super) fn request_refresh(&self) {
        let _ = self.refresh.try_send(());
    }
}

/// Runs until every sender of `refresh_requests` has been dropped.
fn keep_resolving(
    endpoint: &Endpoint,
    resolver: &Resolver,
    latest: &ArcSwapOption<Vec<SocketAddr>>,
    refresh_requests: &Receiver<()>,
) {
    loop {
        let found = resolver(endpoint).unwrap_or_default();
        if !found.is_empty() || latest.load().is_none() {
            latest.store(Some(Arc::new(found)));
        }
        std::thread::sleep(MIN_LOOKUP_INTERVAL);
        if refresh_requests.recv_timeout(REFRESH_INTERVAL) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}
