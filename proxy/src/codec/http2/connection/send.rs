//! Writes a connection's frames. Data that the peer has no room for is queued on its stream.
//!
//! Each method does nothing if its stream is gone, since the owner learns of that from an event.

use h2::Reason;

use super::streams::{BodyEnd, Expected};
use super::{Connection, Shutdown};
use crate::codec::http2::fields::HeaderBlock;
use crate::codec::http2::frame::*;
use crate::memory::budget;

/// No more data joins an output of this size, so that heads and resets never wait behind much.
const MAX_OUTPUT_BYTES: usize = 64 << 10;

impl<T: Clone> Connection<T> {
    /// Opens a stream to the upstream, and returns its id. `None` if it takes no more streams.
    #[inline]
    pub fn send_request(
        &mut self,
        owner: T,
        head: &HeaderBlock,
        is_head: bool,
        ends_stream: bool,
    ) -> Option<u32> {
        if self.max_streams() == 0 {
            return None;
        }
        self.last_id = (self.last_id + 1) | 1;
        let stream = self.streams.open(self.last_id, Expected::Head);
        (stream.owner, stream.is_head, stream.has_sent_end) = (Some(owner), is_head, ends_stream);
        self.writer.write(&mut self.output, self.last_id, head, ends_stream);
        Some(self.last_id)
    }

    /// Gives a client's new stream its owner.
    #[inline]
    pub fn accept(&mut self, id: u32, owner: T) {
        if let Some(stream) = self.streams.get(id) {
            stream.owner = Some(owner);
        }
    }

    /// Sends a response's head, or trailers. Trailers wait behind any queued data.
    #[inline]
    pub fn send_headers(&mut self, id: u32, block: &HeaderBlock, ends_stream: bool) {
        let Some(stream) = self.streams.get(id).filter(|stream| !stream.has_sent_end) else {
            return;
        };
        if let Some(queue) = &mut stream.queue {
            return queue.add_trailers(block);
        }
        stream.has_sent_end = ends_stream;
        self.writer.write(&mut self.output, id, block, ends_stream);
        if stream.is_closed() {
            self.remove(id);
        }
    }

    /// Returns how many bytes are then queued on the stream.
    #[inline]
    pub fn send_data(&mut self, id: u32, data: &[u8], ends_stream: bool) -> usize {
        let room = self.room();
        let Some(stream) = self.streams.get(id).filter(|stream| !stream.has_sent_end) else {
            return 0;
        };
        if let Some(queue) = &mut stream.queue {
            queue.add(data, ends_stream);
            return queue.data.len();
        }
        let room = room.min(self.peer_stream_window + stream.send_credit).max(0) as usize;
        let (sent, rest) = data.split_at(room.min(data.len()));
        stream.has_sent_end = ends_stream && rest.is_empty();
        if !sent.is_empty() || stream.has_sent_end {
            stream.send_credit -= sent.len() as i64;
            self.send_window -= sent.len() as i64;
            write_data(&mut self.output, id, sent, stream.has_sent_end);
        }
        if !rest.is_empty() {
            stream.queue.insert(Box::default()).add(rest, ends_stream);
            self.blocked.push_back(id);
        } else if stream.is_closed() {
            self.remove(id);
        }
        rest.len()
    }

    #[inline]
    pub fn queued_bytes(&self, id: u32) -> usize {
        if self.blocked.is_empty() { 0 } else { self.streams.queued_bytes(id).unwrap_or(0) }
    }

    /// The owner lets go of a stream. What is queued is still sent, and if the stream is open after
    /// that, it is reset with `reason`.
    #[inline]
    pub fn close(&mut self, id: u32, reason: Reason) {
        match self.streams.get(id) {
            Some(stream) if stream.queue.is_some() => {
                stream.owner = None;
                stream.closes_with.get_or_insert(reason);
            }
            Some(_) => _ = self.reset(id, reason),
            None => {}
        }
    }

    /// Resets an open stream now, and drops what is queued. Returns its owner.
    #[inline]
    pub fn reset(&mut self, id: u32, reason: Reason) -> Option<T> {
        self.streams.get(id)?;
        self.write_reset(id, reason);
        self.remove(id)
    }

    /// Tells a client to open no more streams. Those that are on their way are still served.
    pub fn announce_shutdown(&mut self) {
        self.shutdown = Shutdown::Announced;
        self.write_goaway(MAX_STREAM_ID, Reason::NO_ERROR);
        write_frame(&mut self.output, PING, 0, 0, &[0; 8]);
    }

    /// Tells the peer which of its streams is the last that we serve.
    pub fn go_away(&mut self, reason: Reason) {
        let last_id = match self.shutdown {
            Shutdown::LastStream(id) => id,
            _ if self.is_to_client => self.last_id,
            _ => 0,
        };
        self.shutdown = Shutdown::LastStream(last_id);
        self.write_goaway(last_id, reason);
    }

    pub(super) fn write_reset(&mut self, id: u32, reason: Reason) {
        write_frame(&mut self.output, RST_STREAM, 0, id, &u32::from(reason).to_be_bytes());
    }

    /// Gives the blocked streams their turns. Returns the owner of the next one that sent something.
    #[inline]
    pub(super) fn send_queued(&mut self) -> Option<T> {
        while self.turns_left > 0 && self.room() > 0 {
            self.turns_left -= 1;
            let id = self.blocked.pop_front()?;
            if let Some(owner) = self.take_turn(id) {
                return Some(owner);
            }
        }
        None
    }

    /// A stream that has more to send goes to the back of the line, so none starves the others.
    fn take_turn(&mut self, id: u32) -> Option<T> {
        let room = self.room();
        let stream = self.streams.get(id)?;
        let room = room.min(self.peer_stream_window + stream.send_credit).max(0) as usize;
        let (owner, closes_with) = (stream.owner.clone().filter(|_| room > 0), stream.closes_with);
        let mut queue = stream.queue.take()?;
        if room < queue.data.len() {
            self.send_data(id, &queue.data.as_ref()[..room], false);
            queue.data.remove_front(room);
            self.streams.get(id)?.queue = Some(queue);
            self.blocked.push_back(id);
            return owner;
        }
        self.send_data(id, queue.data.as_ref(), matches!(queue.end, Some(BodyEnd::Plain)));
        if let Some(BodyEnd::Trailers(trailers)) = &queue.end {
            self.send_headers(id, trailers, true);
        }
        if let Some(reason) = closes_with {
            self.reset(id, reason);
        }
        owner
    }

    /// How much data the connection can take now.
    #[inline]
    fn room(&self) -> i64 {
        let limit = budget::read_limit().unwrap_or(MAX_OUTPUT_BYTES);
        // Filling the output exactly would cut frames into small ones.
        if self.output.len() < limit { self.send_window.min(limit as i64) } else { 0 }
    }

    fn write_goaway(&mut self, last_id: u32, reason: Reason) {
        let payload = [last_id.to_be_bytes(), u32::from(reason).to_be_bytes()];
        write_frame(&mut self.output, GOAWAY, 0, 0, payload.as_flattened());
    }
}
