//! A campaign's evidence: one folder that only grows, and that can be checked offline.

mod blockers;
mod contents;
mod folder;
mod format;
mod incident;
mod report;
mod summary;
mod writer;

use std::path::Path;

use contents::EvidenceContents;
use folder::EvidenceFolder;
pub use format::EvidenceState;
pub(crate) use format::environment_hash;
use format::{KNOWN_ISSUES, REPORT};
pub(crate) use incident::reproducer;
pub use summary::EvidenceSummary;
use summary::summarise;
pub(crate) use writer::EvidenceWriter;

use crate::error::Result;

/// Checks everything again, and changes nothing. `expected_seal` is one that [`finalize`] returned.
pub fn verify(folder: &Path, expected_seal: Option<&str>) -> Result<EvidenceSummary> {
    let mut summary = summarise(&EvidenceFolder::open(folder)?)?;
    if let Some(expected) = expected_seal
        && summary.blockers.is_empty()
        && summary.seal != Some(expected.trim().to_lowercase())
    {
        summary.blockers.push("its seal is not the one given".into());
    }
    Ok(summary)
}

/// Makes the evidence final, unless anything blocks that.
pub fn finalize(folder: &Path) -> Result<EvidenceSummary> {
    let mut folder = EvidenceFolder::open(folder)?;
    let summary = summarise(&folder)?;
    if !summary.blockers.is_empty() || summary.state == EvidenceState::Final {
        return Ok(summary);
    }
    folder.manifest.state = EvidenceState::Final;
    folder.add_checksum(KNOWN_ISSUES)?;
    folder.add_redacted(
        REPORT,
        &report::render(&folder.manifest, &EvidenceContents::read(&folder)?),
    )?;
    folder.commit()?;
    summarise(&folder)
}
