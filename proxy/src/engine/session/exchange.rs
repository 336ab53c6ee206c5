//! The start of a command's exchange: its record, its faults and its copy for the findings.

use brownout_policy::Moment;
use brownout_policy::findings::Connection;

use super::Session;
use super::matching::CommandView;
use super::pending::{CommandFaults, PendingRequest, ResponsePlan};
use crate::codec::capture::CaptureBuffer;
use crate::codec::command::{Command, CommandFlow};
use crate::codec::framed::{Codec, MAX_BUFFERED_COMMAND_BYTES};
use crate::engine::access_log::AccessLogEntry;
use crate::engine::attempt_log::CaptureNeed;
use crate::engine::exchange_faults::ExchangeFaults;
use crate::engine::hold_queue::Slowdown;
use crate::engine::record::ExchangeRecord;

impl<C: Codec> Session<'_, C> {
    /// Whether a fault's `match` or the findings may need more of a command than its name.
    #[inline]
    pub(super) fn is_capturing(&self) -> bool {
        self.meters.state().attempts.is_capturing() || !self.faults.is_empty()
    }

    /// Returns the request, and the faults that were drawn for it.
    #[inline]
    pub(super) fn open_exchange(
        &mut self,
        command: &Command,
        frame: &[u8],
        expected: C::Expected,
        now: Moment,
    ) -> (PendingRequest<C::Expected>, Option<Box<ExchangeFaults>>) {
        let mut record = ExchangeRecord::begin(self.meters, now, command.is_timed);
        record.begin_log_entry(|| AccessLogEntry {
            method: Some(command.name.as_str().into()),
            ..Default::default()
        });
        let view = CommandView::new(command, frame, &self.codec);
        let mut drawn = self.faults.draw_among(|fault| view.is_matched_by(fault, &self.peers), now);
        if let Some(faults) = drawn.as_mut().filter(|_| command.is_setup) {
            // A lost SELECT or MULTI would change the meaning of the commands pipelined behind it.
            faults.keep_only_targeted_break();
            drawn.take_if(|faults| faults.is_empty());
        }
        let need = CaptureNeed::of(drawn.is_some(), command.may_join_transaction);
        self.capture_request(&mut record, frame, command.is_in_transaction, need);
        if let Some(attempt) = record.attempt.as_mut().filter(|_| command.is_response_needed) {
            attempt.response = CaptureBuffer::new(C::RESPONSE_CAPTURE_BYTES);
        }
        let mut request = PendingRequest::new(expected, Some(record));
        request.is_setup = command.is_setup;
        request.awaits_sync = command.awaits_sync;
        request.is_one_way = command.flow == CommandFlow::OneWay;
        (request, drawn)
    }

    /// A Sync counts as a request only if a fault has been waiting for it. Returns its number.
    pub(super) fn begin_sync(&mut self, frame: &[u8], expected: C::Expected, now: Moment) -> u64 {
        let deferred = self.deferred_to_sync.take();
        let mut record = match deferred {
            Some(_) => ExchangeRecord::begin(self.meters, now, true),
            None => ExchangeRecord::unmetered(self.meters, now),
        };
        self.capture_request(&mut record, frame, false, CaptureNeed::Always);
        if let Some(attempt) = &mut record.attempt {
            attempt.response = CaptureBuffer::new(C::RESPONSE_CAPTURE_BYTES);
        }
        let needs_record = record.attempt.is_some() || deferred.is_some();
        let mut request = PendingRequest::new(expected, needs_record.then_some(record));
        request.is_sync = true;
        request.faults = deferred
            .map(|drawn| CommandFaults::new(drawn, Slowdown::default(), ResponsePlan::Forward));
        self.pending.push(request)
    }

    /// A delivery is an exchange whose request is taken to be sent, and whose response is the message.
    /// Returns false if the codec has none to begin.
    pub(super) fn begin_delivery(&mut self, input: &[u8], now: Moment) -> bool {
        let Some((command, expected)) = self.codec.begin_delivery(input, self.is_capturing())
        else {
            return false;
        };
        let request = if self.drops_responses() {
            PendingRequest::new(expected, None)
        } else {
            let (mut request, drawn) = self.open_exchange(&command, input, expected, now);
            request.faults = drawn.map(|mut drawn| {
                let slowdown = drawn.take_whole_slowdown();
                CommandFaults::new(drawn, slowdown, ResponsePlan::Forward)
            });
            request.note_sent(now);
            request
        };
        self.open_delivery = Some(self.pending.push(request));
        true
    }

    #[inline]
    fn capture_request(
        &mut self,
        record: &mut ExchangeRecord,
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
}
