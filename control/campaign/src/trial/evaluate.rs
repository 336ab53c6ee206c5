//! Runs the project's tests and the campaign's cases on the base, and on each candidate.

use std::process::Stdio;

use super::edit_rules::EditRules;
use super::git::{Diff, Patch, Repository, Worktree};
use super::options::TrialOptions;
use super::ranking;
use super::report::{CandidateResult, CaseResult, TrialReport};
use crate::campaign::Campaign;
use crate::error::{Error, Result};
use crate::harness::TestHarness;
use crate::runner::Runner;
use crate::shell::Shell;
use crate::slug::slug;

pub(super) struct Evaluator<'a> {
    pub campaign: &'a Campaign,
    pub options: &'a TrialOptions,
    pub runner: &'a dyn Runner,
    pub repository: Repository,
    pub edit_rules: EditRules,
}

impl Evaluator<'_> {
    /// Sets `report.undecided` unless the tests pass on the base and some case fails there.
    pub fn reproduce_on_base(&self, report: &mut TrialReport) -> Result<()> {
        let worktree = self.repository.create_worktree()?;
        let mut base = CandidateResult::named("base".into());
        self.run_tests(&mut base, &worktree)?;
        if base.tests_passed != Some(true) {
            self.runner.log(&format!("the test command printed:\n{}", base.test_output));
            let reason =
                "the tests fail on the base, so a repair that breaks one could not be told";
            report.undecided = Some(reason.into());
            return Ok(());
        }
        self.replay_cases(&mut base, &worktree)?;
        report.reproduced = ranking::failed_cases(&base.cases);
        report.base_results = base.cases;
        if let Some(reason) = base.reasons.pop() {
            report.undecided = Some(format!("on the base, {reason}"));
        } else if report.reproduced.is_empty() {
            let reason = "no failure is reproduced on the base, so there is nothing to repair";
            report.undecided = Some(reason.into());
        }
        Ok(())
    }

    /// Judges one patch on a clean copy of the base, and adds it to the report. A candidate that has
    /// already lost is added without being run.
    pub fn evaluate(
        &self,
        mut candidate: CandidateResult,
        patch: &Patch,
        report: &mut TrialReport,
    ) -> Result<()> {
        if self.runner.is_stopping() {
            return Ok(());
        }
        if candidate.reasons.is_empty() {
            let worktree = self.repository.create_worktree()?;
            match worktree.apply(patch).and_then(|()| worktree.diff_from_base()) {
                Err(reason) => {
                    candidate.reasons.push(format!("it does not apply to the base: {reason}"))
                }
                Ok(diff) if diff.files.is_empty() => {
                    candidate.reasons.push("it changes nothing".into())
                }
                Ok(diff) => self.evaluate_applied(&mut candidate, diff, &worktree, report)?,
            }
        }
        report.attempts.push(candidate);
        Ok(())
    }

    fn evaluate_applied(
        &self,
        candidate: &mut CandidateResult,
        diff: Diff,
        worktree: &Worktree,
        report: &TrialReport,
    ) -> Result<()> {
        candidate.reasons = self.edit_rules.violations(&diff.files);
        candidate.files = diff.files.into_iter().map(|file| file.path).collect();
        candidate.lines = diff.lines;
        candidate.patch = diff.patch;
        let file_name = format!("{}-{}.patch", report.attempts.len() + 1, slug(&candidate.name));
        report.save_file(&file_name, &candidate.patch)?;
        if let Some(same) = report.attempts.iter().find(|earlier| earlier.patch == candidate.patch)
        {
            candidate.reasons.push(format!("it is the same as {}", same.name));
            return Ok(());
        }
        self.run_tests(candidate, worktree)?;
        self.replay_cases(candidate, worktree)?;
        ranking::compare_with_base(candidate, &report.base_results);
        Ok(())
    }

    fn run_tests(&self, candidate: &mut CandidateResult, worktree: &Worktree) -> Result<()> {
        let shell = self.shell_in(worktree)?;
        let is_stopping = || self.runner.is_stopping();
        let outcome = shell.run_contained(&self.options.test_command, Stdio::null(), &is_stopping);
        let verdict = if outcome.is_ok() { "passed" } else { "failed" };
        self.runner.log(&format!("{}: tests {verdict}", candidate.name));
        candidate.tests_passed = Some(outcome.is_ok());
        if let Err(failure) = outcome {
            candidate
                .reasons
                .push(format!("it breaks a test: the test command {}", failure.reason));
            candidate.test_output = failure.output_tail;
        }
        Ok(())
    }

    fn replay_cases(&self, candidate: &mut CandidateResult, worktree: &Worktree) -> Result<()> {
        let mut harness = TestHarness::new(self.campaign, self.runner, self.shell_in(worktree)?);
        for case in self.campaign.cases_named(&self.options.cases) {
            if self.runner.is_stopping() {
                break;
            }
            let attempt = harness.attempt_case(case, &mut |_| Ok(()))?;
            self.runner.log(&format!("{}: {} {}", candidate.name, case.name, attempt.verdict()));
            if attempt.restored == Some(false) {
                return Err(Error::internal(format!(
                    "the restore command of `{}` failed, so the trial stops",
                    case.name
                )));
            }
            // The service never became healthy, so no other case could run either.
            if attempt.run.is_none() {
                candidate.reasons.extend(attempt.reason);
                break;
            }
            candidate.cases.push(CaseResult { case: case.name.clone(), attempt });
        }
        Ok(())
    }

    fn shell_in(&self, worktree: &Worktree) -> Result<Shell> {
        let timeout = self.campaign.plan.command_timeout;
        let mut shell = Shell::new(worktree.project_folder(), &self.runner.agent()?, timeout);
        shell.variables.push(("BROWNOUT_WORKTREE".into(), worktree.path.clone().into()));
        shell.sandbox_command = self.options.sandbox_command.clone();
        Ok(shell)
    }
}
