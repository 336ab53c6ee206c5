//! Chooses the cases that can teach something, and revises that choice after each.

mod batch;
mod connecting;
mod planned_case;

use std::collections::BTreeSet;
use std::time::Duration;

pub(crate) use batch::MAX_BATCH_SIZE;
use brownout_findings::trace::{Likeness, OperationKind};
use brownout_policy::findings::FindingKind;
use brownout_policy::policy_file::Protocol;
pub(crate) use planned_case::{Case, Place};

use crate::baseline::{Baseline, DataRole, SiteKey};
use crate::case::{FaultType, PlannedFault, RESTART_LENGTH};
use crate::judge::CaseVerdict;
use crate::trace::{Call, During, Scope, Trace};

/// One case yields at most this many new call sites.
const MAX_UNCOVERED_SITES: usize = 4;
const ONLY_QUEUED: &str = "Redis only queues this command, so the faults go to its EXEC";

pub(crate) struct Plan<'a> {
    baseline: &'a Baseline,
    has_service: bool,
    only: Vec<String>,
    pub waiting: Vec<Case>,
    /// The cases that earlier ones made needless, each with the reason.
    pub implied: Vec<(Case, &'static str)>,
    uncovered: BTreeSet<SiteKey>,
    /// The persistent cases that have run. Others are planned later, and may be implied by these.
    persistent_cases: Vec<Case>,
}

impl<'a> Plan<'a> {
    /// `label` gives the name under which a dependency is shown, which `only` may use too.
    pub fn new(
        baseline: &'a Baseline,
        has_service: bool,
        only: &[String],
        label: &dyn Fn(&str) -> String,
    ) -> Self {
        let (waiting, implied, uncovered, persistent_cases) = Default::default();
        let only = only.iter().map(|text| text.to_lowercase()).collect();
        let mut plan =
            Self { baseline, has_service, only, waiting, implied, uncovered, persistent_cases };
        plan.add_site_cases();
        plan.add_connection_cases();
        plan.waiting.extend(connecting::cases(baseline).filter(|_| has_service));
        let mut waiting = std::mem::take(&mut plan.waiting);
        waiting.retain(|case| plan.is_wanted(case, &label(&case.fault.dependency)));
        plan.waiting = waiting;
        plan
    }

    pub fn next(&mut self) -> Option<Case> {
        let index = (0..self.waiting.len()).min_by_key(|index| self.waiting[*index].rank())?;
        Some(self.waiting.remove(index))
    }

    /// Adds what the case has uncovered, and drops what it implies. `found` are the confirmed kinds.
    pub fn learn(
        &mut self,
        case: &Case,
        trace: &Trace,
        verdict: &CaseVerdict,
        found: &[FindingKind],
    ) {
        if case.earlier_fault.is_none() && !found.contains(&FindingKind::Crash) {
            self.add_persistent_case(case, verdict);
            // A second fault would show the first one's bug again, and be blamed for it.
            if found.is_empty() {
                self.add_uncovered_cases(case, trace, verdict);
            }
        }
        if case.fault.is_persistent {
            self.persistent_cases.push(case.clone());
        }
        for other in std::mem::take(&mut self.waiting) {
            let by_earlier =
                || self.persistent_cases.iter().find_map(|done| same_retries(done, &other));
            match implication(case, verdict, found, &other).or_else(by_earlier) {
                Some(why) => self.implied.push((other, why)),
                None => self.waiting.push(other),
            }
        }
    }

    fn is_wanted(&self, case: &Case, label: &str) -> bool {
        let (fault, place) = (&case.fault, &case.place);
        let texts = [
            label,
            &fault.dependency,
            &place.operation(),
            &place.during(),
            fault.fault_type.kind(),
            &fault.to_string(),
        ]
        .map(str::to_lowercase);
        self.only.is_empty()
            || self.only.iter().any(|wanted| texts.iter().any(|text| text.contains(wanted)))
    }

    fn add_site_cases(&mut self) {
        let (baseline, trace) = (self.baseline, self.baseline.last_trace());
        // A database's client has one timeout and one way to reconnect. Each HTTP call may have its own.
        let mut clients = BTreeSet::new();
        for site in &baseline.sites {
            let Some(index) = choose_example(trace, &site.calls) else { continue };
            let call = &trace.calls[index];
            if call.is_queued() {
                let fault = PlannedFault::at_call(FaultType::Error, trace, index);
                self.implied
                    .push((Case::new(Place::Site(site.key.clone()), fault, 0), ONLY_QUEUED));
                continue;
            }
            let is_durable = baseline.role(&site.key.operation) == DataRole::Durable;
            let is_in_service = self.has_service || matches!(call.scope, Scope::CausedBy(_));
            let client = (
                call.dependency(),
                call.is_http().then(|| call.operation()),
                call.scope == Scope::Background,
            );
            let is_first_of_client = clients.insert(client);
            let is_later_read = call.traced.is_read() && call.traced.is_in_transaction;
            let mut add = |fault_type, index, value| {
                let fault = PlannedFault::at_call(fault_type, trace, index);
                let case = Case::new(Place::Site(site.key.clone()), fault, value);
                self.waiting.push(Case { is_later_read, example: Some(index), ..case });
            };
            if call.operation().is_acknowledgement() {
                // An error or a stall here only brings the same redelivery about more slowly.
                if call.operation().can_provoke_redelivery() {
                    add(FaultType::Redelivery, index, 96);
                }
                if is_first_of_client && is_in_service {
                    add(FaultType::Cut, index, 95);
                }
                continue;
            }
            if call.is_done_write() && (is_durable || call.traced.is_additive()) {
                add(
                    FaultType::LostAnswer,
                    choose_distinct_example(baseline, &site.calls, index),
                    if call.traced.is_additive() { 90 } else { 70 },
                );
            }
            add(FaultType::Error, index, if is_durable && !site.writes { 40 } else { 60 });
            if is_first_of_client && (is_in_service || call.is_http()) {
                // If the service cannot replace a connection, that spoils other cases, so it is learnt first.
                add(FaultType::Cut, index, if call.is_http() { 50 } else { 95 });
            }
            if is_first_of_client {
                add(FaultType::Stall, index, 20);
            }
        }
    }

    fn add_connection_cases(&mut self) {
        let trace = self.baseline.last_trace();
        let has_fronts = trace.fronts().next().is_some();
        let mut seen = BTreeSet::new();
        for connection in
            trace.connections.iter().filter(|connection| connection.protocol.is_some())
        {
            let dependency = &connection.proxy;
            let serves_fronts =
                self.baseline.hints.front_operations.iter().any(|(proxy, _)| proxy == dependency);
            let first_call = trace
                .service_calls()
                .find(|call| call.dependency() == dependency && call.operation().is_on_data());
            let is_opaque = connection.protocol == Some(Protocol::Tcp)
                && !self.baseline.has_operations_at(dependency);
            if serves_fronts || !(is_opaque || first_call.is_some()) || !seen.insert(dependency) {
                continue;
            }
            let mut add = |fault_type, at, value| {
                self.waiting.push(Case::on_connections(dependency, fault_type, at, value));
            };
            if is_opaque {
                add(FaultType::LostAnswer, Duration::ZERO, 55);
                add(FaultType::Stall, Duration::ZERO, 15);
            }
            // A service that the command starts has to be up before its connections are reset.
            let first_front = trace
                .fronts()
                .map(|front| &trace.calls[front])
                .find(|front| front.ended() >= first_call.map_or(connection.opened, Call::ended));
            match first_front {
                _ if self.has_service => {
                    // A database's connections stay open. An HTTP one may exist only during a call.
                    let call_at = first_call
                        .filter(|call| call.is_http())
                        .map_or(Duration::ZERO, |call| call.began().since(trace.started));
                    add(FaultType::Restart, call_at.saturating_sub(RESTART_LENGTH / 2), 65)
                }
                Some(front) if has_fronts => {
                    add(FaultType::Restart, front.ended().since(trace.started), 65)
                }
                _ => {}
            }
        }
    }

    /// A call that is not retried fails for good with its first error, so only a retry makes this worth running.
    fn add_persistent_case(&mut self, case: &Case, verdict: &CaseVerdict) {
        let Some(operation) = case.place.site().map(|key| &key.operation.1) else { return };
        // A broker keeps delivering, and a Kafka client is meant to keep sending until its timeout.
        let is_meant_to_persist =
            operation.is_acknowledgement() || operation.kind == OperationKind::Kafka;
        if !verdict.was_retried || case.fault.is_persistent || is_meant_to_persist {
            return;
        }
        let fault_type = match case.fault.fault_type {
            FaultType::Error => FaultType::Error,
            FaultType::Cut | FaultType::LostAnswer => FaultType::Cut,
            _ => return,
        };
        let fault = PlannedFault { fault_type, is_persistent: true, ..case.fault.clone() };
        let is_same = |other: &Case| {
            other.fault.is_persistent
                && other.fault.fault_type == fault_type
                && other.place == case.place
        };
        if !self.waiting.iter().chain(self.implied.iter().map(|(other, _)| other)).any(is_same) {
            let value = if fault_type == FaultType::Error { 80 } else { 45 };
            self.waiting.push(Case { fault, value, is_later_read: false, ..case.clone() });
        }
    }

    fn add_uncovered_cases(&mut self, case: &Case, trace: &Trace, verdict: &CaseVerdict) {
        let Some(hit) = verdict
            .first_hit
            .filter(|_| !matches!(case.fault.fault_type, FaultType::Stall | FaultType::Restart))
        else {
            return;
        };
        let Scope::CausedBy(front) = trace.calls[hit].scope else { return };
        let during = During::Front(trace.calls[front].operation().clone());
        let mut added = 0;
        for (index, call) in trace
            .calls
            .iter()
            .enumerate()
            .skip(hit + 1)
            .filter(|(_, call)| call.scope == Scope::CausedBy(front))
        {
            let key =
                SiteKey { operation: call.operation_at(), during: during.clone(), position: 1 };
            let is_known =
                self.baseline.sites.iter().any(|site| site.key == key && !site.calls.is_empty());
            if is_known
                || call.is_queued()
                || call.is_touched()
                || !call.operation().is_on_data()
                || added == MAX_UNCOVERED_SITES
                || !self.uncovered.insert(key.clone())
            {
                continue;
            }
            added += 1;
            let lost_answer = call.is_done_write().then_some(FaultType::LostAnswer);
            for fault_type in lost_answer.into_iter().chain([FaultType::Error]) {
                let fault = PlannedFault::at_call(fault_type, trace, index);
                let follow_up = Case::new(Place::Uncovered(key.clone()), fault, 35);
                self.waiting.push(Case { earlier_fault: Some(case.fault.clone()), ..follow_up });
            }
        }
    }
}

/// The first call whose front request succeeded and was alone, or else the first.
fn choose_example(trace: &Trace, calls: &[usize]) -> Option<usize> {
    let is_clear = |index: &usize| match trace.calls[*index].scope {
        Scope::CausedBy(front) => {
            trace.calls[front].is_success() && trace.caused_by(front).all(|call| call.is_scope_sure)
        }
        _ => trace.calls[*index].traced.succeeded(),
    };
    calls.iter().copied().find(is_clear).or(calls.first().copied())
}

/// With no front request to bound it, a retry shows best after the last of the calls that are alike.
fn choose_distinct_example(baseline: &Baseline, calls: &[usize], first: usize) -> usize {
    let (trace, example) = (baseline.last_trace(), &baseline.last_trace().calls[first]);
    let [earlier_count, count] = baseline
        .traces
        .each_ref()
        .map(|trace| trace.calls.iter().filter(|call| call.is_at(&example.operation_at())).count());
    if matches!(example.scope, Scope::CausedBy(_)) || earlier_count != count {
        return first;
    }
    let is_alike = |index: &usize| {
        trace.calls[*index].is_done_write()
            && example.traced.likeness(&trace.calls[*index].traced) == Likeness::SameRequest
    };
    calls.iter().copied().rfind(is_alike).unwrap_or(first)
}

/// Why `other` need not run, now that `case` has.
fn implication(
    case: &Case,
    verdict: &CaseVerdict,
    found: &[FindingKind],
    other: &Case,
) -> Option<&'static str> {
    if other.fault.dependency != case.fault.dependency {
        return None;
    }
    let is_same_fault = other.fault.fault_type == case.fault.fault_type
        && other.fault.is_persistent == case.fault.is_persistent;
    let is_same_front =
        other.place.site().map(|key| &key.during) == case.place.site().map(|key| &key.during);
    let has = |kind| found.contains(&kind);
    if (is_same_fault || other.fault.fault_type == FaultType::SlowConnect)
        && has(FindingKind::LongWait)
    {
        Some("another call to this dependency has no timeout")
    } else if case.breaks_connection()
        && matches!(other.fault.fault_type, FaultType::Restart | FaultType::Refusal)
        && (has(FindingKind::NoRecovery) || has(FindingKind::Crash))
    {
        Some("one cut connection already stops the service")
    } else if is_same_fault && is_same_front && other.is_later_read && verdict.has_aborted_cleanly {
        Some("an error at another statement aborts the transaction cleanly")
    } else {
        None
    }
}

/// Why the persistent case `other` need not run after the persistent case `done`.
fn same_retries(done: &Case, other: &Case) -> Option<&'static str> {
    let (site, other_site) = done.place.site().zip(other.place.site())?;
    let is_comparable = other.fault.is_persistent
        && other.fault.fault_type == done.fault.fault_type
        && other.fault.dependency == done.fault.dependency
        && site.operation.1.kind != OperationKind::Http;
    if !is_comparable {
        None
    } else if done.fault.fault_type == FaultType::Cut {
        Some("the client reconnects in the same way for every command")
    } else {
        (site.during == other_site.during).then_some(
            "the same request or worker was seen to retry another command at this database",
        )
    }
}

#[cfg(test)]
mod tests;
