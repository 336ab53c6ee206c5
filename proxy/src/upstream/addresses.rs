//! An upstream's addresses, looked up away from the shards.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use brownout_policy::address::Endpoint;
use crossbeam_channel::{RecvTimeoutError, Sender};

const REFRESH_EVERY: Duration = Duration::from_secs(5);
/// However many connections fail, lookups are at least this far apart.
const LOOKUP_GAP: Duration = Duration::from_millis(200);

/// Looks a name up. It may block.
pub type Resolver = Arc<dyn Fn(&Endpoint) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

pub fn system_resolver() -> Resolver {
    Arc::new(|endpoint| Ok((endpoint.host.as_str(), endpoint.port).to_socket_addrs()?.collect()))
}

/// Each name has a thread of its own, so a slow lookup stalls nothing else. The thread ends with
/// the last clone. A lookup that fails keeps the addresses of the last one that worked.
#[derive(Clone)]
pub(super) struct Addresses {
    latest: Arc<ArcSwapOption<Vec<SocketAddr>>>,
    refresh: Sender<()>,
}

impl Addresses {
    pub fn follow(endpoint: &Endpoint, resolver: &Resolver) -> io::Result<Self> {
        let (refresh, asked) = crossbeam_channel::bounded(1);
        let latest =
            Arc::new(ArcSwapOption::from_pointee(endpoint.literal().map(|address| vec![address])));
        if endpoint.literal().is_none() {
            let (endpoint, resolver, latest) = (endpoint.clone(), resolver.clone(), latest.clone());
            std::thread::Builder::new().name("resolver".into()).spawn(move || {
                loop {
                    let found = resolver(&endpoint).unwrap_or_default();
                    if !found.is_empty() || latest.load().is_none() {
                        latest.store(Some(Arc::new(found)));
                    }
                    std::thread::sleep(LOOKUP_GAP);
                    if asked.recv_timeout(REFRESH_EVERY) == Err(RecvTimeoutError::Disconnected) {
                        return;
                    }
                }
            })?;
        }
        Ok(Self { latest, refresh })
    }

    /// `None` until the first lookup is over.
    pub(super) fn latest(&self) -> Option<Arc<Vec<SocketAddr>>> {
        self.latest.load_full()
    }

    /// Asks for an early lookup, because no known address works.
    pub(super) fn doubt(&self) {
        let _ = self.refresh.try_send(());
    }
}
