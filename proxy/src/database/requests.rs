//! From the caller to the upstream: each command's decision, and the faults that act before it runs.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Decision, Direction, Effect, RequestView};
use brownout_policy::findings::Attempt;
use brownout_policy::measure::Failure;

use super::dialect::{Command, Dialect, Sent};
use super::lane::{Cursor, Hold, Slowing};
use super::session::{Doom, Exit, Faulted, Intake, MAX_PENDING, Pending, Plan, Session};
use crate::live::Claim;
use crate::record::{HALF_CLOSE_WITHIN, Record};
use crate::transport::Transport;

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
            if !self.takes_commands() || !self.requests.takes_more(flushed.is_ready()) {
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
            && self.pending.len() < MAX_PENDING
    }

    #[inline]
    fn read_requests(&mut self, caller: &mut Transport, upstream: &mut Transport) {
        if caller.input().is_empty() {
            return;
        }
        let (mut cursor, digest) =
            (Cursor::new(caller.input()), self.proxy.meters.borrow().notebook.digest());
        while self.takes_commands() && !cursor.rest().is_empty() {
            let (length, is_last) = match self.dialect.sent(cursor.rest(), digest.as_ref()) {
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
                Sent::Command { length, is_last, command, expect } => {
                    self.begin(&command, expect, &mut cursor, upstream);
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
        expect: D::Expect,
        cursor: &mut Cursor<'_>,
        upstream: &mut Transport,
    ) {
        let mut record = Record::begin(self.proxy, cursor.now, command.is_timed);
        record.describe(|| crate::journal::Entry {
            method: Some(command.method().into()),
            ..Default::default()
        });
        let sighted = self.proxy.meters.borrow_mut().notebook.sight(
            command.method(),
            None,
            command.work.nature,
        );
        record.attempt =
            sighted.map(|attempt| Attempt { operation: command.work.operation, ..attempt });
        let mut pending =
            Pending { is_setup: command.is_setup, ..Pending::new(expect, Some(record)) };
        let mut decision = self.proxy.decide(command, cursor.now);
        // A lost SELECT or MULTI would change the meaning of the commands pipelined behind it.
        decision
            .breaker
            .take_if(|claim| command.is_setup && claim.fault.fault().matcher.is_empty());
        if !decision.is_empty() {
            cursor.take(0, upstream);
            self.apply(decision, &mut pending, cursor.now);
        }
        self.pending.push_back(pending);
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
                        Some(stand_in) => {
                            (Plan::Swap { error: refusal.error, is_success }, Some(stand_in))
                        }
                        None => (Plan::Answer { error: refusal.error, is_success }, Some(&[][..])),
                    }
                }
                Some((claim, Effect::Drop)) if claim.land() => {
                    let doom = Doom {
                        fault: claim.fault.clone(),
                        by: now + self.max_latency(),
                        loses_answers: false,
                    };
                    self.doom.get_or_insert(doom);
                    self.intake = Intake::Stopped;
                    (Plan::Drop, Some(if self.pending.is_empty() { &[][..] } else { D::FLUSH }))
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
