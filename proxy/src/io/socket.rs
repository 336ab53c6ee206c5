//! A TCP connection with a queue in each direction.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt};

use super::pipe::Pipe;
use super::reactor::{self, Operation};
use super::source::Source;
use super::{Buffer, now, sleep_until};

/// The least room offered to a direct read. One that fills it marks the flow as bulk.
const READ_BYTES: usize = 16 << 10;
/// Writes this large skip the copy into the queue. Smaller ones go through the ring in batches.
const DIRECT_WRITE_BYTES: usize = 4 << 10;
/// After this many small reads in a row, a flow is no longer treated as bulk.
const SMALL_READS: u8 = 16;
/// After this many direct reads without a wait, other tasks get a turn.
const READS_PER_TURN: u8 = 4;
/// Probes find a peer that vanished, without ending a connection that is merely quiet.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

/// Both queues are bounded by their user: fill only when more input is wanted, and flush before
/// writing more.
pub struct Socket {
    source: Source,
    input: Buffer,
    filled: u64,
    /// Spliced bytes on their way out. They go before `output`.
    pipe: Option<Pipe>,
    output: Buffer,
    small_reads: u8,
    reads_this_turn: u8,
}

/// Options for every connection. Accepted ones inherit them from the listener.
pub(super) fn tune(fd: impl std::os::fd::AsFd) -> Result<(), Errno> {
    sockopt::set_tcp_nodelay(&fd, true)?;
    sockopt::set_socket_keepalive(&fd, true)?;
    sockopt::set_tcp_keepidle(&fd, KEEPALIVE_AFTER)
}

/// For states that raise no event.
async fn watch_for(patience: Duration, holds: impl Fn() -> bool) {
    let (give_up, mut pause) = (now() + patience, Duration::from_micros(250));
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
            pipe: None,
            output: Buffer::default(),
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
        // Asking again reports how the first attempt is doing.
        std::future::poll_fn(|cx| match net::connect(&socket.source, &address) {
            Ok(()) | Err(Errno::ISCONN) => Poll::Ready(Ok(())),
            Err(Errno::INPROGRESS | Errno::ALREADY | Errno::INTR) => {
                socket.source.wait(cx, Operation::WatchWrite)
            }
            Err(errno) => Poll::Ready(Err(errno)),
        })
        .await?;
        // Dialling a free local port can pick that same port to dial from, and reach itself.
        if SocketAddr::try_from(net::getsockname(&socket.source)?).ok() == Some(address) {
            socket.reset();
            return Err(Errno::CONNREFUSED.into());
        }
        Ok(socket)
    }

    /// Bytes received and not yet consumed.
    #[inline]
    pub fn input(&self) -> &[u8] {
        &self.input
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }

    /// How many bytes have ever been added to the input.
    #[inline]
    pub fn filled(&self) -> u64 {
        self.filled
    }

    /// Adds to the input and says how much: 0 once the peer has closed its side.
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut state = self.source.state();
        if !state.arrived.is_empty() {
            let count = state.arrived.len();
            self.input.append(&mut state.arrived);
            self.filled += count as u64;
            return Poll::Ready(Ok(count));
        }
        if let Some(ended) = state.ended {
            return Poll::Ready(ended.map(|()| 0).map_err(Into::into));
        }
        let by_ring = state.is_running(Operation::Receive)
            || (!state.bulky && reactor::with(|reactor| reactor.can_receive()));
        drop(state);
        if by_ring {
            self.source.wait(cx, Operation::Receive).map_err(Into::into)
        } else {
            self.poll_read(cx)
        }
    }

    /// Says that much is about to arrive, so that splicing can start without waiting for proof.
    pub fn expect_bulk(&mut self) {
        self.small_reads = 0;
        self.source.state().bulky = true;
        self.source.stop(Operation::Receive);
    }

    /// As `poll_fill`, but bulk goes straight into `to`'s output, at most `limit` bytes of it.
    /// Returns how many went that way, or `None` if `poll_fill` should be used this time.
    #[inline]
    pub fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut Self,
        limit: u64,
    ) -> Poll<io::Result<Option<usize>>> {
        let state = self.source.state();
        let in_the_way = !state.arrived.is_empty()
            || state.ended.is_some()
            || state.is_running(Operation::Receive);
        if !state.bulky || in_the_way || !self.input.is_empty() || !to.is_flushed() {
            return Poll::Ready(Ok(None));
        }
        let irregular = state.irregular;
        drop(state);
        ready!(self.poll_turn(cx))?;
        let Some(mut pipe) = Pipe::borrow() else { return Poll::Ready(Ok(None)) };
        match pipe.fill(&self.source, limit) {
            // Splicing stops at urgent data and can mistake it for the end. A plain read does not.
            Ok(0) => Poll::Ready(Ok(None)),
            Err(Errno::AGAIN) if irregular => Poll::Ready(Ok(None)),
            Ok(count) => {
                to.pipe = Some(pipe);
                self.note_read(count);
                Poll::Ready(Ok(Some(count)))
            }
            Err(errno) => self.read_failed(cx, errno),
        }
    }

    /// Queues bytes. Errors surface in `poll_flush`.
    #[inline]
    pub fn write(&mut self, mut bytes: &[u8]) {
        let mut state = self.source.state();
        if state.write_error.is_some() {
            return;
        }
        if bytes.len() >= DIRECT_WRITE_BYTES
            && self.pipe.is_none()
            && state.writable
            && !state.owes_bytes()
        {
            let slices = [IoSlice::new(&self.output), IoSlice::new(bytes)];
            match net::sendmsg(&self.source, &slices, &mut Default::default(), SendFlags::NOSIGNAL)
            {
                Ok(sent) => {
                    let queued = self.output.len().min(sent);
                    self.output.consume(queued);
                    bytes = &bytes[sent - queued..];
                }
                Err(errno) => state.write_failed(errno),
            }
        }
        self.output.extend(bytes);
    }

    /// Ready once the kernel has everything that was written or spliced.
    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut state = self.source.state();
            if state.sending {
                state.wake_on_event(cx);
                return Poll::Pending;
            }
            if !state.unsent.is_empty() {
                state.unsent.append(&mut self.output);
                self.output.append(&mut state.unsent);
            }
            if let Some(errno) = state.write_error {
                self.output.clear();
                self.pipe = None;
                return Poll::Ready(Err(errno.into()));
            }
            if self.output.is_empty() && self.pipe.is_none() {
                return Poll::Ready(Ok(()));
            }
            let is_writable = state.writable;
            drop(state);
            if !is_writable {
                return self.source.wait(cx, Operation::WatchWrite).map_err(Into::into);
            }
            let sent = match &mut self.pipe {
                Some(pipe) => pipe.drain(&self.source),
                None if self.output.len() < DIRECT_WRITE_BYTES
                    && self.source.send(&mut self.output) =>
                {
                    Ok(())
                }
                None => net::send(&self.source, &self.output, SendFlags::NOSIGNAL)
                    .map(|sent| self.output.consume(sent)),
            };
            self.pipe.take_if(|pipe| pipe.is_empty());
            if let Err(errno) = sent {
                self.source.state().write_failed(errno);
            }
        }
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.output.is_empty() && self.pipe.is_none() && !self.source.state().owes_bytes()
    }

    /// Whether the peer has stopped taking bytes.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.source.state().writable
    }

    /// Written bytes that the kernel does not have yet, not counting those the ring is sending.
    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.output.len()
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

    /// Whether bytes, a FIN or a reset have come that the reactor has yet to see.
    #[inline]
    pub fn has_news(&self) -> bool {
        net::recv(&self.source, &mut [0; 1], RecvFlags::PEEK) != Err(Errno::AGAIN)
    }

    /// For a peer that closed its side first, after our own FIN: whether it acknowledged what was
    /// written. One that had really gone answers with a reset instead.
    pub async fn was_delivered(&self, patience: Duration) -> bool {
        watch_for(patience, || net::getpeername(&self.source).is_err()).await;
        sockopt::socket_error(&self.source) == Ok(Ok(()))
    }

    /// Waits for the kernel to send what it holds, which a reset would discard.
    pub async fn let_drain(&self, patience: Duration) {
        // From here on, "writable" means that nothing is left unsent.
        let _ = socket2::SockRef::from(&self.source).set_tcp_notsent_lowat(1);
        let is_drained = || {
            poll(&mut [PollFd::new(&self.source, PollFlags::OUT)], Some(&Default::default()))
                != Ok(0)
        };
        watch_for(patience, is_drained).await;
    }

    /// Tries once to send what is queued, for a socket about to be dropped.
    pub fn send_last(&mut self) {
        if !self.output.is_empty() {
            let _ = net::send(&self.source, &self.output, SendFlags::NOSIGNAL);
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(cx))?;
        let block = self.input.with_room(READ_BYTES);
        let room = block.capacity() - block.len();
        let received = net::recv(&self.source, spare_capacity(block), RecvFlags::empty());
        // An empty buffer gives its block back.
        self.input.consume(0);
        match received {
            Ok((count, _)) => {
                let mut state = self.source.state();
                state.readable = count == room || state.irregular;
                state.bulky |= count == room;
                state.ended = (count == 0).then_some(Ok(()));
                drop(state);
                self.filled += count as u64;
                self.note_read(count);
                Poll::Ready(Ok(count))
            }
            Err(errno) => self.read_failed(cx, errno),
        }
    }

    /// Ready when a direct read may find something and this socket has not had its share.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Errno>> {
        if !self.source.state().readable {
            self.reads_this_turn = 0;
            return self.source.wait(cx, Operation::WatchRead);
        }
        if self.reads_this_turn == READS_PER_TURN {
            self.reads_this_turn = 0;
            reactor::with(|reactor| reactor.defer(cx.waker()));
            return Poll::Pending;
        }
        self.reads_this_turn += 1;
        Poll::Ready(Ok(()))
    }

    fn note_read(&mut self, count: usize) {
        self.small_reads = if count < READ_BYTES { self.small_reads + 1 } else { 0 };
        if self.small_reads == SMALL_READS {
            self.small_reads = 0;
            self.source.state().bulky = false;
            if reactor::with(|reactor| reactor.can_receive()) {
                self.source.stop(Operation::WatchRead);
            }
        }
    }

    fn read_failed<T>(&mut self, cx: &mut Context<'_>, errno: Errno) -> Poll<io::Result<T>> {
        if errno != Errno::AGAIN {
            self.source.state().ended = Some(Err(errno));
            return Poll::Ready(Err(errno.into()));
        }
        self.reads_this_turn = 0;
        self.source.state().readable = false;
        self.source.wait(cx, Operation::WatchRead).map_err(Into::into)
    }

    /// Whether a write found the connection reset. The kernel reports that once, so a later read
    /// sees what looks like a clean end.
    pub fn was_reset(&self) -> bool {
        self.source.state().write_error.is_some_and(|errno| errno != Errno::PIPE)
    }
}
