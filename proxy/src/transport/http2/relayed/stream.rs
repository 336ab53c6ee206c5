//! A stream on a connection of the frame relay that a task serves, because a fault was drawn for it.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::Reason;
use http::{HeaderMap, Method, request, response};

use super::connection::{RelayConnection, RelaySender, StreamOwner};
use super::inbox::Inbox;
use crate::codec::http::error::ReadError;
use crate::codec::http::message::BodyChunk;
use crate::codec::http2::connection::BodyEnd;
use crate::codec::http2::fields::HeaderBlock;
use crate::codec::http2::head::ResponseHead;
use crate::memory::budget;
use crate::transport::error::PeerClosed;
use crate::transport::http2::client::StreamLease;
use crate::transport::http2::stream::Http2Stream;

/// The most that is written at a time, and so the most that a closed window leaves queued.
const MAX_WRITE_BYTES: usize = 64 << 10;

pub(crate) struct TaskStream {
    connection: Rc<RelayConnection>,
    id: u32,
    inbox: Rc<RefCell<Inbox>>,
    /// It is set on a stream to the upstream.
    lease: Option<StreamLease<RelaySender>>,
    /// Nothing more is to be written: the message has ended, or a reset is queued.
    has_ended: bool,
    /// Whether the connection still has some of this stream's data queued.
    may_have_queue: bool,
    flushes_seen: u64,
}

impl TaskStream {
    /// Takes over a stream that a client has just opened.
    pub fn accept(connection: Rc<RelayConnection>, id: u32, has_body: bool) -> Self {
        let inbox = Rc::<RefCell<Inbox>>::default();
        inbox.borrow_mut().body.add(&[], !has_body);
        connection.write().accept(id, StreamOwner::Task(inbox.clone()));
        Self::new(connection, id, inbox)
    }

    /// Opens a stream to the upstream by sending a request's head.
    pub fn open(
        lease: StreamLease<RelaySender>,
        head: &request::Parts,
        has_body: bool,
    ) -> Result<Self, ReadError> {
        let (connection, inbox) = (lease.sender().0.clone(), Rc::<RefCell<Inbox>>::default());
        let (owner, block) = (StreamOwner::Task(inbox.clone()), HeaderBlock::from_request(head));
        let id =
            connection.write().send_request(owner, &block, head.method == Method::HEAD, !has_body);
        let mut stream =
            Self::new(connection, id.ok_or(ReadError::NotStarted { is_going_away: true })?, inbox);
        (stream.lease, stream.has_ended) = (Some(lease), !has_body);
        Ok(stream)
    }

    fn new(connection: Rc<RelayConnection>, id: u32, inbox: Rc<RefCell<Inbox>>) -> Self {
        Self {
            connection,
            id,
            inbox,
            lease: None,
            has_ended: false,
            may_have_queue: false,
            flushes_seen: 0,
        }
    }

    fn check_open(&self) -> Result<(), PeerClosed> {
        if self.inbox.borrow().failure.is_some() { Err(PeerClosed) } else { Ok(()) }
    }
}

impl Http2Stream for TaskStream {
    fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(response::Parts, bool), ReadError>> {
        let mut inbox = self.inbox.borrow_mut();
        if let Some((block, ends_stream)) = inbox.heads.pop_front() {
            let head = ResponseHead::parse(&block).and_then(ResponseHead::to_parts);
            let head = head.ok_or(ReadError::Http2Violation)?;
            let has_body = !ends_stream && !head.status.is_informational();
            return Poll::Ready(Ok((head, has_body)));
        }
        match &inbox.failure {
            Some(error) => Poll::Ready(Err(error.clone())),
            None => inbox.wait(cx),
        }
    }

    fn write_response(&mut self, head: response::Parts, has_body: bool) {
        self.has_ended = !has_body && !head.status.is_informational();
        let block = HeaderBlock::from_response(&head);
        self.connection.write().send_headers(self.id, &block, self.has_ended);
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<BodyChunk, ReadError>> {
        let mut inbox = self.inbox.borrow_mut();
        let data = Bytes::from(std::mem::take(&mut inbox.body.data));
        if !data.is_empty() {
            self.connection.write().release(self.id, data.len());
        }
        let trailers = match (&inbox.body.end, &inbox.failure) {
            (Some(BodyEnd::Plain), _) => None,
            (Some(BodyEnd::Trailers(block)), _) => {
                Some(block.to_map().ok_or(ReadError::Http2Violation)?)
            }
            (None, _) if !data.is_empty() => {
                return Poll::Ready(Ok(BodyChunk { data, is_last: false, trailers: None }));
            }
            (None, Some(error)) => return Poll::Ready(Err(error.clone())),
            (None, None) => return inbox.wait(cx),
        };
        Poll::Ready(Ok(BodyChunk { data, is_last: true, trailers }))
    }

    fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        _: bool,
    ) -> Poll<Result<usize, PeerClosed>> {
        self.check_open()?;
        self.may_have_queue =
            self.may_have_queue && self.connection.state().queued_bytes(self.id) > 0;
        if self.may_have_queue {
            return self.inbox.borrow_mut().wait(cx);
        }
        Poll::Ready(Ok(wanted.min(budget::read_limit().unwrap_or(MAX_WRITE_BYTES))))
    }

    fn write_data(&mut self, data: Bytes, ends_stream: bool) -> Result<(), PeerClosed> {
        self.check_open()?;
        self.has_ended = ends_stream;
        self.may_have_queue = self.connection.write().send_data(self.id, &data, ends_stream) > 0;
        Ok(())
    }

    fn write_end(&mut self, trailers: Option<HeaderMap>) -> Result<(), PeerClosed> {
        if self.has_ended {
            return Ok(());
        }
        let Some(trailers) = trailers else { return self.write_data(Bytes::new(), true) };
        self.check_open()?;
        self.has_ended = true;
        self.connection.write().send_headers(self.id, &HeaderBlock::from_trailers(&trailers), true);
        Ok(())
    }

    fn has_flushed_again(&mut self) -> bool {
        let flushes = self.connection.flushes.get();
        std::mem::replace(&mut self.flushes_seen, flushes) != flushes
    }

    fn may_be_reset(&self) -> bool {
        self.check_open().is_err()
    }

    fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.may_be_reset() { Poll::Ready(()) } else { self.inbox.borrow_mut().wait(cx) }
    }

    fn reset(&mut self, reason: Reason) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        self.has_ended = true;
        self.connection.write().close(self.id, reason);
        Box::pin(std::future::ready(()))
    }
}

impl Drop for TaskStream {
    fn drop(&mut self) {
        let (mut connection, inbox) = (self.connection.write(), self.inbox.borrow());
        let is_response_abandoned = self.lease.is_some() && inbox.body.end.is_none();
        if self.has_ended && !is_response_abandoned {
            connection.close(self.id, Reason::NO_ERROR);
        } else {
            connection.reset(self.id, Reason::CANCEL);
        }
        connection.release(self.id, inbox.body.data.len());
    }
}
