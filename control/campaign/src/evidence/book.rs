//! Adding attempts to the evidence. Nothing here changes or removes one.

use std::path::Path;

use brownout_model::Announcement;

use super::folder::Folder;
use super::format::{self, INVARIANTS, MANIFEST, UnderWay};
use super::{
    Contents, KNOWN_ISSUES, PLAN, PlanRecord, REPORT, Receipt, State, Summary, incident,
    receipt_name, report,
};
use crate::Matrix;
use crate::candidate::Candidate;
use crate::error::{Error, Result};
use crate::record::{Attempt, Outcome, now};

const NO_KNOWN_ISSUES: &str = r#"# What is known to be wrong with this candidate. Edit this file before `campaign finalize`.
# A severity is low, medium, high or critical. The last two block.
#
# [[issue]]
# title = "Refunds are slow while the warehouse is down"
# severity = "low"
# owner = "payments team"
# disposition = "Accepted for this release"
"#;

pub(crate) struct Book<'a> {
    matrix: &'a Matrix,
    folder: Folder,
    contents: Contents,
}

impl<'a> Book<'a> {
    /// Starts the evidence, or takes it up where it was left.
    pub fn open(
        path: &Path,
        matrix: &'a Matrix,
        candidate: &Candidate,
        agent: &Announcement,
    ) -> Result<Self> {
        let plan = PlanRecord::new(matrix, agent);
        let folder = if path.join(MANIFEST).exists() {
            Folder::open(path)?
        } else {
            let mut folder = Folder::create(path, candidate.clone())?;
            folder.put_json(PLAN, &plan)?;
            folder.put_json(INVARIANTS, &format::invariants(matrix))?;
            folder.write(KNOWN_ISSUES, NO_KNOWN_ISSUES)?;
            folder.commit()?;
            folder
        };
        let (contents, manifest) = (Contents::read(&folder)?, folder.manifest.clone());
        let misfit = if manifest.candidate != *candidate {
            Some(format!(
                "it is about {}, and the candidate is now {candidate}",
                manifest.candidate
            ))
        } else if (&contents.plan.version, &contents.plan.setting) != (&plan.version, &plan.setting)
        {
            Some("the plan, a scenario, the environment or an upstream has changed since".into())
        } else if manifest.state == State::Final {
            Some("it is final".into())
        } else {
            if manifest.under_way.is_some() {
                folder.sweep(contents.receipts.len() + 1);
            }
            folder.damage().into_iter().next()
        };
        if let Some(why) = misfit {
            return Err(Error::refused(format!(
                "cannot add to {}: {why}; --evidence names another folder",
                path.display()
            )));
        }
        let mut book = Self { matrix, folder, contents };
        book.record_interruption()?;
        book.commit().map(|()| book)
    }

    pub fn has_passed(&self, case: &str) -> bool {
        self.contents
            .attempts(Some(case))
            .last()
            .is_some_and(|receipt| receipt.attempt.has_passed())
    }

    pub fn awaits_soak(&self) -> bool {
        self.contents.plan.cases.iter().all(|case| self.has_passed(&case.name))
            && self.contents.standing_soak().is_none_or(|soak| !soak.attempt.has_passed())
    }

    /// `None` stands for the soak.
    pub fn begin(&mut self, case: Option<&str>) -> Result<()> {
        self.folder.manifest.under_way =
            Some(UnderWay { case: case.map(Into::into), began: now(), so_far: None });
        self.commit()
    }

    /// Keeps a failure at once, so that it stands even if the attempt never ends.
    pub fn note(&mut self, so_far: &Attempt) -> Result<()> {
        let Some(under_way) =
            self.folder.manifest.under_way.as_mut().filter(|_| so_far.outcome == Outcome::Failed)
        else {
            return Ok(());
        };
        let written = serde_json::to_string(&Attempt { ended: now(), ..so_far.clone() })
            .map_err(Error::broken)?;
        under_way.so_far =
            Some(serde_json::from_str(&crate::scan::redact(&written)).map_err(Error::broken)?);
        self.commit()
    }

    pub fn has_ended_badly(&self) -> bool {
        self.contents.receipts.last().is_some_and(|last| !last.attempt.has_passed())
    }

    /// Of the attempt under way, if there is one.
    pub fn record_interruption(&mut self) -> Result<()> {
        let Some(UnderWay { began, so_far, .. }) = self.folder.manifest.under_way.clone() else {
            return Ok(());
        };
        let mut attempt = so_far.unwrap_or(Attempt::begin(began));
        attempt.mark(Outcome::Interrupted, "the campaign ended before this attempt did");
        self.record(&attempt)
    }

    pub fn record(&mut self, attempt: &Attempt) -> Result<()> {
        let case = self.folder.manifest.under_way.take().and_then(|under_way| under_way.case);
        let planned =
            self.contents.plan.cases.iter().find(|planned| Some(&planned.name) == case.as_ref());
        let number = self.contents.receipts.len() + 1;
        let receipt = Receipt {
            number,
            candidate: self.folder.manifest.candidate.clone(),
            faults: planned.map(|planned| planned.faults.clone()).unwrap_or_default(),
            stop_conditions: planned
                .map(|planned| planned.stop_conditions.clone())
                .unwrap_or_default(),
            attempt: attempt.clone(),
            case,
        };
        self.folder.put_json(&receipt_name(number), &receipt)?;
        // All else is made from what was stored, which has been redacted.
        let receipt: Receipt =
            self.folder.read_json(&receipt_name(number)).map_err(Error::Broken)?;
        if attempt.outcome == Outcome::Failed {
            let ran = attempt.run.as_ref().map(|run| (&run.version, run.seed));
            let scenario = self
                .matrix
                .scenarios()
                .find(|scenario| ran.is_some_and(|(version, _)| scenario.version() == *version));
            let reproducer = incident::reproducer(
                scenario.unwrap_or(&self.matrix.smoke),
                ran.and_then(|(_, seed)| seed),
            );
            self.folder.put(&receipt.incident_name("toml"), &reproducer)?;
            self.folder.put(&receipt.incident_name("md"), &incident::write(&receipt))?;
        }
        self.contents.receipts.push(receipt);
        self.commit()
    }

    fn commit(&mut self) -> Result<()> {
        let has_ended = |receipt: Option<&Receipt>| {
            receipt.is_some_and(|last| last.attempt.outcome != Outcome::Interrupted)
        };
        let is_recorded = self.folder.manifest.under_way.is_none()
            && self
                .contents
                .plan
                .cases
                .iter()
                .all(|case| has_ended(self.contents.attempts(Some(&case.name)).last()))
            && (!self.awaits_soak() || has_ended(self.contents.standing_soak()));
        self.folder.manifest.state = if is_recorded { State::Recorded } else { State::Draft };
        self.folder.commit()?;
        self.folder.write(REPORT, &report::write(&self.folder.manifest, &self.contents))
    }

    pub fn summary(&self) -> Result<Summary> {
        super::summarise(&self.folder)
    }
}
