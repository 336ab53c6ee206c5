//! What has arrived on a stream that a task serves, until the task takes it.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use crate::codec::http::error::ReadError;
use crate::codec::http2::connection::{HeldBody, StreamEvent};
use crate::codec::http2::fields::HeaderBlock;
use crate::codec::http2::limits::MAX_UNREAD_INTERIM_RESPONSES;

/// The stream's window bounds the body.
#[derive(Default)]
pub(crate) struct Inbox {
    /// Response heads, each with whether it ends the stream.
    pub(super) heads: VecDeque<(Box<HeaderBlock>, bool)>,
    pub(super) body: HeldBody,
    pub(super) failure: Option<ReadError>,
    task: Option<Waker>,
}

impl Inbox {
    pub(super) fn deliver(&mut self, event: StreamEvent<'_>) {
        let is_full = self.heads.len() >= MAX_UNREAD_INTERIM_RESPONSES as usize;
        match event {
            StreamEvent::Response { head, .. } if head.is_interim() && is_full => {}
            StreamEvent::Response { head, ends_stream } => {
                self.heads.push_back((head.block.to_held(), ends_stream));
                self.body.add(&[], ends_stream);
            }
            StreamEvent::Data { data, ends_stream } => self.body.add(data, ends_stream),
            StreamEvent::Trailers(trailers) => self.body.add_trailers(trailers),
            StreamEvent::Sent => {}
            StreamEvent::Failed(error) => self.failure = Some(error),
        }
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }

    /// The stream's next event wakes this task.
    pub(super) fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        self.task.get_or_insert_with(|| cx.waker().clone());
        Poll::Pending
    }
}
