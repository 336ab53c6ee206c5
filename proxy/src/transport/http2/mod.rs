//! HTTP/2 connections: those of the frame relay in [`relayed`], and those that the `h2` crate speaks.
//!
//! `h2` carries the streams that are translated to or from HTTP/1, and those of our own client.
//! Every limit of it is set here, rather than left to its defaults.

pub(crate) mod adapter;
pub(crate) mod client;
pub(crate) mod connection;
pub(crate) mod h2_stream;
mod incoming;
mod outgoing;
pub(crate) mod permit;
pub(crate) mod relayed;
pub(crate) mod stream;
mod throttle;
pub(crate) mod window;

use std::time::Duration;

use window::ReceiveWindows;

use crate::codec::http2::frame::MAX_FRAME_BYTES;
use crate::codec::http2::limits::{MAX_RESETS_IN_ONE_READ, MAX_STREAM_ERRORS, MAX_STREAMS};

/// About what `h2` keeps for a connection, in its two buffers and its tables.
const CONNECTION_BYTES: usize = 32 << 10;
const HEADER_TABLE_BYTES: u32 = 4 << 10;
const SEND_BUFFER_BYTES: usize = 64 << 10;
/// Streams that we reset are remembered, so that frames already on their way are no error.
const REMEMBERED_RESETS: usize = 8192;
const REMEMBER_RESETS_FOR: Duration = Duration::from_secs(5);
/// `h2` charges small frames to this budget, and never refunds those on a stream that was reset, so
/// any finite budget would in time end a healthy connection. Small frames still cannot pile up:
/// each turn reads a bounded amount, and a stream moves them into one buffer even while a fault
/// holds it.
const SMALL_FRAME_BUDGET: usize = usize::MAX / 2;

/// The two builders have the same methods and no common trait.
macro_rules! with_limits {
    ($builder:ty, $max_head_bytes:expr, $windows:expr) => {{
        let mut builder = <$builder>::new();
        builder
            .initial_window_size($windows.stream_window())
            .max_frame_size(MAX_FRAME_BYTES as u32)
            .header_table_size(HEADER_TABLE_BYTES)
            // This also caps the number of CONTINUATION frames.
            .max_header_list_size($max_head_bytes as u32)
            .max_concurrent_streams(MAX_STREAMS as u32)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_concurrent_reset_streams(REMEMBERED_RESETS)
            .reset_stream_duration(REMEMBER_RESETS_FOR)
            .max_pending_accept_reset_streams(MAX_RESETS_IN_ONE_READ)
            .max_local_error_reset_streams(Some(MAX_STREAM_ERRORS))
            .data_frame_budget(SMALL_FRAME_BUDGET);
        builder
    }};
}

pub(crate) fn new_windows() -> ReceiveWindows {
    ReceiveWindows::new(CONNECTION_BYTES)
}

pub(crate) fn server_builder(
    max_head_bytes: usize,
    windows: &ReceiveWindows,
) -> h2::server::Builder {
    with_limits!(h2::server::Builder, max_head_bytes, windows)
}

pub(crate) fn client_builder(
    max_head_bytes: usize,
    windows: &ReceiveWindows,
) -> h2::client::Builder {
    let mut builder = with_limits!(h2::client::Builder, max_head_bytes, windows);
    // No stream is opened until the server has said how many it allows.
    builder.enable_push(false).initial_max_send_streams(0);
    builder
}
