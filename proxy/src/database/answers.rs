//! From the upstream to the caller: whose answer each piece is, and the faults that act on it.

use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Effect};
use brownout_policy::measure::Failure;

use super::dialect::{Dialect, Heard, Role};
use super::lane::{Cursor, Hold};
use super::session::{Doom, Exit, Faulted, Intake, Pending, Plan, Session};
use crate::io::now;
use crate::live::Claim;
use crate::record::Outcome;
use crate::transport::Transport;

/// Commands pipelined behind a lost answer lose theirs too. They are awaited this long, to learn
/// whether their work was done.
const LATER_ANSWERS_PATIENCE: Duration = Duration::from_millis(50);

impl<'a, D: Dialect> Session<'a, D> {
    #[inline]
    pub fn move_answers(
        &mut self,
        cx: &mut Context<'_>,
        upstream: &mut Transport,
        caller: &mut Transport,
    ) -> Result<(), Exit> {
        loop {
            let times = (self.max_latency(), &mut self.wake_at);
            let flushed =
                self.answers.poll_release(cx, caller, times, |(mut record, outcome), now| {
                    record.end(outcome, now)
                });
            if let Poll::Ready(Err(_)) = flushed {
                return Err(Exit::Reset(Failure::Abandoned));
            }
            let is_over = self.upstream_was_reset.is_some()
                || self.doom.as_ref().is_some_and(|doom| now() >= doom.by);
            if is_over || !self.answers.takes_more(flushed.is_ready()) {
                return Ok(());
            }
            if self.read_answers(upstream, caller) {
                continue;
            }
            match upstream.poll_fill(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(1..)) => _ = self.read_answers(upstream, caller),
                Poll::Ready(ended) => {
                    self.upstream_was_reset = Some(ended.is_err() || upstream.was_reset());
                    if self.doom.is_none() {
                        self.answers.hold(upstream.input(), Moment::ZERO, Hold::default());
                    }
                    upstream.consume(upstream.input().len());
                }
            }
        }
    }

    /// Whether the next answer is ours to give, and nothing stands in its way.
    #[inline]
    pub fn owes_answer_now(&self, is_flushed: bool) -> bool {
        self.is_our_turn()
            && self.answers.takes_more(is_flushed)
            && self.upstream_was_reset.is_none()
            && self.doom.as_ref().is_none_or(|doom| now() < doom.by)
    }

    #[inline]
    fn is_our_turn(&self) -> bool {
        self.next_is_ours().is_some_and(|faults| faults.released.is_some())
            && self.dialect.is_between_messages()
    }

    #[inline]
    fn next_is_ours(&self) -> Option<&Faulted> {
        self.pending.front()?.faults.as_deref().filter(|faults| {
            matches!(faults.plan, Plan::Answer { .. } | Plan::Fatal { .. } | Plan::Drop)
        })
    }

    /// Says whether anything came of it.
    #[inline]
    fn read_answers(&mut self, upstream: &mut Transport, caller: &mut Transport) -> bool {
        if upstream.input().is_empty() && !self.is_our_turn() {
            return false;
        }
        let (mut cursor, answered) = (Cursor::new(upstream.input()), self.answered);
        loop {
            if self.is_our_turn() {
                self.answer_ourselves(&mut cursor, caller);
                continue;
            }
            if cursor.rest().is_empty() {
                break;
            }
            let is_ours = self.next_is_ours().is_some();
            let next = self.pending.front_mut().filter(|_| !is_ours).map(|next| &mut next.expect);
            match self.dialect.heard(cursor.rest(), next) {
                Heard::Incomplete => break,
                Heard::Unfollowable(why) => {
                    self.unfollowable.get_or_insert((why, cursor.now));
                    break;
                }
                Heard::Aside { length } => self.pass_aside(&mut cursor, length, caller),
                Heard::Refused { length } => {
                    self.proxy.count_upstream_refusal(Failure::Status);
                    self.pass_aside(&mut cursor, length, caller);
                }
                Heard::Skip => _ = self.pop(),
                Heard::Part { length, role, is_last } => {
                    self.pass_part(&mut cursor, length, role, caller);
                    if is_last {
                        self.finish(cursor.now);
                    }
                }
            }
        }
        cursor.take(0, caller);
        let read = cursor.read;
        upstream.consume(read);
        read > 0 || self.answered > answered
    }

    #[inline]
    fn loses_answers(&self) -> bool {
        self.doom.as_ref().is_some_and(|doom| doom.loses_answers)
    }

    #[inline]
    fn pass_aside(&mut self, cursor: &mut Cursor<'_>, length: usize, caller: &mut Transport) {
        if self.loses_answers() {
            cursor.take(length, caller);
        } else {
            self.answers.pass(cursor, length, caller, Hold::default());
        }
    }

    #[inline]
    fn pass_part(
        &mut self,
        cursor: &mut Cursor<'_>,
        length: usize,
        role: Role<'_>,
        caller: &mut Transport,
    ) {
        if role == Role::Omit {
            cursor.take(length, caller);
            return;
        }
        let (is_lost, max_latency) = (self.loses_answers(), self.max_latency());
        self.defer_loss_to_sync();
        let Some(next) = self.pending.front_mut() else {
            return self.pass_aside(cursor, length, caller);
        };
        if let Some(note) = next.record.as_mut().and_then(|record| record.note.as_mut()) {
            D::copy_answer(&cursor.rest()[..length], role, &mut note.answer);
        }
        next.did_work &= role != Role::NoWork;
        if let Role::Error(code) = role {
            (next.did_work, next.is_error) = (false, true);
            next.is_success &=
                next.is_setup || self.proxy.meters.borrow().successes.accept_error(code);
        }
        let Some(faults) = next.faults.as_mut().filter(|_| !is_lost) else {
            return self.pass_aside(cursor, length, caller);
        };
        let mut bytes = cursor.take(length, caller);
        match (role, &faults.plan) {
            (Role::Swap, Plan::Swap { error, .. }) => bytes = error,
            (Role::Invitation, _) => {}
            _ => {
                let room = faults.room_for_answer();
                if let Some(claim) =
                    faults.breaker.as_ref().filter(|claim| length as u64 > room && claim.land())
                {
                    bytes = &bytes[..room as usize];
                    self.doom = Some(Doom {
                        fault: claim.fault.clone(),
                        by: cursor.now + max_latency,
                        loses_answers: true,
                        is_clean: false,
                    });
                }
                faults.passed += bytes.len() as u64;
            }
        }
        let hold = faults.slowing.next_piece();
        if self.answers.is_clear_for(&hold) {
            caller.write(bytes);
        } else {
            self.answers.hold(bytes, cursor.now, hold);
        }
    }

    /// `drop_answer` lets the work finish. A caller that reads a command's answer before it sends
    /// the Sync that commits it gets that answer, and loses the Sync's.
    #[inline]
    fn defer_loss_to_sync(&mut self) {
        let is_loss = |claim: &mut Claim| claim.fault.fault().effect == Effect::DropAnswer;
        let is_at_stake = |next: &Pending<'_, _>| next.awaits_sync && next.faults.is_some();
        if !self.pending.front().is_some_and(is_at_stake)
            || self.pending.iter().any(|pending| pending.is_sync)
        {
            return;
        }
        let faults = self.pending.front_mut().and_then(|next| next.faults.as_mut());
        if let Some(claim) = faults.and_then(|faults| faults.breaker.take_if(is_loss)) {
            self.deferred_loss.get_or_insert(claim);
        }
    }

    fn answer_ourselves(&mut self, cursor: &mut Cursor<'_>, caller: &mut Transport) {
        cursor.take(0, caller);
        let is_lost = self.loses_answers();
        let Some(faults) = self.pending.front_mut().and_then(|next| next.faults.as_mut()) else {
            return;
        };
        let bytes = match &faults.plan {
            Plan::Answer { error, .. } | Plan::Fatal { error } if !is_lost => error,
            _ => &[][..],
        };
        let hold = faults.slowing.next_piece();
        if self.answers.is_clear_for(&hold) {
            caller.write(bytes);
        } else {
            self.answers.hold(bytes, faults.released.unwrap_or(cursor.now), hold);
        }
        if let (Plan::Fatal { .. } | Plan::Drop, Some(doom)) = (&faults.plan, &mut self.doom) {
            doom.loses_answers = true;
        }
        self.finish(cursor.now);
    }

    /// The oldest request's answer is over.
    #[inline]
    fn finish(&mut self, now: Moment) {
        let Some(Pending { record, faults, is_success, is_error, did_work, .. }) = self.pop()
        else {
            return;
        };
        if let Some(doom) = self.doom.as_mut().filter(|doom| doom.loses_answers) {
            let is_awaited = |pending: &Pending<'_, _>| pending.record.is_some() || pending.is_sync;
            let awaits_more = self.pending.iter().any(is_awaited);
            doom.by = doom.by.min(if awaits_more { now + LATER_ANSWERS_PATIENCE } else { now });
            if self.intake == Intake::Open {
                self.intake = Intake::Stopped;
            }
        }
        let Some(mut record) = record else { return };
        let mut outcome = match faults.as_ref().map(|faults| &faults.plan) {
            None | Some(Plan::Forward) => {
                record.judge_as(is_success, did_work, is_error);
                Outcome::Answered
            }
            Some(&Plan::Answer { is_success, .. } | &Plan::Swap { is_success, .. }) => {
                Outcome::Own { is_success, cause: Failure::Fault }
            }
            Some(Plan::Fatal { .. } | Plan::Drop) => Outcome::Failed(Failure::Fault),
        };
        if self.loses_answers() {
            outcome = Outcome::Failed(Failure::Fault);
        }
        if !self.answers.is_empty() {
            record.set_held(true, now);
        }
        if let Some((mut record, outcome)) = self.answers.after((record, outcome)) {
            record.end(outcome, now);
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<Pending<'a, D::Expect>> {
        let next = self.pending.pop_front()?;
        self.answered += 1;
        if self.pending.is_empty() {
            self.pending.shrink_to(64);
        }
        Some(next)
    }
}

impl Faulted {
    /// How many more bytes pass before the breaking fault cuts in.
    fn room_for_answer(&self) -> u64 {
        match self.breaker.as_ref().map(|claim| &claim.fault.fault().effect) {
            Some(Effect::DropAnswer) => 0,
            Some(Effect::Truncate { after_bytes }) => after_bytes.saturating_sub(self.passed),
            _ => u64::MAX,
        }
    }
}
