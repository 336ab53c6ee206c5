//! The client's bytes: each command begins an exchange, and is forwarded unless a fault stops it.

use std::task::{Context, Poll};

use brownout_policy::Moment;

use super::cursor::{Cursor, Output};
use super::pending::PendingRequest;
use super::{ClientState, Session};
use crate::codec::framed::{Codec, RequestFrame};
use crate::engine::hold_queue::Slowdown;
use crate::engine::record::{ExchangeOutcome, HALF_CLOSE_WITHIN};

impl<C: Codec> Session<'_, C> {
    /// Decodes and forwards what it can of the client's input. Returns how many bytes it used.
    #[inline]
    pub fn read_requests(
        &mut self,
        input: &[u8],
        upstream: &mut impl Output,
        now: Moment,
    ) -> usize {
        let mut cursor = Cursor::new(input, upstream, now);
        let is_capturing = self.is_capturing();
        while self.accepts_commands() && !cursor.rest().is_empty() {
            let rest = cursor.rest();
            let (length, is_last) = match self.codec.decode_request(rest, is_capturing) {
                RequestFrame::Incomplete => break,
                RequestFrame::Undecodable(reason) => {
                    self.undecodable = Some((reason, now));
                    break;
                }
                RequestFrame::Passthrough { length, expected } => {
                    if let Some(expected) = expected {
                        self.pending.push(PendingRequest::new(expected, None));
                    }
                    let rewritten = self.codec.take_rewritten();
                    cursor.forward_as(
                        length,
                        rewritten,
                        &mut self.held_requests,
                        Slowdown::default(),
                    );
                    continue;
                }
                RequestFrame::Insert { bytes, expected } => {
                    self.pending.push(PendingRequest::new(expected, None));
                    cursor.insert(bytes, now, &mut self.held_requests, Slowdown::default());
                    continue;
                }
                RequestFrame::Sync { length, expected } => {
                    self.arriving_number = self.begin_sync(&rest[..length], expected, now);
                    (length, true)
                }
                RequestFrame::Command { length, is_last, command, expected } => {
                    let (mut request, drawn) =
                        self.open_exchange(&command, &rest[..length], expected, now);
                    if let Some(drawn) = drawn {
                        self.apply_faults(drawn, &mut request);
                    }
                    self.arriving_number = self.pending.push(request);
                    (length, is_last)
                }
                RequestFrame::Continuation { length, is_last } => {
                    self.capture_continuation();
                    (length, is_last)
                }
            };
            self.forward_frame(&mut cursor, length, is_last);
        }
        cursor.finish()
    }

    /// Takes note of a request that passed before the session began, and of its response if that has too.
    pub fn resume_after(&mut self, request: &[u8], response: Option<&[u8]>) {
        let RequestFrame::Passthrough { expected: Some(mut expected), .. } =
            self.codec.decode_request(request, false)
        else {
            return;
        };
        match response {
            Some(response) => _ = self.codec.decode_response(response, Some(&mut expected)),
            None => _ = self.pending.push(PendingRequest::new(expected, None)),
        }
    }

    #[inline]
    pub fn accepts_commands(&self) -> bool {
        self.client == ClientState::Sending
            && self.undecodable.is_none()
            && self.backlog.has_room_for_command(self.pending.len())
    }

    /// Ready when the memory budget lets more be read, with whether that has only just become so.
    #[inline]
    pub fn poll_memory(&mut self, cx: &Context<'_>, unread_bytes: usize) -> Poll<bool> {
        self.backlog.poll_memory(cx, unread_bytes, self.pending.len())
    }

    /// The client has closed its side. `rest` is the unfinished message that it left, if any.
    pub fn client_closed(&mut self, rest: &[u8], upstream: &mut impl Output, now: Moment) {
        if self.arriving_command.replace(Slowdown::default()).is_some() {
            let mut cursor = Cursor::new(rest, upstream, now);
            cursor.forward(rest.len(), &mut self.held_requests, Slowdown::default());
            cursor.finish();
        }
        self.client = ClientState::Closed { is_forwarded: false };
        if now.since(self.last_command_at) > HALF_CLOSE_WITHIN {
            let unanswered = self.pending.queue.iter_mut().flat_map(|request| &mut request.record);
            let held = self.held_responses.attached().map(|(record, _)| record);
            for record in unanswered.chain(held) {
                record.note_client_gave_up(now);
            }
        }
    }

    /// Whether the client's close is next to be forwarded.
    #[inline]
    pub fn is_client_close_due(&self) -> bool {
        self.client == ClientState::Closed { is_forwarded: false } && self.held_requests.is_empty()
    }

    pub fn client_close_forwarded(&mut self) {
        self.client = ClientState::Closed { is_forwarded: true };
    }

    /// The upstream takes no more bytes. What it sent before that can still be read.
    pub fn upstream_write_failed(&mut self) {
        self.held_requests.drain().for_each(drop);
        self.client = ClientState::Ignored;
    }

    /// The command with this number, or whatever went in its place, has left for the upstream.
    #[inline]
    pub(super) fn note_sent(&mut self, number: u64, now: Moment) {
        let Some(index) = self.pending.index_of(number) else { return };
        let request = &mut self.pending.queue[index];
        request.note_sent(now);
        if request.is_one_way
            && let Some(PendingRequest { record: Some(mut record), .. }) =
                self.pending.remove(index)
        {
            record.note_response(true, true, false);
            record.end(ExchangeOutcome::Answered, now);
        }
    }

    #[inline]
    fn capture_continuation(&mut self) {
        let record = self
            .pending
            .by_number(self.arriving_number)
            .and_then(|request| request.record.as_mut());
        if let Some(attempt) = record.and_then(|record| record.attempt.as_mut()) {
            self.codec.capture_continuation(&mut attempt.request);
        }
    }

    /// Forwards one frame of the command that is arriving, unless a fault has stopped the command.
    #[inline]
    fn forward_frame(
        &mut self,
        cursor: &mut Cursor<'_, impl Output>,
        length: usize,
        is_last: bool,
    ) {
        self.last_command_at = cursor.now;
        let rewritten = self.codec.take_rewritten();
        match &mut self.arriving_command {
            Some(slowdown) => {
                let slowdown = slowdown.for_next_frame();
                cursor.forward_as(length, rewritten, &mut self.held_requests, slowdown);
                if !self.held_requests.is_empty()
                    && let Some(request) = self.pending.by_number(self.arriving_number)
                    && let Some(record) = &mut request.record
                {
                    record.pause_upstream_clock(cursor.now);
                }
            }
            None => _ = cursor.take(length),
        }
        if !is_last && !self.is_arriving_command_cut() {
            return;
        }
        if let Some(rejection) = self.arriving_rejection.take() {
            let (fault, slowdown) = *rejection;
            self.reject_arrived_command(&fault, slowdown, cursor.now);
        }
        if is_last {
            self.arriving_command = Some(Slowdown::default());
        }
        if let Some(number) = self.held_requests.attach(self.arriving_number) {
            self.note_sent(number, cursor.now);
        }
    }
}
