//! Applies the peer's frames to a connection, and enforces the protocol's rules and our flood limits.

use h2::Reason;

use super::streams::Expected;
use super::{Connection, Event, Shutdown, StreamEvent};
use crate::codec::http::error::ReadError;
use crate::codec::http2::fields::HeaderBlock;
use crate::codec::http2::frame::*;
use crate::codec::http2::head::{RequestHead, ResponseHead, are_valid_trailers};
use crate::codec::http2::limits::{MAX_RESETS_IN_ONE_READ, MAX_STREAM_ERRORS, MAX_STREAMS};
use crate::codec::http2::reader::Frame;

/// The most PING and SETTINGS frames that a peer may send while it does not read our replies.
const MAX_UNSENT_REPLIES: usize = 10_000;
const MAX_FRAME_SIZES: std::ops::Range<u32> = (MAX_FRAME_BYTES as u32)..(1 << 24);

/// An error ends the whole connection.
type Received<'a, T> = Result<Option<Event<'a, T>>, Reason>;

impl<T: Clone> Connection<T> {
    #[inline]
    pub fn receive<'a>(&mut self, frame: Frame<'a>) -> Received<'a, T> {
        match frame {
            Frame::Data { id, data, window_bytes, ends_stream } => {
                return self.receive_data(id, data, window_bytes, ends_stream);
            }
            Frame::Headers { id, block, ends_stream, depends_on_itself } => {
                let is_new = self.is_to_client && id > self.last_id && id % 2 == 1;
                if is_new {
                    self.last_id = id;
                }
                return match (depends_on_itself, is_new) {
                    (true, _) => self.stream_error(id, Reason::PROTOCOL_ERROR),
                    (false, true) => self.receive_request(id, block, ends_stream),
                    (false, false) => self.receive_headers(id, block, ends_stream),
                };
            }
            Frame::Priority { id, depends_on_itself: true } => {
                return self.stream_error(id, Reason::PROTOCOL_ERROR);
            }
            Frame::Reset { id, reason } => return self.receive_reset(id, reason),
            Frame::WindowUpdate { id, increment } => {
                return self.receive_window_update(id, increment);
            }
            Frame::Settings(payload) => {
                self.apply_settings(payload)?;
                self.reply(SETTINGS, &[])?;
            }
            Frame::SettingsAck => self.receive_window.note_settings_acknowledged(),
            Frame::Ping(payload) => self.reply(PING, payload)?,
            Frame::PingAck if self.shutdown == Shutdown::Announced => {
                self.go_away(Reason::NO_ERROR)
            }
            // A client closes the connection itself once its streams are done.
            Frame::GoAway { .. } if self.is_to_client => {}
            Frame::GoAway { last_id, reason: Reason::NO_ERROR } => {
                self.going_away = Some((last_id, ReadError::NotStarted { is_going_away: true }));
            }
            Frame::GoAway { last_id, .. } => self.going_away = Some((last_id, ReadError::Closed)),
            Frame::PingAck | Frame::Priority { .. } | Frame::Nothing => {}
        }
        Ok(None)
    }

    #[inline]
    fn receive_request<'a>(
        &mut self,
        id: u32,
        block: &'a HeaderBlock,
        ends_stream: bool,
    ) -> Received<'a, T> {
        if self.streams.len() >= MAX_STREAMS || matches!(self.shutdown, Shutdown::LastStream(_)) {
            self.write_reset(id, Reason::REFUSED_STREAM);
            return Ok(None);
        }
        let stream =
            self.streams.open(id, if ends_stream { Expected::Nothing } else { Expected::Body });
        if ends_stream {
            self.closed_by_peer.add(id);
        }
        if block.is_oversized {
            let mut response = HeaderBlock::default();
            response.add(":status", b"431");
            self.send_headers(id, &response, true);
            self.close(id, Reason::NO_ERROR);
            return Ok(None);
        }
        let head = RequestHead::parse(block);
        stream.content_left = head.and_then(|head| head.content_length);
        match head {
            Some(head) if stream.count_content(0, ends_stream) => {
                Ok(Some(Event::Request { id, head, ends_stream }))
            }
            _ => self.stream_error(id, Reason::PROTOCOL_ERROR),
        }
    }

    /// A response's head, or trailers from either peer.
    #[inline]
    fn receive_headers<'a>(
        &mut self,
        id: u32,
        block: &'a HeaderBlock,
        ends_stream: bool,
    ) -> Received<'a, T> {
        let Some(stream) =
            self.streams.get(id).filter(|stream| stream.expected != Expected::Nothing)
        else {
            self.check_late_frame(id)?;
            // Trailers may cross our reset, but a request must have a new id.
            let is_request = self.is_to_client && block.get(":method").is_some();
            return if is_request { Err(Reason::PROTOCOL_ERROR) } else { Ok(None) };
        };
        if block.is_oversized {
            return self.stream_error(id, Reason::PROTOCOL_ERROR);
        }
        let event = if stream.expected == Expected::Body {
            if !ends_stream || !are_valid_trailers(block) {
                return self.stream_error(id, Reason::PROTOCOL_ERROR);
            }
            StreamEvent::Trailers(block)
        } else {
            let Some(head) =
                ResponseHead::parse(block).filter(|head| !(head.is_interim() && ends_stream))
            else {
                return self.stream_error(id, Reason::PROTOCOL_ERROR);
            };
            if !head.is_interim() {
                let has_no_body = stream.is_head || matches!(head.status, 204 | 304);
                stream.content_left = head.content_length.filter(|_| !has_no_body);
                stream.expected = Expected::Body;
            }
            StreamEvent::Response { head, ends_stream }
        };
        if !stream.count_content(0, ends_stream) {
            return self.stream_error(id, Reason::PROTOCOL_ERROR);
        }
        let owner = stream.owner.clone();
        if ends_stream {
            self.note_end(id);
        }
        Ok(owner.map(|owner| Event::Stream(owner, event)))
    }

    #[inline]
    fn receive_data<'a>(
        &mut self,
        id: u32,
        data: &'a [u8],
        window_bytes: usize,
        ends_stream: bool,
    ) -> Received<'a, T> {
        // Data that no owner gets is not held, and so is credited back to the connection.
        let window = &mut self.receive_window;
        window.left = window.left.checked_sub(window_bytes).ok_or(Reason::FLOW_CONTROL_ERROR)?;
        let Some(stream) =
            self.streams.get(id).filter(|stream| stream.expected != Expected::Nothing)
        else {
            return self.check_late_frame(id).map(|()| None);
        };
        stream.used_window += window_bytes;
        if window_bytes > 0 && stream.used_window > window.stream_limit() {
            return self.stream_error(id, Reason::FLOW_CONTROL_ERROR);
        }
        if stream.expected == Expected::Head || !stream.count_content(data.len(), ends_stream) {
            return self.stream_error(id, Reason::PROTOCOL_ERROR);
        }
        let owner = stream.owner.clone().filter(|_| ends_stream || !data.is_empty());
        let held = if owner.is_some() { data.len() } else { 0 };
        window.held += held;
        window.received += held as u64;
        if ends_stream {
            self.note_end(id);
        } else {
            window.credit(stream, window_bytes - held, &mut self.output);
        }
        Ok(owner.map(|owner| Event::Stream(owner, StreamEvent::Data { data, ends_stream })))
    }

    fn receive_reset(&mut self, id: u32, reason: Reason) -> Received<'static, T> {
        self.check_was_opened(id)?;
        if self.is_to_client && id > self.floods.last_id_before_read {
            self.floods.resets_in_read += 1;
            if self.floods.resets_in_read > MAX_RESETS_IN_ONE_READ {
                return Err(Reason::ENHANCE_YOUR_CALM);
            }
        }
        self.closed_by_peer.add(id);
        let error = match reason {
            Reason::REFUSED_STREAM => ReadError::NotStarted { is_going_away: false },
            reason => ReadError::StreamReset(reason),
        };
        Ok(self.remove(id).map(|owner| Event::Stream(owner, StreamEvent::Failed(error))))
    }

    fn receive_window_update(&mut self, id: u32, increment: u32) -> Received<'static, T> {
        self.turns_left = self.blocked.len();
        if id == 0 {
            self.send_window += i64::from(increment);
            return match increment {
                0 => Err(Reason::PROTOCOL_ERROR),
                _ if self.send_window > MAX_WINDOW => Err(Reason::FLOW_CONTROL_ERROR),
                _ => Ok(None),
            };
        }
        self.check_was_opened(id)?;
        let Some(stream) = self.streams.get(id) else { return Ok(None) };
        stream.send_credit += i64::from(increment);
        match increment {
            0 => self.stream_error(id, Reason::PROTOCOL_ERROR),
            _ if self.peer_stream_window + stream.send_credit > MAX_WINDOW => {
                self.stream_error(id, Reason::FLOW_CONTROL_ERROR)
            }
            _ => Ok(None),
        }
    }

    fn apply_settings(&mut self, payload: &[u8]) -> Result<(), Reason> {
        let max_streams = self.peer_max_streams.get_or_insert(MAX_STREAMS);
        for (setting, value) in settings(payload) {
            match setting {
                HEADER_TABLE_SIZE => self.writer.set_table_limit(value as usize),
                ENABLE_PUSH if value > 1 => return Err(Reason::PROTOCOL_ERROR),
                MAX_CONCURRENT_STREAMS => *max_streams = MAX_STREAMS.min(value as usize),
                INITIAL_WINDOW_SIZE if i64::from(value) > MAX_WINDOW => {
                    return Err(Reason::FLOW_CONTROL_ERROR);
                }
                INITIAL_WINDOW_SIZE => self.peer_stream_window = value.into(),
                MAX_FRAME_SIZE if !MAX_FRAME_SIZES.contains(&value) => {
                    return Err(Reason::PROTOCOL_ERROR);
                }
                _ => {}
            }
        }
        self.turns_left = self.blocked.len();
        Ok(())
    }

    fn reply(&mut self, kind: u8, payload: &[u8]) -> Result<(), Reason> {
        self.floods.unsent_replies += 1;
        if self.floods.unsent_replies > MAX_UNSENT_REPLIES {
            return Err(Reason::ENHANCE_YOUR_CALM);
        }
        write_frame(&mut self.output, kind, ACK, 0, payload);
        Ok(())
    }

    /// The peer has sent END_STREAM.
    #[inline]
    fn note_end(&mut self, id: u32) {
        self.closed_by_peer.add(id);
        let Some(stream) = self.streams.get(id) else { return };
        stream.expected = Expected::Nothing;
        if stream.is_closed() {
            self.remove(id);
        }
    }

    /// Checks a frame for a stream that takes none. That is no error if the frame crossed our reset.
    fn check_late_frame(&mut self, id: u32) -> Result<(), Reason> {
        self.check_was_opened(id)?;
        // An upstream's stray frame is dropped, since ending its connection would fail other streams.
        let is_closed_by_peer = self.closed_by_peer.contains(id) || self.streams.get(id).is_some();
        if self.is_to_client && is_closed_by_peer { Err(Reason::STREAM_CLOSED) } else { Ok(()) }
    }

    fn check_was_opened(&self, id: u32) -> Result<(), Reason> {
        if id <= self.last_id && id % 2 == 1 { Ok(()) } else { Err(Reason::PROTOCOL_ERROR) }
    }

    /// The peer has broken a rule that concerns only this stream.
    fn stream_error(&mut self, id: u32, reason: Reason) -> Received<'static, T> {
        self.check_was_opened(id)?;
        self.floods.stream_errors += 1;
        if self.floods.stream_errors > MAX_STREAM_ERRORS {
            return Err(Reason::ENHANCE_YOUR_CALM);
        }
        self.write_reset(id, reason);
        let failed = StreamEvent::Failed(ReadError::Http2Violation);
        Ok(self.remove(id).map(|owner| Event::Stream(owner, failed)))
    }
}
