//! A TCP connection with a queue in each direction: opening it, and ending it.

mod pause;
mod read;
mod unsent;
mod write;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};
use std::time::Duration;

use pause::Pause;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown, SocketFlags, SocketType, sockopt};
use unsent::{MAX_UNSENT_BYTES, UnsentLimit};

use super::event::Operation;
use super::pipe::Pipe;
use super::source::Source;
use super::{now, sleep_until};
use crate::memory::buffer::Buffer;

/// Probes find a peer that vanished, without ending a connection that is merely quiet.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

/// Both queues are bounded by their user: fill only when more input is wanted, and flush before
/// writing more.
pub struct Socket {
    source: Source,
    input: Buffer,
    filled: u64,
    pause: Option<Box<Pause>>,
    /// Spliced bytes on their way out. They go before `output`.
    pipe: Option<Pipe>,
    output: Buffer,
    unsent_limit: UnsentLimit,
    sends_directly: bool,
    small_reads: u8,
    reads_this_turn: u8,
}

/// Options for every connection. Accepted ones inherit them from the listener.
pub(super) fn tune(fd: impl std::os::fd::AsFd) -> Result<(), Errno> {
    sockopt::set_tcp_nodelay(&fd, true)?;
    unsent::set_limit(&fd, MAX_UNSENT_BYTES);
    sockopt::set_socket_keepalive(&fd, true)?;
    sockopt::set_tcp_keepidle(&fd, KEEPALIVE_AFTER)
}

/// For states that raise no event.
async fn watch_for(timeout: Duration, holds: impl Fn() -> bool) {
    let (give_up, mut pause) = (now() + timeout, Duration::from_micros(250));
    while !holds() && now() < give_up {
        sleep_until(give_up.min(now() + pause)).await;
        pause *= 2;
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
        tune(&fd)?;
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

    /// A server may accept, speak and reset before we look. That is a connection, with bytes to read.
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

    /// Ready once the connection is reset or times out. For a peer that has closed its side,
    /// where reading would tell nothing more.
    pub fn poll_broken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.source.state().is_broken() {
            return Poll::Ready(());
        }
        self.source.wait::<()>(cx, Operation::WatchWrite).map(drop)
    }

    /// For a peer that closed its side first, after our own FIN: whether it acknowledged what was
    /// written. One that had really gone answers with a reset instead.
    pub async fn was_delivered(&self, timeout: Duration) -> bool {
        watch_for(timeout, || net::getpeername(&self.source).is_err()).await;
        sockopt::socket_error(&self.source) == Ok(Ok(()))
    }

    /// Waits for the kernel to send what it holds, which a reset would discard.
    pub async fn let_drain(&self, timeout: Duration) {
        // From here on, "writable" means that nothing is left unsent.
        unsent::set_limit(&self.source, 1);
        let is_drained = || {
            poll(&mut [PollFd::new(&self.source, PollFlags::OUT)], Some(&Default::default()))
                != Ok(0)
        };
        watch_for(timeout, is_drained).await;
    }

    /// Whether a write found the connection reset. The kernel reports that once, so a later read
    /// sees what looks like a clean end.
    pub fn was_reset(&self) -> bool {
        self.source.state().write_error.is_some_and(|errno| errno != Errno::PIPE)
    }
}
