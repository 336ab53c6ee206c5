//! From the caller to the upstream: each command's decision, and the faults that act before it runs.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Decision, Direction, Effect, RequestView};
use brownout_policy::findings::Connection;
use brownout_policy::measure::Failure;

use super::dialect::{Command, Dialect, Sent, WHOLE_BYTES};
use super::lane::{Cursor, Hold, Slowing};
use super::session::{Doom, Exit, Faulted, Intake, Pending, Plan, Session};
use crate::capture::Capture;
use crate::live::Claim;
use crate::notebook::{Need, Note};
use crate::record::{HALF_CLOSE_WITHIN, Record};
use crate::transport::Transport;

/// How much of a command's answer is copied for the findings.
const ANSWER_COPY_BYTES: usize = 64 << 10;

impl<'a, D: Dialect> Session<'a, D> {
    #[inline]
    pub fn move_requests(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Transport,
        upstream: &mut Transport,
    ) -> Result<(), Exit> {
        // A full queue may have left commands unread.
        self.read_requests(caller, upstream);
        loop {
            let (times, pending, first) =
                ((self.max_latency(), &mut self.wake_at), &mut self.pending, self.answered);
            let flushed = self.requests.poll_release(cx, upstream, times, |number, now| {
                let released =
                    number.checked_sub(first).and_then(|index| pending.get_mut(index as usize));
                released.into_iter().for_each(|pending| pending.release(now));
            });
            if let Poll::Ready(Err(_)) = flushed {
                // What the upstream said before it went can still be read, and so can its end.
                self.requests.clear(None);
                self.intake = Intake::Stopped;
            }
            if let Intake::Closed { is_passed_on } = &mut self.intake
                && self.requests.is_empty()
                && !*is_passed_on
            {
                upstream.end_like(caller);
                *is_passed_on = upstream.poll_shutdown(cx).is_ready();
            }
            if !self.requests.takes_more(flushed.is_ready()) {
                return Ok(());
            }
            if self.backlog.poll_room(cx, caller.input().len(), self.pending.len()).is_pending() {
                let has_left = caller.poll_broken(cx).is_ready();
                return if has_left { Err(Exit::Reset(Failure::Abandoned)) } else { Ok(()) };
            }
            if !self.takes_commands() {
                return Ok(());
            }
            match caller.poll_fill(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(0)) if !caller.was_reset() => self.caller_closed(caller, upstream),
                Poll::Ready(Ok(0) | Err(_)) => return Err(Exit::Reset(Failure::Abandoned)),
                Poll::Ready(Ok(_)) => self.read_requests(caller, upstream),
            }
        }
    }

    #[inline]
    fn takes_commands(&self) -> bool {
        self.intake == Intake::Open
            && self.unfollowable.is_none()
            && self.backlog.takes_command(self.pending.len())
    }

    #[inline]
    fn read_requests(&mut self, caller: &mut Transport, upstream: &mut Transport) {
        if caller.input().is_empty() {
            return;
        }
        let mut cursor = Cursor::new(caller.input());
        let is_noting = self.proxy.meters.borrow().notebook.takes_notes();
        while self.takes_commands() && !cursor.rest().is_empty() {
            let (length, is_last) = match self.dialect.sent(cursor.rest(), is_noting) {
                Sent::Incomplete => break,
                Sent::Unfollowable(why) => {
                    self.unfollowable = Some((why, cursor.now));
                    break;
                }
                Sent::Aside { length, expect } => {
                    self.pending.extend(expect.map(|expect| Pending::new(expect, None)));
                    self.requests.pass(&mut cursor, length, upstream, Hold::default());
                    continue;
                }
                Sent::Insert { bytes, expect } => {
                    cursor.take(0, upstream);
                    self.pending.push_back(Pending::new(expect, None));
                    self.requests.hold(bytes, cursor.now, Hold::default());
                    continue;
                }
                Sent::Sync { length, expect } => {
                    self.begin_sync(&cursor.rest()[..length], expect, cursor.now);
                    (length, true)
                }
                Sent::Command { length, is_last, command, expect } => {
                    let piece = (&cursor.rest()[..length], is_last);
                    self.begin(&command, piece, expect, &mut cursor, upstream);
                    (length, is_last)
                }
                Sent::Rest { length, is_last } => (length, is_last),
            };
            self.send_piece(&mut cursor, length, is_last, upstream);
        }
        cursor.take(0, upstream);
        let read = cursor.read;
        caller.consume(read);
    }

    #[inline]
    fn begin(
        &mut self,
        command: &Command,
        (piece, is_whole): (&[u8], bool),
        expect: D::Expect,
        cursor: &mut Cursor<'_>,
        upstream: &mut Transport,
    ) {
        let mut record = Record::begin(self.proxy, cursor.now, command.is_timed);
        record.describe(|| crate::access_log::Entry {
            method: Some(command.method().into()),
            ..Default::default()
        });
        let mut decision = self.proxy.decide(command, cursor.now);
        // A lost SELECT or MULTI would change the meaning of the commands pipelined behind it.
        decision
            .breaker
            .take_if(|claim| command.is_setup && claim.fault.fault().matcher.is_empty());
        let need = Need::of(!decision.is_empty(), command.may_join_transaction);
        record.note = self.note(piece, command.is_in_transaction, need);
        if let Some(note) = &mut record.note {
            note.request.end(is_whole);
            if command.is_answer_telling {
                note.answer = Capture::new(ANSWER_COPY_BYTES);
            }
        }
        let mut pending = Pending {
            is_setup: command.is_setup,
            awaits_sync: command.awaits_sync,
            ..Pending::new(expect, Some(record))
        };
        if !decision.is_empty() {
            cursor.take(0, upstream);
            self.apply(decision, &mut pending, cursor.now);
        }
        self.pending.push_back(pending);
    }

    /// A Sync counts as a request only if a fault has waited for it.
    fn begin_sync(&mut self, piece: &[u8], expect: D::Expect, now: Moment) {
        let loss = self.deferred_loss.take();
        let mut record = match loss {
            Some(_) => Record::begin(self.proxy, now, true),
            None => Record::unmetered(self.proxy, now),
        };
        record.note = self.note(piece, false, Need::Always);
        if let Some(note) = &mut record.note {
            note.answer = Capture::new(ANSWER_COPY_BYTES);
        }
        let record = (record.note.is_some() || loss.is_some()).then_some(record);
        let faults = loss.map(|claim| {
            Box::new(Faulted {
                slowing: Slowing::default(),
                plan: Plan::Forward,
                breaker: Some(claim),
                released: None,
                passed: 0,
            })
        });
        self.pending.push_back(Pending { is_sync: true, faults, ..Pending::new(expect, record) });
    }

    #[inline]
    fn note(&mut self, piece: &[u8], is_in_transaction: bool, need: Need) -> Option<Box<Note>> {
        let connection = Connection { id: self.id, login: self.dialect.login(), is_in_transaction };
        let mut note =
            self.proxy.meters.borrow_mut().notebook.begin(D::PROTOCOL(connection), need)?;
        // An Execute brings both its statement and its parameters.
        note.request = Capture::new(2 * WHOLE_BYTES);
        self.dialect.copy_request(piece, &mut note.request);
        Some(note)
    }

    fn apply(
        &mut self,
        mut decision: Decision<Claim>,
        pending: &mut Pending<'a, D::Expect>,
        now: Moment,
    ) {
        let allowance = Rc::new(Cell::new(self.max_latency()));
        let [mut slowing, answer_slowing] = [Direction::Request, Direction::Answer]
            .map(|direction| Slowing::take(&mut decision, direction, &allowance));
        let (plan, instead) =
            match decision.breaker.as_ref().map(|claim| (claim, &claim.fault.fault().effect)) {
                Some((claim, Effect::Error(answer))) if claim.land() => {
                    let refusal =
                        self.dialect.refuse(&mut pending.expect, answer, self.pending.is_empty());
                    let is_success = answer.code.as_ref().is_some_and(|code| {
                        self.proxy.meters.borrow().successes.accept_error(code.as_bytes())
                    });
                    match refusal.stand_in {
                        _ if refusal.is_fatal => {
                            let instead = self.stop_intake(claim, true, now);
                            (Plan::Fatal { error: refusal.error }, Some(instead))
                        }
                        Some(stand_in) => {
                            (Plan::Swap { error: refusal.error, is_success }, Some(stand_in))
                        }
                        None => (Plan::Answer { error: refusal.error, is_success }, Some(&[][..])),
                    }
                }
                Some((claim, Effect::Drop)) if claim.land() => {
                    (Plan::Drop, Some(self.stop_intake(claim, false, now)))
                }
                _ => (Plan::Forward, None),
            };
        if let Some(instead) = instead {
            self.requests.hold(instead, now, slowing.next_piece());
        }
        self.sending = instead.is_none().then_some(slowing);
        pending.faults = Some(Box::new(Faulted {
            slowing: answer_slowing,
            plan,
            breaker: decision.breaker,
            released: None,
            passed: 0,
        }));
    }

    /// The connection ends with this command. Returns what goes upstream in its place.
    fn stop_intake(&mut self, claim: &Claim, is_clean: bool, now: Moment) -> &'static [u8] {
        let (fault, by) = (claim.fault.clone(), now + self.max_latency());
        self.doom.get_or_insert(Doom { fault, by, loses_answers: false, is_clean });
        self.intake = Intake::Stopped;
        if self.pending.is_empty() { &[] } else { D::FLUSH }
    }

    #[inline]
    fn send_piece(
        &mut self,
        cursor: &mut Cursor<'_>,
        length: usize,
        is_last: bool,
        upstream: &mut Transport,
    ) {
        self.last_command_at = cursor.now;
        let mut is_held = false;
        match self.sending.as_mut().map(Slowing::next_piece) {
            Some(hold) => {
                is_held = !self.requests.is_clear_for(&hold);
                self.requests.pass(cursor, length, upstream, hold);
            }
            None => _ = cursor.take(length, upstream),
        }
        let number = self.answered + self.pending.len() as u64 - 1;
        // The upstream may have refused a large command before its end.
        let last = self.pending.back_mut();
        if let (Some(record), true) = (last.and_then(|last| last.record.as_mut()), is_held) {
            record.set_held(true, cursor.now);
        }
        if is_last {
            self.sending = Some(Slowing::default());
            if let (Some(_), Some(last)) = (self.requests.after(number), self.pending.back_mut()) {
                last.release(cursor.now);
            }
        }
    }

    fn caller_closed(&mut self, caller: &mut Transport, upstream: &mut Transport) {
        let (mut cursor, length) = (Cursor::new(caller.input()), caller.input().len());
        if self.sending.replace(Slowing::default()).is_some() {
            self.requests.pass(&mut cursor, length, upstream, Hold::default());
            cursor.take(0, upstream);
        }
        let now = cursor.now;
        caller.consume(length);
        self.intake = Intake::Closed { is_passed_on: false };
        if now.since(self.last_command_at) > HALF_CLOSE_WITHIN {
            let unanswered = self.pending.iter_mut().filter_map(|pending| pending.record.as_mut());
            unanswered
                .chain(self.answers.waiting().map(|(record, _)| record))
                .for_each(|record| record.caller_gave_up(now));
        }
    }
}

impl<E> Pending<'_, E> {
    /// The command, or whatever went in its place, has left for the upstream.
    #[inline]
    fn release(&mut self, now: Moment) {
        self.faults.iter_mut().for_each(|faults| faults.released = Some(now));
        let is_forwarded =
            self.faults.as_ref().is_none_or(|faults| matches!(faults.plan, Plan::Forward));
        if let Some(record) = self.record.as_mut().filter(|_| is_forwarded) {
            record.forwarding(now);
            record.delivered();
        }
    }
}
