//! Gives the peer its windows back, and changes their sizes.

use super::Connection;
use super::windows::ReceiveWindow;
use crate::codec::http2::frame::*;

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
