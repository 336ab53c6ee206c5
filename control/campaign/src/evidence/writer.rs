//! Adds attempts to the evidence. An attempt that has been recorded is never changed or removed.

use std::path::Path;

use brownout_model::Announcement;

use super::contents::EvidenceContents;
use super::folder::EvidenceFolder;
use super::format::{
    self, AttemptInProgress, AttemptReceipt, EvidenceState, INVARIANTS, KNOWN_ISSUES, MANIFEST,
    PLAN, PlanRecord, REPORT, receipt_name,
};
use super::summary::{EvidenceSummary, summarise};
use super::{incident, report};
use crate::campaign::Campaign;
use crate::candidate::Candidate;
use crate::error::{Error, Result};
use crate::record::{Attempt, Outcome, RunRecord, now};
use crate::secrets::redact;

const KNOWN_ISSUES_TEMPLATE: &str = r#"# What is known to be wrong with this candidate. Edit this file before `campaign finalize`.
# A severity is low, medium, high or critical. The last two block.
#
# [[issue]]
# title = "Refunds are slow while the warehouse is down"
# severity = "low"
# owner = "payments team"
# disposition = "Accepted for this release"
"#;

pub(crate) struct EvidenceWriter<'a> {
    campaign: &'a Campaign,
    folder: EvidenceFolder,
    contents: EvidenceContents,
}

impl<'a> EvidenceWriter<'a> {
    /// Creates the evidence folder, or resumes an existing one.
    pub fn open(
        path: &Path,
        campaign: &'a Campaign,
        candidate: &Candidate,
        agent: &Announcement,
    ) -> Result<Self> {
        let plan = PlanRecord::new(campaign, agent);
        let folder = if path.join(MANIFEST).exists() {
            EvidenceFolder::open(path)?
        } else {
            let mut folder = EvidenceFolder::create(path, candidate.clone())?;
            folder.add_redacted_json(PLAN, &plan)?;
            folder.add_redacted_json(INVARIANTS, &format::pass_conditions_json(campaign))?;
            folder.write(KNOWN_ISSUES, KNOWN_ISSUES_TEMPLATE)?;
            folder.commit()?;
            folder
        };
        let contents = EvidenceContents::read(&folder)?;
        let mut writer = Self { campaign, folder, contents };
        writer.prepare_to_resume(candidate, &plan).map_err(|reason| {
            let folder = path.display();
            Error::refused(format!(
                "cannot add to {folder}: {reason}; --evidence names another folder"
            ))
        })?;
        writer.record_interruption()?;
        writer.commit()?;
        Ok(writer)
    }

    /// Checks that the folder is intact, open, and about the same candidate and plan.
    fn prepare_to_resume(&self, candidate: &Candidate, plan: &PlanRecord) -> Result<(), String> {
        let manifest = &self.folder.manifest;
        let stored_plan = &self.contents.plan;
        if manifest.candidate != *candidate {
            let stored = &manifest.candidate;
            return Err(format!("it is about {stored}, and the candidate is now {candidate}"));
        }
        if stored_plan.version != plan.version
            || stored_plan.environment_hash != plan.environment_hash
        {
            return Err(
                "the plan, a scenario, the environment or an upstream has changed since".into()
            );
        }
        if manifest.state == EvidenceState::Final {
            return Err("it is final".into());
        }
        if manifest.in_progress.is_some() {
            self.folder.remove_uncommitted(self.contents.receipts.len() + 1);
        }
        match self.folder.altered_files().into_iter().next() {
            Some(problem) => Err(problem),
            None => Ok(()),
        }
    }

    pub fn has_passed(&self, case: &str) -> bool {
        self.contents
            .attempts(Some(case))
            .last()
            .is_some_and(|receipt| receipt.attempt.has_passed())
    }

    pub fn is_soak_due(&self) -> bool {
        self.contents.plan.cases.iter().all(|case| self.has_passed(&case.name))
            && self.contents.current_soak().is_none_or(|soak| !soak.attempt.has_passed())
    }

    /// Notes that an attempt at a case, or with `None` at the soak, is about to start.
    pub fn begin_attempt(&mut self, case: Option<&str>) -> Result<()> {
        self.folder.manifest.in_progress = Some(AttemptInProgress {
            case: case.map(Into::into),
            began: now(),
            partial_result: None,
        });
        self.commit()
    }

    /// Stores a failure at once, so that it counts even if the process dies before the attempt ends.
    pub fn save_partial(&mut self, attempt: &Attempt) -> Result<()> {
        let Some(in_progress) = &mut self.folder.manifest.in_progress else { return Ok(()) };
        if attempt.outcome != Outcome::Failed {
            return Ok(());
        }
        let attempt = Attempt { ended: now(), ..attempt.clone() };
        let redacted = redact(&serde_json::to_string(&attempt).map_err(Error::internal)?);
        in_progress.partial_result =
            Some(serde_json::from_str(&redacted).map_err(Error::internal)?);
        self.commit()
    }

    pub fn last_attempt_had_problem(&self) -> bool {
        self.contents.receipts.last().is_some_and(|last| !last.attempt.has_passed())
    }

    /// Records the attempt in progress, if there is one, as interrupted.
    pub fn record_interruption(&mut self) -> Result<()> {
        let Some(AttemptInProgress { began, partial_result, .. }) =
            self.folder.manifest.in_progress.clone()
        else {
            return Ok(());
        };
        let mut attempt = partial_result.unwrap_or(Attempt::begin(began));
        attempt.record_problem(Outcome::Interrupted, "the campaign ended before this attempt did");
        self.record(&attempt)
    }

    pub fn record(&mut self, attempt: &Attempt) -> Result<()> {
        let case = self.folder.manifest.in_progress.take().and_then(|in_progress| in_progress.case);
        let planned =
            self.contents.plan.cases.iter().find(|planned| Some(&planned.name) == case.as_ref());
        let number = self.contents.receipts.len() + 1;
        let receipt = AttemptReceipt {
            number,
            candidate: self.folder.manifest.candidate.clone(),
            faults: planned.map(|planned| planned.faults.clone()).unwrap_or_default(),
            stop_conditions: planned
                .map(|planned| planned.stop_conditions.clone())
                .unwrap_or_default(),
            attempt: attempt.clone(),
            case,
        };
        self.folder.add_redacted_json(&receipt_name(number), &receipt)?;
        // The receipt is read back, so that everything made from it is redacted too.
        let receipt: AttemptReceipt =
            self.folder.read_json(&receipt_name(number)).map_err(Error::Internal)?;
        if attempt.outcome == Outcome::Failed {
            self.write_incident(&receipt, attempt.run.as_ref())?;
        }
        self.contents.receipts.push(receipt);
        self.commit()
    }

    /// Writes a report of the failure, and a scenario that reproduces it.
    fn write_incident(&mut self, receipt: &AttemptReceipt, run: Option<&RunRecord>) -> Result<()> {
        let scenario = run.and_then(|run| {
            self.campaign.scenarios().find(|scenario| scenario.version() == run.version)
        });
        let scenario = scenario.unwrap_or(&self.campaign.smoke);
        let reproducer = incident::reproducer(scenario, run.and_then(|run| run.seed));
        self.folder.add_redacted(&receipt.incident_name("toml"), &reproducer)?;
        self.folder.add_redacted(&receipt.incident_name("md"), &incident::render(receipt))
    }

    fn commit(&mut self) -> Result<()> {
        self.folder.manifest.state = if self.has_run_everything_due() {
            EvidenceState::Recorded
        } else {
            EvidenceState::Draft
        };
        self.folder.commit()?;
        self.folder.write(REPORT, &report::render(&self.folder.manifest, &self.contents))
    }

    fn has_run_everything_due(&self) -> bool {
        let ran_to_end = |receipt: Option<&AttemptReceipt>| {
            receipt.is_some_and(|last| last.attempt.outcome != Outcome::Interrupted)
        };
        let contents = &self.contents;
        let mut cases = contents.plan.cases.iter();
        let are_cases_done =
            cases.all(|case| ran_to_end(contents.attempts(Some(&case.name)).last()));
        let is_soak_done = !self.is_soak_due() || ran_to_end(contents.current_soak());
        self.folder.manifest.in_progress.is_none() && are_cases_done && is_soak_done
    }

    pub fn summary(&self) -> Result<EvidenceSummary> {
        summarise(&self.folder)
    }
}
