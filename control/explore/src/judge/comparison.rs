//! One case's run beside the fault-free runs, and the questions that several rules ask of them.

use brownout_policy::Moment;
use brownout_policy::fault::Kind;
use brownout_policy::scenario::Scenario;

use crate::baseline::{Baseline, UsualFront};
use crate::trace::{Call, OperationAt, Scope, Trace};

/// So many different operations of one run are judged. A restart may hit any number.
const MAX_HITS: usize = 8;

pub(super) struct Comparison<'a> {
    pub scenario: &'a Scenario,
    pub baseline: &'a Baseline,
    pub trace: &'a Trace,
    /// For each fault, the position of the first call of the service that it hit.
    pub hits: Vec<usize>,
}

impl<'a> Comparison<'a> {
    pub fn new(scenario: &'a Scenario, baseline: &'a Baseline, trace: &'a Trace) -> Self {
        let mut hits: Vec<usize> = Vec::new();
        let limit = if scenario.faults.iter().any(|fault| fault.matcher.is_empty()) {
            MAX_HITS
        } else {
            scenario.faults.len()
        };
        for (index, call) in trace.calls.iter().enumerate() {
            let is_new = hits.iter().all(|hit| !call.is_at(&trace.calls[*hit].operation_at()));
            if call.is_touched()
                && trace.during(call).is_some()
                && call.operation().is_on_data()
                && is_new
                && hits.len() < limit
            {
                hits.push(index);
            }
        }
        Self { scenario, baseline, trace, hits }
    }

    pub fn call(&self, index: usize) -> &'a Call {
        &self.trace.calls[index]
    }

    /// Whether a fault hits every connection for a time, and no chosen call.
    pub fn has_timed_fault(&self) -> bool {
        self.scenario.faults.iter().any(|fault| fault.effect.kind().hits_whole_proxy())
    }

    pub fn has_fault(&self, kind: Kind) -> bool {
        self.scenario.faults.iter().any(|fault| fault.effect.kind() == kind)
    }

    /// When a fault first acted or, if it acts on whole connections, began.
    pub fn fault_began(&self) -> Moment {
        let first_touch = self.trace.calls.iter().find(|call| call.is_touched()).map(Call::began);
        let first_start =
            self.scenario.faults.iter().map(|fault| self.trace.started + fault.at).min();
        if self.has_timed_fault() { first_start } else { first_touch.or(first_start) }
            .unwrap_or(self.trace.started)
    }

    /// When a fault last acted.
    pub fn fault_ended(&self) -> Moment {
        let timed =
            self.scenario.faults.iter().filter(|fault| fault.effect.kind().hits_whole_proxy());
        let touches = self.trace.calls.iter().filter(|call| call.is_touched()).map(Call::ended);
        touches
            .chain(timed.map(|fault| self.trace.started + fault.until()))
            .max()
            .unwrap_or(self.trace.command_ended)
    }

    /// The position of the front request that caused this call.
    pub fn front_of(&self, call: usize) -> Option<usize> {
        match self.call(call).scope {
            Scope::CausedBy(front) => Some(front),
            _ => None,
        }
    }

    /// The same request in both fault-free runs, if it succeeded there with one status.
    pub fn usual_successes(&self, front: usize) -> Option<[UsualFront<'a>; 2]> {
        let usual: [UsualFront<'a>; 2] =
            self.baseline.counterparts(self.trace, front).try_into().ok()?;
        let [one, other] = usual.map(UsualFront::request);
        (one.is_success() && other.is_success() && one.traced.status == other.traced.status)
            .then_some(usual)
    }

    /// The front requests among which a guess may have shared the calls of this one. That is itself
    /// alone if nothing was guessed.
    pub fn peers(&self, front: usize) -> Vec<usize> {
        let (mut peers, mut span) =
            (vec![front], self.call(front).began()..=self.call(front).ended());
        let is_guessed = |call: &Call| {
            !call.is_scope_sure && call.operation().is_on_data() && span.contains(&call.began())
        };
        if !self.trace.calls.iter().any(is_guessed) {
            return peers;
        }
        loop {
            let overlaps = |other: &usize| {
                self.call(*other).began() <= *span.end()
                    && self.call(*other).ended() >= *span.start()
            };
            let joined: Vec<usize> = self.trace.fronts().filter(overlaps).collect();
            if joined.len() == peers.len() {
                return peers;
            }
            for other in joined.iter().map(|index| self.call(*index)) {
                span = other.began().min(*span.start())..=other.ended().max(*span.end());
            }
            peers = joined;
        }
    }

    /// The calls of these front requests, in the order in which they began.
    pub fn calls_of(&self, fronts: &[usize]) -> Vec<&'a Call> {
        let mut calls: Vec<&Call> =
            fronts.iter().flat_map(|front| self.trace.caused_by(*front)).collect();
        calls.sort_by_key(|call| call.began());
        calls
    }

    /// How often the whole run did this write, and how often each fault-free run did.
    pub fn totals(&self, operation: &OperationAt) -> (usize, [usize; 2]) {
        let count = |trace: &Trace| {
            trace
                .service_calls()
                .filter(|call| call.is_at(operation) && call.is_done_write())
                .count()
        };
        (count(self.trace), self.baseline.traces.each_ref().map(count))
    }

    pub fn has_stopped_waiting(&self) -> bool {
        let Some(&hit) = self.hits.last() else { return false };
        match self.front_of(hit).map(|front| self.call(front)) {
            Some(request) => {
                !request.has_client_left() && request.ended() <= self.trace.command_ended
            }
            None => self.call(hit).has_client_left(),
        }
    }

    pub fn has_aborted_cleanly(&self) -> bool {
        let Some((hit, front)) =
            self.hits.last().and_then(|hit| Some((self.call(*hit), self.front_of(*hit)?)))
        else {
            return false;
        };
        let goes_on = |call: &Call| call.began() > hit.began() && call.operation().is_on_data();
        hit.traced.is_in_transaction
            && self.call(front).is_server_failure()
            && !self.trace.caused_by(front).any(goes_on)
    }

    pub fn was_unwell_before(&self) -> bool {
        let has_hit = !self.hits.is_empty() || self.has_timed_fault();
        let is_broken = |front: usize| {
            let request = self.call(front);
            request.ended() < self.fault_began()
                && request.is_server_failure()
                && self.usual_successes(front).is_some()
        };
        has_hit && self.trace.fronts().any(is_broken)
    }
}
