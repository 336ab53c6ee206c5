//! A client's or an upstream's end of a simulated connection.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::io::simulated::executor::split_point;
use crate::io::simulated::network::{Endpoint, Interest, Listener};
use crate::io::wake_later;

pub struct Peer {
    pub endpoint: Rc<Endpoint>,
    /// Received, and not yet returned by a read.
    pub unread: Vec<u8>,
    /// The last write stopped short, so the receiver gets a turn before the next.
    was_write_split: bool,
}

/// How the other end ended the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Fin,
    Reset,
}

impl Peer {
    pub fn connect(address: SocketAddr) -> Self {
        Self::new(Rc::new(Endpoint::connect(address).unwrap()))
    }

    pub async fn accept(listener: &mut Listener) -> Self {
        let (accepted, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        Self::new(Rc::new(accepted.0))
    }

    /// A second handle, for a task that writes while this one reads.
    pub fn writer(&self) -> Self {
        Self::new(self.endpoint.clone())
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), End> {
        while !bytes.is_empty() {
            let written = poll_fn(|cx| self.poll_write_some(cx, bytes)).await;
            bytes = &bytes[written.map_err(|_| End::Reset)?..];
        }
        Ok(())
    }

    /// Adds at least one byte to `unread`.
    pub async fn fill(&mut self) -> Result<(), End> {
        match poll_fn(|cx| self.poll_read_some(cx, usize::MAX)).await {
            Ok(bytes) if bytes.is_empty() => Err(End::Fin),
            Ok(bytes) => {
                self.unread.extend_from_slice(&bytes);
                Ok(())
            }
            Err(_) => Err(End::Reset),
        }
    }

    pub async fn read_exact(&mut self, count: usize) -> Result<Vec<u8>, End> {
        while self.unread.len() < count {
            self.fill().await?;
        }
        let rest = self.unread.split_off(count);
        Ok(std::mem::replace(&mut self.unread, rest))
    }

    /// Reads up to and including `delimiter`.
    pub async fn read_until(&mut self, delimiter: &str) -> Result<String, End> {
        loop {
            if let Some(start) = memchr::memmem::find(&self.unread, delimiter.as_bytes()) {
                let bytes = self.read_exact(start + delimiter.len()).await?;
                return Ok(String::from_utf8(bytes).unwrap());
            }
            self.fill().await?;
        }
    }

    pub async fn read_to_end(&mut self) -> (Vec<u8>, End) {
        loop {
            if let Err(end) = self.fill().await {
                return (std::mem::take(&mut self.unread), end);
            }
        }
    }

    fn new(endpoint: Rc<Endpoint>) -> Self {
        Self { endpoint, unread: Vec::new(), was_write_split: false }
    }

    fn poll_read_some(&self, cx: &Context<'_>, limit: usize) -> Poll<io::Result<Vec<u8>>> {
        self.endpoint.wake_on_event(cx, Interest::Read);
        self.endpoint.try_read(limit)
    }

    fn poll_write_some(&mut self, cx: &Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if std::mem::take(&mut self.was_write_split) {
            wake_later(cx);
            return Poll::Pending;
        }
        self.endpoint.wake_on_event(cx, Interest::Write);
        let count = ready!(self.endpoint.try_write(&bytes[..split_point(bytes.len())]))?;
        self.was_write_split = count < bytes.len();
        Poll::Ready(Ok(count))
    }
}

impl AsyncRead for Peer {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_read_some(cx, buffer.remaining()).map_ok(|bytes| buffer.put_slice(&bytes))
    }
}

impl AsyncWrite for Peer {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_write_some(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.endpoint.shutdown();
        Poll::Ready(Ok(()))
    }
}
