//! Relays what the upstream sends.

use super::relay::FrameRelay;
use super::stream::{FirstByte, ResponseProgress, UpstreamSide};
use crate::codec::http2::connection::{Event, StreamEvent};
use crate::codec::http2::head::ResponseHead;
use crate::codec::http2::limits::MAX_UNREAD_INTERIM_RESPONSES;
use crate::engine::record::ExchangeOutcome;

impl FrameRelay {
    #[inline]
    pub fn handle_upstream_event(&mut self, event: Event<'_, usize>) {
        let Event::Stream(key, event) = event else { return };
        let stream = &mut self.streams[key];
        match event {
            StreamEvent::Response { head, .. } if head.is_interim() => {
                return self.forward_interim(key, &head);
            }
            StreamEvent::Response { head, ends_stream } => {
                stream.note_response(&head, ends_stream);
                self.client.write().send_headers(stream.client_id, head.block, ends_stream);
                if !ends_stream {
                    return;
                }
            }
            StreamEvent::Data { data, ends_stream } => {
                stream.note_response_data(data);
                if ends_stream {
                    stream.note_response_end(None);
                }
                self.client.write().send_data(stream.client_id, data, ends_stream);
            }
            StreamEvent::Trailers(trailers) => {
                stream.note_response_end(Some(trailers));
                self.client.write().send_headers(stream.client_id, trailers, true);
            }
            StreamEvent::Sent => return self.credit_request(key),
            StreamEvent::Failed(error) => return self.handle_upstream_failure(key, error),
        }
        self.credit_response(key);
    }

    /// Gives the upstream its window back for what has left for the client, and ends the record once
    /// that is the whole response.
    #[inline]
    pub fn credit_response(&mut self, key: usize) {
        let stream = &mut self.streams[key];
        let still_held = self.client.state().queued_bytes(stream.client_id);
        if let UpstreamSide::Open { lease, id } = &stream.upstream
            && stream.held_response_bytes > still_held
        {
            lease.sender().0.write().release(*id, stream.held_response_bytes - still_held);
            stream.held_response_bytes = still_held;
            if stream.first_byte == FirstByte::Awaited {
                stream.first_byte = FirstByte::Passed;
                self.first_bytes.push(key);
            }
        }
        if stream.response == ResponseProgress::Whole && still_held == 0 {
            stream.end_record(ExchangeOutcome::Answered, self.now);
            self.finish_if_done(key);
        }
    }

    fn forward_interim(&mut self, key: usize, head: &ResponseHead<'_>) {
        let (stream, flushes) = (&mut self.streams[key], self.client.flushes.get());
        let (unread, flushes_seen) = stream.unread_interim_responses;
        let unread = if flushes == flushes_seen { unread.saturating_add(1) } else { 1 };
        stream.unread_interim_responses = (unread, flushes);
        if unread <= MAX_UNREAD_INTERIM_RESPONSES {
            self.client.write().send_headers(stream.client_id, head.block, false);
        }
    }
}
