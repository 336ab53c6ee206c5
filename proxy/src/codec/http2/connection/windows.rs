//! The windows that we grant to the peer.

use super::Connection;
use super::streams::{Expected, Stream};
use crate::codec::http2::frame::*;
use crate::memory::buffer::Buffer;

pub(crate) struct ReceiveWindow {
    /// What the peer may still send on the connection.
    pub(super) left: usize,
    /// Bytes that owners have been given, and have not released.
    pub held: usize,
    /// All the bytes that owners have ever been given.
    pub received: u64,
    /// What `left` and `held` should add up to.
    target: usize,
    /// The streams' window in our latest SETTINGS.
    stream_window: usize,
    /// The streams' window that the peer may use until it has acknowledged those SETTINGS.
    earlier_stream_window: Option<usize>,
    pub acknowledged_settings: u32,
}

impl ReceiveWindow {
    pub(super) fn new() -> Self {
        Self {
            left: DEFAULT_WINDOW,
            held: 0,
            received: 0,
            target: DEFAULT_WINDOW,
            stream_window: DEFAULT_WINDOW,
            earlier_stream_window: None,
            acknowledged_settings: 0,
        }
    }

    pub(super) fn offer_stream_window(&mut self, bytes: u32) {
        self.earlier_stream_window = Some(self.stream_window);
        self.stream_window = bytes as usize;
    }

    pub(super) fn note_settings_acknowledged(&mut self) {
        if self.earlier_stream_window.take().is_some() {
            self.acknowledged_settings = self.acknowledged_settings.wrapping_add(1);
        }
    }

    /// The most that the peer may rightly have sent on a stream without being credited.
    #[inline]
    pub(super) fn stream_limit(&self) -> usize {
        self.stream_window.max(self.earlier_stream_window.unwrap_or(0))
    }

    /// Gives a stream's released bytes back once they are worth a frame.
    #[inline]
    pub(super) fn credit<T>(&self, stream: &mut Stream<T>, bytes: usize, output: &mut Buffer) {
        stream.released += bytes;
        if stream.released > self.stream_window / 2 && stream.expected != Expected::Nothing {
            let increment = std::mem::take(&mut stream.released);
            stream.used_window -= increment;
            write_frame(output, WINDOW_UPDATE, 0, stream.id, &(increment as u32).to_be_bytes());
        }
    }
}

impl<T: Clone> Connection<T> {
    #[inline]
    pub fn receive_window(&self) -> &ReceiveWindow {
        &self.receive_window
    }

    /// The owner of a stream has passed these bytes on, or dropped them. The stream may be gone.
    #[inline]
    pub fn release(&mut self, id: u32, bytes: usize) {
        self.receive_window.held -= bytes;
        if let Some(stream) = self.streams.get(id) {
            self.receive_window.credit(stream, bytes, &mut self.output);
        }
    }

    pub fn set_connection_window(&mut self, bytes: u32) {
        self.receive_window.target = bytes as usize;
    }

    /// Returns false, and does nothing, while earlier SETTINGS are unacknowledged.
    pub fn set_stream_window(&mut self, bytes: u32) -> bool {
        if self.receive_window.earlier_stream_window.is_some() {
            return false;
        }
        self.receive_window.offer_stream_window(bytes);
        write_settings(&mut self.output, &[(INITIAL_WINDOW_SIZE, bytes)]);
        // Bytes that were too few to give back may be all of a smaller window.
        for stream in self.streams.iter_mut() {
            self.receive_window.credit(stream, 0, &mut self.output);
        }
        true
    }

    /// Tops the connection's window up, if that is worth a frame.
    #[inline]
    pub fn credit_connection(&mut self) {
        let window = &mut self.receive_window;
        let increment = window.target.saturating_sub(window.held + window.left);
        if increment > window.left / 2 {
            window.left += increment;
            write_frame(&mut self.output, WINDOW_UPDATE, 0, 0, &(increment as u32).to_be_bytes());
        }
    }
}
