//! What capture has seen: processes, the ports that they listen on, and their connections.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use brownout_policy::Moment;
use brownout_policy::policy_file::Protocol;

use crate::process::{Process, ProcessTree};

/// Further entries of each kind are left out.
pub(crate) const MAX_ENTRIES: usize = 200_000;
/// Further destinations pass untouched.
pub(crate) const MAX_DESTINATIONS: usize = 256;

#[derive(Default)]
pub struct CaptureLog {
    pub processes: Vec<Arc<Process>>,
    /// By id.
    pub connections: HashMap<u64, ConnectionRecord>,
    /// The destinations that have no proxy, and the programs that dialled them.
    pub untouched: BTreeMap<SocketAddr, (Untouched, BTreeSet<String>)>,
    /// When a connection was refused at a port whose captured server had ended, and that server.
    pub refusals_after_exit: Vec<(Moment, Arc<Process>)>,
    /// The Unix sockets of databases and of Docker that were dialled, which capture cannot follow.
    pub unix_sockets: BTreeSet<String>,
    /// The programs whose calls could not be read, such as those that changed their user.
    pub unreadable_programs: BTreeSet<String>,
    /// In the order in which they were opened.
    pub(crate) listeners: Vec<(SocketAddr, Arc<Process>)>,
    pub(crate) proxies: BTreeSet<String>,
    /// For each proxy and caller, whether the caller accepts the mirrored certificate.
    pub(crate) tls_acceptance: BTreeMap<TlsCaller, bool>,
    /// How many connections failed because their client refused the mirrored certificate.
    pub refused_certificates: u64,
}

pub(crate) type TlsCaller = (String, ProcessTree, String);

#[derive(Clone, Debug)]
pub struct ConnectionRecord {
    pub proxy: Arc<str>,
    pub destination: SocketAddr,
    pub caller: Arc<Process>,
    /// The captured processes that listen at the destination.
    pub servers: Vec<Arc<Process>>,
    pub opened: Moment,
    /// `None` until bytes have shown it, and if TLS hides it.
    pub protocol: Option<Protocol>,
    pub tls: TlsState,
    pub server_name: Option<String>,
    pub is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsState {
    None,
    Followed,
    PassedThrough,
}

/// Why a destination has no proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Untouched {
    NotAllowed,
    Skipped,
    TooManyDestinations,
}

impl CaptureLog {
    /// Forgets what has ended, which no later run can see again.
    pub fn forget_ended(&mut self) {
        self.connections.retain(|_, connection| !connection.is_closed);
        self.processes.retain(|process| process.ended.get().is_none());
        self.listeners.retain(|(_, process)| process.ended.get().is_none());
        self.refusals_after_exit.clear();
    }

    /// The first port that a living process of this tree has listened on.
    pub fn first_listener(&self, tree: ProcessTree) -> Option<SocketAddr> {
        let is_wanted = |process: &Process| process.tree == tree && process.ended.get().is_none();
        self.listeners.iter().find(|(_, process)| is_wanted(process)).map(|(address, _)| *address)
    }

    /// The captured processes that have listened at this address, including those that have ended.
    pub(crate) fn servers_at(&self, address: SocketAddr) -> impl Iterator<Item = &Arc<Process>> {
        let covers = move |listener: &SocketAddr| {
            let is_any = listener.ip().is_unspecified() || address.ip().is_unspecified();
            listener.port() == address.port() && (is_any || listener.ip() == address.ip())
        };
        self.listeners
            .iter()
            .filter(move |(listener, _)| covers(listener))
            .map(|(_, process)| process)
    }
}
