//! One followed connection: the commands that await an answer, and how following ends.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::Failure;

use super::backlog::{Backlog, deepest_pipeline};
use super::dialect::Dialect;
use super::lane::{Lane, Slowing};
use crate::io::{Timer, now};
use crate::live::{Armed, Claim};
use crate::record::{Outcome, Record};
use crate::shard::{Phase, Proxy};
use crate::transport::Transport;

/// With this many unanswered, no more are read.
pub(super) const MAX_PENDING: usize = 16_384;
/// A caller may read nothing until it has written its whole pipeline. If a full queue stands still
/// for this long, following ends rather than leave the two waiting for each other.
const STANDSTILL: Duration = Duration::from_millis(250);

static NEXT_CONNECTION_ID: AtomicU64 = AtomicU64::new(0);

pub(super) struct Session<'a, D: Dialect> {
    pub proxy: &'a Proxy,
    pub id: u64,
    pub dialect: D,
    pub pending: VecDeque<Pending<'a, D::Expect>>,
    /// How many have left `pending`, which numbers those that are in it.
    pub answered: u64,
    /// Tells the number of each command that it releases.
    pub requests: Lane<'a, u64>,
    pub answers: Lane<'a, (Record<'a>, Outcome)>,
    pub backlog: Backlog,
    pub intake: Intake,
    /// What becomes of the rest of the command that is arriving. `None` leaves it out.
    pub sending: Option<Slowing>,
    pub last_command_at: Moment,
    /// Whether the upstream has ended, and if so whether by a reset.
    pub upstream_was_reset: Option<bool>,
    pub doom: Option<Doom>,
    /// A `drop_answer` that waits for the Sync which commits its command's work.
    pub deferred_loss: Option<Claim>,
    /// Why following is to end, and since when.
    pub unfollowable: Option<(&'static str, Moment)>,
    /// When a lane next has something due.
    pub wake_at: Moment,
    /// `answered` when the queue was last seen to be full, and when that was.
    full_since: Option<(u64, Moment)>,
    timer: Timer,
}

pub(super) struct Pending<'a, E> {
    pub expect: E,
    /// `None` for what is no command.
    pub record: Option<Record<'a>>,
    pub faults: Option<Box<Faulted>>,
    pub is_setup: bool,
    pub is_sync: bool,
    pub awaits_sync: bool,
    /// What the answer has said so far.
    pub is_success: bool,
    pub is_error: bool,
    pub did_work: bool,
}

pub(super) struct Faulted {
    pub slowing: Slowing,
    pub plan: Plan,
    pub breaker: Option<Claim>,
    /// The request's delay is over, and since when.
    pub released: Option<Moment>,
    /// Bytes of the answer that have passed.
    pub passed: u64,
}

pub(super) enum Plan {
    Forward,
    /// The upstream got nothing, and this error is the answer.
    Answer {
        error: Vec<u8>,
        is_success: bool,
    },
    /// The upstream got a stand-in, and this error takes the place of its answer.
    Swap {
        error: Vec<u8>,
        is_success: bool,
    },
    /// The upstream got nothing, and the connection closes after this error.
    Fatal {
        error: Vec<u8>,
    },
    Drop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intake {
    Open,
    /// Nothing more of the caller's goes upstream.
    Stopped,
    /// The caller has closed its side.
    Closed {
        is_passed_on: bool,
    },
}

/// A fault is going to cut the caller off.
pub(super) struct Doom {
    pub fault: Armed,
    /// Answers are awaited until then.
    pub by: Moment,
    /// None of them passes any more.
    pub loses_answers: bool,
    /// The caller gets a clean close, as after a fatal error, and no reset.
    pub is_clean: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    /// Whatever is left passes as bytes.
    Tunnel,
    /// The caller is reset, and the upstream gets a clean close.
    Cut,
    /// Both get a clean close.
    Close,
    /// Both are reset, and open commands fail like this.
    Reset(Failure),
}

impl<'a, D: Dialect> Session<'a, D> {
    pub fn new(proxy: &'a Proxy) -> Self {
        Self {
            proxy,
            id: NEXT_CONNECTION_ID.fetch_add(1, Ordering::Relaxed),
            dialect: D::default(),
            pending: VecDeque::new(),
            answered: 0,
            requests: Lane::new(&proxy.shard_faults),
            answers: Lane::new(&proxy.shard_faults),
            backlog: Backlog::new(),
            intake: Intake::Open,
            sending: Some(Slowing::default()),
            last_command_at: Moment::ZERO,
            upstream_was_reset: None,
            doom: None,
            deferred_loss: None,
            unfollowable: None,
            wake_at: Moment::NEVER,
            full_since: None,
            timer: Timer::default(),
        }
    }

    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Transport,
        upstream: &mut Transport,
    ) -> Poll<Exit> {
        let exit = loop {
            if let Err(exit) = self.turn(cx, caller, upstream) {
                break exit;
            }
            if !self.owes_answer_now(caller.is_flushed()) {
                ready!(self.timer.poll_until(cx, self.wake_at));
            }
        };
        // Counted here, since a peer may close in the turn that shows it cannot be followed.
        if let Some((why, _)) =
            self.unfollowable.filter(|_| !matches!(exit, Exit::Cut | Exit::Close))
        {
            self.proxy.meters.borrow_mut().unfollowed += 1;
            self.proxy.note_trouble(&format_args!("a connection passes unfollowed, because {why}"));
        }
        match exit {
            Exit::Cut | Exit::Close => self.fail_all(Failure::Fault),
            Exit::Reset(cause) => self.fail_all(cause),
            Exit::Tunnel => {
                self.requests.clear(Some(upstream));
                self.answers
                    .clear(Some(caller))
                    .into_iter()
                    .for_each(|(mut record, outcome)| record.end(outcome, now()));
            }
        }
        self.proxy.meters.borrow_mut().notebook.add_close(self.id);
        Poll::Ready(exit)
    }

    #[inline]
    pub fn max_latency(&self) -> Duration {
        self.proxy.max_latency()
    }

    #[inline]
    fn turn(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Transport,
        upstream: &mut Transport,
    ) -> Result<(), Exit> {
        self.proxy.interruption().map_or(Ok(()), |cause| Err(Exit::Reset(cause)))?;
        self.wake_at = Moment::NEVER;
        self.move_answers(cx, upstream, caller)?;
        self.move_requests(cx, caller, upstream)?;
        self.backlog.count(&self.pending);
        let is_usual = self.intake == Intake::Open
            && self.doom.is_none()
            && self.upstream_was_reset.is_none()
            && self.unfollowable.is_none()
            && self.pending.len() < deepest_pipeline()
            && self.proxy.phase() == Phase::Serving;
        // Nothing reads from a caller that is pushed back or has closed, so its reset is watched for.
        let is_unread = !is_usual || upstream.socket().is_blocked();
        if is_unread && caller.poll_broken(cx).is_ready() {
            return Err(Exit::Reset(Failure::Abandoned));
        }
        if is_usual { Ok(()) } else { self.look_for_exit(caller) }
    }

    fn look_for_exit(&mut self, caller: &Transport) -> Result<(), Exit> {
        let (now, max_latency) = (now(), self.max_latency());
        if let Some(doom) = &mut self.doom {
            if !doom.fault.is_live() || self.upstream_was_reset.is_some() {
                doom.by = doom.by.min(now);
            }
            // A caller that does not read cannot put the cut off for long.
            let (by, latest) = (doom.by, doom.by + max_latency);
            self.wake_at = self.wake_at.min(if now < by { by } else { latest });
            let is_due = now >= latest || (now >= by && self.answers.is_empty());
            let exit = if doom.is_clean { Exit::Close } else { Exit::Cut };
            return if is_due { Err(exit) } else { Ok(()) };
        }
        if let Some(was_reset) = self.upstream_was_reset {
            if !self.answers.is_empty() || !caller.is_flushed() {
                return Ok(());
            }
            let has_left = self.intake == Intake::Closed { is_passed_on: true };
            let cause = if has_left { Failure::Abandoned } else { Failure::Cut };
            self.fail_all(cause);
            return Err(if was_reset || self.sending.is_none() {
                Exit::Reset(cause)
            } else {
                Exit::Tunnel
            });
        }
        if self.pending.len() >= deepest_pipeline() && self.wake_at == Moment::NEVER {
            let since = self
                .full_since
                .filter(|(answered, _)| *answered == self.answered)
                .map_or(now, |(_, since)| since);
            (self.full_since, self.wake_at) = (Some((self.answered, since)), since + STANDSTILL);
            if now >= self.wake_at {
                self.wake_at = Moment::NEVER;
                self.unfollowable.get_or_insert(("its pipeline is too deep", now));
            }
        }
        if let Some((_, since)) = self.unfollowable {
            return self.stop_following(since, now);
        }
        let is_idle = self.pending.is_empty()
            && self.requests.is_empty()
            && self.answers.is_empty()
            && self.sending.is_some();
        let is_ending =
            matches!(self.intake, Intake::Closed { .. }) || self.proxy.phase() != Phase::Serving;
        if is_idle && is_ending { Err(Exit::Tunnel) } else { Ok(()) }
    }

    /// An injected error that is still owed has no place in a stream of bytes, so it goes first.
    fn stop_following(&mut self, since: Moment, now: Moment) -> Result<(), Exit> {
        let is_owed = |pending: &Pending<'_, _>| {
            pending.faults.as_ref().is_some_and(|faults| !matches!(faults.plan, Plan::Forward))
        };
        if self.sending.is_none() || self.pending.iter().any(is_owed) {
            let latest = since + self.max_latency();
            self.wake_at = self.wake_at.min(latest);
            return if now >= latest { Err(Exit::Cut) } else { Ok(()) };
        }
        Err(Exit::Tunnel)
    }

    fn fail_all(&mut self, cause: Failure) {
        let held = self.answers.clear(None).into_iter().map(|(record, _)| record);
        let now = now();
        held.chain(self.pending.drain(..).filter_map(|pending| pending.record))
            .for_each(|mut record| record.end(Outcome::Failed(cause), now));
    }
}

impl<'a, E> Pending<'a, E> {
    #[inline]
    pub fn new(expect: E, record: Option<Record<'a>>) -> Self {
        Self {
            expect,
            record,
            faults: None,
            is_setup: false,
            is_sync: false,
            awaits_sync: false,
            is_success: true,
            is_error: false,
            did_work: true,
        }
    }
}
