//! One TLS session, which encrypts what is written to a socket and decrypts what is read from it.

use std::io::{self, BufRead, Write};
use std::task::{Context, Poll, ready};

use rustls::pki_types::CertificateDer;

use crate::io::Socket;
use crate::memory::budget;
use crate::memory::budget::{MemoryCharge, Pressure};
use crate::memory::buffer::Buffer;
use crate::memory::reserve::{Reservation, Reserve};

/// Small writes are gathered up to this, so that a head and its body share a record.
const RECORD_BYTES: usize = 16 << 10;
/// About what rustls keeps for a connection whose records are small.
const SESSION_BYTES: usize = 8 << 10;
/// While the memory budget is full, a record needs a reservation to grow past this.
const UNRESERVED_RECORD_BYTES: usize = 4 << 10;

pub(crate) struct TlsSession {
    connection: rustls::Connection,
    pub input: Buffer,
    pub filled: u64,
    unencrypted: Buffer,
    /// The peer sent close_notify, rather than only closing its socket.
    pub has_received_close_notify: bool,
    /// No close_notify is to be sent, because one already was, or because the stream must look
    /// truncated.
    pub omits_close_notify: bool,
    error: Option<rustls::Error>,
    /// How many bytes have arrived since a record was last decrypted.
    partial_bytes: usize,
    charge: MemoryCharge,
    reservation: Reservation,
}

/// Lets rustls write its records to a socket's queue.
struct RecordWriter<'a>(&'a mut Socket);

impl TlsSession {
    pub(super) fn new(mut connection: rustls::Connection) -> Self {
        // Records go straight to the socket, whose owner bounds what is queued.
        connection.set_buffer_limit(None);
        let (input, unencrypted) = Default::default();
        Self {
            connection,
            input,
            filled: 0,
            unencrypted,
            has_received_close_notify: false,
            omits_close_notify: false,
            error: None,
            partial_bytes: 0,
            charge: MemoryCharge::new(SESSION_BYTES),
            reservation: Reservation::of(Reserve::TlsRecords),
        }
    }

    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.connection.alpn_protocol()
    }

    pub fn peer_certificate(&self) -> Option<&[u8]> {
        Some(self.connection.peer_certificates()?.first()?)
    }

    pub fn peer_chain(&self) -> &[CertificateDer<'static>] {
        self.connection.peer_certificates().unwrap_or_default()
    }

    pub fn poll_handshake(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<()>> {
        loop {
            // The flush comes first, so that the peer gets the alert that explains a failure.
            let decrypted = self.decrypt_records(socket);
            ready!(self.poll_flush(cx, socket))?;
            decrypted?;
            if !self.connection.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if self.has_received_close_notify || ready!(socket.poll_fill(cx))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// Like [`Socket::poll_fill`]. A close without close_notify also counts as the end. The
    /// protocol's framing shows whether anything was lost, and `has_received_close_notify` lets a
    /// relay close the other side in the same way.
    #[inline]
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<usize>> {
        loop {
            let before = self.filled;
            let decrypted = self.decrypt_records(socket);
            if self.filled > before {
                // rustls keeps the buffer that a large record took.
                let is_large = std::mem::take(&mut self.partial_bytes) > UNRESERVED_RECORD_BYTES;
                self.charge.set(SESSION_BYTES + if is_large { RECORD_BYTES } else { 0 });
                return Poll::Ready(Ok((self.filled - before) as usize));
            }
            decrypted?;
            if self.has_received_close_notify {
                return Poll::Ready(Ok(0));
            }
            if self.partial_bytes >= UNRESERVED_RECORD_BYTES && budget::pressure() == Pressure::Full
            {
                ready!(self.reservation.poll_take(cx, 2 * RECORD_BYTES as u32));
            } else {
                self.reservation.release();
            }
            match ready!(socket.poll_fill(cx))? {
                0 => return Poll::Ready(Ok(0)),
                count => self.partial_bytes += count,
            }
        }
    }

    #[inline]
    pub fn write(&mut self, bytes: &[u8], socket: &mut Socket) {
        self.unencrypted.extend(bytes);
        if self.unencrypted.len() >= RECORD_BYTES {
            self.encrypt_pending(socket);
        }
    }

    pub fn unencrypted_bytes(&self) -> usize {
        self.unencrypted.len()
    }

    #[inline]
    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<()>> {
        self.encrypt_pending(socket);
        socket.poll_flush(cx)
    }

    /// Queues close_notify behind what was written.
    pub fn send_close_notify(&mut self, socket: &mut Socket) {
        self.encrypt_pending(socket);
        if !std::mem::replace(&mut self.omits_close_notify, true) {
            self.connection.send_close_notify();
            self.encrypt_pending(socket);
        }
    }

    #[inline]
    fn encrypt_pending(&mut self, socket: &mut Socket) {
        if !self.unencrypted.is_empty() {
            // With no buffer limit this takes everything.
            let _ = self.connection.writer().write(&self.unencrypted);
            self.unencrypted.clear();
        }
        while self.connection.wants_write()
            && self.connection.write_tls(&mut RecordWriter(socket)).is_ok()
        {}
    }

    /// Decrypts all that the socket holds into `input`.
    #[inline]
    fn decrypt_records(&mut self, socket: &mut Socket) -> io::Result<()> {
        while !socket.input().is_empty() && !self.has_received_close_notify && self.error.is_none()
        {
            let taken = self.connection.read_tls(&mut socket.input())?;
            socket.consume(taken);
            match self.connection.process_new_packets() {
                Ok(state) => self.has_received_close_notify = state.peer_has_closed() || taken == 0,
                Err(error) => self.error = Some(error),
            }
            let mut reader = self.connection.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                let count = plain.len();
                self.input.extend(plain);
                self.filled += count as u64;
                reader.consume(count);
            }
        }
        match &self.error {
            Some(error) => Err(io::Error::new(io::ErrorKind::InvalidData, error.clone())),
            None => Ok(()),
        }
    }
}

impl Write for RecordWriter<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
