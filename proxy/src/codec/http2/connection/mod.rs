//! Our end of one HTTP/2 connection of the frame relay: its streams, windows and settings.
//!
//! Flow control ends here, on each side of the proxy. A sender gets its window back as its data
//! leaves on the other side, so data that a fault holds uses up only its own stream's window.
//!
//! Each stream has an owner of type `T`, which the events name.

mod credit;
mod receive;
mod send;
mod streams;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::VecDeque;

use streams::Streams;
use windows::ReceiveWindow;

use super::fields::HeaderBlock;
use super::frame::*;
use super::head::{RequestHead, ResponseHead};
use super::hpack::BlockWriter;
use super::limits::MAX_STREAMS;
use crate::codec::http::error::ReadError;
use crate::memory::budget::{self, Pressure};
use crate::memory::buffer::Buffer;

pub(crate) use streams::{BodyEnd, ClosedStreams, HeldBody};

/// Flow control does not cover heads, so these bound the output: normally, and while memory is short.
const MAX_BACKLOG_BYTES: usize = 1 << 20;
const MAX_BACKLOG_BYTES_UNDER_PRESSURE: usize = 64 << 10;

pub(crate) struct Connection<T> {
    /// The frames that are to be sent.
    pub output: Buffer,
    is_to_client: bool,
    streams: Streams<T>,
    /// The highest stream that the client has opened, or that we have opened to the upstream.
    last_id: u32,
    closed_by_peer: ClosedStreams,
    writer: BlockWriter,
    /// `None` until the peer's first SETTINGS have come.
    peer_max_streams: Option<usize>,
    peer_stream_window: i64,
    send_window: i64,
    /// The streams that have data queued, in the order of their turns.
    blocked: VecDeque<u32>,
    /// How many of the `blocked` streams are worth another try.
    turns_left: usize,
    receive_window: ReceiveWindow,
    /// Set by the upstream's GOAWAY: the last stream that it serves, and what befalls the rest.
    going_away: Option<(u32, ReadError)>,
    shutdown: Shutdown,
    floods: FloodCounts,
}

pub(crate) enum Event<'a, T> {
    /// A client has opened a stream. It must be given an owner, or be reset.
    Request {
        id: u32,
        head: RequestHead<'a>,
        ends_stream: bool,
    },
    Stream(T, StreamEvent<'a>),
}

pub(crate) enum StreamEvent<'a> {
    Response {
        head: ResponseHead<'a>,
        ends_stream: bool,
    },
    /// The owner must release these bytes once it has passed them on or dropped them.
    Data {
        data: &'a [u8],
        ends_stream: bool,
    },
    Trailers(&'a HeaderBlock),
    /// Some of the data that was queued for this stream has been sent.
    Sent,
    /// The stream is gone. What it has already delivered is still valid.
    Failed(ReadError),
}

/// How far a client has been told that its connection is to end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shutdown {
    NotAnnounced,
    /// Streams that were on their way are served, until the client has answered our PING.
    Announced,
    LastStream(u32),
}

#[derive(Default)]
struct FloodCounts {
    /// Replies to PING and SETTINGS that are still in the output.
    unsent_replies: usize,
    stream_errors: usize,
    /// The client's streams above this one were opened in the current read.
    last_id_before_read: u32,
    /// How many of those it has reset.
    resets_in_read: usize,
}

impl<T: Clone> Connection<T> {
    pub fn to_client(max_head_bytes: usize, stream_window: u32) -> Self {
        let mut connection = Self::new(true);
        connection.send_first_settings(
            (MAX_CONCURRENT_STREAMS, MAX_STREAMS as u32),
            max_head_bytes,
            stream_window,
        );
        connection
    }

    pub fn to_upstream(max_head_bytes: usize, stream_window: u32) -> Self {
        let mut connection = Self::new(false);
        connection.output.extend(PREFACE);
        connection.send_first_settings((ENABLE_PUSH, 0), max_head_bytes, stream_window);
        connection
    }

    fn new(is_to_client: bool) -> Self {
        Self {
            output: Buffer::default(),
            is_to_client,
            streams: Streams::default(),
            last_id: 0,
            closed_by_peer: ClosedStreams::default(),
            writer: BlockWriter::new(),
            peer_max_streams: None,
            peer_stream_window: DEFAULT_WINDOW as i64,
            send_window: DEFAULT_WINDOW as i64,
            blocked: VecDeque::new(),
            turns_left: 0,
            receive_window: ReceiveWindow::new(),
            going_away: None,
            shutdown: Shutdown::NotAnnounced,
            floods: FloodCounts::default(),
        }
    }

    fn send_first_settings(
        &mut self,
        for_role: (u16, u32),
        max_head_bytes: usize,
        stream_window: u32,
    ) {
        let head_limit = (MAX_HEADER_LIST_SIZE, max_head_bytes as u32);
        write_settings(
            &mut self.output,
            &[for_role, head_limit, (INITIAL_WINDOW_SIZE, stream_window)],
        );
        self.receive_window.offer_stream_window(stream_window);
    }

    pub fn is_to_client(&self) -> bool {
        self.is_to_client
    }

    pub fn has_peer_settings(&self) -> bool {
        self.peer_max_streams.is_some()
    }

    #[inline]
    pub fn open_streams(&self) -> usize {
        self.streams.len()
    }

    /// Whether some stream waits for the peer to open its window, or to read.
    pub fn has_blocked_streams(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// With this much unsent, a client is not read, and the upstream gets no new streams.
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        match budget::pressure() {
            Pressure::None => self.output.len() > MAX_BACKLOG_BYTES,
            _ => self.output.len() > MAX_BACKLOG_BYTES_UNDER_PRESSURE,
        }
    }

    /// How many streams the upstream allows at once. It is 0 if no more may be opened.
    #[inline]
    pub fn max_streams(&self) -> usize {
        // The margin is for streams that are opened before this is asked again.
        let is_out_of_ids = self.last_id > MAX_STREAM_ID - (1 << 20);
        if self.going_away.is_some() || is_out_of_ids {
            return 0;
        }
        self.peer_max_streams.unwrap_or(0)
    }

    /// Takes the frames that are to be sent, which makes room for more data.
    #[inline]
    pub fn take_output(&mut self) -> Buffer {
        self.floods.unsent_replies = 0;
        self.turns_left = self.blocked.len();
        std::mem::take(&mut self.output)
    }

    /// Call this before the frames of each read.
    #[inline]
    pub fn begin_read(&mut self) {
        self.floods.last_id_before_read = self.last_id;
        self.floods.resets_in_read = 0;
    }

    /// The connection has ended, so every stream fails with this error.
    pub fn end(&mut self, error: ReadError) {
        self.going_away = Some((0, error));
    }

    /// The next event that no frame brings: a stream that is lost with its connection, or queued
    /// data that has left. Call it until it returns `None`.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event<'static, T>> {
        while let Some((last_id, error)) = &self.going_away
            && let Some(id) = self.streams.first_after(*last_id)
        {
            let error = error.clone();
            if let Some(owner) = self.remove(id) {
                return Some(Event::Stream(owner, StreamEvent::Failed(error)));
            }
        }
        self.send_queued().map(|owner| Event::Stream(owner, StreamEvent::Sent))
    }

    /// Forgets a stream and whatever is queued for it. Returns its owner.
    #[inline]
    fn remove(&mut self, id: u32) -> Option<T> {
        let stream = self.streams.remove(id)?;
        if stream.queue.is_some() {
            self.blocked.retain(|blocked| *blocked != id);
        }
        stream.owner
    }
}
