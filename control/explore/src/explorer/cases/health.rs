//! Keeps the service able to serve between cases, and finds out which case broke it.

use brownout_model::exploration::CaseOutcome;
use brownout_policy::findings::FindingKind;
use brownout_runner::Error;

use super::CaseRunner;
use crate::plan::MAX_BATCH_SIZE;

/// When the service turns out to be broken, this many of the latest cases are run again to find out which did it.
const MAX_SUSPECTS: usize = MAX_BATCH_SIZE + 2;

impl CaseRunner<'_, '_> {
    /// Why the exploration cannot pass, if the service broke and no finding explains it.
    pub fn unexplained_breakdown(&self) -> Option<(FindingKind, String)> {
        let kind = self.breakdown.filter(|_| !self.findings.has_any_breakdown())?;
        let what = if kind == FindingKind::Crash { "died" } else { "stopped working" };
        let why = format!(
            "the service {what} after several faults, and no single case does that again. \
             Each failure may leak something, such as a connection of a pool"
        );
        Some((kind, why))
    }

    pub(super) fn restart_service(&mut self) -> Result<(), Error> {
        self.test_bed.stop_service();
        self.suspects.clear();
        // This also fills the service's pools and caches, as they were in the fault-free runs.
        if self.test_bed.is_healthy(&self.options.findings, self.baseline)? {
            return Ok(());
        }
        Err(Error::internal(format!(
            "the command now fails with no fault, even after a restart, so a case has left data that breaks it. The last was: {}. \
             If the service left that data, such as a lock, that is a bug. If the tests did, give --reset a command that restores it",
            self.latest_case,
        )))
    }

    /// If the service is broken, restarts it and looks for the case that broke it.
    pub(super) fn restore_health(&mut self) -> Result<(), Error> {
        let mut suspects = std::mem::take(&mut self.suspects);
        suspects.retain(|index| *index < self.results.len());
        // One failure may be a flaky test's.
        for _ in 0..2 {
            if self.test_bed.is_healthy(&self.options.findings, self.baseline)? {
                return Ok(());
            }
        }
        self.restart_service()?;
        for index in suspects.into_iter().rev().take(MAX_SUSPECTS) {
            let case = self.results[index].0.clone();
            let attempt = self.run_quickly(&case, true)?;
            if attempt.verdict.breakdown().is_some() {
                let shown = self.confirm(&case, &attempt, &mut None)?;
                let result = &mut self.results[index].1;
                result.findings.extend(
                    shown
                        .into_iter()
                        .filter(|kind| !result.findings.contains(kind))
                        .collect::<Vec<_>>(),
                );
                if !result.findings.is_empty() {
                    result.outcome = CaseOutcome::Found;
                }
                return Ok(());
            }
        }
        self.breakdown = Some(FindingKind::NoRecovery);
        Ok(())
    }
}
