//! Everything that one proxy measures on one shard, until the control thread collects it.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::findings::Attempts;
use brownout_policy::measure::{Failure, Meter, MeterTicket, SuccessCriteria, SuccessRules, Tally};
use brownout_policy::{GrpcCode, Moment};
use crossbeam_channel::Sender;

use super::access_log::{AccessLog, AccessLogBatch, AccessLogEntry};
use super::attempt_log::{AttemptLog, CaptureSettings};
use super::fault::ProxyId;

#[derive(Clone, Default)]
pub(crate) struct Meters {
    state: Rc<RefCell<MeterState>>,
    /// The id of the captured connection that this handle measures, or 0.
    pub(super) captured_connection: u64,
    /// It is set on a proxy that has routes or replicas.
    pub(super) replica: Option<Rc<ReplicaName>>,
}

/// One replica of one route.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplicaName {
    pub route: String,
    /// It is `host:port`.
    pub replica: String,
}

#[derive(Default)]
pub(super) struct MeterState {
    /// What clients got.
    pub client: Meter,
    /// What the upstream gave, without the time and the failures that faults added.
    pub upstream: Meter,
    pub successes: SuccessRules,
    pub attempts: AttemptLog,
    pub access_log: AccessLog,
    /// The keys are the addresses of the names, which are quicker to compare.
    by_replica: BTreeMap<*const ReplicaName, (Rc<ReplicaName>, Tally)>,
    problem: Option<String>,
    resends: u64,
    bytes: ByteCounts,
    unfollowed: u64,
}

/// The bytes that a proxy has forwarded, by who sent them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByteCounts {
    pub from_clients: u64,
    pub from_upstream: u64,
}

/// What one proxy measured since the last collection.
#[derive(Clone, Debug, Default)]
pub struct ProxyTally {
    /// What clients got.
    pub proxy: Tally,
    /// What the upstream gave.
    pub upstream: Tally,
    /// What clients got from each replica, on a proxy that has routes or replicas.
    pub replicas: BTreeMap<ReplicaName, Tally>,
    /// The replicas that such a proxy has now, and whether each gets traffic.
    pub replicas_up: BTreeMap<ReplicaName, bool>,
    /// Requests sent again: a GET or HEAD on a stale connection, or one that was never started.
    pub resends: u64,
    /// Counted on connections that were carried as bytes and have ended.
    pub bytes: ByteCounts,
    /// Connections whose commands a database proxy could not decode.
    pub unfollowed: u64,
    pub attempts: Attempts,
    /// Entries that the access log had no room for.
    pub unlogged: u64,
    /// Something that went wrong with a peer, in words for the operator.
    pub trouble: Option<String>,
}

/// A connection carried as bytes that the upstream has not accepted yet.
pub(crate) struct ConnectingTickets {
    client: MeterTicket,
    upstream: MeterTicket,
}

impl Meters {
    /// A handle on the same meters, which marks its attempts as this connection's.
    pub fn for_connection(&self, captured_connection: u64) -> Self {
        Self { captured_connection, ..self.clone() }
    }

    /// A handle on the same meters, which also counts for this replica.
    #[inline]
    pub fn for_replica(&self, replica: Option<&Rc<ReplicaName>>) -> Self {
        Self {
            state: self.state.clone(),
            captured_connection: self.captured_connection,
            replica: replica.cloned(),
        }
    }

    /// Forgets what was measured.
    pub(super) fn restart(&self) {
        let mut state = self.state();
        state.client.restart(None);
        state.upstream.restart(None);
        state.by_replica.clear();
        state.resends = 0;
        state.unfollowed = 0;
        state.attempts = AttemptLog::default();
    }

    /// Judges by these criteria, and captures by these settings, from here on.
    pub(super) fn configure<'a>(
        &self,
        proxy: ProxyId,
        criteria: &SuccessCriteria,
        captures: impl Iterator<Item = &'a Arc<CaptureSettings>>,
    ) {
        let mut state = self.state();
        state.client.set_slow_after(criteria.slow_after);
        state.upstream.set_slow_after(criteria.slow_after);
        state.successes = criteria.successes.clone();
        state.attempts.configure(proxy, captures);
    }

    /// Each record holds a handle.
    pub(super) fn has_open_exchanges(&self) -> bool {
        Rc::strong_count(&self.state) > 1
    }

    /// Takes what was measured since the last call. `is_last` ends a run.
    pub fn collect(&self, now: Moment, is_last: bool) -> ProxyTally {
        let collect = if is_last { Meter::collect_last } else { Meter::collect };
        let state = &mut *self.state();
        let by_replica = std::mem::take(&mut state.by_replica).into_values();
        let mut replicas = BTreeMap::<_, Tally>::new();
        for (name, tally) in by_replica {
            replicas.entry(Rc::unwrap_or_clone(name)).or_default().merge(&tally);
        }
        ProxyTally {
            proxy: collect(&mut state.client, now),
            upstream: collect(&mut state.upstream, now),
            replicas,
            replicas_up: BTreeMap::new(),
            resends: std::mem::take(&mut state.resends),
            bytes: std::mem::take(&mut state.bytes),
            trouble: state.problem.take(),
            unfollowed: std::mem::take(&mut state.unfollowed),
            attempts: state.attempts.collect(),
            unlogged: state.access_log.flush(),
        }
    }

    pub fn set_access_log(&self, writer: Option<&Sender<AccessLogBatch>>, proxy: &str) {
        self.state().access_log.set_writer(writer, proxy);
    }

    /// Keeps the first problem of each tick for the operator. The text must hold nothing of the traffic.
    pub fn report_problem(&self, problem: &dyn Display) {
        self.state().problem.get_or_insert_with(|| problem.to_string());
    }

    /// Whether the run's objective counts this response as a success.
    #[inline]
    pub fn is_success(&self, status: u16, grpc_code: Option<GrpcCode>) -> bool {
        self.state().successes.accept(status, grpc_code)
    }

    /// Whether the run's objective counts a database's error with this code as a success.
    pub fn is_accepted_error(&self, code: &[u8]) -> bool {
        self.state().successes.accept_error(code)
    }

    pub fn is_accepted_numbered_error(&self, number: i32, name: &[u8]) -> bool {
        self.state().successes.accept_numbered_error(number, name)
    }

    pub fn count_resend(&self) {
        self.state().resends += 1;
    }

    /// A connection's commands cannot be decoded, so it passes as bytes.
    pub fn count_unfollowed(&self, reason: &str) {
        self.state().unfollowed += 1;
        self.report_problem(&format_args!("a connection passes unfollowed, because {reason}"));
    }

    pub fn count_bytes(&self, bytes: ByteCounts) {
        self.state().bytes += bytes;
    }

    /// A connection that we refuse counts as one failed request.
    pub fn count_refusal(&self, cause: Failure, now: Moment) {
        self.state().client.count_refusal(now, cause);
        self.state().count_for_replica(&self.replica, None, Some(cause));
        self.log_connection(now, now, Some(cause), false);
    }

    /// A connection that the upstream refuses counts as one failed request for the upstream too.
    pub fn count_upstream_refusal(&self, cause: Failure, now: Moment) {
        self.state().upstream.count_refusal(now, cause);
        self.count_refusal(cause, now);
    }

    /// Counts a failed dial against the upstream only if the upstream caused it.
    pub fn count_failed_dial(&self, cause: Failure, now: Moment) {
        if cause == Failure::Unreachable {
            self.count_upstream_refusal(cause, now);
        } else {
            self.count_refusal(cause, now);
        }
    }

    /// Until the upstream has accepted it, a connection is neither a success nor a failure.
    pub fn begin_connecting(&self, now: Moment) -> ConnectingTickets {
        let state = &mut *self.state();
        let (client, upstream) =
            (state.client.begin_untimed(now), state.upstream.begin_untimed(now));
        ConnectingTickets { client, upstream }
    }

    pub fn end_connecting(
        &self,
        tickets: ConnectingTickets,
        failure: Option<Failure>,
        now: Moment,
    ) {
        if failure.is_some() {
            self.log_connection(now, now, failure, false);
            self.state().count_for_replica(&self.replica, None, failure);
        }
        let state = &mut *self.state();
        state.client.end_connecting(tickets.client, failure);
        match failure {
            None | Some(Failure::Unreachable) => {
                state.upstream.end_connecting(tickets.upstream, failure)
            }
            Some(_) => state.upstream.discard(tickets.upstream),
        }
    }

    /// A connection that was carried as bytes has ended.
    pub fn end_connection(
        &self,
        began: Moment,
        failure: Option<Failure>,
        was_slowed: bool,
        now: Moment,
    ) {
        // A client that a fault has slowed may have left because of the fault.
        let upstream_failure = failure.filter(|failure| {
            *failure == Failure::Cut || (*failure == Failure::Abandoned && !was_slowed)
        });
        self.state().client.close_connection(now, failure);
        self.state().count_for_replica(&self.replica, None, failure);
        self.state().upstream.close_connection(now, upstream_failure);
        self.log_connection(began, now, failure, was_slowed);
    }

    #[inline]
    pub(super) fn state(&self) -> RefMut<'_, MeterState> {
        self.state.borrow_mut()
    }

    fn log_connection(
        &self,
        began: Moment,
        now: Moment,
        failure: Option<Failure>,
        was_slowed: bool,
    ) {
        let access_log = &mut self.state().access_log;
        if access_log.is_enabled() {
            let is_faulted = was_slowed || failure == Some(Failure::Fault);
            let took = now.since(began);
            access_log.push(AccessLogEntry {
                began,
                took,
                failure,
                is_faulted,
                ..Default::default()
            });
        }
    }
}

impl MeterState {
    /// A connection has no `latency`.
    #[inline]
    pub fn count_for_replica(
        &mut self,
        replica: &Option<Rc<ReplicaName>>,
        latency: Option<Duration>,
        failure: Option<Failure>,
    ) {
        if let Some(name) = replica {
            let entry = self.by_replica.entry(Rc::as_ptr(name));
            entry.or_insert_with(|| (name.clone(), Tally::default())).1.record(latency, failure);
        }
    }
}

impl std::ops::AddAssign for ByteCounts {
    fn add_assign(&mut self, other: Self) {
        self.from_clients += other.from_clients;
        self.from_upstream += other.from_upstream;
    }
}

impl ProxyTally {
    /// Adds what other meters measured in the same time.
    pub fn merge(&mut self, other: Self) {
        self.add(other, Tally::merge);
    }

    /// Adds what the same meters measured next.
    pub fn append(&mut self, next: Self) {
        self.add(next, Tally::append);
    }

    fn add(&mut self, other: Self, add: fn(&mut Tally, &Tally)) {
        add(&mut self.proxy, &other.proxy);
        add(&mut self.upstream, &other.upstream);
        for (name, tally) in other.replicas {
            add(self.replicas.entry(name).or_default(), &tally);
        }
        self.replicas_up.extend(other.replicas_up);
        self.resends += other.resends;
        self.bytes += other.bytes;
        self.unfollowed += other.unfollowed;
        self.unlogged += other.unlogged;
        self.attempts.merge(other.attempts);
        self.trouble = self.trouble.take().or(other.trouble);
    }
}
