//! The state that all threads of a capture share, and its answers to the data plane.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use brownout_proxy::{CaptureEvent, CaptureHooks, CapturedConnection};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::destinations::DestinationRules;
use crate::gateway::Gateways;
use crate::log::{CaptureLog, TlsCaller, TlsState};
use crate::trust::Authorities;

/// Takes each connection, with the name of its proxy.
pub(crate) type ConnectionSink = Box<dyn Fn(String, CapturedConnection) + Send + Sync>;

pub(crate) struct CaptureState {
    pub rules: Mutex<DestinationRules>,
    pub gateways: Mutex<Gateways>,
    pub log: Arc<Mutex<CaptureLog>>,
    pub authorities: Arc<Authorities>,
    /// The proxies whose TLS is followed, or `None` for all.
    pub follows_tls_at: Mutex<Option<Vec<String>>>,
    pub last_connection_id: AtomicU64,
    pub sink: ConnectionSink,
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

impl CaptureHooks for ConnectionHooks {
    fn follows_tls(&self) -> bool {
        self.may_follow_tls && lock(&self.log).tls_acceptance.get(&self.caller) != Some(&false)
    }

    fn mirror(&self, chain: &[CertificateDer<'static>]) -> Option<Arc<CertifiedKey>> {
        if let Some(record) = lock(&self.log).connections.get_mut(&self.id) {
            record.tls = TlsState::Followed;
        }
        self.authorities.mirror(chain)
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
