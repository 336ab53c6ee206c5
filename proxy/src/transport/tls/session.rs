//! One TLS connection: records on the socket, plain bytes here.

use std::io::{self, BufRead, Write};
use std::task::{Context, Poll, ready};

use crate::io::Socket;
use crate::memory::budget;
use crate::memory::budget::{MemoryCharge, Pressure};
use crate::memory::buffer::Buffer;
use crate::memory::reserve::{Reservation, Reserve};

/// Small writes are gathered up to this, so that a head and its body share a record.
const RECORD_BYTES: usize = 16 << 10;
/// About what rustls keeps for a connection whose records are small.
const SESSION_BYTES: usize = 8 << 10;
/// While the memory budget is full, a record needs the reserve to grow past this.
const USUAL_RECORD_BYTES: usize = 4 << 10;

pub(crate) struct TlsSession {
    connection: rustls::Connection,
    pub input: Buffer,
    pub filled: u64,
    unsealed: Buffer,
    /// The peer sent close_notify, rather than only closing its socket.
    pub closed_properly: bool,
    /// No close_notify is to be sent: it has been, or the stream must not look whole.
    pub says_no_goodbye: bool,
    error: Option<rustls::Error>,
    /// Bytes received since a record was last opened.
    partial_bytes: usize,
    charge: MemoryCharge,
    reservation: Reservation,
}

struct Records<'a>(&'a mut Socket);

impl TlsSession {
    pub(super) fn new(mut connection: rustls::Connection) -> Self {
        // Records go straight on to the socket, whose user bounds what is queued.
        connection.set_buffer_limit(None);
        let (input, unsealed) = Default::default();
        Self {
            connection,
            input,
            filled: 0,
            unsealed,
            closed_properly: false,
            says_no_goodbye: false,
            error: None,
            partial_bytes: 0,
            charge: MemoryCharge::new(SESSION_BYTES),
            reservation: Reservation::of(Reserve::Records),
        }
    }

    pub fn agreed_protocol(&self) -> Option<&[u8]> {
        self.connection.alpn_protocol()
    }

    pub fn peer_certificate(&self) -> Option<&[u8]> {
        Some(self.connection.peer_certificates()?.first()?)
    }

    pub fn poll_handshake(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<()>> {
        loop {
            // The flush comes first, so that the peer gets the alert that explains a failure.
            let opened = self.open_records(socket);
            ready!(self.poll_flush(cx, socket))?;
            opened?;
            if !self.connection.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if self.closed_properly || ready!(socket.poll_fill(cx))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// As [`Socket::poll_fill`]. A socket that closes without close_notify is an end too: framing
    /// says whether that cut anything, and `closed_properly` lets it be passed on as it came.
    #[inline]
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<usize>> {
        loop {
            let before = self.filled;
            let opened = self.open_records(socket);
            if self.filled > before {
                // rustls keeps the buffer that a large record took.
                let is_large = std::mem::take(&mut self.partial_bytes) > USUAL_RECORD_BYTES;
                self.charge.set(SESSION_BYTES + if is_large { RECORD_BYTES } else { 0 });
                return Poll::Ready(Ok((self.filled - before) as usize));
            }
            opened?;
            if self.closed_properly {
                return Poll::Ready(Ok(0));
            }
            if self.partial_bytes >= USUAL_RECORD_BYTES && budget::pressure() == Pressure::Full {
                ready!(self.reservation.poll_take(cx, 2 * RECORD_BYTES as u32));
            } else {
                self.reservation.give_back();
            }
            match ready!(socket.poll_fill(cx))? {
                0 => return Poll::Ready(Ok(0)),
                count => self.partial_bytes += count,
            }
        }
    }

    #[inline]
    pub fn write(&mut self, bytes: &[u8], socket: &mut Socket) {
        self.unsealed.extend(bytes);
        if self.unsealed.len() >= RECORD_BYTES {
            self.seal(socket);
        }
    }

    pub fn unsealed_bytes(&self) -> usize {
        self.unsealed.len()
    }

    #[inline]
    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<()>> {
        self.seal(socket);
        socket.poll_flush(cx)
    }

    /// Queues close_notify behind what was written.
    pub fn say_goodbye(&mut self, socket: &mut Socket) {
        self.seal(socket);
        if !std::mem::replace(&mut self.says_no_goodbye, true) {
            self.connection.send_close_notify();
            self.seal(socket);
        }
    }

    #[inline]
    fn seal(&mut self, socket: &mut Socket) {
        if !self.unsealed.is_empty() {
            // With no buffer limit this takes everything.
            let _ = self.connection.writer().write(&self.unsealed);
            self.unsealed.clear();
        }
        while self.connection.wants_write()
            && self.connection.write_tls(&mut Records(socket)).is_ok()
        {}
    }

    /// Decrypts all that the socket holds into `input`.
    #[inline]
    fn open_records(&mut self, socket: &mut Socket) -> io::Result<()> {
        while !socket.input().is_empty() && !self.closed_properly && self.error.is_none() {
            let taken = self.connection.read_tls(&mut socket.input())?;
            socket.consume(taken);
            match self.connection.process_new_packets() {
                Ok(state) => self.closed_properly = state.peer_has_closed() || taken == 0,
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
        self.error
            .clone()
            .map_or(Ok(()), |error| Err(io::Error::new(io::ErrorKind::InvalidData, error)))
    }
}

impl Write for Records<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
