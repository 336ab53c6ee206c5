//! A connection as the protocols see it, the same with or without TLS.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use super::tls::session::TlsSession;
use crate::io::Socket;
use crate::memory::budget;

/// Its methods mean what [`Socket`]'s do.
pub(crate) struct Transport {
    socket: Socket,
    tls: Option<Box<TlsSession>>,
}

impl Transport {
    pub fn plain(socket: Socket) -> Self {
        Self { socket, tls: None }
    }

    pub async fn start_tls(
        &mut self,
        session: Result<TlsSession, rustls::Error>,
    ) -> io::Result<()> {
        let session = self.tls.insert(Box::new(session.map_err(io::Error::other)?));
        poll_fn(|cx| session.poll_handshake(cx, &mut self.socket)).await
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// What ALPN settled on.
    pub fn agreed_protocol(&self) -> Option<&[u8]> {
        self.tls.as_ref()?.agreed_protocol()
    }

    pub fn peer_certificate(&self) -> Option<&[u8]> {
        self.tls.as_ref()?.peer_certificate()
    }

    #[inline]
    pub fn input(&self) -> &[u8] {
        self.tls.as_ref().map_or(self.socket.input(), |tls| &tls.input)
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        match &mut self.tls {
            Some(tls) => tls.input.consume(count),
            None => self.socket.consume(count),
        }
    }

    #[inline]
    pub fn filled(&self) -> u64 {
        self.tls.as_ref().map_or(self.socket.filled(), |tls| tls.filled)
    }

    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        match &mut self.tls {
            Some(tls) => tls.poll_fill(cx, &mut self.socket),
            None => self.socket.poll_fill(cx),
        }
    }

    pub fn send_directly(&mut self) {
        self.socket.send_directly();
    }

    pub fn expect_bulk(&mut self) {
        self.socket.expect_bulk();
    }

    #[inline]
    pub fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut Self,
        limit: u64,
    ) -> Poll<io::Result<Option<usize>>> {
        if self.is_tls() || to.is_tls() {
            Poll::Ready(Ok(None))
        } else {
            self.socket.poll_splice(cx, &mut to.socket, limit)
        }
    }

    #[inline]
    pub fn write(&mut self, bytes: &[u8]) {
        match &mut self.tls {
            Some(tls) => tls.write(bytes, &mut self.socket),
            None => self.socket.write(bytes),
        }
    }

    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.tls {
            Some(tls) => tls.poll_flush(cx, &mut self.socket),
            None => self.socket.poll_flush(cx),
        }
    }

    /// Ready while little is queued, so that small writes can gather.
    #[inline]
    pub fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        const GATHER_BYTES: usize = 32 << 10;
        if self.socket.queued_bytes() < budget::read_limit().unwrap_or(GATHER_BYTES) {
            Poll::Ready(Ok(()))
        } else {
            self.poll_flush(cx)
        }
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.socket.is_flushed() && self.tls.as_ref().is_none_or(|tls| tls.unsealed_bytes() == 0)
    }

    /// Sends what is queued, then close_notify and FIN. It may be polled again afterwards.
    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(tls) = &mut self.tls {
            tls.say_goodbye(&mut self.socket);
        }
        ready!(self.socket.poll_flush(cx))?;
        self.socket.shutdown();
        Poll::Ready(Ok(()))
    }

    /// `source` has ended. If TLS there did not vouch for that end, ours will not either.
    pub fn end_like(&mut self, source: &Self) {
        self.tls.iter_mut().for_each(|tls| tls.says_no_goodbye |= source.lacks_goodbye());
    }

    /// Whether this is TLS, and the peer has sent no close_notify.
    pub fn lacks_goodbye(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| !tls.closed_properly)
    }

    pub fn reset_on_close(&mut self) {
        self.tls.iter_mut().for_each(|tls| tls.says_no_goodbye = true);
        self.socket.reset_on_close();
    }

    pub fn was_reset(&self) -> bool {
        self.socket.was_reset()
    }

    pub fn poll_broken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.socket.poll_broken(cx)
    }

    /// Whether an idle connection has stayed open and silent, as far as the reactor has heard.
    /// With `ask_kernel`, news that the reactor has yet to see counts too.
    #[inline]
    pub fn is_quiet(&mut self, cx: &mut Context<'_>, ask_kernel: bool) -> bool {
        self.input().is_empty()
            && self.poll_fill(cx).is_pending()
            && !(ask_kernel && self.socket.has_news())
    }

    /// For the questions that only the kernel can answer, about bytes already flushed.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        if let Some(tls) = self.tls.as_mut().filter(|_| self.socket.is_flushed()) {
            tls.says_no_goodbye |= tls.unsealed_bytes() > 0;
            tls.say_goodbye(&mut self.socket);
            self.socket.send_last();
        }
    }
}
