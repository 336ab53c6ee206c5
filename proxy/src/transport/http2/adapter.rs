//! A transport behind the I/O traits that `h2` wants.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::{Http2Connection, MIN_HEADROOM, PAUSE_BYTES};
use crate::codec::http2::splitter::DataFrameSplitter;
use crate::codec::http2::validator::FrameValidator;
use crate::io::wake_later;
use crate::memory::budget;
use crate::memory::budget::Pressure;
use crate::memory::reserve::{Reservation, Reserve};

/// After this much, the streams' tasks get to take what has been read.
const READ_BYTES_PER_TURN: usize = 128 << 10;
pub(crate) struct IoAdapter {
    shared: Rc<Http2Connection>,
    validator: FrameValidator,
    splitter: DataFrameSplitter,
    /// Held for a first window that was read while the memory budget was full.
    reservation: Reservation,
}

impl IoAdapter {
    pub fn to_client(shared: Rc<Http2Connection>) -> Self {
        Self::new(shared, FrameValidator::new(true))
    }

    pub fn to_upstream(shared: Rc<Http2Connection>) -> Self {
        Self::new(shared, FrameValidator::new(false))
    }

    fn new(shared: Rc<Http2Connection>, validator: FrameValidator) -> Self {
        let reservation = Reservation::of(Reserve::FirstWindows);
        Self { shared, validator, splitter: DataFrameSplitter::default(), reservation }
    }

    /// Whether the client could still send a large window's worth into a full budget.
    #[inline]
    fn may_overrun(&self) -> bool {
        budget::pressure() == Pressure::Full
            && self.validator.is_from_client
            && self.shared.received_counts.has_wide_streams.get()
    }

    /// How much may be read in this turn. Pending while a client's first window has to wait.
    #[inline]
    fn poll_turn_bytes(&mut self, cx: &Context<'_>) -> Poll<usize> {
        let shared = &*self.shared;
        if shared.received_counts.unread.get() < PAUSE_BYTES {
            self.reservation.give_back();
        }
        if !self.may_overrun() {
            return Poll::Ready(READ_BYTES_PER_TURN);
        }
        // A client that has left is read to its end, since that is what frees its streams.
        if shared.must_pause()
            && self.reservation.poll_take(cx, MIN_HEADROOM as u32).is_pending()
            && !shared.transport.borrow().socket().has_hung_up()
        {
            shared.is_paused.set(true);
            return Poll::Pending;
        }
        Poll::Ready(PAUSE_BYTES)
    }
}

impl AsyncRead for IoAdapter {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.shared.is_dry_this_turn.get() {
            return Poll::Pending;
        }
        let turn_bytes = ready!(self.poll_turn_bytes(cx));
        if self.shared.read_this_turn.get() >= turn_bytes {
            wake_later(cx);
            return Poll::Pending;
        }
        let splits = self.may_overrun() || self.splitter.is_busy();
        let Self { shared, validator, splitter, .. } = self.get_mut();
        let (mut transport, room) = (shared.transport.borrow_mut(), buffer.remaining());
        while buffer.remaining() == room && room > 0 {
            if splits && !splitter.output.is_empty() {
                let count = splitter.output.len().min(room);
                buffer.put_slice(&splitter.output[..count]);
                splitter.output.consume(count);
                break;
            }
            let input = transport.input();
            let taken = if splits {
                splitter.take(validator, input)
            } else {
                validator.admit(input, room).inspect(|count| buffer.put_slice(&input[..*count]))
            };
            match taken {
                Ok(0) => match transport.poll_fill(cx)? {
                    Poll::Ready(0) => break,
                    Poll::Ready(_) => {}
                    Poll::Pending => {
                        shared.is_dry_this_turn.set(true);
                        return Poll::Pending;
                    }
                },
                Ok(count) => transport.consume(count),
                Err(reason) => {
                    shared.violation.set(Some(reason));
                    return Poll::Pending;
                }
            }
        }
        shared.is_irregular.set(validator.has_seen_irregular);
        shared.received_counts.acknowledged.set(validator.acknowledged);
        shared.read_this_turn.update(|read| read + room - buffer.remaining());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for IoAdapter {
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

    /// `h2` flushes after every large frame. [`Http2Connection::end_turn`] does it once instead.
    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shared.transport.borrow_mut().poll_shutdown(cx)
    }
}
