//! A campaign's evidence: one folder that only grows, and that can be checked offline.

mod book;
mod folder;
mod format;
mod gate;
mod incident;
mod report;

use std::path::{Path, PathBuf};

use crate::plan::KnownIssue;
pub(crate) use book::Book;
use folder::Folder;
pub use format::State;
pub(crate) use format::setting;
use format::{KNOWN_ISSUES, PLAN, PlanRecord, REPORT, Receipt, receipt_name};
pub(crate) use incident::reproducer;
use serde::Serialize;

use crate::candidate::Candidate;
use crate::error::{Error, Result};
use crate::record::Outcome;

/// Where a campaign stands.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    pub folder: PathBuf,
    pub state: State,
    pub campaign: String,
    pub version: String,
    pub candidate: Candidate,
    pub cases: Vec<Standing>,
    pub soak: Standing,
    /// What keeps it from being final. Empty if nothing does.
    pub blockers: Vec<String>,
    /// A hash of all the checksums, once it is final.
    pub seal: Option<String>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Standing {
    pub name: String,
    pub attempts: usize,
    pub failures: usize,
    /// These are of the last attempt.
    pub outcome: Option<Outcome>,
    pub reason: Option<String>,
    pub findings: Vec<String>,
    pub incident: Option<String>,
}

/// What a folder says, as far as it can be read.
struct Contents {
    plan: PlanRecord,
    receipts: Vec<Receipt>,
    known_issues: Vec<KnownIssue>,
    unreadable: Vec<String>,
}

/// Checks everything again, and changes nothing.
pub fn verify(folder: &Path) -> Result<Summary> {
    summarise(&Folder::open(folder)?)
}

/// Makes the evidence final, unless anything at all blocks that.
pub fn finalize(folder: &Path) -> Result<Summary> {
    let mut folder = Folder::open(folder)?;
    let summary = summarise(&folder)?;
    if !summary.blockers.is_empty() || summary.state == State::Final {
        return Ok(summary);
    }
    folder.manifest.state = State::Final;
    folder.adopt(KNOWN_ISSUES)?;
    folder.put(REPORT, &report::write(&folder.manifest, &Contents::read(&folder)?))?;
    folder.commit()?;
    summarise(&folder)
}

/// Safe in a file's name.
pub(crate) fn slug(name: &str) -> String {
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() {
        "unnamed".into()
    } else {
        words.join("-").to_ascii_lowercase().chars().take(60).collect()
    }
}

fn summarise(folder: &Folder) -> Result<Summary> {
    let (manifest, contents) = (&folder.manifest, Contents::read(folder)?);
    let blockers = [
        folder.damage(),
        folder.stray_matter(),
        contents.unreadable.clone(),
        gate::blockers(manifest, &contents),
    ];
    let mut blockers = blockers.concat();
    blockers.dedup();
    Ok(Summary {
        folder: folder.path.clone(),
        state: manifest.state,
        campaign: contents.plan.name.clone(),
        version: contents.plan.version.clone(),
        candidate: manifest.candidate.clone(),
        cases: contents.plan.cases.iter().map(|case| contents.standing(Some(&case.name))).collect(),
        soak: contents.standing(None),
        seal: (manifest.state == State::Final && blockers.is_empty()).then(|| folder.seal()),
        blockers,
    })
}

impl Contents {
    fn read(folder: &Folder) -> Result<Self> {
        let mut contents = Self {
            plan: folder.read_json(PLAN).map_err(Error::Refused)?,
            receipts: Vec::new(),
            known_issues: Vec::new(),
            unreadable: Vec::new(),
        };
        let listed =
            folder.manifest.files.keys().filter(|name| name.starts_with("receipts/")).count();
        for number in 1..=listed {
            match folder.read_json::<Receipt>(&receipt_name(number)) {
                Ok(receipt) if receipt.number == number => contents.receipts.push(receipt),
                Ok(_) => {
                    contents.unreadable.push(format!("{} is out of order", receipt_name(number)))
                }
                Err(why) => contents.unreadable.push(why),
            }
        }
        let parse = |bytes: Vec<u8>| {
            KnownIssue::from_toml(&bytes).map_err(|problem| problem.located(KNOWN_ISSUES))
        };
        match folder.read(KNOWN_ISSUES).and_then(parse) {
            Ok(issues) => contents.known_issues = issues,
            Err(why) => contents.unreadable.push(crate::scan::redact(&why)),
        }
        Ok(contents)
    }

    /// `None` stands for the soak.
    fn attempts(&self, case: Option<&str>) -> impl Iterator<Item = &Receipt> {
        self.receipts.iter().filter(move |receipt| receipt.case.as_deref() == case)
    }

    /// The last one, unless a case has been attempted since.
    fn standing_soak(&self) -> Option<&Receipt> {
        self.receipts.last().filter(|receipt| receipt.case.is_none())
    }

    fn standing(&self, case: Option<&str>) -> Standing {
        let has_failed = |receipt: &&Receipt| receipt.attempt.outcome == Outcome::Failed;
        let last = self.attempts(case).last();
        Standing {
            name: case.unwrap_or("soak").into(),
            attempts: self.attempts(case).count(),
            failures: self.attempts(case).filter(has_failed).count(),
            outcome: last.map(|receipt| receipt.attempt.outcome),
            reason: last.and_then(|receipt| receipt.attempt.reason.clone()),
            findings: last
                .iter()
                .flat_map(|receipt| receipt.attempt.findings())
                .map(|found| found.kind.clone())
                .collect(),
            incident: last.filter(has_failed).map(|receipt| receipt.incident_name("md")),
        }
    }
}
