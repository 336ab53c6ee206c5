//! Summarises an evidence folder for the user.

use std::path::PathBuf;

use serde::Serialize;

use super::blockers::find_blockers;
use super::contents::EvidenceContents;
use super::folder::EvidenceFolder;
use super::format::{AttemptReceipt, EvidenceState};
use crate::candidate::Candidate;
use crate::error::Result;
use crate::record::Outcome;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct EvidenceSummary {
    pub folder: PathBuf,
    pub state: EvidenceState,
    pub campaign: String,
    pub version: String,
    pub candidate: Candidate,
    pub cases: Vec<CaseSummary>,
    pub soak: CaseSummary,
    /// The reasons why the evidence cannot become final.
    pub blockers: Vec<String>,
    /// A hash of all the checksums, once it is final.
    pub seal: Option<String>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CaseSummary {
    pub name: String,
    pub attempts: usize,
    pub failures: usize,
    /// This field and those after it describe the last attempt.
    pub outcome: Option<Outcome>,
    pub reason: Option<String>,
    pub findings: Vec<String>,
    pub incident: Option<String>,
}

pub(super) fn summarise(folder: &EvidenceFolder) -> Result<EvidenceSummary> {
    let manifest = &folder.manifest;
    let contents = EvidenceContents::read(folder)?;
    let blockers = [
        folder.altered_files(),
        folder.audit_files(),
        contents.read_errors.clone(),
        find_blockers(manifest, &contents),
    ];
    let mut blockers = blockers.concat();
    blockers.dedup();
    Ok(EvidenceSummary {
        folder: folder.path.clone(),
        state: manifest.state,
        campaign: contents.plan.name.clone(),
        version: contents.plan.version.clone(),
        candidate: manifest.candidate.clone(),
        cases: contents
            .plan
            .cases
            .iter()
            .map(|case| summarise_case(&contents, Some(&case.name)))
            .collect(),
        soak: summarise_case(&contents, None),
        seal: (manifest.state == EvidenceState::Final && blockers.is_empty())
            .then(|| folder.seal()),
        blockers,
    })
}

/// With `None`, it summarises the soak.
fn summarise_case(contents: &EvidenceContents, case: Option<&str>) -> CaseSummary {
    let has_failed = |receipt: &&AttemptReceipt| receipt.attempt.outcome == Outcome::Failed;
    let last = contents.attempts(case).last();
    let findings = last.iter().flat_map(|receipt| receipt.attempt.findings());
    CaseSummary {
        name: case.unwrap_or("soak").into(),
        attempts: contents.attempts(case).count(),
        failures: contents.attempts(case).filter(has_failed).count(),
        outcome: last.map(|receipt| receipt.attempt.outcome),
        reason: last.and_then(|receipt| receipt.attempt.reason.clone()),
        findings: findings.map(|finding| finding.kind.clone()).collect(),
        incident: last.filter(has_failed).map(|receipt| receipt.incident_name("md")),
    }
}
