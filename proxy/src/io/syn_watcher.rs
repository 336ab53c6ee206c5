//! Notices the clients that try to connect to a port which does not answer them.
//!
//! With `CAP_NET_RAW`, a raw socket shows every SYN for the port. Without it, the kernel's table of
//! sockets shows the clients on this machine that are waiting.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use socket2::{Domain, Protocol, Socket, Type};

use super::syn_filter::receive_only_syns;

/// How often the watcher looks for clients, and a listener should ask about them.
pub const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// A client is let in this much early, so that a SYN which comes again right on time is not missed.
pub const EARLY_RELEASE: Duration = Duration::from_millis(100);
/// TCP at most doubles its wait between SYNs. A client that is silent for this much longer has given up.
const SILENCE_MARGIN: Duration = Duration::from_secs(2);
const MAX_SYNS_PER_LOOK: usize = 10_000;
/// How `/proc/net/tcp` writes the state SYN-SENT.
const SYN_SENT: &str = "02";

/// Its thread ends when it is dropped.
pub(super) struct SynWatcher {
    /// It is empty without `CAP_NET_RAW`. Each socket comes with whether it is for IPv4.
    raw_sockets: Vec<(Socket, bool)>,
    clients: Mutex<WaitingClients>,
}

#[derive(Default)]
struct WaitingClients {
    by_port: HashMap<u16, WaitingClient>,
    uncounted: u64,
}

struct WaitingClient {
    /// Tells this attempt from an earlier one from the same port.
    attempt: u64,
    first_seen: Instant,
    last_seen: Instant,
}

impl SynWatcher {
    pub fn start(address: SocketAddr) -> io::Result<Arc<Self>> {
        let mut addresses = vec![address.ip()];
        if address.ip() == Ipv6Addr::UNSPECIFIED {
            addresses.push(Ipv4Addr::UNSPECIFIED.into());
        }
        let raw_sockets: io::Result<_> =
            addresses.into_iter().map(|ip| open_raw_socket(ip, address.port())).collect();
        let watcher = Arc::new(Self {
            raw_sockets: raw_sockets.unwrap_or_default(),
            clients: Mutex::default(),
        });
        let weak = Arc::downgrade(&watcher);
        std::thread::Builder::new().name("syn-watcher".into()).spawn(move || {
            while weak.upgrade().map(|watcher| watcher.look(address)).is_some() {
                std::thread::sleep(WATCH_INTERVAL);
            }
        })?;
        Ok(watcher)
    }

    pub fn sees_every_client(&self) -> bool {
        !self.raw_sockets.is_empty()
    }

    /// How many clients have begun to connect since the last call, on any thread.
    pub fn take_new_clients(&self) -> u64 {
        self.read_syns();
        std::mem::take(&mut self.clients().uncounted)
    }

    /// The ports of the clients that have waited for `delay`, in order.
    pub fn ports_due(&self, delay: Duration) -> Vec<u16> {
        self.clients().ports_due(delay.saturating_sub(EARLY_RELEASE), Instant::now())
    }

    /// The client has connected, so the next one from its port has to wait again.
    pub fn forget(&self, port: u16) {
        self.read_syns();
        self.clients().by_port.remove(&port);
    }

    fn look(&self, address: SocketAddr) {
        self.read_syns();
        if !self.sees_every_client() {
            for path in ["/proc/net/tcp", "/proc/net/tcp6"] {
                let table = std::fs::read_to_string(path).unwrap_or_default();
                for (port, inode) in
                    table.lines().filter_map(|line| parse_waiting_client(line, address))
                {
                    self.clients().note(port, inode, Instant::now());
                }
            }
        }
        self.clients().forget_silent(Instant::now());
    }

    fn read_syns(&self) {
        let mut packet = [0; 128];
        for (mut socket, is_ipv4) in
            self.raw_sockets.iter().map(|(socket, is_ipv4)| (socket, *is_ipv4))
        {
            for _ in 0..MAX_SYNS_PER_LOOK {
                let Ok(length) = socket.read(&mut packet) else { break };
                let start = if is_ipv4 { usize::from(packet[0] & 0xf) * 4 } else { 0 };
                if let Some(&[high, low, _, _, a, b, c, d, ..]) = packet.get(start..length) {
                    let sequence_number = u32::from_be_bytes([a, b, c, d]);
                    self.clients().note(
                        u16::from_be_bytes([high, low]),
                        sequence_number.into(),
                        Instant::now(),
                    );
                }
            }
        }
    }

    fn clients(&self) -> MutexGuard<'_, WaitingClients> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl WaitingClients {
    fn note(&mut self, port: u16, attempt: u64, now: Instant) {
        match self.by_port.get_mut(&port).filter(|known| known.attempt == attempt) {
            Some(known) => known.last_seen = now,
            None => {
                self.by_port
                    .insert(port, WaitingClient { attempt, first_seen: now, last_seen: now });
                self.uncounted += 1;
            }
        }
    }

    fn ports_due(&self, delay: Duration, now: Instant) -> Vec<u16> {
        let due = self.by_port.iter().filter(|(_, client)| now >= client.first_seen + delay);
        let mut ports = Vec::from_iter(due.map(|(port, _)| *port));
        ports.sort_unstable();
        ports
    }

    fn forget_silent(&mut self, now: Instant) {
        self.by_port.retain(|_, client| {
            now < client.last_seen + (client.last_seen - client.first_seen) + SILENCE_MARGIN
        });
    }
}

fn open_raw_socket(ip: IpAddr, port: u16) -> io::Result<(Socket, bool)> {
    let address = SocketAddr::new(ip, 0);
    let socket =
        Socket::new(Domain::for_address(address), Type::RAW.nonblocking(), Some(Protocol::TCP))?;
    receive_only_syns(&socket, port, ip.is_ipv4())?;
    socket.bind(&address.into())?;
    // Other packets may have come before the filter did.
    while (&socket).read(&mut [0; 1]).is_ok() {}
    Ok((socket, ip.is_ipv4()))
}

/// The port and the inode, if this line of `/proc/net/tcp` is a socket that waits for `listener`.
fn parse_waiting_client(line: &str, listener: SocketAddr) -> Option<(u16, u64)> {
    let columns = Vec::from_iter(line.split_ascii_whitespace());
    let [_, own, peer, SYN_SENT, _, _, _, _, _, inode, ..] = columns[..] else { return None };
    let (own, peer) = (parse_address(own)?, parse_address(peer)?);
    let is_any_local_address =
        listener.ip().is_unspecified() && (peer.ip().is_loopback() || peer.ip() == own.ip());
    let is_ours =
        peer.port() == listener.port() && (peer.ip() == listener.ip() || is_any_local_address);
    is_ours.then_some((own.port(), inode.parse().ok()?))
}

/// The kernel prints an address as words in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for word in words.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let ipv4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let ip = ipv4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_counted_once_and_is_due_after_the_delay() {
        let (mut clients, start) = (WaitingClients::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        clients.note(5000, 1, at(0));
        clients.note(5000, 1, at(1));
        assert_eq!(clients.uncounted, 1);
        assert!(clients.ports_due(Duration::from_secs(2), at(1)).is_empty());
        assert_eq!(clients.ports_due(Duration::from_secs(2), at(2)), [5000]);
        clients.note(5000, 2, at(2));
        assert!(clients.ports_due(Duration::from_secs(2), at(3)).is_empty());
        clients.forget_silent(at(5));
        assert_eq!((clients.uncounted, clients.by_port.len()), (2, 0));
    }

    #[test]
    fn the_table_shows_only_clients_that_wait_for_the_listener() {
        let ip = u32::from_ne_bytes([127, 0, 0, 1]);
        let line =
            |state| format!(" 3: {ip:08X}:1388 {ip:08X}:1F90 {state} 0:0 01:5A 0 1000 0 4242 2 0");
        let parse =
            |state, listener: &str| parse_waiting_client(&line(state), listener.parse().unwrap());
        assert_eq!(parse("02", "127.0.0.1:8080"), Some((5000, 4242)));
        assert_eq!(parse("02", "[::]:8080"), Some((5000, 4242)));
        assert_eq!(parse("02", "127.0.0.2:8080"), None);
        assert_eq!(parse("01", "127.0.0.1:8080"), None);
    }
}
