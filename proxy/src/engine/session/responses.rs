//! The upstream's bytes: each frame is paired with its request, and that request's faults are applied.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::Failure;

use super::cursor::{Cursor, Output};
use super::pending::{PendingRequest, ResponsePlan};
use super::{ClientState, PendingCut, Session, UpstreamEnd};
use crate::codec::framed::{Codec, Pairing, ResponseFrame, ResponseRole};
use crate::engine::action::Cut;
use crate::engine::hold_queue::Slowdown;
use crate::engine::record::ExchangeOutcome;

/// Commands pipelined behind a lost response lose theirs too. Those responses are awaited this
/// long, to learn whether the work was done.
const LATER_RESPONSES_TIMEOUT: Duration = Duration::from_millis(50);

impl<C: Codec> Session<'_, C> {
    /// Decodes and forwards what it can of the upstream's input, and writes our own responses in
    /// their turn. Returns how many bytes it used, or `None` if it made no progress.
    #[inline]
    pub fn read_responses(
        &mut self,
        input: &[u8],
        client: &mut impl Output,
        now: Moment,
    ) -> Option<usize> {
        let (mut cursor, answered_before) =
            (Cursor::new(input, client, now), self.pending.answered());
        loop {
            if let Some(index) = self.next_local_response() {
                self.respond_locally(index, &mut cursor);
            } else if cursor.rest().is_empty() || !self.read_frame(&mut cursor) {
                break;
            }
        }
        let used = cursor.finish();
        (used > 0 || self.pending.answered() > answered_before).then_some(used)
    }

    /// Whether [`Self::read_responses`] has something to write even with no input.
    #[inline]
    pub fn has_local_response(&self) -> bool {
        self.next_local_response().is_some()
    }

    /// From this time on, nothing more is read from the upstream.
    #[inline]
    pub fn reads_responses_until(&self) -> Moment {
        match (self.upstream_end, &self.pending_cut) {
            (Some(_), _) => Moment::ZERO,
            (None, Some(cut)) => cut.deadline,
            (None, None) => Moment::NEVER,
        }
    }

    /// The upstream has ended the connection. `rest` is the unfinished message that it left, if any.
    pub fn upstream_closed(&mut self, rest: &[u8], was_reset: bool) {
        self.upstream_end = Some(if was_reset { UpstreamEnd::Reset } else { UpstreamEnd::Closed });
        if self.pending_cut.is_none() {
            self.held_responses.push(rest, Moment::ZERO, Slowdown::default());
        }
    }

    /// The index of a request whose response comes from us and may be written now.
    #[inline]
    fn next_local_response(&self) -> Option<usize> {
        if !self.may_respond_locally {
            return None;
        }
        let queue = &self.pending.queue;
        let index = match C::PAIRING {
            Pairing::InOrder => queue.front()?.is_local_response_due().then_some(0)?,
            // A disconnect waits for the earlier responses, which no fault was drawn to lose.
            Pairing::ById => queue.iter().enumerate().position(|(index, request)| {
                let is_disconnect = matches!(request.plan(), ResponsePlan::Disconnect { .. });
                request.is_local_response_due() && (index == 0 || !is_disconnect)
            })?,
        };
        self.codec.is_between_messages().then_some(index)
    }

    /// The index of the request that the upstream's next bytes answer.
    #[inline]
    fn pair(&self, input: &[u8]) -> Option<usize> {
        if let Some(number) = self.open_delivery {
            return self.pending.index_of(number);
        }
        let queue = &self.pending.queue;
        match C::PAIRING {
            Pairing::InOrder => {
                let oldest = queue.front()?;
                (!oldest.is_answered_locally() && !oldest.is_one_way).then_some(0)
            }
            Pairing::ById => {
                let id = self.codec.response_id(input)?;
                queue.iter().position(|request| {
                    C::request_id(&request.expected) == Some(id) && !request.is_answered_locally()
                })
            }
        }
    }

    /// Returns false if no frame could be decoded.
    #[inline]
    fn read_frame(&mut self, cursor: &mut Cursor<'_, impl Output>) -> bool {
        let index = self.pair(cursor.rest());
        let request = index.and_then(|index| self.pending.queue.get_mut(index));
        let expected = request.map(|request| &mut request.expected);
        match (self.codec.decode_response(cursor.rest(), expected), index) {
            (ResponseFrame::Incomplete, _) | (ResponseFrame::Skip, None) => return false,
            (ResponseFrame::Undecodable(reason), _) => {
                self.undecodable.get_or_insert((reason, cursor.now));
                return false;
            }
            (ResponseFrame::Refused { length }, _) => {
                self.meters.count_upstream_refusal(Failure::Status, cursor.now);
                self.forward_unfaulted(cursor, length);
            }
            (ResponseFrame::Unsolicited { length }, _) => {
                self.forward_frame_of(None, cursor, length)
            }
            (ResponseFrame::Delivery, _) => return self.begin_delivery(cursor.rest(), cursor.now),
            (ResponseFrame::Skip, Some(index)) => _ = self.pending.remove(index),
            (ResponseFrame::Part { length, role, is_last }, _) => {
                self.forward_frame_of(index.map(|index| (index, role)), cursor, length);
                if let Some(index) = index.filter(|_| is_last) {
                    self.open_delivery = None;
                    self.finish_request(index, cursor.now);
                }
            }
        }
        true
    }

    /// Forwards a frame, or what the codec has rewritten it to. `part` says whose response it is in.
    #[inline]
    fn forward_frame_of(
        &mut self,
        part: Option<(usize, ResponseRole<'_>)>,
        cursor: &mut Cursor<'_, impl Output>,
        length: usize,
    ) {
        match self.codec.take_rewritten() {
            None => self.forward_bytes_of(part, cursor, length),
            Some(bytes) => {
                let mut replacement = cursor.replace(length, &bytes);
                self.forward_bytes_of(part, &mut replacement, bytes.len());
                replacement.finish();
            }
        }
    }

    #[inline]
    fn forward_bytes_of(
        &mut self,
        part: Option<(usize, ResponseRole<'_>)>,
        cursor: &mut Cursor<'_, impl Output>,
        length: usize,
    ) {
        match part {
            Some((index, role)) => self.forward_part(index, cursor, length, role),
            None => self.forward_unfaulted(cursor, length),
        }
    }

    #[inline]
    pub(super) fn drops_responses(&self) -> bool {
        self.pending_cut.as_ref().is_some_and(|cut| cut.drops_responses)
    }

    #[inline]
    fn forward_unfaulted(&mut self, cursor: &mut Cursor<'_, impl Output>, length: usize) {
        if self.drops_responses() {
            cursor.take(length);
        } else {
            cursor.forward(length, &mut self.held_responses, Slowdown::default());
        }
    }

    /// Forwards one frame of the response to the request at `index`.
    #[inline]
    fn forward_part(
        &mut self,
        index: usize,
        cursor: &mut Cursor<'_, impl Output>,
        length: usize,
        role: ResponseRole<'_>,
    ) {
        if role == ResponseRole::Omit {
            cursor.take(length);
            return;
        }
        let drops_responses = self.drops_responses();
        let request = &mut self.pending.queue[index];
        if let Some(attempt) = request.record.as_mut().and_then(|record| record.attempt.as_mut()) {
            self.codec.capture_response(&cursor.rest()[..length], role, &mut attempt.response);
        }
        request.did_work &= role != ResponseRole::NoWork;
        let is_error_accepted = match role {
            ResponseRole::Error(code) => Some(self.meters.is_accepted_error(code)),
            ResponseRole::NumberedError(number, name) => {
                Some(self.meters.is_accepted_numbered_error(number, name))
            }
            _ => None,
        };
        if let Some(is_accepted) = is_error_accepted {
            request.did_work = false;
            request.is_error = true;
            request.is_success &= request.is_setup || is_accepted;
        }
        if request.faults.is_none() || drops_responses {
            self.forward_unfaulted(cursor, length);
        } else {
            self.forward_faulted_part(index, cursor, length, role);
        }
    }

    fn forward_faulted_part(
        &mut self,
        index: usize,
        cursor: &mut Cursor<'_, impl Output>,
        length: usize,
        role: ResponseRole<'_>,
    ) {
        self.defer_cut_to_sync(index);
        let Some(faults) = &mut self.pending.queue[index].faults else { return };
        let mut bytes = cursor.take(length);
        match (role, &faults.plan) {
            (ResponseRole::Replace, ResponsePlan::Replace { error, .. }) => bytes = error,
            (ResponseRole::ReadyForData, _) => {}
            _ => {
                let limit = faults.drawn.response_bytes_before_cut();
                let room = limit.saturating_sub(faults.forwarded_response_bytes);
                if length as u64 > room
                    && let Some(fault) = faults.drawn.breaking_fault().cloned()
                {
                    faults.drawn.record_breaking_hit();
                    bytes = &bytes[..room as usize];
                    self.pending_cut = Some(PendingCut {
                        fault,
                        deadline: cursor.now + self.faults.max_latency(),
                        drops_responses: true,
                        cut: Cut::ResetClient,
                    });
                }
                faults.forwarded_response_bytes += bytes.len() as u64;
            }
        }
        let slowdown = faults.response_slowdown.for_next_frame();
        cursor.insert(bytes, cursor.now, &mut self.held_responses, slowdown);
    }

    /// A lost response means that the work was done. So a client that reads a command's response
    /// before it sends the Sync that commits it gets that response, and loses the Sync's.
    fn defer_cut_to_sync(&mut self, index: usize) {
        let queue = &mut self.pending.queue;
        if !queue[index].awaits_sync || queue.iter().any(|request| request.is_sync) {
            return;
        }
        let faults = queue[index].faults.as_mut();
        if let Some(cut) = faults.and_then(|faults| faults.drawn.split_off_response_cut()) {
            self.deferred_to_sync.get_or_insert(cut);
        }
    }

    /// Answers the request at `index`, which the upstream never got.
    fn respond_locally(&mut self, index: usize, cursor: &mut Cursor<'_, impl Output>) {
        let drops_responses = self.drops_responses();
        if let Some(faults) = &mut self.pending.queue[index].faults {
            let bytes = match &faults.plan {
                _ if drops_responses => &[][..],
                ResponsePlan::Respond { error, .. } | ResponsePlan::Disconnect { error } => error,
                ResponsePlan::Forward | ResponsePlan::Replace { .. } => &[],
            };
            let arrived = faults.sent_at.unwrap_or(cursor.now);
            let slowdown = faults.response_slowdown.for_next_frame();
            cursor.insert(bytes, arrived, &mut self.held_responses, slowdown);
            if let (ResponsePlan::Disconnect { .. }, Some(cut)) =
                (&faults.plan, &mut self.pending_cut)
            {
                cut.drops_responses = true;
            }
        }
        self.finish_request(index, cursor.now);
        self.may_respond_locally =
            self.pending.queue.iter().any(PendingRequest::is_answered_locally);
    }

    /// The response to the request at `index` is complete. Its record ends once the response has passed.
    #[inline]
    fn finish_request(&mut self, index: usize, now: Moment) {
        let Some(mut request) = self.pending.remove(index) else { return };
        if self.drops_responses() {
            self.hasten_cut(now);
        }
        let Some(mut record) = request.record.take() else { return };
        let mut outcome = match *request.plan() {
            ResponsePlan::Forward => {
                record.note_response(request.is_success, request.did_work, request.is_error);
                ExchangeOutcome::Answered
            }
            ResponsePlan::Respond { is_success, .. } | ResponsePlan::Replace { is_success, .. } => {
                ExchangeOutcome::AnsweredLocally { is_success, cause: Failure::Fault }
            }
            ResponsePlan::Disconnect { .. } => ExchangeOutcome::Failed(Failure::Fault),
        };
        if self.drops_responses() {
            outcome = ExchangeOutcome::Failed(Failure::Fault);
        }
        if self.held_responses.is_empty() {
            record.end(outcome, now);
        } else {
            record.pause_upstream_clock(now);
            self.held_responses.attach((record, outcome));
        }
    }

    /// A response has been lost, so the cut waits only briefly for those behind it.
    fn hasten_cut(&mut self, now: Moment) {
        let awaits_more =
            self.pending.queue.iter().any(|request| request.record.is_some() || request.is_sync);
        let latest = if awaits_more { now + LATER_RESPONSES_TIMEOUT } else { now };
        if let Some(cut) = &mut self.pending_cut {
            cut.deadline = cut.deadline.min(latest);
        }
        if self.client == ClientState::Sending {
            self.client = ClientState::Ignored;
        }
    }
}
