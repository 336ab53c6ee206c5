//! Adapts a transport to the I/O traits of `h2`, and limits how much `h2` reads at a time.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::Http2Connection;
use super::throttle::{ReadState, ReadThrottle};
use super::window::WindowControl;
use crate::codec::http2::splitter::DataFrameSplitter;
use crate::codec::http2::validator::FrameValidator;
use crate::io::wake_later;

pub(crate) struct IoAdapter {
    connection: Rc<Http2Connection>,
    validator: FrameValidator,
    splitter: DataFrameSplitter,
    throttle: ReadThrottle,
}

impl IoAdapter {
    pub fn to_client(connection: Rc<Http2Connection>) -> Self {
        Self::new(connection, FrameValidator::new(true))
    }

    pub fn to_upstream(connection: Rc<Http2Connection>) -> Self {
        Self::new(connection, FrameValidator::new(false))
    }

    fn new(connection: Rc<Http2Connection>, validator: FrameValidator) -> Self {
        Self {
            connection,
            validator,
            splitter: DataFrameSplitter::default(),
            throttle: ReadThrottle::new(),
        }
    }

    #[inline]
    fn read_state(&self) -> ReadState {
        let counters = &self.connection.receive_counters;
        ReadState {
            is_client_with_large_window: self.validator.is_from_client
                && counters.has_large_stream_window.get(),
            unread_bytes: counters.unread.get(),
            has_blocked_streams: self.connection.blocked_streams.get() > 0,
        }
    }

    #[inline]
    fn poll_turn_bytes(&mut self, cx: &Context<'_>) -> Poll<usize> {
        let state = self.read_state();
        let turn_bytes =
            self.throttle.poll_turn_bytes(cx, state, &self.connection.transport.borrow());
        if turn_bytes.is_pending() {
            self.connection.is_paused.set(true);
        }
        turn_bytes
    }
}

impl AsyncRead for IoAdapter {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.connection.is_drained_this_turn.get() {
            return Poll::Pending;
        }
        let turn_bytes = ready!(self.poll_turn_bytes(cx));
        if self.connection.read_this_turn.get() >= turn_bytes {
            wake_later(cx);
            return Poll::Pending;
        }
        let is_splitting = self.read_state().may_overrun_budget() || self.splitter.is_busy();
        let Self { connection, validator, splitter, .. } = self.get_mut();
        let (mut transport, room) = (connection.transport.borrow_mut(), buffer.remaining());
        while buffer.remaining() == room && room > 0 {
            if is_splitting && !splitter.output.is_empty() {
                let count = splitter.output.len().min(room);
                buffer.put_slice(&splitter.output[..count]);
                splitter.output.consume(count);
                break;
            }
            let input = transport.input();
            let taken = if is_splitting {
                splitter.take(validator, input)
            } else {
                validator.admit(input, room).inspect(|count| buffer.put_slice(&input[..*count]))
            };
            match taken {
                Ok(0) => match transport.poll_fill(cx)? {
                    Poll::Ready(0) => break,
                    Poll::Ready(_) => {}
                    Poll::Pending => {
                        connection.is_drained_this_turn.set(true);
                        return Poll::Pending;
                    }
                },
                Ok(count) => transport.consume(count),
                Err(reason) => {
                    connection.violation.set(Some(reason));
                    return Poll::Pending;
                }
            }
        }
        connection.has_seen_reset_or_interim.set(validator.has_seen_reset_or_interim);
        connection.receive_counters.acknowledged_settings.set(validator.acknowledged_settings);
        connection.read_this_turn.update(|read| read + room - buffer.remaining());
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
        let mut transport = self.connection.transport.borrow_mut();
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
        self.connection.transport.borrow_mut().poll_shutdown(cx)
    }
}

macro_rules! impl_window_control {
    ($connection:ty) => {
        impl WindowControl for $connection {
            fn set_connection_window(&mut self, bytes: u32) {
                self.set_target_window_size(bytes);
            }

            fn set_stream_window(&mut self, bytes: u32) -> bool {
                self.set_initial_window_size(bytes).is_ok()
            }
        }
    };
}

impl_window_control!(h2::server::Connection<IoAdapter, Bytes>);
impl_window_control!(h2::client::Connection<IoAdapter, Bytes>);
