//! Connects a child's socket to Brownout in place of its destination.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

/// The child waits in `connect` while we dial. After this long it is left to dial by itself, so
/// that its own timeout can fire.
pub(crate) const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// When there are this many gateways, they are all closed and made again as needed.
const MAX_GATEWAYS: usize = 256;
/// A connection on loopback is there at once, unless a firewall drops it.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(1);

/// A loopback listener for each destination. A child that asks for its peer's address and dials
/// that, as some do to cancel a query, is thereby led to the right destination.
#[derive(Default)]
pub(crate) struct Gateways {
    listeners: HashMap<SocketAddr, (TcpListener, SocketAddr)>,
}

pub(crate) struct Redirected {
    /// What the child's `connect` returns.
    pub result: Result<(), Errno>,
    /// Our end of the child's connection.
    pub accepted: Option<TcpStream>,
}

impl Gateways {
    /// The destination that `address` stands for, which is itself unless it is a gateway.
    pub fn destination_of(&self, address: SocketAddr) -> SocketAddr {
        let found = self.listeners.iter().find(|(_, (_, gateway))| *gateway == address);
        found.map_or(address, |(destination, _)| *destination)
    }

    /// `is_ipv6` says which form of address the child's socket takes.
    pub fn redirect(
        &mut self,
        socket: BorrowedFd<'_>,
        is_ipv6: bool,
        destination: SocketAddr,
    ) -> io::Result<Redirected> {
        if !self.listeners.contains_key(&destination) {
            if self.listeners.len() == MAX_GATEWAYS {
                self.listeners.clear();
            }
            let listener = TcpListener::bind((loopback_for(destination), 0))?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            self.listeners.insert(destination, (listener, address));
        }
        let (listener, address) = &self.listeners[&destination];
        let result = rustix::net::connect(socket, &in_form(*address, is_ipv6));
        if !matches!(result, Ok(()) | Err(Errno::INPROGRESS)) {
            return Ok(Redirected { result, accepted: None });
        }
        let child_address = SocketAddr::try_from(rustix::net::getsockname(socket)?).map(canonical);
        while is_ready(listener, PollFlags::IN, ACCEPT_TIMEOUT) {
            // Any other connection is some other program's, and is dropped.
            if let Ok((accepted, peer)) = listener.accept()
                && Ok(canonical(peer)) == child_address
            {
                return Ok(Redirected { result, accepted: Some(accepted) });
            }
        }
        Ok(Redirected { result, accepted: None })
    }
}

/// Has the kernel refuse the child's connection. The real port is not used, since it may open at
/// any moment, and the connection would then escape capture.
pub(crate) fn refuse(
    socket: BorrowedFd<'_>,
    is_ipv6: bool,
    destination: SocketAddr,
) -> io::Result<Result<(), Errno>> {
    let closed_port = Socket::new(Domain::for_address(destination), Type::STREAM, None)?;
    closed_port.bind(&SocketAddr::new(loopback_for(destination), 0).into())?;
    let address = closed_port.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
    Ok(rustix::net::connect(socket, &in_form(address, is_ipv6)))
}

pub(crate) fn is_ready(descriptor: &impl AsFd, flags: PollFlags, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(descriptor, flags)], Some(&timeout)))
        == Ok(1)
}

/// Java dials IPv4 addresses in their IPv6 form.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

pub(crate) fn in_form(address: SocketAddr, is_ipv6: bool) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if is_ipv6 => SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()),
        _ => address,
    }
}

pub(crate) fn loopback_for(destination: SocketAddr) -> IpAddr {
    if destination.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}
