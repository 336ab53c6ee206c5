//! Reads an evidence folder's plan, receipts and known issues.

use super::folder::EvidenceFolder;
use super::format::{AttemptReceipt, KNOWN_ISSUES, PLAN, PlanRecord, receipt_name};
use crate::error::{Error, Result};
use crate::plan::KnownIssue;
use crate::secrets::redact;

pub(super) struct EvidenceContents {
    pub plan: PlanRecord,
    /// The oldest comes first.
    pub receipts: Vec<AttemptReceipt>,
    pub known_issues: Vec<KnownIssue>,
    /// Says why each file that is left out could not be read.
    pub read_errors: Vec<String>,
}

impl EvidenceContents {
    pub fn read(folder: &EvidenceFolder) -> Result<Self> {
        let plan = folder.read_json(PLAN).map_err(Error::Refused)?;
        let mut receipts = Vec::new();
        let mut read_errors = Vec::new();
        let listed_names = folder.manifest.files.keys();
        let receipt_count = listed_names.filter(|name| name.starts_with("receipts/")).count();
        for number in 1..=receipt_count {
            let name = receipt_name(number);
            match folder.read_json::<AttemptReceipt>(&name) {
                Ok(receipt) if receipt.number == number => receipts.push(receipt),
                Ok(_) => read_errors.push(format!("{name} is out of order")),
                Err(reason) => read_errors.push(reason),
            }
        }
        let known_issues = read_known_issues(folder).unwrap_or_else(|reason| {
            read_errors.push(redact(&reason));
            Vec::new()
        });
        Ok(Self { plan, receipts, known_issues, read_errors })
    }

    /// The attempts at a case, or with `None` at the soak.
    pub fn attempts(&self, case: Option<&str>) -> impl Iterator<Item = &AttemptReceipt> {
        self.receipts.iter().filter(move |receipt| receipt.case.as_deref() == case)
    }

    /// The latest soak, unless a case has been attempted since then.
    pub fn current_soak(&self) -> Option<&AttemptReceipt> {
        self.receipts.last().filter(|receipt| receipt.case.is_none())
    }
}

fn read_known_issues(folder: &EvidenceFolder) -> Result<Vec<KnownIssue>, String> {
    KnownIssue::from_toml(&folder.read(KNOWN_ISSUES)?)
        .map_err(|problem| problem.located(KNOWN_ISSUES))
}
