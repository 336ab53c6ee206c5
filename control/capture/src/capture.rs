//! The handle on a capture, which may serve several commands in turn.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use crate::destinations::DestinationRules;
use crate::hooks::{CaptureProxies, CaptureState, lock};
use crate::log::CaptureLog;
use crate::process::ProcessTree;
use crate::seccomp::NotificationListener;
use crate::supervisor::Supervisor;
use crate::trust::{Authorities, TrustFiles, TrustSources};

#[derive(Clone, Debug, Default)]
pub struct CaptureSettings {
    pub rules: DestinationRules,
    /// The names of further environment variables that name a file of trusted certificates.
    pub ca_variables: Vec<String>,
}

/// Dropping it removes the files of trusted certificates. Keys are never written.
pub struct Capture {
    state: Arc<CaptureState>,
    trust_files: TrustFiles,
}

impl Capture {
    pub fn new(
        settings: CaptureSettings,
        proxies: impl CaptureProxies + 'static,
    ) -> Result<Self, String> {
        let sources = TrustSources::read(&settings.ca_variables)?;
        let authorities = Authorities::new(&sources.bundles)
            .map_err(|error| format!("cannot make a CA: {error}"))?;
        let trust_files = TrustFiles::write(&sources, &authorities).map_err(|error| {
            format!("cannot write the trusted certificates for the command: {error}")
        })?;
        let state = CaptureState {
            rules: Mutex::new(settings.rules),
            gateways: Mutex::default(),
            log: Arc::default(),
            authorities: Arc::new(authorities),
            follows_tls_at: Mutex::new(None),
            last_connection_id: 0.into(),
            proxies: Box::new(proxies),
            delayed_connections: 0.into(),
        };
        Ok(Self { state: Arc::new(state), trust_files })
    }

    /// The environment variables that make a child trust the mirrored certificates.
    pub fn variables(&self) -> &[(OsString, OsString)] {
        let follows_none = lock(&self.state.follows_tls_at).as_ref().is_some_and(Vec::is_empty);
        if follows_none { &[] } else { &self.trust_files.variables }
    }

    /// From now on, the TLS of all other proxies passes as bytes.
    pub fn follow_tls_only_at(&self, proxies: Vec<String>) {
        *lock(&self.state.follows_tls_at) = Some(proxies);
    }

    /// Makes a destination go through the proxy of this name. See [`DestinationRules::name`].
    pub fn name_destination(&self, name: &str) -> Result<(), String> {
        lock(&self.state.rules).name(name)
    }

    /// Answers the calls that a filter from [`crate::install_filter`] traps, until its last process ends.
    pub fn supervise(&self, listener: OwnedFd, tree: ProcessTree) -> io::Result<JoinHandle<()>> {
        let supervisor = Supervisor::new(NotificationListener(listener), tree, self.state.clone());
        std::thread::Builder::new().name("capture".into()).spawn(move || supervisor.run())
    }

    /// Captured processes wait while this is held.
    pub fn log(&self) -> MutexGuard<'_, CaptureLog> {
        lock(&self.state.log)
    }
}
