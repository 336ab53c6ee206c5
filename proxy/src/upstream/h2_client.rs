//! The task of one pooled connection that the `h2` crate speaks, from dialling to its end.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::Reason;
use h2::client::Connection;

use super::dial::DialError;
use super::http2_pool::Http2Pool;
use crate::transport::connection::Transport;
use crate::transport::http2::adapter::IoAdapter;
use crate::transport::http2::connection::Http2Connection;
use crate::transport::http2::h2_stream::H2Sender;
use crate::transport::http2::window::ReceiveWindows;
use crate::transport::http2::{client_builder, new_windows};

/// The parts of a connection that its own task needs to keep it running.
struct ConnectionTask {
    h2: Connection<IoAdapter, Bytes>,
    connection: Rc<Http2Connection>,
    windows: ReceiveWindows,
}

pub(super) async fn run_connection(pool: Rc<Http2Pool<H2Sender>>, max_head_bytes: usize) {
    let dialled = pool.dial(async |transport| handshake(transport, max_head_bytes).await).await;
    let Some((sender, mut task)) = dialled else { return };
    // The task must keep neither the pool nor the sender alive, or the connection would never close.
    let pooled = pool.add(sender);
    drop(pool);
    poll_fn(|cx| {
        let ended = task.poll(cx);
        if let Some(pooled) = pooled.upgrade() {
            pooled.set_max_streams(if ended.is_ready() { 0 } else { pooled.sender.max_streams() });
        }
        ended
    })
    .await;
}

/// Waits for the server's settings.
async fn handshake(
    transport: Transport,
    max_head_bytes: usize,
) -> Result<(H2Sender, ConnectionTask), DialError> {
    let to_dial_error = |error: h2::Error| DialError::in_http2_handshake(error.into());
    let (connection, windows) = (Http2Connection::new(transport), new_windows());
    let handshake = client_builder(max_head_bytes, &windows)
        .handshake(IoAdapter::to_upstream(connection.clone()));
    let (sender, mut h2) = handshake.await.map_err(to_dial_error)?;
    poll_fn(|cx| {
        let ended = Pin::new(&mut h2).poll(cx);
        let _ = connection.end_turn(cx);
        if ended.is_pending() && sender.current_max_send_streams() > 0 {
            return Poll::Ready(Ok(()));
        }
        let error = ready!(ended).err().unwrap_or(Reason::PROTOCOL_ERROR.into());
        Poll::Ready(Err(to_dial_error(error)))
    })
    .await?;
    Ok((H2Sender::new(sender, connection.clone()), ConnectionTask { h2, connection, windows }))
}

impl ConnectionTask {
    /// Ready once the connection has ended.
    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let counters = &self.connection.receive_counters;
        self.windows.adjust(&mut self.h2, counters);
        let mut has_ended = Pin::new(&mut self.h2).poll(cx).is_ready();
        while !has_ended && self.windows.adjust(&mut self.h2, counters) {
            has_ended = Pin::new(&mut self.h2).poll(cx).is_ready();
        }
        has_ended |= matches!(self.connection.end_turn(cx), Poll::Ready(Err(_)));
        if has_ended { Poll::Ready(()) } else { Poll::Pending }
    }
}
