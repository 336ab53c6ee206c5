//! The windows that we grant to the peer.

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
    pub(super) target: usize,
    /// The streams' window in our latest SETTINGS.
    stream_window: usize,
    /// The streams' window that the peer may use until it has acknowledged those SETTINGS.
    pub(super) earlier_stream_window: Option<usize>,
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
