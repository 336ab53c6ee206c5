//! Lets cases in different front requests share one run of the command.
//!
//! Most cases show nothing, and a run's length is mostly the command's own. A shared run can only
//! clear a case. Whatever it shows is looked at again in a run of that case alone.

use super::{Case, Plan};
use crate::case::FaultType;
use crate::trace::{Call, Scope, Trace};

/// A fault often ends its test, so more cases than this are seldom all reached.
pub(crate) const MAX_BATCH_SIZE: usize = 6;

impl Case {
    /// Whether its fault is over when its front request is, and leaves the next request as it was.
    fn is_self_contained(&self, example: &Call) -> bool {
        let is_brief = match self.fault.fault_type {
            FaultType::Error | FaultType::LostAnswer => true,
            // This is the case that looks at whether a database's connection is replaced.
            FaultType::Cut => example.is_http(),
            _ => false,
        };
        is_brief && !self.fault.is_persistent && self.earlier_fault.is_none()
    }
}

impl Plan<'_> {
    /// Takes the waiting cases that can share a run with `first`. They all come later in the
    /// command, so that none keeps it from being reached.
    pub fn take_companions(
        &mut self,
        first: &Case,
        may_share: &dyn Fn(&Case) -> bool,
    ) -> Vec<Case> {
        let usual = self.baseline.last_trace();
        let front_of = |case: &Case| {
            let example = &usual.calls[case.example?];
            let Scope::CausedBy(front) = example.scope else { return None };
            let can_share = !case.runs_alone
                && example.is_scope_sure
                && case.is_self_contained(example)
                && may_share(case);
            can_share.then(|| &usual.calls[front])
        };
        let Some(first_front) = front_of(first) else { return Vec::new() };
        let (mut fronts, mut companions) = (vec![first_front], Vec::new());
        self.waiting.sort_by_key(Case::rank);
        for case in std::mem::take(&mut self.waiting) {
            let fits = |front: &&Call| {
                fronts.len() < MAX_BATCH_SIZE
                    && front.began() > first_front.ended()
                    && fronts.iter().all(|other| other.operation() != front.operation())
            };
            match front_of(&case).filter(fits) {
                Some(front) => {
                    fronts.push(front);
                    companions.push(case);
                }
                None => self.waiting.push(case),
            }
        }
        companions
    }

    /// The position of the call that this case's fault hit in a shared run. It is `None` unless the
    /// request got as far as it does without faults, and no other fault touched it.
    pub fn find_undisturbed_hit(&self, case: &Case, trace: &Trace) -> Option<usize> {
        let (usual, example) = (self.baseline.last_trace(), case.example?);
        let (hit, call) = trace.calls.iter().enumerate().find(|(_, call)| {
            call.is_touched()
                && call.is_at(&usual.calls[example].operation_at())
                && trace.during(call) == usual.during(&usual.calls[example])
        })?;
        let (Scope::CausedBy(front), Scope::CausedBy(usual_front)) =
            (call.scope, usual.calls[example].scope)
        else {
            return None;
        };
        let calls_before = |trace: &Trace, front, last: &Call| -> Vec<_> {
            let earlier = trace.caused_by(front).take_while(|other| !std::ptr::eq(*other, last));
            earlier.filter(|other| other.operation().is_on_data()).map(Call::operation_at).collect()
        };
        let request = &trace.calls[front];
        let is_touched_meanwhile = |other: &&Call| {
            other.is_touched()
                && other.began() <= request.ended()
                && other.ended() >= request.began()
        };
        let counterpart = self.baseline.counterparts(trace, front).pop()?;
        let is_undisturbed = call.is_scope_sure
            && std::ptr::eq(counterpart.request(), &usual.calls[usual_front])
            && calls_before(trace, front, call)
                == calls_before(usual, usual_front, &usual.calls[example])
            && trace.calls.iter().filter(is_touched_meanwhile).count() == 1;
        is_undisturbed.then_some(hit)
    }
}
