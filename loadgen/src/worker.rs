//! One thread of load: it takes commands, and starts what falls due.

use std::future::poll_fn;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_proxy::LEASE;
use brownout_proxy::io::{Inbox, Timer, now, spawn, yield_now};
use crossbeam_channel::Sender;

use crate::plan::LoadPlan;
use crate::session::{ClosedLoop, Session, ThreadShare};
use crate::tally::LoadTally;
use crate::timetable::Timetable;

/// A request that is later than this is skipped, because catching up would send an unplanned burst.
const SKIP_AFTER: Duration = Duration::from_secs(1);
/// Waking up costs more than sending a request, so requests that are closer than this are batched.
const BATCH_EVERY: Duration = Duration::from_micros(250);
/// After starting this many requests, the thread lets responses be read.
const STARTS_PER_TURN: usize = 64;

pub(crate) enum Command {
    Follow(Timetable),
    StartUsers(ClosedLoop, Range<Moment>),
    Collect { is_last: bool, reply: Sender<LoadTally> },
}

/// Why the thread woke up.
enum Wakeup {
    Command(Command),
    RequestDue,
    MailboxClosed,
}

/// Runs until the mailbox is dropped.
pub(crate) async fn run(plan: Arc<LoadPlan>, share: ThreadShare, inbox: Inbox<Command>) {
    let max_in_flight = share.of(plan.max_in_flight);
    let session = Rc::new(Session::new(plan, share));
    let mut next_command = inbox.listen();
    let mut timer = Timer::default();
    let mut timetable = Timetable::empty();
    let mut next_batch = Moment::ZERO;
    loop {
        let wake_at = timetable.next_due().max(next_batch);
        let wakeup = poll_fn(|cx| match next_command(cx) {
            Poll::Ready(Some(command)) => Poll::Ready(Wakeup::Command(command)),
            Poll::Ready(None) => Poll::Ready(Wakeup::MailboxClosed),
            Poll::Pending => timer.poll_until(cx, wake_at).map(|()| Wakeup::RequestDue),
        })
        .await;
        let now = now();
        match wakeup {
            Wakeup::MailboxClosed => return,
            Wakeup::Command(command) => handle(command, &session, share, &mut timetable, now),
            Wakeup::RequestDue => {
                for due in std::iter::from_fn(|| timetable.take_due(now)).take(STARTS_PER_TURN) {
                    start(&session, due, now, max_in_flight);
                }
                if timetable.next_due() > now {
                    next_batch = now + BATCH_EVERY;
                }
                // The new requests begin before any collection, which would otherwise miss them.
                yield_now().await;
            }
        }
    }
}

fn handle(
    command: Command,
    session: &Rc<Session>,
    share: ThreadShare,
    timetable: &mut Timetable,
    now: Moment,
) {
    session.lease_end.set(now + LEASE);
    match command {
        Command::Follow(next) => {
            session.generation.update(|generation| generation + 1);
            *timetable = next;
        }
        Command::StartUsers(closed_loop, span) => {
            for _ in 0..share.of(closed_loop.users) {
                spawn(session.clone().act_as_user(
                    closed_loop,
                    span.clone(),
                    session.generation.get(),
                ));
            }
        }
        Command::Collect { is_last, reply } => {
            session.client.sweep(now);
            let mut collected = session.recorder.collect(now, is_last);
            // A request that is due and not yet started must also keep the run from ending.
            collected.in_flight += usize::from(timetable.next_due() <= now);
            // The control thread may have given up waiting.
            let _ = reply.send(collected);
        }
    }
}

#[inline]
fn start(session: &Rc<Session>, due: Moment, now: Moment, max_in_flight: usize) {
    let number = session.take_number();
    if now >= session.lease_end.get() {
        session.recorder.count_skip("the control thread had stalled");
    } else if now.since(due) > SKIP_AFTER {
        session.recorder.count_skip("this machine could not keep up");
    } else if Rc::strong_count(session) > max_in_flight {
        session.recorder.count_skip("max_in_flight requests were still open");
    } else {
        session.recorder.count_start(now.since(due));
        let session = session.clone();
        spawn(async move { _ = session.perform(number, due).await });
    }
}
