//! A connection as the protocols see it, the same with or without TLS.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::task::{Context, Poll, ready};

use rustls::pki_types::CertificateDer;

use super::tls::session::TlsSession;
use crate::codec::proxy_protocol::{ConnectionAddresses, ParsedHeader, parse_header};
use crate::io::Socket;
use crate::memory::budget;

/// A socket with optional TLS. Methods without comments mean the same as those of [`Socket`].
pub(crate) struct Transport {
    socket: Socket,
    tls: Option<Box<TlsSession>>,
    /// What the peer's PROXY header said.
    proxied: Option<Box<ConnectionAddresses>>,
}

impl Transport {
    pub fn plain(socket: Socket) -> Self {
        Self { socket, tls: None, proxied: None }
    }

    /// Reads the PROXY header that starts the connection. Returns false if something else does.
    pub async fn read_proxy_header(&mut self) -> bool {
        loop {
            match parse_header(self.input()) {
                ParsedHeader::Whole { addresses, length } => {
                    self.proxied = addresses.map(Box::new);
                    self.consume(length);
                    return true;
                }
                ParsedHeader::Incomplete
                    if matches!(poll_fn(|cx| self.poll_fill(cx)).await, Ok(1..)) => {}
                ParsedHeader::Incomplete | ParsedHeader::Invalid => return false,
            }
        }
    }

    /// The ends of a client's connection. Without a PROXY header, this makes system calls.
    pub fn addresses(&self) -> Option<ConnectionAddresses> {
        let canonical =
            |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        self.proxied.as_deref().copied().or_else(|| {
            let (source, destination) =
                self.socket.peer_address().zip(self.socket.local_address())?;
            Some(ConnectionAddresses {
                source: canonical(source),
                destination: canonical(destination),
            })
        })
    }

    pub fn client_ip(&self) -> Option<IpAddr> {
        self.addresses().map(|ends| ends.source.ip())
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

    /// The protocol that ALPN selected.
    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.tls.as_ref()?.alpn_protocol()
    }

    pub fn peer_certificate(&self) -> Option<&[u8]> {
        self.tls.as_ref()?.peer_certificate()
    }

    /// The peer's certificate, and then its intermediates. It is empty without TLS.
    pub fn peer_chain(&self) -> &[CertificateDer<'static>] {
        self.tls.as_ref().map_or(&[], |tls| tls.peer_chain())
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

    /// Sends a few last bytes without waiting, for a connection that is about to be dropped.
    pub fn write_last(&mut self, bytes: &[u8]) {
        self.send_directly();
        self.write(bytes);
        let _ = self.poll_flush(&mut Context::from_waker(std::task::Waker::noop()));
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
        self.socket.is_flushed() && self.tls.as_ref().is_none_or(|tls| tls.unencrypted_bytes() == 0)
    }

    /// Sends what is queued, then close_notify and FIN. It may be polled again afterwards.
    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify(&mut self.socket);
        }
        ready!(self.socket.poll_flush(cx))?;
        self.socket.shutdown();
        Poll::Ready(Ok(()))
    }

    /// Call this when `source` has ended. If its TLS ended without close_notify, we send none
    /// either.
    pub fn mirror_tls_close(&mut self, source: &Self) {
        if let Some(tls) = &mut self.tls {
            tls.omits_close_notify |= source.lacks_close_notify();
        }
    }

    /// Whether this is TLS, and the peer has sent no close_notify.
    pub fn lacks_close_notify(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| !tls.has_received_close_notify)
    }

    pub fn reset_on_close(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.omits_close_notify = true;
        }
        self.socket.reset_on_close();
    }

    pub fn was_reset(&self) -> bool {
        self.socket.was_reset()
    }

    pub fn poll_broken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.socket.poll_broken(cx)
    }

    /// Whether an idle connection is still open and has received nothing, as far as the reactor
    /// knows. With `ask_kernel`, a system call also checks for events that the reactor has not seen
    /// yet.
    #[inline]
    pub fn is_open_and_idle(&mut self, cx: &mut Context<'_>, ask_kernel: bool) -> bool {
        self.input().is_empty()
            && self.poll_fill(cx).is_pending()
            && !(ask_kernel && self.socket.has_unseen_events())
    }

    /// The socket below any TLS, for asking the kernel about the connection's state.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls
            && self.socket.is_flushed()
        {
            tls.omits_close_notify |= tls.unencrypted_bytes() > 0;
            tls.send_close_notify(&mut self.socket);
            self.socket.flush_before_drop();
        }
    }
}
