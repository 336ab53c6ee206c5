//! When and how a session ends, and what becomes of the commands that are still open.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::Failure;

use super::backlog::max_pipeline_depth;
use super::cursor::Output;
use super::pending::ResponsePlan;
use super::{ClientState, Session, SessionEnd, UpstreamEnd};
use crate::codec::framed::Codec;
use crate::engine::action::Cut;
use crate::engine::record::ExchangeOutcome;

/// A client may read nothing until it has written its whole pipeline. If a full pipeline makes no
/// progress for this long, decoding stops, so that the two do not wait for each other.
const FULL_PIPELINE_TIMEOUT: Duration = Duration::from_millis(250);

impl<C: Codec> Session<'_, C> {
    /// Call this at the end of each turn. If it returns true, [`Self::check_end`] is not needed
    /// unless the proxy is draining.
    #[inline]
    pub fn end_turn(&mut self) -> bool {
        self.backlog.update(&self.pending);
        self.client == ClientState::Sending
            && self.pending_cut.is_none()
            && self.upstream_end.is_none()
            && self.undecodable.is_none()
            && self.pending.len() < max_pipeline_depth()
    }

    /// Says how the session ends, if it ends now. Call [`Self::close`] after that.
    pub fn check_end(
        &mut self,
        is_draining: bool,
        is_client_flushed: bool,
        now: Moment,
    ) -> Option<SessionEnd> {
        if self.pending_cut.is_some() {
            return self.check_pending_cut(now);
        }
        if let Some(upstream_end) = self.upstream_end {
            let has_delivered_all = self.held_responses.is_empty() && is_client_flushed;
            return has_delivered_all.then(|| self.end_after_upstream(upstream_end, now));
        }
        self.check_full_pipeline(now);
        if let Some((_, since)) = self.undecodable {
            return self.stop_decoding(since, now);
        }
        let is_idle = self.pending.is_empty()
            && self.held_requests.is_empty()
            && self.held_responses.is_empty()
            && self.arriving_command.is_some();
        let has_client_closed = matches!(self.client, ClientState::Closed { .. });
        let may_stop = has_client_closed || (is_draining && self.codec.can_pass_as_bytes());
        (is_idle && may_stop).then_some(SessionEnd::Tunnel)
    }

    /// Ends the record of every open command. Before a tunnel, all that is held is written at once.
    pub fn close(
        &mut self,
        end: SessionEnd,
        client: &mut impl Output,
        upstream: &mut impl Output,
        now: Moment,
    ) {
        // This is counted last, since a peer may close in the same turn that shows it cannot be decoded.
        if let Some((reason, _)) = self.undecodable
            && !matches!(end, SessionEnd::Cut(_))
        {
            self.meters.count_unfollowed(reason);
        }
        match end {
            SessionEnd::Cut(_) => self.fail_all(Failure::Fault, now),
            SessionEnd::Reset(cause) => self.fail_all(cause, now),
            SessionEnd::Tunnel => {
                for (bytes, _) in self.held_requests.drain() {
                    upstream.write(&bytes);
                }
                for (bytes, finished) in self.held_responses.drain() {
                    client.write(&bytes);
                    if let Some((mut record, outcome)) = finished {
                        record.end(outcome, now);
                    }
                }
            }
        }
        self.meters
            .state()
            .attempts
            .note_connection_closed(self.connection_id, self.meters.captured_connection);
    }

    fn check_pending_cut(&mut self, now: Moment) -> Option<SessionEnd> {
        let cut = self.pending_cut.as_mut()?;
        if !cut.fault.is_live() || self.upstream_end.is_some() {
            cut.deadline = cut.deadline.min(now);
        }
        // Held responses go first, but a client that does not read them cannot put the cut off for long.
        let latest = cut.deadline + self.faults.max_latency();
        self.wake_at = self.wake_at.min(if now < cut.deadline { cut.deadline } else { latest });
        let is_due = now >= latest || (now >= cut.deadline && self.held_responses.is_empty());
        is_due.then_some(SessionEnd::Cut(cut.cut))
    }

    fn end_after_upstream(&mut self, upstream_end: UpstreamEnd, now: Moment) -> SessionEnd {
        let has_client_left = self.client == ClientState::Closed { is_forwarded: true };
        let cause = if has_client_left { Failure::Abandoned } else { Failure::Cut };
        self.fail_all(cause, now);
        // The rest of a command that a fault replaced must not reach the upstream through a tunnel.
        if upstream_end == UpstreamEnd::Reset || self.arriving_command.is_none() {
            SessionEnd::Reset(cause)
        } else {
            SessionEnd::Tunnel
        }
    }

    fn check_full_pipeline(&mut self, now: Moment) {
        // While a fault holds bytes, the pipeline is waiting for us and not for the client.
        let is_held = self.wake_at != Moment::NEVER;
        if self.pending.len() < max_pipeline_depth() || is_held || !self.codec.can_pass_as_bytes() {
            return;
        }
        let since = match self.full_since {
            Some((answered, since)) if answered == self.pending.answered() => since,
            _ => now,
        };
        self.full_since = Some((self.pending.answered(), since));
        if now < since + FULL_PIPELINE_TIMEOUT {
            self.wake_at = since + FULL_PIPELINE_TIMEOUT;
        } else {
            self.undecodable.get_or_insert(("its pipeline is too deep", now));
        }
    }

    /// An injected error has no place in a stream of bytes, so the tunnel waits for any that is owed.
    fn stop_decoding(&mut self, since: Moment, now: Moment) -> Option<SessionEnd> {
        if !self.codec.can_pass_as_bytes() {
            return Some(SessionEnd::Reset(Failure::Brownout));
        }
        let mut pending = self.pending.queue.iter();
        let owes_error = pending.any(|request| !matches!(request.plan(), ResponsePlan::Forward));
        if self.arriving_command.is_some() && !owes_error {
            return Some(SessionEnd::Tunnel);
        }
        let latest = since + self.faults.max_latency();
        self.wake_at = self.wake_at.min(latest);
        (now >= latest).then_some(SessionEnd::Cut(Cut::ResetClient))
    }

    fn fail_all(&mut self, cause: Failure, now: Moment) {
        let held = self.held_responses.drain().filter_map(|(_, finished)| Some(finished?.0));
        let unanswered = self.pending.queue.drain(..).filter_map(|request| request.record);
        for mut record in held.chain(unanswered) {
            record.end(ExchangeOutcome::Failed(cause), now);
        }
    }
}
