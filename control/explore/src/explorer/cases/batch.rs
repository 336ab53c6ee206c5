//! Runs several cases at once, and keeps the results of those that hold.

use brownout_model::exploration::{CaseOutcome, CaseResult};
use brownout_policy::findings::FindingKind;
use brownout_runner::Error;

use super::{CaseRunner, new_result};
use crate::judge;
use crate::plan::Case;
use crate::test_bed::Scrutiny;

impl CaseRunner<'_, '_> {
    /// Runs `first` with the cases that can share its run. Returns `first` if it still has to run.
    pub(super) fn run_in_batch(&mut self, first: Case) -> Result<Option<Case>, Error> {
        let may_share = |case: &Case| {
            !self.findings.has(FindingKind::Crash, case)
                && !self.findings.has(FindingKind::NoRecovery, case)
        };
        let companions = self.plan.take_companions(&first, &may_share);
        if companions.is_empty() {
            return Ok(Some(first));
        }
        let cases: Vec<Case> = std::iter::once(first).chain(companions).collect();
        let (name, fail_on) = (self.next_run_name(), self.quick_fail_on(false));
        let head = self.quick_head(&name, &fail_on);
        self.latest_case = Vec::from_iter(cases.iter().map(|case| self.describe(case))).join("; ");
        let faults: Vec<_> = cases.iter().map(|case| case.fault.clone()).collect();
        let attempt = head
            .scenario(&faults)
            .and_then(|scenario| self.test_bed.run_case(&scenario, self.baseline, Scrutiny::Quick))
            .inspect_err(|_| self.plan.waiting.extend(cases.iter().cloned()))?;
        let is_broken = attempt.verdict.breakdown().is_some();
        self.breakdown = attempt.verdict.breakdown().or(self.breakdown);
        let is_sound = !is_broken && !attempt.verdict.was_unwell_before;

        let (mut held, mut first_again) = (Vec::new(), None);
        for (index, mut case) in cases.into_iter().enumerate() {
            let scenario = head.scenario(&case.faults())?;
            let verdict = self
                .plan
                .find_undisturbed_hit(&case, &attempt.trace)
                .filter(|_| is_sound)
                .map(|hit| judge::judge_hit(&scenario, self.baseline, &attempt.trace, hit))
                .filter(|verdict| {
                    verdict.observations.is_empty() && verdict.undetermined.is_none()
                });
            match verdict {
                Some(verdict) => held.push((case, verdict)),
                None if index == 0 => first_again = Some(case),
                None => {
                    // A case that was not reached may share another run.
                    case.runs_alone = attempt.has_counted_hits(index);
                    self.plan.waiting.push(case);
                }
            }
        }
        if attempt.verdict.has_shown_recovery && attempt.trace.has_passed() {
            self.suspects.clear();
        } else {
            self.suspects.extend(self.results.len()..self.results.len() + held.len());
        }
        let mut pending = held.len() + usize::from(first_again.is_some());
        for (case, verdict) in held {
            self.plan.learn(&case, &attempt.trace, &verdict, &[]);
            pending -= 1;
            let run = Some(attempt.run.id.clone());
            let result = CaseResult { run, ..new_result(&case, CaseOutcome::Held) };
            self.add_result(case, result, pending);
        }
        if is_broken && self.test_bed.has_service() {
            self.restart_service().inspect_err(|_| self.plan.waiting.extend(first_again.take()))?;
        }
        Ok(first_again)
    }
}
