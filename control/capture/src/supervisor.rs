//! Answers the trapped calls of one command's processes, and notes when those end.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpStream};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use std::time::Duration;

use brownout_proxy::io::{AcceptedSocket, now};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{getpeername, getsockname, ipproto, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::{Domain, Socket, Type};

use crate::connect_faults::FaultedConnect;
use crate::destinations::{Destination, ephemeral_ports, is_on_this_machine};
use crate::gateway::{DIAL_TIMEOUT, canonical, is_ready, refuse};
use crate::hooks::{CaptureState, lock};
use crate::log::{ConnectionRecord, MAX_DESTINATIONS, MAX_ENTRIES, TlsState, Untouched};
use crate::process::{Process, ProcessTree, process_of_thread, shares_our_network};
use crate::seccomp::{Notification, NotificationListener, Reply, TrappedCall, read_memory};

/// The size of `sockaddr_storage`.
const MAX_ADDRESS_BYTES: usize = 128;
const NOTABLE_UNIX_SOCKETS: [&str; 5] = [".s.PGSQL", "redis", "mysql", "mongo", "docker.sock"];

pub(crate) struct Supervisor {
    listener: Arc<NotificationListener>,
    tree: ProcessTree,
    state: Arc<CaptureState>,
    /// The living processes, by id.
    processes: HashMap<i32, WatchedProcess>,
    ephemeral_ports: RangeInclusive<u16>,
}

struct WatchedProcess {
    process: Arc<Process>,
    pidfd: OwnedFd,
    shares_our_network: bool,
}

/// A child's `connect` that waits while we dial its destination.
struct PendingConnect {
    /// Our own descriptor for the child's socket.
    socket: OwnedFd,
    is_ipv6: bool,
    upstream: Socket,
    record: ConnectionRecord,
}

impl Supervisor {
    pub fn new(
        listener: NotificationListener,
        tree: ProcessTree,
        state: Arc<CaptureState>,
    ) -> Self {
        let (listener, processes) = (Arc::new(listener), HashMap::new());
        Self { listener, tree, state, processes, ephemeral_ports: ephemeral_ports() }
    }

    pub fn run(mut self) {
        loop {
            let mut watched = vec![PollFd::new(&self.listener, PollFlags::IN)];
            watched.extend(
                self.processes.values().map(|known| PollFd::new(&known.pidfd, PollFlags::IN)),
            );
            if rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_err() {
                return;
            }
            let events: Vec<PollFlags> = watched.iter().map(PollFd::revents).collect();
            // Ended processes go first, since a new one may have taken an id.
            let ended =
                self.processes.keys().zip(&events[1..]).filter(|(_, event)| !event.is_empty());
            for id in Vec::from_iter(ended.map(|(id, _)| *id)) {
                if let Some(known) = self.processes.remove(&id) {
                    let _ = known.process.ended.set(now());
                }
            }
            if events[0].contains(PollFlags::IN) {
                if let Some(notification) = self.listener.receive()
                    && let Some(reply) = self.handle(notification)
                {
                    self.listener.reply(&notification, reply);
                }
            } else if !events[0].is_empty() {
                return;
            }
        }
    }

    /// `None` if another thread will reply. Whatever cannot be captured goes ahead untouched.
    fn handle(&mut self, notification: Notification) -> Option<Reply> {
        let Some(id) = self.watch_process_of(notification.thread) else {
            return Some(Reply::Continue);
        };
        let caller = &self.processes[&id];
        let outcome = match notification.call {
            _ if !caller.shares_our_network => return Some(Reply::Continue),
            TrappedCall::Listen { backlog } => {
                self.listen(caller, &notification, backlog).map(Some)
            }
            TrappedCall::Connect { address_at, address_length } => {
                let mut buffer = [0; MAX_ADDRESS_BYTES];
                let address = &mut buffer[..MAX_ADDRESS_BYTES.min(address_length as usize)];
                read_memory(notification.thread, address_at, address)
                    .and_then(|()| self.connect(caller, notification, address))
            }
        };
        outcome.unwrap_or_else(|error| {
            if error.kind() == io::ErrorKind::PermissionDenied {
                lock(&self.state.log).unreadable_programs.insert(caller.process.program.clone());
            }
            Some(Reply::Continue)
        })
    }

    fn watch_process_of(&mut self, thread: i32) -> Option<i32> {
        let id =
            if self.processes.contains_key(&thread) { thread } else { process_of_thread(thread)? };
        if !self.processes.contains_key(&id) {
            let pidfd = pidfd_open(Pid::from_raw(id)?, PidfdFlags::empty()).ok()?;
            let process = Arc::new(Process::inspect(id, self.tree, now()));
            let mut log = lock(&self.state.log);
            if log.processes.len() < MAX_ENTRIES {
                log.processes.push(process.clone());
            }
            self.processes.insert(
                id,
                WatchedProcess { process, pidfd, shares_our_network: shares_our_network(id) },
            );
        }
        Some(id)
    }

    /// `None` unless the call is on a TCP socket.
    fn borrow_socket(
        &self,
        caller: &WatchedProcess,
        notification: &Notification,
    ) -> io::Result<Option<OwnedFd>> {
        let socket = pidfd_getfd(&caller.pidfd, notification.descriptor, PidfdGetfdFlags::empty())?;
        let is_tcp =
            matches!(sockopt::socket_protocol(&socket)?, Some(ipproto::TCP | ipproto::MPTCP));
        Ok((is_tcp && self.listener.is_waiting(notification)).then_some(socket))
    }

    /// We make the call ourselves, because a socket may get its port only then.
    fn listen(
        &self,
        caller: &WatchedProcess,
        notification: &Notification,
        backlog: i32,
    ) -> io::Result<Reply> {
        let Some(socket) = self.borrow_socket(caller, notification)? else {
            return Ok(Reply::Continue);
        };
        // The log is locked first, so that nobody can connect before the listener is on record.
        let mut log = lock(&self.state.log);
        let result = rustix::net::listen(&socket, backlog);
        if result.is_ok()
            && log.listeners.len() < MAX_ENTRIES
            && let Ok(address) = SocketAddr::try_from(getsockname(&socket)?)
        {
            caller.process.note_listening();
            log.listeners.push((canonical(address), caller.process.clone()));
        }
        Ok(Reply::Return(result))
    }

    fn connect(
        &self,
        caller: &WatchedProcess,
        notification: Notification,
        address: &[u8],
    ) -> io::Result<Option<Reply>> {
        let Some(dialled) = parse_address(address) else {
            self.note_unix_socket(address);
            return Ok(Some(Reply::Continue));
        };
        // Some programs call `connect` again to learn whether the first call has finished.
        let socket = self.borrow_socket(caller, &notification)?;
        let Some(socket) = socket.filter(|socket| getpeername(socket).is_err()) else {
            return Ok(Some(Reply::Continue));
        };
        let destination = lock(&self.state.gateways).destination_of(canonical(dialled));
        let Some(record) = self.route(&caller.process, destination) else {
            return Ok(Some(Reply::Continue));
        };

        if let Some(fault) = self.state.proxies.connect_fault(&record.proxy) {
            let (listener, is_ipv6) = (self.listener.clone(), dialled.is_ipv6());
            let faulted = FaultedConnect { socket, is_ipv6, record, fault };
            faulted.carry_out(&self.state, move |reply| listener.reply(&notification, reply))?;
            return Ok(None);
        }
        let upstream =
            Socket::new(Domain::for_address(destination), Type::STREAM.nonblocking(), None)?;
        match upstream.connect(&destination.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let pending = PendingConnect { socket, is_ipv6: dialled.is_ipv6(), upstream, record };
        if is_ready(&pending.upstream, PollFlags::OUT, Duration::ZERO) {
            return pending.finish(&self.state).map(Some);
        }
        let (listener, state) = (self.listener.clone(), self.state.clone());
        std::thread::Builder::new().name("dial".into()).spawn(move || {
            let has_ended = is_ready(&pending.upstream, PollFlags::OUT, DIAL_TIMEOUT);
            let reply = if has_ended { pending.finish(&state).ok() } else { None };
            listener.reply(&notification, reply.unwrap_or(Reply::Continue));
        })?;
        Ok(None)
    }

    /// Chooses the destination's proxy. If it is to have none, this notes why.
    fn route(&self, caller: &Arc<Process>, address: SocketAddr) -> Option<ConnectionRecord> {
        let is_on_this_machine = is_on_this_machine(address.ip());
        let (servers, is_new) = {
            let log = lock(&self.state.log);
            let living = log.servers_at(address).filter(|server| server.ended.get().is_none());
            let servers: Vec<_> = living.filter(|_| is_on_this_machine).cloned().collect();
            (servers, !log.untouched.contains_key(&address))
        };
        let of_command = servers.iter().find(|server| server.tree == ProcessTree::Command);
        let varying = of_command.filter(|_| self.ephemeral_ports.contains(&address.port()));
        let program_on_varying_port = varying.map(|server| server.program.as_str());
        let destination = Destination { address, is_on_this_machine, program_on_varying_port };

        let mut rules = lock(&self.state.rules);
        if is_new
            && rules.allows_a_name()
            && rules.proxy_for(&destination) == Err(Untouched::NotAllowed)
        {
            *rules = rules.with_fresh_addresses();
        }
        let mut log = lock(&self.state.log);
        let has_room =
            |proxy: &String| log.proxies.len() < MAX_DESTINATIONS || log.proxies.contains(proxy);
        let why = match rules.proxy_for(&destination) {
            Ok(proxy) if has_room(&proxy) => {
                return Some(ConnectionRecord {
                    proxy: proxy.into(),
                    destination: address,
                    caller: caller.clone(),
                    servers,
                    opened: now(),
                    protocol: None,
                    tls: TlsState::None,
                    server_name: None,
                    is_closed: false,
                });
            }
            Ok(_) => Untouched::TooManyDestinations,
            Err(why) => why,
        };
        if log.untouched.len() < MAX_DESTINATIONS || !is_new {
            log.untouched
                .entry(address)
                .or_insert((why, [].into()))
                .1
                .insert(caller.program.clone());
        }
        None
    }

    fn note_unix_socket(&self, address: &[u8]) {
        let Some((family, path)) = address.split_first_chunk() else { return };
        let path =
            String::from_utf8_lossy(path.split(|byte| *byte == 0).next().unwrap_or_default());
        let mut log = lock(&self.state.log);
        if i32::from(u16::from_ne_bytes(*family)) == libc::AF_UNIX
            && NOTABLE_UNIX_SOCKETS.iter().any(|word| path.contains(word))
            && log.unix_sockets.len() < MAX_DESTINATIONS
        {
            log.unix_sockets.insert(path.into());
        }
    }
}

impl PendingConnect {
    /// Call this once the dial has ended. An error means that the child's socket is still untouched.
    fn finish(self, state: &CaptureState) -> io::Result<Reply> {
        let Self { socket, is_ipv6, upstream, record } = self;
        let destination = record.destination;
        match sockopt::socket_error(&upstream)? {
            Ok(()) => {}
            Err(Errno::CONNREFUSED) => {
                let mut log = lock(&state.log);
                let server = log.servers_at(destination).last().cloned();
                if let Some(server) = server.filter(|_| log.refusals_after_exit.len() < MAX_ENTRIES)
                {
                    log.refusals_after_exit.push((now(), server));
                }
                return refuse(socket.as_fd(), is_ipv6, destination).map(Reply::Return);
            }
            Err(error) => return Err(error.into()),
        }
        let upstream = AcceptedSocket::adopt(TcpStream::from(upstream))?;
        let redirected = lock(&state.gateways).redirect(socket.as_fd(), is_ipv6, destination)?;
        if let Some(Ok(client)) = redirected.accepted.map(AcceptedSocket::adopt) {
            state.hand_over(record, client, upstream);
        }
        Ok(Reply::Return(redirected.result))
    }
}

impl Drop for Supervisor {
    /// The last process of the filter has gone.
    fn drop(&mut self) {
        for known in self.processes.values() {
            let _ = known.process.ended.set(now());
        }
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let port = u16::from_be_bytes(*port);
    match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => Some((Ipv4Addr::from(*rest.first_chunk::<4>()?), port).into()),
        libc::AF_INET6 => {
            let (ip, rest) = rest.get(4..)?.split_first_chunk::<16>()?;
            let scope = rest.first_chunk().map_or(0, |scope| u32::from_ne_bytes(*scope));
            Some(SocketAddrV6::new(Ipv6Addr::from(*ip), port, 0, scope).into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_only_if_it_is_whole() {
        let family = |family: i32| (family as u16).to_ne_bytes();
        let ipv4 = [&family(libc::AF_INET)[..], &[0x15, 0x38, 127, 0, 0, 1]].concat();
        let mapped = Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets();
        let ipv6 = [&family(libc::AF_INET6)[..], &[0x15, 0x38, 0, 0, 0, 0], &mapped].concat();
        for bytes in [ipv4, ipv6] {
            assert_eq!(parse_address(&bytes).map(canonical), "127.0.0.1:5432".parse().ok());
            assert!((0..bytes.len()).all(|length| parse_address(&bytes[..length]).is_none()));
        }
    }
}
