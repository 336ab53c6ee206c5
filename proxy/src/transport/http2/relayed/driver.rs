//! Reads and writes the socket of one connection of the frame relay.

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use h2::Reason;

use super::connection::{RelayConnection, StreamOwner};
use crate::codec::http::error::ReadError;
use crate::codec::http2::connection::{Connection, Event};
use crate::codec::http2::reader::{Frame, FrameReader};
use crate::io::wake_later;
use crate::transport::connection::Transport;
use crate::transport::http2::throttle::{ReadState, ReadThrottle};
use crate::transport::http2::window::{ReceiveCounters, ReceiveWindows, WindowControl};

/// About what a connection keeps, in its HPACK table, its task and its list of streams.
const CONNECTION_BYTES: usize = 10 << 10;

pub(crate) struct FrameDriver {
    pub connection: Rc<RelayConnection>,
    transport: Transport,
    reader: FrameReader,
    windows: ReceiveWindows,
    counters: ReceiveCounters,
    throttle: ReadThrottle,
}

/// Why a connection cannot go on.
pub(crate) enum ConnectionEnd {
    Lost(ReadError),
    /// We end it and tell the peer why. The reason is `NO_ERROR` unless the peer broke a rule.
    GoAway(Reason),
}

/// Takes the events of the streams that the relay owns.
pub(crate) trait EventHandler: FnMut(Event<'_, usize>) {}
impl<F: FnMut(Event<'_, usize>)> EventHandler for F {}

impl FrameDriver {
    pub fn to_client(transport: Transport, max_head_bytes: usize) -> Self {
        Self::new(transport, max_head_bytes, Connection::to_client)
    }

    pub fn to_upstream(transport: Transport, max_head_bytes: usize) -> Self {
        Self::new(transport, max_head_bytes, Connection::to_upstream)
    }

    fn new(
        mut transport: Transport,
        max_head_bytes: usize,
        open: fn(usize, u32) -> Connection<StreamOwner>,
    ) -> Self {
        transport.send_directly();
        let windows = ReceiveWindows::new(CONNECTION_BYTES);
        let state = open(max_head_bytes, windows.stream_window());
        Self {
            reader: FrameReader::new(state.is_to_client(), max_head_bytes),
            connection: RelayConnection::new(state),
            transport,
            windows,
            counters: ReceiveCounters::default(),
            throttle: ReadThrottle::new(),
        }
    }

    /// Reads what has arrived, and sends what is queued. Call [`Self::sleep`] before the task waits.
    pub fn turn(
        &mut self,
        cx: &mut Context<'_>,
        handler: &mut impl EventHandler,
    ) -> Result<(), ConnectionEnd> {
        // This turn sends whatever is written during it, so that needs no wake-up.
        self.connection.driver.set(None);
        let read = self.poll_read(cx, handler)?;
        self.reader.trim();
        if let Poll::Ready(Err(error)) = self.poll_write(cx, handler) {
            // A peer that has closed may have sent more first, which is read before the end.
            return self.read_to_end(cx, handler, error);
        }
        // Writing may have ended whatever made reading stop.
        if read.is_ready() && self.poll_turn_bytes(cx).is_ready() {
            wake_later(cx);
        }
        Ok(())
    }

    /// Lets writes from other tasks wake this one.
    pub fn sleep(&self, cx: &Context<'_>) {
        self.connection.driver.set(Some(cx.waker().clone()));
    }

    /// Fails every stream, queues a GOAWAY if the peer can still be told, and returns the transport.
    pub fn end(mut self, cause: ConnectionEnd, handler: &mut impl EventHandler) -> Transport {
        self.connection.driver.set(None);
        // A GOAWAY in the last read has its own, milder, effect on the streams that it turns away.
        self.dispatch_pending(handler);
        let mut state = self.connection.write();
        match cause {
            ConnectionEnd::Lost(error) => state.end(error),
            ConnectionEnd::GoAway(reason) => {
                state.go_away(reason);
                state.end(ReadError::Http2Violation);
            }
        }
        self.transport.write(&state.take_output());
        drop(state);
        self.dispatch_pending(handler);
        self.transport
    }

    /// Pending once the socket has no more, and ready if reading stopped before that.
    #[inline]
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        handler: &mut impl EventHandler,
    ) -> Poll<Result<(), ConnectionEnd>> {
        let Poll::Ready(turn_bytes) = self.poll_turn_bytes(cx) else { return Poll::Ready(Ok(())) };
        self.connection.write().begin_read();
        let mut read_bytes = 0;
        loop {
            read_bytes += self.read_frames(turn_bytes - read_bytes, handler)?;
            if read_bytes >= turn_bytes {
                return Poll::Ready(Ok(()));
            }
            match ready!(self.transport.poll_fill(cx)) {
                Ok(0) => return Poll::Ready(Err(ConnectionEnd::Lost(ReadError::Closed))),
                Ok(_) => {}
                Err(error) => return Poll::Ready(Err(ConnectionEnd::Lost((&error).into()))),
            }
        }
    }

    /// Handles the frames in the input until about `limit` bytes are used, and returns how many were.
    /// Decoded fields count too, at a discount, since they can be thousands of times their block.
    #[inline]
    fn read_frames(
        &mut self,
        limit: usize,
        handler: &mut impl EventHandler,
    ) -> Result<usize, ConnectionEnd> {
        let (input, mut used, mut decoded) = (self.transport.input(), 0, 0);
        while used + decoded < limit
            && let Some((frame, length)) = self.reader.read(&input[used..])?
        {
            used += length;
            if let Frame::Headers { block, .. } = &frame {
                decoded += block.size() / 16;
            }
            let event = self.connection.write().receive(frame)?;
            if let Some(event) = event {
                dispatch(event, handler);
            }
        }
        self.transport.consume(used);
        Ok(used + decoded)
    }

    fn read_to_end(
        &mut self,
        cx: &mut Context<'_>,
        handler: &mut impl EventHandler,
        error: ReadError,
    ) -> Result<(), ConnectionEnd> {
        if self.connection.state().is_to_client() {
            return Err(ConnectionEnd::Lost(error));
        }
        self.connection.write().take_output();
        if self.poll_read(cx, handler)?.is_ready() {
            wake_later(cx);
        }
        Ok(())
    }

    #[inline]
    fn poll_turn_bytes(&mut self, cx: &Context<'_>) -> Poll<usize> {
        let state = self.connection.state();
        if state.is_to_client() && state.is_backed_up() {
            return Poll::Pending;
        }
        let read_state = ReadState {
            is_client_with_large_window: state.is_to_client()
                && self.counters.has_large_stream_window.get(),
            unread_bytes: state.receive_window().held,
            has_blocked_streams: state.has_blocked_streams(),
        };
        self.throttle.poll_turn_bytes(cx, read_state, &self.transport)
    }

    /// Ready once the kernel has all that can be sent.
    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        handler: &mut impl EventHandler,
    ) -> Poll<Result<(), ReadError>> {
        loop {
            self.dispatch_pending(handler);
            self.adjust_windows();
            ready!(self.transport.poll_flush(cx)).map_err(|error| ReadError::from(&error))?;
            if self.connection.state().output.is_empty() {
                self.connection.flushes.update(|flushes| flushes + 1);
                return Poll::Ready(Ok(()));
            }
            self.transport.write(&self.connection.write().take_output());
        }
    }

    #[inline]
    fn dispatch_pending(&self, handler: &mut impl EventHandler) {
        loop {
            let Some(event) = self.connection.write().next_event() else { return };
            dispatch(event, handler);
        }
    }

    #[inline]
    fn adjust_windows(&mut self) {
        let mut state = self.connection.write();
        let window = state.receive_window();
        self.counters.received.set(window.received);
        self.counters.held.set(window.held);
        self.counters.acknowledged_settings.set(window.acknowledged_settings);
        self.windows.adjust(&mut *state, &self.counters);
        state.credit_connection();
    }
}

#[inline]
fn dispatch(event: Event<'_, StreamOwner>, handler: &mut impl EventHandler) {
    match event {
        Event::Request { id, head, ends_stream } => {
            handler(Event::Request { id, head, ends_stream })
        }
        Event::Stream(StreamOwner::Relay(key), event) => handler(Event::Stream(key, event)),
        Event::Stream(StreamOwner::Task(inbox), event) => inbox.borrow_mut().deliver(event),
    }
}

impl From<Reason> for ConnectionEnd {
    fn from(reason: Reason) -> Self {
        Self::GoAway(reason)
    }
}

impl WindowControl for Connection<StreamOwner> {
    fn set_connection_window(&mut self, bytes: u32) {
        Connection::set_connection_window(self, bytes);
    }

    fn set_stream_window(&mut self, bytes: u32) -> bool {
        Connection::set_stream_window(self, bytes)
    }
}
