//! A listener that can refuse new connections, or keep them waiting, before they are established.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll};

use brownout_policy::fault::Gate;

use super::listener::{AcceptedSocket, BoundListener, Listener, ReservedPort};
use super::syn_filter::{allow_syns, drop_syns};
use super::syn_watcher::SynWatcher;

/// A filter has room for about this many ports. With more clients due at once, all are let in.
const MAX_ALLOWED_PORTS: usize = 1_000;

/// The watcher of one port, which all of its listeners share while they need one.
#[derive(Clone, Default)]
pub struct SharedWatcher(Arc<Mutex<Weak<SynWatcher>>>);

pub struct GatedListener {
    address: io::Result<SocketAddr>,
    socket: ListenerSocket,
    shared_watcher: SharedWatcher,
    watcher: Option<Arc<SynWatcher>>,
    /// `None` while there is no filter.
    allowed_ports: Option<Vec<u16>>,
}

enum ListenerSocket {
    Listening(Listener),
    Reserved(ReservedPort),
}

impl GatedListener {
    pub fn new(listener: BoundListener, shared_watcher: SharedWatcher) -> Self {
        let address = listener.local_addr();
        let socket = ListenerSocket::Listening(Listener::new(listener));
        Self { address, socket, shared_watcher, watcher: None, allowed_ports: None }
    }

    /// Unless the gate is open, call this again every [`super::WATCH_INTERVAL`], and also after an
    /// error. Returns how many more clients have met the closed gate.
    pub fn set_gate(&mut self, gate: Gate) -> io::Result<u64> {
        if gate != Gate::Open && self.watcher.is_none() {
            let address = *self.address.as_ref().map_err(|error| io::Error::from(error.kind()))?;
            self.watcher = Some(self.shared_watcher.get_or_start(address)?);
        }
        let new_clients = self.watcher.as_ref().map_or(0, |watcher| watcher.take_new_clients());
        self.watcher.take_if(|_| gate == Gate::Open);
        match (&self.socket, gate) {
            (ListenerSocket::Listening(listener), Gate::Refusing) => {
                self.socket = ListenerSocket::Reserved(listener.reserve_port()?);
                self.allowed_ports = None;
            }
            (ListenerSocket::Reserved(port), Gate::Open | Gate::Delaying(_)) => {
                self.socket = ListenerSocket::Listening(port.listen()?);
            }
            _ => {}
        }
        self.update_filter(gate)?;
        Ok(new_clients)
    }

    /// Whether clients that are refused, or that are on other machines, go unseen.
    pub fn misses_clients(&self) -> bool {
        self.watcher.as_ref().is_some_and(|watcher| !watcher.sees_every_client())
    }

    #[inline]
    pub fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<(AcceptedSocket, SocketAddr)>> {
        let ListenerSocket::Listening(listener) = &mut self.socket else { return Poll::Pending };
        let accepted = listener.poll_accept(cx);
        if let (Some(watcher), Poll::Ready(Ok((_, client)))) = (&self.watcher, &accepted) {
            watcher.forget(client.port());
        }
        accepted
    }

    fn update_filter(&mut self, gate: Gate) -> io::Result<()> {
        let ListenerSocket::Listening(listener) = &self.socket else { return Ok(()) };
        let ports = match (gate, &self.watcher) {
            (Gate::Delaying(delay), Some(watcher)) => Some(watcher.ports_due(delay)),
            _ => None,
        };
        let ports = ports.filter(|ports| ports.len() <= MAX_ALLOWED_PORTS);
        if ports == self.allowed_ports {
            return Ok(());
        }
        // A client that we cannot see could never be let in, so it is not held.
        let attached =
            ports.as_ref().map(|ports| drop_syns(listener, ports, self.misses_clients()));
        self.allowed_ports = ports.filter(|_| matches!(attached, Some(Ok(()))));
        if self.allowed_ports.is_none() {
            allow_syns(listener);
        }
        attached.unwrap_or(Ok(()))
    }
}

impl SharedWatcher {
    fn get_or_start(&self, address: SocketAddr) -> io::Result<Arc<SynWatcher>> {
        let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let watcher = shared.upgrade().map_or_else(|| SynWatcher::start(address), Ok)?;
        *shared = Arc::downgrade(&watcher);
        Ok(watcher)
    }
}
