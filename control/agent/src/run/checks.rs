//! Decides when each of a run's checks is sent, and keeps the results.

use brownout_loadgen::CheckOutcome;
use brownout_model::{CheckResult, Frame};
use brownout_policy::Moment;
use brownout_policy::measure::Verdict;
use brownout_policy::scenario::{Scenario, When};

use super::action::RunAction;

pub(super) struct CheckSchedule {
    /// The checks are in the scenario's order.
    checks: Vec<ScheduledCheck>,
    /// Describes the failed check that keeps the faults and the load from starting.
    pub blocking_failure: Option<String>,
}

struct ScheduledCheck {
    when: When,
    /// This is `Moment::NEVER` for a check that comes before or after the traffic.
    due: Moment,
    is_sent: bool,
    result: CheckResult,
}

impl CheckSchedule {
    pub fn new(scenario: &Scenario, baseline_end: Moment) -> Self {
        let checks = scenario.checks.iter().map(|check| ScheduledCheck {
            when: check.when,
            due: if let When::At(at) = check.when { baseline_end + at } else { Moment::NEVER },
            is_sent: false,
            result: CheckResult {
                name: check.to_string(),
                verdict: Verdict::Inconclusive,
                reason: Some("the run ended before it was carried out".into()),
                status: None,
                took_ms: None,
            },
        });
        Self { checks: checks.collect(), blocking_failure: None }
    }

    pub fn record(&mut self, outcomes: &[(usize, CheckOutcome)], actions: &mut Vec<RunAction>) {
        for (index, CheckOutcome { status, took_ms, failure }) in outcomes.iter().cloned() {
            let ScheduledCheck { is_sent, result, .. } = &mut self.checks[index];
            *is_sent = true;
            result.verdict = if failure.is_some() { Verdict::Fail } else { Verdict::Pass };
            result.status = status;
            result.took_ms = Some(took_ms);
            result.reason = failure;
            actions.push(RunAction::SendFrame(Frame::Check { check: (&*result).into() }));
        }
    }

    /// Sends the checks that come before the run, one at a time, unless they have run already.
    /// Returns whether all of them have passed.
    pub fn run_initial_checks(&mut self, actions: &mut Vec<RunAction>) -> bool {
        let has_yet_to_pass = |check: &ScheduledCheck| {
            check.when == When::Before && check.result.verdict != Verdict::Pass
        };
        let Some(index) = self.checks.iter().position(has_yet_to_pass) else { return true };
        self.send_once(index, actions);
        self.blocking_failure = self.describe_first(Verdict::Fail);
        false
    }

    pub fn run_due_checks(&mut self, tick: Moment, actions: &mut Vec<RunAction>) {
        for index in 0..self.checks.len() {
            if self.checks[index].due <= tick {
                self.send_once(index, actions);
            }
        }
    }

    pub fn has_timed_check_left(&self) -> bool {
        self.checks.iter().any(|check| !check.is_sent && check.due != Moment::NEVER)
    }

    /// Sends the checks that come after the traffic, one at a time. Returns whether all are done.
    pub fn run_final_checks(&mut self, actions: &mut Vec<RunAction>) -> bool {
        let is_in_flight =
            |check: &ScheduledCheck| check.is_sent && check.result.verdict == Verdict::Inconclusive;
        if self.checks.iter().any(is_in_flight) {
            return false;
        }
        let is_waiting = |check: &ScheduledCheck| !check.is_sent && check.when == When::After;
        let Some(index) = self.checks.iter().position(is_waiting) else { return true };
        self.send_once(index, actions);
        false
    }

    /// Describes the first check that has this verdict.
    pub fn describe_first(&self, verdict: Verdict) -> Option<String> {
        let check = self.checks.iter().find(|check| check.result.verdict == verdict)?;
        let CheckResult { name, reason, .. } = &check.result;
        let what = if verdict == Verdict::Fail { "failed" } else { "has no verdict" };
        Some(format!("check `{name}` {what}: {}", reason.as_deref().unwrap_or_default()))
    }

    pub fn results(&self) -> Vec<CheckResult> {
        self.checks.iter().map(|check| check.result.clone()).collect()
    }

    fn send_once(&mut self, index: usize, actions: &mut Vec<RunAction>) {
        let check = &mut self.checks[index];
        if !check.is_sent {
            check.is_sent = true;
            actions.push(RunAction::RunCheck { index });
        }
    }
}
