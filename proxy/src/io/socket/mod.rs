//! A TCP connection with a queue in each direction. This file opens and closes it.

mod pause;
mod read;
mod unsent;
mod write;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};
use std::time::Duration;

use pause::SplicePause;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown, SocketFlags, SocketType, sockopt};
use unsent::{DEFAULT_UNSENT_BYTES, UnsentLimit};

use super::event::Operation;
use super::pipe::Pipe;
use super::source::Source;
use super::{now, sleep_until};
use crate::memory::buffer::Buffer;

/// Keepalive probes detect a peer that has vanished, without ending a connection that is merely
/// idle.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

/// The queues have no limit of their own. To bound them, fill only when more input is wanted, and
/// flush before writing more.
pub struct Socket {
    source: Source,
    input: Buffer,
    filled: u64,
    pause: Option<Box<SplicePause>>,
    /// Spliced bytes on their way out. They go before `output`.
    pipe: Option<Pipe>,
    output: Buffer,
    unsent_limit: UnsentLimit,
    sends_directly: bool,
    /// How many reads in a row were small.
    small_reads: u8,
    reads_this_turn: u8,
}

/// Sets the options of every connection. Accepted connections inherit them from the listener.
pub(super) fn set_tcp_options(fd: impl std::os::fd::AsFd) -> Result<(), Errno> {
    sockopt::set_tcp_nodelay(&fd, true)?;
    unsent::set_limit(&fd, DEFAULT_UNSENT_BYTES);
    sockopt::set_socket_keepalive(&fd, true)?;
    sockopt::set_tcp_keepidle(&fd, KEEPALIVE_AFTER)
}

/// Waits for a condition that raises no event, by checking it at growing intervals.
async fn wait_for_condition(timeout: Duration, is_met: impl Fn() -> bool) {
    let deadline = now() + timeout;
    let mut interval = Duration::from_micros(250);
    while !is_met() && now() < deadline {
        sleep_until(deadline.min(now() + interval)).await;
        interval *= 2;
    }
}

impl Socket {
    pub(super) fn new(fd: OwnedFd) -> Self {
        Self {
            source: Source::new(fd),
            input: Buffer::default(),
            filled: 0,
            pause: None,
            pipe: None,
            output: Buffer::default(),
            unsent_limit: UnsentLimit::default(),
            sends_directly: false,
            small_reads: 0,
            reads_this_turn: 0,
        }
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let family =
            if address.is_ipv4() { net::AddressFamily::INET } else { net::AddressFamily::INET6 };
        let fd = net::socket_with(
            family,
            SocketType::STREAM,
            SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
            None,
        )?;
        set_tcp_options(&fd)?;
        let socket = Self::new(fd);
        match net::connect(&socket.source, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {
                std::future::poll_fn(|cx| socket.poll_connected(cx)).await?
            }
            Err(errno) => return Err(errno.into()),
        }
        // Dialling a free local port can pick that same port to dial from, and reach itself.
        if SocketAddr::try_from(net::getsockname(&socket.source)?).ok() == Some(address) {
            socket.reset();
            return Err(Errno::CONNREFUSED.into());
        }
        Ok(socket)
    }

    /// A server may accept, send and reset before we check. That counts as connected, with bytes to
    /// read.
    fn poll_connected(&self, cx: &Context<'_>) -> Poll<Result<(), Errno>> {
        if net::getpeername(&self.source).is_ok() {
            return Poll::Ready(Ok(()));
        }
        match net::recv(&self.source, &mut [0; 1], RecvFlags::PEEK) {
            Err(Errno::AGAIN) => self.source.wait(cx, Operation::WatchWrite),
            Err(Errno::CONNRESET) => {
                self.source.state().ended = Some(Err(Errno::CONNRESET));
                Poll::Ready(Ok(()))
            }
            peeked => Poll::Ready(peeked.map(drop)),
        }
    }

    /// The address at which the peer reached us.
    pub fn local_address(&self) -> Option<SocketAddr> {
        SocketAddr::try_from(net::getsockname(&self.source).ok()?).ok()
    }

    pub fn peer_address(&self) -> Option<SocketAddr> {
        SocketAddr::try_from(net::getpeername(&self.source).ok()??).ok()
    }

    /// Sends FIN. Flush first.
    pub fn shutdown(&mut self) {
        // This fails only on a connection that is already gone, which the next call reports.
        let _ = net::shutdown(&self.source, Shutdown::Write);
    }

    /// Closes with RST.
    pub fn reset(self) {
        self.reset_on_close();
    }

    pub fn reset_on_close(&self) {
        let _ = sockopt::set_socket_linger(&self.source, Some(Duration::ZERO));
    }

    /// Ready once the connection is reset or times out. Use it after the peer has closed its side,
    /// when reading can tell nothing more.
    pub fn poll_broken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.source.state().is_broken() {
            return Poll::Ready(());
        }
        self.source.wait::<()>(cx, Operation::WatchWrite).map(drop)
    }

    /// Whether a peer that closed its side first has acknowledged what we wrote. A peer that is
    /// really gone sends a reset instead. Call this after sending our FIN.
    pub async fn was_delivered(&self, timeout: Duration) -> bool {
        wait_for_condition(timeout, || net::getpeername(&self.source).is_err()).await;
        sockopt::socket_error(&self.source) == Ok(Ok(()))
    }

    /// Waits for the kernel to send what it holds, which a reset would discard.
    pub async fn wait_until_sent(&self, timeout: Duration) {
        // From here on, "writable" means that nothing is left unsent.
        unsent::set_limit(&self.source, 1);
        let is_drained = || {
            poll(&mut [PollFd::new(&self.source, PollFlags::OUT)], Some(&Default::default()))
                != Ok(0)
        };
        wait_for_condition(timeout, is_drained).await;
    }

    /// Whether a write found the connection reset. The kernel reports that once, so a later read
    /// sees what looks like a clean end.
    pub fn was_reset(&self) -> bool {
        self.source.state().write_error.is_some_and(|errno| errno != Errno::PIPE)
    }
}
