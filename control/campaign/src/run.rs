//! Runs a campaign: each case in turn, and then the soak, with every attempt added to the evidence.

use std::path::{Path, PathBuf};

use brownout_model::Announcement;
use brownout_policy::{sha256_hex, show_duration};

use crate::campaign::Campaign;
use crate::candidate::Candidate;
use crate::error::{Error, Result};
use crate::evidence::{EvidenceSummary, EvidenceWriter, environment_hash};
use crate::harness::{ServiceState, TestHarness};
use crate::record::{Attempt, Outcome};
use crate::runner::Runner;
use crate::shell::Shell;
use crate::slug::slug;
use crate::soak::run_soak;

const MAX_UNTRACKED_WARNINGS: usize = 5;

/// Attempts every case that has not passed yet, and soaks once all have. With `selected_cases`, it
/// attempts only those and does not soak.
pub fn run_campaign(
    campaign: &Campaign,
    runner: &dyn Runner,
    evidence_folder: Option<&Path>,
    selected_cases: &[String],
) -> Result<EvidenceSummary> {
    let plan = &campaign.plan;
    let agent = runner.agent()?;
    let shell = Shell::new(plan.directory.clone(), &agent, plan.command_timeout);
    let untracked = if plan.is_of_checkout() {
        untracked_files(campaign, &shell, evidence_folder)
    } else {
        Vec::new()
    };
    for name in untracked.iter().take(MAX_UNTRACKED_WARNINGS) {
        runner.log(&format!("warning: git neither tracks nor ignores {name}"));
    }
    let mut harness = TestHarness::new(campaign, runner, shell);
    harness.has_untracked_files = !untracked.is_empty();
    if let ServiceState::NotReady { reason } = harness.prepare_service()? {
        return Err(Error::Internal(reason));
    }

    let candidate = harness.read_candidate().map_err(Error::Refused)?;
    let folder = match evidence_folder {
        Some(folder) => folder.into(),
        None => default_evidence_folder(campaign, &candidate, &agent),
    };
    let evidence = EvidenceWriter::open(&folder, campaign, &candidate, &agent)?;
    harness.needs_reset = plan.reset.is_some() && evidence.last_attempt_had_problem();
    runner.log(&format!("candidate {candidate}; evidence in {}", folder.display()));
    if candidate.is_dirty() {
        runner.log("warning: the candidate has changes that are not committed, so this evidence cannot become final");
    }

    let mut run = CampaignRun { harness, evidence, candidate };
    let may_continue = run.attempt_cases(selected_cases)?;
    if may_continue
        && selected_cases.is_empty()
        && run.evidence.is_soak_due()
        && !runner.is_stopping()
    {
        run.attempt_soak()?;
    }
    run.evidence.summary()
}

struct CampaignRun<'a> {
    evidence: EvidenceWriter<'a>,
    harness: TestHarness<'a>,
    candidate: Candidate,
}

impl CampaignRun<'_> {
    /// Returns whether the campaign may go on.
    fn attempt_cases(&mut self, selected_cases: &[String]) -> Result<bool> {
        // Two dirty checkouts have the same name, so an earlier pass says nothing about this one.
        let skips_passed = selected_cases.is_empty() && !self.candidate.is_dirty();
        let cases = self.harness.campaign.cases_named(selected_cases);
        for (number, case) in (1..).zip(&cases) {
            if skips_passed && self.evidence.has_passed(&case.name) {
                continue;
            }
            self.evidence.begin_attempt(Some(&case.name))?;
            let outcome =
                self.harness.attempt_case(case, &mut |partial| self.evidence.save_partial(partial));
            let (attempt, is_same_candidate) = self.record(outcome)?;
            let line = format!("{number}/{} {}: {}", cases.len(), case.name, attempt.verdict());
            self.harness.runner.log(&line);
            // The next case must not run on top of an outage, a service that is down, or another build.
            let is_service_usable = attempt.restored != Some(false) && attempt.run.is_some();
            if !is_service_usable || !is_same_candidate || attempt.outcome == Outcome::Interrupted {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn attempt_soak(&mut self) -> Result<()> {
        let plan = &self.harness.campaign.plan;
        let runner = self.harness.runner;
        if plan.start.is_none() && plan.soak.metrics.is_empty() {
            runner.log("warning: with no `start` and no [[soak.metric]], the soak has no resources to sample");
        }
        let duration = show_duration(plan.soak.duration);
        runner.log(&format!("every case has passed; soaking for {duration}"));
        self.evidence.begin_attempt(None)?;
        let outcome = run_soak(&mut self.harness, &self.candidate);
        let (attempt, _) = self.record(outcome)?;
        runner.log(&format!("soak: {}", attempt.verdict()));
        Ok(())
    }

    /// Adds the attempt to the evidence. Also returns whether the candidate is still the same.
    fn record(&mut self, outcome: Result<Attempt>) -> Result<(Attempt, bool)> {
        let mut attempt = match outcome {
            Ok(attempt) => attempt,
            Err(error) => {
                self.evidence.record_interruption()?;
                return Err(error);
            }
        };
        let candidate_check = self.harness.check_candidate(&self.candidate);
        if let Err(reason) = &candidate_check {
            let is_stopping = self.harness.runner.is_stopping();
            let outcome = if is_stopping { Outcome::Interrupted } else { Outcome::Failed };
            attempt.record_problem(outcome, reason);
        }
        self.evidence.record(&attempt)?;
        Ok((attempt, candidate_check.is_ok()))
    }
}

/// Lists the files that git neither tracks nor ignores, apart from the campaign's own. The service
/// may be using them, so the commit alone does not identify it.
fn untracked_files(
    campaign: &Campaign,
    shell: &Shell,
    evidence_folder: Option<&Path>,
) -> Vec<String> {
    let outputs =
        ["evidence", "trials", ".gitignore"].map(|name| campaign.plan_file.with_file_name(name));
    let own_paths = campaign.files().chain(&outputs).map(PathBuf::as_path).chain(evidence_folder);
    let own_paths: Vec<_> = own_paths.filter_map(|path| path.canonicalize().ok()).collect();
    let command = "git ls-files -z --others --exclude-standard --directory --no-empty-directory";
    let listing = shell.capture_stdout(command, &|| false).unwrap_or_default();
    let mut names = Vec::new();
    for name in listing.split('\0').filter(|name| !name.is_empty()) {
        let Ok(path) = shell.directory.join(name).canonicalize() else { continue };
        if !own_paths.iter().any(|own| own.starts_with(&path) || path.starts_with(own)) {
            names.push(name.to_owned());
        }
    }
    names
}

/// The same plan, candidate and environment always get the same folder, so that a campaign resumes.
fn default_evidence_folder(
    campaign: &Campaign,
    candidate: &Candidate,
    agent: &Announcement,
) -> PathBuf {
    let hash =
        sha256_hex(format!("{} {candidate} {}", campaign.version(), environment_hash(agent)));
    let name = format!("{}-{}-{}", slug(&campaign.plan.name), candidate.short_name(), &hash[..8]);
    campaign.plan_file.with_file_name("evidence").join(name)
}
