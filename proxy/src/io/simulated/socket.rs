//! The real socket's interface on a simulated connection. It never splices.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::executor::wake_later;
use super::network::{AcceptedSocket, Endpoint, Interest};
use crate::memory::budget;
use crate::memory::buffer::Buffer;

const READ_BYTES: usize = 16 << 10;

pub struct Socket {
    endpoint: Endpoint,
    input: Buffer,
    filled: u64,
    output: Buffer,
    write_error: Option<ErrorKind>,
    is_blocked: bool,
    /// The last read stopped short, and what it left is not to be seen before the next turn.
    was_read_split: bool,
}

impl From<AcceptedSocket> for Socket {
    fn from(accepted: AcceptedSocket) -> Self {
        Self::new(accepted.0)
    }
}

impl Socket {
    fn new(endpoint: Endpoint) -> Self {
        let (input, output) = Default::default();
        Self {
            endpoint,
            input,
            filled: 0,
            output,
            write_error: None,
            is_blocked: false,
            was_read_split: false,
        }
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        Endpoint::connect(address).map(Self::new)
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        None
    }

    pub fn peer_address(&self) -> Option<SocketAddr> {
        None
    }

    pub fn input(&self) -> &[u8] {
        &self.input
    }

    pub fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }

    pub fn filled(&self) -> u64 {
        self.filled
    }

    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.endpoint.wake_on_event(cx, Interest::Read);
        if std::mem::take(&mut self.was_read_split) {
            wake_later(cx);
            return Poll::Pending;
        }
        let bytes = ready!(self.endpoint.try_read(budget::read_limit().unwrap_or(READ_BYTES)))?;
        self.was_read_split = self.endpoint.has_unread_bytes();
        self.input.extend(&bytes);
        self.filled += bytes.len() as u64;
        Poll::Ready(Ok(bytes.len()))
    }

    pub fn poll_splice(
        &mut self,
        _: &mut Context<'_>,
        _: &mut Self,
        _: u64,
    ) -> Poll<io::Result<Option<usize>>> {
        Poll::Ready(Ok(None))
    }

    pub fn expect_bulk(&mut self) {}

    pub fn send_directly(&mut self) {}

    pub fn has_unseen_events(&self) -> bool {
        self.endpoint.has_unread_bytes() || self.has_hung_up()
    }

    pub fn has_hung_up(&self) -> bool {
        self.endpoint.has_hung_up()
    }

    pub fn write(&mut self, bytes: &[u8]) {
        if self.write_error.is_none() {
            self.output.extend(bytes);
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_blocked = false;
        while self.write_error.is_none() && !self.output.is_empty() {
            match self.endpoint.try_write(&self.output) {
                Poll::Ready(Ok(count)) => self.output.consume(count),
                Poll::Ready(Err(error)) => {
                    self.write_error = Some(error.kind());
                    self.output.clear();
                }
                Poll::Pending => {
                    self.is_blocked = true;
                    self.endpoint.wake_on_event(cx, Interest::Read);
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(self.write_error.map_or(Ok(()), |kind| Err(kind.into())))
    }

    pub fn skip_wake_while_awaiting(&self, _: &Self) {}

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn queued_bytes(&self) -> usize {
        self.output.len()
    }

    pub fn flush_before_drop(&mut self) {
        if !self.output.is_empty() {
            let _ = self.endpoint.try_write(&self.output);
        }
    }

    pub fn shutdown(&mut self) {
        self.endpoint.shutdown();
    }

    pub fn reset(self) {
        self.reset_on_close();
    }

    pub fn reset_on_close(&self) {
        self.endpoint.reset_on_close();
    }

    pub fn poll_broken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.endpoint.wake_on_event(cx, Interest::Read);
        if self.endpoint.is_reset() || self.write_error.is_some() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    pub async fn was_delivered(&self, _: Duration) -> bool {
        !self.endpoint.is_reset()
    }

    /// Whatever is flushed has already reached the peer.
    pub async fn wait_until_sent(&self, _: Duration) {}

    pub fn was_reset(&self) -> bool {
        self.write_error == Some(ErrorKind::ConnectionReset)
    }
}
