//! The state that all threads of a capture share, and its answers to the data plane.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use brownout_policy::fault::CertificateProblem;
use brownout_proxy::io::AcceptedSocket;
use brownout_proxy::{CaptureEvent, CaptureHooks, CapturedConnection, LiveFault};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::destinations::DestinationRules;
use crate::gateway::Gateways;
use crate::log::{CaptureLog, ConnectionRecord, MAX_ENTRIES, TlsCaller, TlsState};
use crate::trust::Authorities;

/// The proxies that captured connections go through.
pub trait CaptureProxies: Send + Sync {
    fn serve(&self, proxy: String, connection: CapturedConnection);

    /// The live fault, if there is one, that refuses or delays this proxy's new connections.
    fn connect_fault(&self, proxy: &str) -> Option<Arc<LiveFault>>;
}

pub(crate) struct CaptureState {
    pub rules: Mutex<DestinationRules>,
    pub gateways: Mutex<Gateways>,
    pub log: Arc<Mutex<CaptureLog>>,
    pub authorities: Arc<Authorities>,
    /// The proxies whose TLS is followed, or `None` for all.
    pub follows_tls_at: Mutex<Option<Vec<String>>>,
    pub last_connection_id: AtomicU64,
    pub proxies: Box<dyn CaptureProxies>,
    /// How many connections a fault is delaying.
    pub delayed_connections: AtomicUsize,
}

pub(crate) struct ConnectionHooks {
    pub id: u64,
    pub caller: TlsCaller,
    pub may_follow_tls: bool,
    pub log: Arc<Mutex<CaptureLog>>,
    pub authorities: Arc<Authorities>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl CaptureState {
    /// Records a connection, and hands both of its sockets to its proxy.
    pub fn hand_over(
        &self,
        record: ConnectionRecord,
        client: AcceptedSocket,
        upstream: AcceptedSocket,
    ) {
        let id = self.last_connection_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (proxy, destination) = (record.proxy.to_string(), record.destination);
        let hooks = Box::new(ConnectionHooks {
            id,
            caller: (proxy.clone(), record.caller.tree, record.caller.program.clone()),
            may_follow_tls: lock(&self.follows_tls_at)
                .as_ref()
                .is_none_or(|proxies| proxies.contains(&proxy)),
            log: self.log.clone(),
            authorities: self.authorities.clone(),
        });
        let mut log = lock(&self.log);
        log.proxies.insert(proxy.clone());
        if log.connections.len() < MAX_ENTRIES {
            log.connections.insert(id, record);
        }
        drop(log);
        self.proxies.serve(proxy, CapturedConnection { id, client, upstream, destination, hooks });
    }
}

impl CaptureHooks for ConnectionHooks {
    fn follows_tls(&self) -> bool {
        self.may_follow_tls && lock(&self.log).tls_acceptance.get(&self.caller) != Some(&false)
    }

    fn mirror(
        &self,
        chain: &[CertificateDer<'static>],
        problem: Option<CertificateProblem>,
    ) -> Option<Arc<CertifiedKey>> {
        if let Some(record) = lock(&self.log).connections.get_mut(&self.id) {
            record.tls = TlsState::Followed;
        }
        self.authorities.mirror(chain, problem)
    }

    fn note(&self, event: CaptureEvent) {
        let log = &mut *lock(&self.log);
        let Some(record) = log.connections.get_mut(&self.id) else { return };
        let has_accepted_before = log.tls_acceptance.get(&self.caller) == Some(&true);
        match event {
            CaptureEvent::TlsRequested { server_name } => record.server_name = server_name,
            CaptureEvent::TlsPassedThrough => record.tls = TlsState::PassedThrough,
            CaptureEvent::Detected(protocol) => {
                record.protocol = Some(protocol);
                if record.tls == TlsState::Followed {
                    log.tls_acceptance.entry(self.caller.clone()).or_insert(true);
                }
            }
            CaptureEvent::ServerUnfollowable => {
                _ = log.tls_acceptance.insert(self.caller.clone(), false)
            }
            // A client that has used our certificate before only opened a connection that it did not need.
            CaptureEvent::LeftAfterHandshake if has_accepted_before => {}
            CaptureEvent::CertificateRefused | CaptureEvent::LeftAfterHandshake => {
                record.tls = TlsState::PassedThrough;
                log.tls_acceptance.insert(self.caller.clone(), false);
                log.refused_certificates += 1;
            }
        }
    }
}

impl Drop for ConnectionHooks {
    fn drop(&mut self) {
        if let Some(record) = lock(&self.log).connections.get_mut(&self.id) {
            record.is_closed = true;
        }
    }
}
