//! Runs the plan's cases, confirms what they show, and keeps the service healthy between them.

mod batch;
mod health;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use brownout_model::exploration::{CaseCounts, CaseOutcome, CaseResult};
use brownout_policy::findings::FindingKind;
use brownout_policy::{counted, show_duration};
use brownout_runner::Error;

use super::findings::{ConfirmedFindings, RECOVERY_FROM_ONE_FAILURE, confirming_head};
use crate::baseline::Baseline;
use crate::case::{FaultType, ScenarioHead};
use crate::options::ExploreOptions;
use crate::plan::{Case, Place, Plan};
use crate::summary::label;
use crate::test_bed::{CaseRun, Scrutiny, TestBed};

/// Once a service is known not to recover, other cases wait only this long for it.
const QUICK_RECOVERY: Duration = Duration::from_secs(1);

pub(super) struct CaseRunner<'a, 's> {
    test_bed: &'a mut TestBed<'s>,
    baseline: &'a Baseline,
    options: &'a ExploreOptions,
    pub plan: Plan<'a>,
    pub findings: ConfirmedFindings,
    /// Why some case could not be judged.
    pub undetermined: Option<String>,
    results: Vec<(Case, CaseResult)>,
    /// The positions in `results` of the cases since the service was last seen to be healthy.
    suspects: Vec<usize>,
    /// How the service broke, if it did so in a way that no single case was seen to cause.
    breakdown: Option<FindingKind>,
    /// It is named if the data turns out to be spoilt.
    latest_case: String,
    started_at: Instant,
    deadline: Instant,
}

impl<'a, 's> CaseRunner<'a, 's> {
    pub fn new(
        test_bed: &'a mut TestBed<'s>,
        baseline: &'a Baseline,
        options: &'a ExploreOptions,
        deadline: Instant,
    ) -> Self {
        let plan = Plan::new(baseline, test_bed.has_service(), &options.only, &|proxy| {
            label(baseline, proxy)
        });
        let (findings, breakdown, undetermined, results, suspects) = Default::default();
        Self {
            test_bed,
            baseline,
            options,
            plan,
            findings,
            breakdown,
            undetermined,
            results,
            suspects,
            latest_case: String::new(),
            started_at: Instant::now(),
            deadline,
        }
    }

    /// Fails if cases are left at the deadline, or if no further case can be run.
    pub fn run_all(&mut self) -> Result<(), Error> {
        while Instant::now() < self.deadline
            && let Some(case) = self.plan.next()
        {
            let Some(case) = self.run_in_batch(case)? else { continue };
            let result = self.run(&case).inspect_err(|_| self.plan.waiting.push(case.clone()))?;
            self.add_result(case, result, 0);
        }
        if !self.suspects.is_empty() && self.test_bed.has_service() {
            self.restore_health()?;
        }
        let is_missed = |(_, result): &&(Case, CaseResult)| result.outcome == CaseOutcome::Missed;
        let (missed, run) = (self.results.iter().filter(is_missed).count(), self.results.len());
        match self.plan.waiting.len() as u64 {
            0 if 2 * missed > run => Err(Error::internal(format!(
                "in {missed} of {run} cases the fault hit no call of the service, because its calls vary from run to run",
            ))),
            0 => Ok(()),
            left => Err(Error::internal(format!(
                "time ran out with {} left; give it more --time",
                counted(left, "case")
            ))),
        }
    }

    pub fn counts(&self) -> CaseCounts {
        CaseCounts {
            planned: (self.results.len() + self.plan.waiting.len()) as u32,
            run: self.results.len() as u32,
        }
    }

    pub fn into_results(self) -> BTreeMap<Place, Vec<CaseResult>> {
        let implied = self
            .plan
            .implied
            .into_iter()
            .map(|(case, why)| (case, CaseOutcome::Implied, Some(why)));
        let waiting = self.plan.waiting.into_iter().map(|case| (case, CaseOutcome::NotTried, None));
        let not_run = implied.chain(waiting).map(|(case, outcome, why)| {
            let result = CaseResult { note: why.map(String::from), ..new_result(&case, outcome) };
            (case, result)
        });
        let mut by_place: BTreeMap<Place, Vec<CaseResult>> = BTreeMap::new();
        for (case, result) in self.results.into_iter().chain(not_run) {
            by_place.entry(case.place).or_default().push(result);
        }
        by_place
    }

    fn run(&mut self, case: &Case) -> Result<CaseResult, Error> {
        // Cutting connections is what most often leaves a service broken, so those cases always look.
        let checks_recovery = matches!(
            case.fault.fault_type,
            FaultType::Cut | FaultType::Restart | FaultType::Refusal
        );
        let mut attempt = self.run_quickly(case, checks_recovery)?;
        let is_spoilt = attempt.verdict.was_unwell_before
            || (!has_hit(case, &attempt) && !attempt.trace.has_passed());
        if is_spoilt && !self.suspects.is_empty() {
            self.restore_health()?;
            attempt = self.run_quickly(case, checks_recovery)?;
        }
        // Background work may take the fault that was meant for this call, and seldom does so twice.
        if !has_hit(case, &attempt) && attempt.verdict.observations.is_empty() {
            attempt = self.run_quickly(case, checks_recovery)?;
        }
        let mut result =
            CaseResult { run: Some(attempt.run.id.clone()), ..new_result(case, CaseOutcome::Held) };
        if !has_hit(case, &attempt) && attempt.verdict.observations.is_empty() {
            result.outcome = CaseOutcome::Missed;
            return Ok(result);
        }
        result.findings = self.confirm(case, &attempt, &mut result.note)?;
        if !result.findings.is_empty() {
            result.outcome = CaseOutcome::Found;
        } else if let Some(why) = &attempt.verdict.undetermined {
            (result.outcome, result.note) = (CaseOutcome::Undetermined, Some(why.clone()));
            self.undetermined.get_or_insert(why.clone());
        }
        self.plan.learn(case, &attempt.trace, &attempt.verdict, &result.findings);
        Ok(result)
    }

    fn run_quickly(&mut self, case: &Case, checks_recovery: bool) -> Result<CaseRun, Error> {
        let (name, fail_on) = (self.next_run_name(), self.quick_fail_on(checks_recovery));
        let head = self.quick_head(&name, &fail_on);
        // Once the service has given up on a stalled call, the rest of the stall shows nothing.
        if case.fault.fault_type == FaultType::Stall
            && (case.is_in_front_request() || case.is_in_background())
        {
            let attempt = self.run_scenario(case, &head, Scrutiny::Hurried)?;
            // A worker may not have made its call by the time that the command has ended.
            let is_missed = case.is_in_front_request() && !has_hit(case, &attempt);
            if attempt.verdict.has_stopped_waiting || is_missed {
                return Ok(attempt);
            }
        }
        self.run_scenario(case, &head, Scrutiny::Quick)
    }

    fn next_run_name(&self) -> String {
        format!("explore-{}", self.results.len() + 1)
    }

    fn quick_fail_on(&self, checks_recovery: bool) -> Vec<FindingKind> {
        let mut fail_on = self.options.findings.fail_on.clone();
        fail_on.retain(|kind| *kind != FindingKind::NoRecovery);
        fail_on.extend(checks_recovery.then_some(FindingKind::NoRecovery));
        fail_on
    }

    fn quick_head<'h>(&self, name: &'h str, fail_on: &'h [FindingKind]) -> ScenarioHead<'h>
    where
        'a: 'h,
    {
        let settings = &self.options.findings;
        let recovery = if self.findings.has_any_breakdown() {
            QUICK_RECOVERY
        } else {
            RECOVERY_FROM_ONE_FAILURE
        };
        ScenarioHead { name, fail_on, recovery: Some(recovery), settings }
    }

    /// Leaves the service running, and able to serve as far as is known.
    fn run_scenario(
        &mut self,
        case: &Case,
        head: &ScenarioHead<'_>,
        scrutiny: Scrutiny,
    ) -> Result<CaseRun, Error> {
        self.latest_case = self.describe(case);
        let run =
            self.test_bed.run_case(&head.scenario(&case.faults())?, self.baseline, scrutiny)?;
        let is_known_to_break =
            case.breaks_connection() && self.findings.has(FindingKind::NoRecovery, case);
        let is_broken = run.verdict.breakdown().is_some();
        if self.test_bed.has_service()
            && (is_broken || (is_known_to_break && !run.verdict.has_shown_recovery))
        {
            self.restart_service()?;
        } else if run.verdict.has_shown_recovery && run.trace.has_passed() {
            self.suspects.clear();
        } else if self.suspects.last() != Some(&self.results.len()) {
            self.suspects.push(self.results.len());
        }
        Ok(run)
    }

    /// Runs the case again if it showed something new. Returns the kinds that it is now known to show.
    fn confirm(
        &mut self,
        case: &Case,
        first: &CaseRun,
        note: &mut Option<String>,
    ) -> Result<Vec<FindingKind>, Error> {
        let (mut shown, mut new) = (Vec::new(), Vec::new());
        for observation in &first.verdict.observations {
            let is_known = self.findings.merge(observation, case);
            if is_known { &mut shown } else { &mut new }.push(observation.kind);
        }
        if new.is_empty() {
            return Ok(shown);
        }
        let second = self.run_scenario(
            case,
            &confirming_head("explore-confirm", &new, case, &self.options.findings),
            Scrutiny::Thorough,
        )?;
        for kind in new {
            if self.findings.add(kind, case, self.baseline, &second) {
                shown.push(kind);
            } else if kind == FindingKind::NoRecovery && case.fails_many_calls() {
                *note = Some("the service took a while to recover".into());
            } else {
                self.breakdown = first.verdict.breakdown().or(self.breakdown);
                *note = Some(format!(
                    "a {} showed once, and not when the case was run again",
                    kind.name()
                ));
            }
        }
        Ok(shown)
    }

    fn describe(&self, case: &Case) -> String {
        let dependency = label(self.baseline, &case.fault.dependency);
        format!(
            "{} on {} at {dependency} during {}",
            case.fault,
            case.place.operation(),
            case.place.during()
        )
    }

    /// `pending` counts the cases that have been taken from the plan and still lack a result.
    fn add_result(&mut self, case: Case, result: CaseResult, pending: usize) {
        self.log_progress(&case, &result, pending);
        self.results.push((case, result));
    }

    fn log_progress(&self, case: &Case, result: &CaseResult, pending: usize) {
        let (done, left) =
            (self.results.len() as u32 + 1, (self.plan.waiting.len() + pending) as u32);
        let stalls = self
            .plan
            .waiting
            .iter()
            .filter(|case| case.fault.fault_type == FaultType::Stall)
            .count() as u32;
        let estimate =
            self.started_at.elapsed() / done * left + self.options.findings.stall / 2 * stalls;
        let time_left = Duration::from_secs(
            estimate.min(self.deadline.saturating_duration_since(Instant::now())).as_secs(),
        );
        let outcome = match result.outcome {
            CaseOutcome::Found => {
                Vec::from_iter(result.findings.iter().map(|kind| kind.name())).join(", ")
            }
            CaseOutcome::Undetermined => "cannot tell".into(),
            CaseOutcome::Missed => "missed".into(),
            _ => "held".into(),
        };
        self.test_bed.session.log(format_args!(
            "[{done}/{}, {} left] {}: {outcome}",
            done + left,
            show_duration(time_left),
            self.describe(case),
        ));
    }
}

fn new_result(case: &Case, outcome: CaseOutcome) -> CaseResult {
    let fault = case.fault.fault_type.kind().into();
    CaseResult {
        fault,
        persistent: case.fault.is_persistent,
        outcome,
        findings: Vec::new(),
        note: None,
        run: None,
    }
}

/// Whether the case's last fault hit the call that it was meant for.
fn has_hit(case: &Case, attempt: &CaseRun) -> bool {
    let hit = attempt.verdict.first_hit.map(|hit| &attempt.trace.calls[hit]);
    attempt.has_counted_hits(case.faults().len() - 1)
        && case.place.site().is_none_or(|site| hit.is_some_and(|hit| hit.is_at(&site.operation)))
}
