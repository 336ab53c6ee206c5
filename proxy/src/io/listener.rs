//! Listening sockets, one for each shard on the same port.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};
use socket2::{Domain, Type};

use super::event::Operation;
use super::socket::Socket;
use super::source::Source;

const BACKLOG: i32 = 4096;
/// Binding is retried, because the kernel frees a dead process's io_uring, and so its ports, a
/// moment after the exit.
const BIND_ATTEMPTS: u32 = 10;
const BIND_RETRY_DELAY: Duration = Duration::from_millis(30);

/// A listening socket that belongs to no thread yet.
pub type BoundListener = TcpListener;

/// Binds `count` listeners that share one port. Fails if anything else listens there.
pub fn bind(address: SocketAddr, count: usize) -> io::Result<Vec<TcpListener>> {
    // The first listener binds without SO_REUSEPORT, so that we never share a port with another
    // process unnoticed.
    let mut first = listen(address, false);
    for _ in 1..BIND_ATTEMPTS {
        if first.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
            std::thread::sleep(BIND_RETRY_DELAY);
            first = listen(address, false);
        }
    }
    let first = first?;
    let address = first.local_addr()?;
    net::sockopt::set_socket_reuseport(&first, count > 1)?;
    let mut listeners = vec![first];
    for _ in 1..count {
        listeners.push(listen(address, true)?);
    }
    Ok(listeners)
}

/// Binds one listener, and does not wait for a port that is taken.
pub fn bind_once(address: SocketAddr) -> io::Result<TcpListener> {
    listen(address, false)
}

fn listen(address: SocketAddr, reuses_port: bool) -> io::Result<TcpListener> {
    let socket = bound_socket(address, reuses_port)?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn bound_socket(address: SocketAddr, reuses_port: bool) -> io::Result<socket2::Socket> {
    let socket =
        socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(reuses_port)?;
    super::socket::set_tcp_options(&socket)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// A socket that is bound and does not listen. The kernel refuses clients, and the port stays ours.
pub(super) struct ReservedPort {
    socket: socket2::Socket,
    /// Other shards listen on it too.
    is_shared: bool,
}

impl ReservedPort {
    pub fn listen(&self) -> io::Result<Listener> {
        let socket = self.socket.try_clone()?;
        socket.set_reuse_address(true)?;
        socket.listen(BACKLOG)?;
        socket.set_reuse_port(self.is_shared)?;
        Ok(Listener::new(socket.into()))
    }
}

pub struct Listener(Source);

/// A connection that belongs to no thread yet.
pub struct AcceptedSocket(OwnedFd);

impl AcceptedSocket {
    /// Takes over a connection that was made elsewhere.
    pub fn adopt(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        super::socket::set_tcp_options(&stream)?;
        Ok(Self(stream.into()))
    }
}

impl From<AcceptedSocket> for Socket {
    fn from(accepted: AcceptedSocket) -> Self {
        Self::new(accepted.0)
    }
}

impl Listener {
    /// Takes a listener from [`bind`] onto this thread.
    pub fn new(listener: TcpListener) -> Self {
        Self(Source::new(listener.into()))
    }

    /// Keeps the port for after this listener is dropped.
    pub(super) fn reserve_port(&self) -> io::Result<ReservedPort> {
        let address = SocketAddr::try_from(net::getsockname(&self.0)?)?;
        let is_shared = net::sockopt::socket_reuseport(&self.0)?;
        net::sockopt::set_socket_reuseport(&self.0, true)?;
        let socket = bound_socket(address, true);
        net::sockopt::set_socket_reuseport(&self.0, is_shared)?;
        let socket = socket?;
        // With SO_REUSEADDR on both, another program could bind the port while nobody listens.
        socket.set_reuse_address(false)?;
        Ok(ReservedPort { socket, is_shared })
    }

    /// After an error, such as a lack of descriptors, wait a while before calling this again.
    pub fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<(AcceptedSocket, SocketAddr)>> {
        while self.0.state().readable {
            match net::acceptfrom_with(&self.0, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC) {
                Ok((fd, peer)) => {
                    // `accept` builds a socket before it finds the backlog empty, so a poll is
                    // cheaper.
                    let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
                    self.0.state().readable =
                        poll(&mut watched, Some(&Default::default())) != Ok(0);
                    if let Some(peer) = peer.and_then(|peer| SocketAddr::try_from(peer).ok()) {
                        return Poll::Ready(Ok((AcceptedSocket(fd), peer)));
                    }
                }
                Err(Errno::AGAIN) => self.0.state().readable = false,
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(errno) => return Poll::Ready(Err(errno.into())),
            }
        }
        self.0.wait(cx, Operation::WatchRead).map_err(Into::into)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Shutting down frees the port at once. A close alone would wait for io_uring to release
        // the socket.
        let _ = net::shutdown(&self.0, net::Shutdown::Read);
    }
}
