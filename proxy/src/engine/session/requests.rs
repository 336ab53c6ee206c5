//! The client's bytes: each command's faults are drawn, and those that act before it runs are applied.

use std::rc::Rc;
use std::task::{Context, Poll};

use brownout_policy::Moment;
use brownout_policy::fault::{Direction, ErrorResponse};
use brownout_policy::findings::Connection;

use super::cursor::{Cursor, Output};
use super::pending::{CommandFaults, PendingRequest, ResponsePlan};
use super::{ClientState, PendingCut, Session};
use crate::codec::capture::CaptureBuffer;
use crate::codec::framed::{
    Codec, Command, CommandView, MAX_BUFFERED_COMMAND_BYTES, Rejection, RequestFrame,
};
use crate::engine::access_log::AccessLogEntry;
use crate::engine::action::{Cut, InjectedResponse, MessageAction};
use crate::engine::attempt_log::CaptureNeed;
use crate::engine::exchange_faults::ExchangeFaults;
use crate::engine::hold_queue::Slowdown;
use crate::engine::record::{ExchangeRecord, HALF_CLOSE_WITHIN};

/// How much of a command's response is captured for the findings.
const RESPONSE_CAPTURE_BYTES: usize = 64 << 10;

impl<'a, C: Codec> Session<'a, C> {
    /// Decodes and forwards what it can of the client's input. Returns how many bytes it used.
    #[inline]
    pub fn read_requests(
        &mut self,
        input: &[u8],
        upstream: &mut impl Output,
        now: Moment,
    ) -> usize {
        let mut cursor = Cursor::new(input, upstream, now);
        let is_capturing = self.meters.state().attempts.is_capturing() || !self.faults.is_empty();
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
                    cursor.forward(length, &mut self.held_requests, Slowdown::default());
                    continue;
                }
                RequestFrame::Insert { bytes, expected } => {
                    self.pending.push(PendingRequest::new(expected, None));
                    cursor.insert(bytes, now, &mut self.held_requests, Slowdown::default());
                    continue;
                }
                RequestFrame::Sync { length, expected } => {
                    self.begin_sync(&rest[..length], expected, now);
                    (length, true)
                }
                RequestFrame::Command { length, is_last, command, expected } => {
                    self.begin_command(&command, &rest[..length], is_last, expected, &mut cursor);
                    (length, is_last)
                }
                RequestFrame::Continuation { length, is_last } => (length, is_last),
            };
            self.forward_frame(&mut cursor, length, is_last);
        }
        cursor.finish()
    }

    /// Takes note of a message that the upstream got before the session began.
    pub fn resume_after(&mut self, message: &[u8]) {
        if let RequestFrame::Passthrough { expected: Some(expected), .. } =
            self.codec.decode_request(message, false)
        {
            self.pending.push(PendingRequest::new(expected, None));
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

    #[inline]
    fn begin_command(
        &mut self,
        command: &Command,
        frame: &[u8],
        is_whole: bool,
        expected: C::Expected,
        cursor: &mut Cursor<'_, impl Output>,
    ) {
        let mut record = ExchangeRecord::begin(self.meters, cursor.now, command.is_timed);
        record.begin_log_entry(|| AccessLogEntry {
            method: Some(command.name.as_str().into()),
            ..Default::default()
        });
        let view = CommandView { command, frame, codec: &self.codec };
        let mut drawn = self.faults.draw_for_request(&view, cursor.now);
        if let Some(faults) = drawn.as_mut().filter(|_| command.is_setup) {
            // A lost SELECT or MULTI would change the meaning of the commands pipelined behind it.
            faults.keep_only_targeted_break();
            drawn.take_if(|faults| faults.is_empty());
        }
        let need = CaptureNeed::of(drawn.is_some(), command.may_join_transaction);
        self.capture_request(&mut record, frame, command.is_in_transaction, need);
        if let Some(attempt) = &mut record.attempt {
            attempt.request.end(is_whole);
            if command.is_response_needed {
                attempt.response = CaptureBuffer::new(RESPONSE_CAPTURE_BYTES);
            }
        }
        let mut request = PendingRequest::new(expected, Some(record));
        request.is_setup = command.is_setup;
        request.awaits_sync = command.awaits_sync;
        if let Some(drawn) = drawn {
            request.faults = Some(self.apply_faults(drawn, &mut request.expected, cursor));
        }
        self.pending.push(request);
    }

    /// A Sync counts as a request only if a fault has been waiting for it.
    fn begin_sync(&mut self, frame: &[u8], expected: C::Expected, now: Moment) {
        let deferred = self.deferred_to_sync.take();
        let mut record = match deferred {
            Some(_) => ExchangeRecord::begin(self.meters, now, true),
            None => ExchangeRecord::unmetered(self.meters, now),
        };
        self.capture_request(&mut record, frame, false, CaptureNeed::Always);
        if let Some(attempt) = &mut record.attempt {
            attempt.response = CaptureBuffer::new(RESPONSE_CAPTURE_BYTES);
        }
        let needs_record = record.attempt.is_some() || deferred.is_some();
        let mut request = PendingRequest::new(expected, needs_record.then_some(record));
        request.is_sync = true;
        request.faults = deferred
            .map(|drawn| CommandFaults::new(drawn, Slowdown::default(), ResponsePlan::Forward));
        self.pending.push(request);
    }

    #[inline]
    fn capture_request(
        &mut self,
        record: &mut ExchangeRecord<'_>,
        frame: &[u8],
        is_in_transaction: bool,
        need: CaptureNeed,
    ) {
        let Some(protocol) = C::FINDINGS_PROTOCOL else { return };
        let (id, login) = (self.connection_id, self.codec.login_hash());
        record.begin_attempt(protocol(Connection { id, login, is_in_transaction }), need);
        if let Some(attempt) = &mut record.attempt {
            // A PostgreSQL Execute brings both its statement and its parameters.
            attempt.request = CaptureBuffer::new(2 * MAX_BUFFERED_COMMAND_BYTES);
            self.codec.capture_request(frame, &mut attempt.request);
        }
    }

    /// Decides what goes upstream for a faulted command, and what its client is to get.
    fn apply_faults(
        &mut self,
        mut drawn: Box<ExchangeFaults>,
        expected: &mut C::Expected,
        cursor: &mut Cursor<'_, impl Output>,
    ) -> Box<CommandFaults> {
        let [mut request_slowdown, response_slowdown] = [Direction::Request, Direction::Response]
            .map(|direction| Slowdown {
                delay: drawn.take_delay(direction),
                pacing: drawn.take_pacing(direction).map(Rc::new),
            });
        let (plan, substitute) = match drawn.action(Direction::Request) {
            MessageAction::Respond(InjectedResponse::Error(error)) => {
                self.plan_error(&drawn, error, expected, cursor.now)
            }
            MessageAction::Cut => {
                let substitute = self.schedule_cut(&drawn, Cut::ResetClient, cursor.now);
                (ResponsePlan::Disconnect { error: Vec::new() }, substitute)
            }
            // Only HTTP has bodies to corrupt, and a policy admits that fault nowhere else.
            MessageAction::Forward | MessageAction::Respond(InjectedResponse::CorruptBody) => {
                self.arriving_command = Some(request_slowdown);
                return CommandFaults::new(drawn, response_slowdown, ResponsePlan::Forward);
            }
        };
        drawn.record_breaking_hit();
        self.arriving_command = None;
        // The frames before this command must be written before anything is queued behind them.
        cursor.take(0);
        self.held_requests.push(substitute, cursor.now, request_slowdown.for_next_frame());
        CommandFaults::new(drawn, response_slowdown, plan)
    }

    /// Returns the plan, and the bytes that go upstream in the command's place.
    fn plan_error(
        &mut self,
        drawn: &ExchangeFaults,
        error: &ErrorResponse,
        expected: &mut C::Expected,
        now: Moment,
    ) -> (ResponsePlan, &'static [u8]) {
        let is_success =
            error.code.as_ref().is_some_and(|code| self.meters.is_accepted_error(code.as_bytes()));
        let Rejection { error, substitute, is_fatal } =
            self.codec.reject(expected, error, self.pending.is_empty());
        match substitute {
            _ if is_fatal => {
                (ResponsePlan::Disconnect { error }, self.schedule_cut(drawn, Cut::CloseBoth, now))
            }
            Some(substitute) => (ResponsePlan::Replace { error, is_success }, substitute),
            None => (ResponsePlan::Respond { error, is_success }, &[]),
        }
    }

    /// Makes this command the connection's last. Returns the bytes that go upstream in its place.
    fn schedule_cut(&mut self, drawn: &ExchangeFaults, cut: Cut, now: Moment) -> &'static [u8] {
        if let (None, Some(fault)) = (&self.pending_cut, drawn.breaking_fault()) {
            let (fault, deadline) = (fault.clone(), now + self.faults.max_latency());
            self.pending_cut = Some(PendingCut { fault, deadline, drops_responses: false, cut });
        }
        self.client = ClientState::Ignored;
        if self.pending.is_empty() { &[] } else { C::FLUSH_REQUEST }
    }

    /// Forwards one frame of the command that is arriving, unless a fault has replaced the command.
    #[inline]
    fn forward_frame(
        &mut self,
        cursor: &mut Cursor<'_, impl Output>,
        length: usize,
        is_last: bool,
    ) {
        self.last_command_at = cursor.now;
        match &mut self.arriving_command {
            Some(slowdown) => {
                cursor.forward(length, &mut self.held_requests, slowdown.for_next_frame());
                if !self.held_requests.is_empty()
                    && let Some(request) = self.pending.newest()
                    && let Some(record) = &mut request.record
                {
                    record.pause_upstream_clock(cursor.now);
                }
            }
            None => _ = cursor.take(length),
        }
        if is_last {
            self.arriving_command = Some(Slowdown::default());
            let is_sent = self.held_requests.attach(self.pending.added - 1).is_some();
            if is_sent && let Some(request) = self.pending.newest() {
                request.note_sent(cursor.now);
            }
        }
    }
}
