//! The results of a trial, and the folder in which they are saved.

use std::path::PathBuf;

use serde::Serialize;

use crate::atomic_file;
use crate::error::{Error, Result};
use crate::record::Attempt;

#[derive(Debug, Default, Serialize)]
pub struct TrialReport {
    pub folder: PathBuf,
    pub base: String,
    /// The cases that fail on the base.
    pub reproduced: Vec<String>,
    #[serde(rename = "before")]
    pub(super) base_results: Vec<CaseResult>,
    pub attempts: Vec<CandidateResult>,
    pub winner: Option<String>,
    /// Why nothing could be decided.
    pub undecided: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct CandidateResult {
    pub name: String,
    /// The name of the candidate that this one revises.
    pub revises: Option<String>,
    pub files: Vec<String>,
    /// The number of lines added and removed.
    pub lines: u64,
    /// This is `None` if the tests did not run.
    pub tests_passed: Option<bool>,
    /// The cases that fail on the base and pass with this candidate.
    pub fixed: Vec<String>,
    /// Why it lost. The winner has none.
    pub reasons: Vec<String>,
    pub(super) cases: Vec<CaseResult>,
    #[serde(skip)]
    pub(super) patch: Vec<u8>,
    #[serde(skip)]
    pub(super) test_output: String,
}

#[derive(Debug, Serialize)]
pub(super) struct CaseResult {
    pub case: String,
    #[serde(flatten)]
    pub attempt: Attempt,
}

impl CandidateResult {
    pub(super) fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

impl TrialReport {
    pub const HEADING: [&str; 5] = ["attempt", "tests", "fixed", "lines", "result"];

    /// One row of the table under [`Self::HEADING`] for each candidate.
    pub fn rows(&self) -> Vec<[String; 5]> {
        self.attempts.iter().map(|candidate| self.row(candidate)).collect()
    }

    /// Writes a file in the trial's folder, and returns its path.
    pub(super) fn save_file(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.folder.join(name);
        atomic_file::write(&path, bytes).map_err(Error::cannot_write(&path))?;
        Ok(path)
    }

    fn row(&self, candidate: &CandidateResult) -> [String; 5] {
        let has_won = candidate.reasons.is_empty() && self.undecided.is_none();
        let tests = match candidate.tests_passed {
            Some(true) => "pass",
            Some(false) => "FAIL",
            None => "-",
        };
        [
            candidate.name.clone(),
            tests.into(),
            format!("{} of {}", candidate.fixed.len(), self.reproduced.len()),
            candidate.lines.to_string(),
            if has_won { "wins".into() } else { candidate.reasons.join("; ") },
        ]
    }
}
