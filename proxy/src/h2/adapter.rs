//! A transport behind the I/O traits that `h2` wants.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::gate::Gate;
use crate::io::wake_later;
use crate::transport::Transport;

/// After this much, the streams' tasks get to take what has been read.
const READ_BYTES_PER_TURN: usize = 128 << 10;

/// What `h2`, the task that drives it and its streams share.
pub(crate) struct Shared {
    pub transport: RefCell<Transport>,
    read_this_turn: Cell<usize>,
    /// `h2` tries to read again for each stream that it hands over.
    is_dry_this_turn: Cell<bool>,
    /// Rises whenever all that `h2` had to write has gone to the kernel.
    pub flushes: Cell<u64>,
    /// Until it is set, no stream has been reset by the caller, or has an interim answer from the upstream.
    pub is_irregular: Cell<bool>,
    /// Reading has stopped at a frame for which the connection is to be ended.
    pub violation: Cell<Option<h2::Reason>>,
}

pub(crate) struct Adapter {
    shared: Rc<Shared>,
    gate: Gate,
}

impl Adapter {
    pub fn to_caller(shared: Rc<Shared>) -> Self {
        Self { shared, gate: Gate::new(true) }
    }

    pub fn to_upstream(shared: Rc<Shared>) -> Self {
        Self { shared, gate: Gate::new(false) }
    }
}

impl Shared {
    pub fn new(mut transport: Transport) -> Rc<Self> {
        transport.send_directly();
        Rc::new(Self {
            transport: RefCell::new(transport),
            read_this_turn: Cell::new(0),
            is_dry_this_turn: Cell::new(false),
            flushes: Cell::new(0),
            is_irregular: Cell::new(false),
            violation: Cell::new(None),
        })
    }

    /// Call this after each poll of the connection: all streams' frames leave in one write.
    #[inline]
    pub fn end_turn(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.read_this_turn.set(0);
        self.is_dry_this_turn.set(false);
        ready!(self.transport.borrow_mut().poll_flush(cx))?;
        self.flushes.set(self.flushes.get() + 1);
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Adapter {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.shared.is_dry_this_turn.get() {
            return Poll::Pending;
        }
        if self.shared.read_this_turn.get() >= READ_BYTES_PER_TURN {
            wake_later(cx);
            return Poll::Pending;
        }
        let Self { shared, gate } = self.get_mut();
        let mut transport = shared.transport.borrow_mut();
        let count = loop {
            let (input, room) = (transport.input(), buffer.remaining());
            match gate.admit(input, room) {
                Ok(0) if room > 0 => match transport.poll_fill(cx)? {
                    Poll::Ready(0) => break 0,
                    Poll::Ready(_) => {}
                    Poll::Pending => {
                        shared.is_dry_this_turn.set(true);
                        return Poll::Pending;
                    }
                },
                Ok(count) => break count,
                Err(reason) => {
                    shared.violation.set(Some(reason));
                    return Poll::Pending;
                }
            }
        };
        shared.is_irregular.set(gate.has_seen_irregular);
        buffer.put_slice(&transport.input()[..count]);
        transport.consume(count);
        shared.read_this_turn.update(|read| read + count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Adapter {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut transport = self.shared.transport.borrow_mut();
        ready!(transport.poll_room(cx))?;
        transport.write(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    /// `h2` flushes after every large frame. [`Shared::end_turn`] does it once instead.
    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shared.transport.borrow_mut().poll_shutdown(cx)
    }
}
