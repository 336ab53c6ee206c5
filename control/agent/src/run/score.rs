//! A finished run's findings, and how its failure was handled point by point.

use brownout_findings::Summary;
use brownout_model::{Finding, Mark, Scorecard, Sureness};
use brownout_policy::findings::FindingKind;
use brownout_policy::measure::Measure;
use brownout_policy::{counted, show_duration};

use super::conditions::Abort;
use super::{RunState, millis};
use crate::analysis::Analysis;

impl RunState {
    /// Those that fail the run come first.
    pub(super) fn findings(&mut self) -> (Vec<Finding>, Option<Summary>) {
        let Some((mut findings, summary)) = self.analysis.take().map(Analysis::conclude) else {
            return (Vec::new(), None);
        };
        findings.extend(self.no_recovery());
        for finding in &mut findings {
            finding.fails_run = finding.sureness == Sureness::Sure
                && self.scenario.findings_settings.fail_on.contains(&finding.kind);
        }
        findings.sort_by_key(|finding| !finding.fails_run);
        (findings, Some(summary))
    }

    /// Why the run cannot pass, if it asked about double writes and that cannot be told.
    pub(super) fn unsettled_write(
        &self,
        findings: &[Finding],
        summary: Option<&Summary>,
    ) -> Option<String> {
        let is_asked = self.scenario.findings_settings.fail_on.contains(&FindingKind::DoubleWrite);
        let mark = no_duplicate_work(findings, Some(summary?));
        (is_asked && mark.met.is_none()).then_some(mark.why)
    }

    fn no_recovery(&self) -> Option<Finding> {
        let (judge, objective) = (self.judge.as_ref()?, self.scenario.objective.as_ref()?);
        let (still, ended) = (judge.still_failing.as_ref()?, self.timeline.ended_having_hit()?);
        let watched = &judge.watched[still.watched];
        let proxy = watched.source.proxy_name().or_else(|| {
            Some(self.timeline.results().into_iter().find(|fault| fault.hits > 0)?.proxy)
        })?;
        Some(Finding {
            first_ms: millis(ended.since(self.origin)),
            last_ms: millis(still.at.since(self.origin)),
            summary: format!(
                "the objective still failed {} after the last fault ended: {}",
                show_duration(self.scenario.recovery),
                watched.describe(still.counts, judge.last_window, objective)
            ),
            basis: "it held until the first fault".into(),
            ..Finding::new(FindingKind::NoRecovery, &proxy, None, Sureness::Sure)
        })
    }

    pub(super) fn scorecard(
        &self,
        findings: &[Finding],
        summary: Option<&Summary>,
    ) -> Option<Scorecard> {
        self.timeline.ended_having_hit()?;
        let has_load_breached = self
            .judge
            .as_ref()
            .is_some_and(|judge| judge.measure == Measure::Load && judge.breach.is_some());
        Some(Scorecard {
            detected: self.detected(summary),
            contained: self.spread.mark(has_load_breached),
            no_duplicate_work: no_duplicate_work(findings, summary),
            recovered_in_time: self.recovered_in_time(),
        })
    }

    /// A failure is detected if a caller reacted to it, or an alarm of the scenario's went off.
    fn detected(&self, summary: Option<&Summary>) -> Mark {
        let Summary { retried, extra_attempts, given_up, .. } =
            summary.cloned().unwrap_or_default();
        let signs = [
            (retried > 0, format!("callers retried {}", counted(retried, "operation"))),
            (given_up > 0, format!("callers timed out on {}", counted(given_up, "slowed request"))),
            (
                extra_attempts > 0,
                format!("callers retried, making about {extra_attempts} more calls than usual"),
            ),
            (
                self.judge.as_ref().is_some_and(|judge| judge.breach.is_some()),
                "the objective caught it".into(),
            ),
            (
                matches!(self.conditions.abort(), Some(Abort::CameTrue(_))),
                "an abort condition caught it".into(),
            ),
            (self.spread.has_shown(), "it showed beyond the faulted proxies".into()),
        ];
        match signs.into_iter().find(|(is_seen, _)| *is_seen) {
            Some((_, sign)) => Mark::new(true, sign),
            None => Mark::new(None, "no retry, timeout or breach could be made out"),
        }
    }

    pub(super) fn recovered_in_time(&self) -> Mark {
        let Some(judge) = &self.judge else {
            return Mark::new(None, "there is no objective to recover to");
        };
        let target = self.scenario.recovery_target;
        let against = target
            .map(|target| format!(", and the target is {}", show_duration(target)))
            .unwrap_or_default();
        let is_too_late = judge.still_failing.is_some()
            || target.is_some_and(|target| judge.unrecovered_for > target);
        match judge.recovered_after {
            Some(took) => Mark::new(
                target.is_none_or(|target| took <= target),
                format!("recovery took {} ms{against}", millis(took)),
            ),
            None if is_too_late => Mark::new(false, format!("there was no recovery{against}")),
            None if self.with_command => {
                Mark::new(None, "a run with a command does not wait for recovery")
            }
            None => Mark::new(
                None,
                format!("too little was measured after the last fault to see a recovery{against}"),
            ),
        }
    }
}

fn no_duplicate_work(findings: &[Finding], summary: Option<&Summary>) -> Mark {
    let Some(summary) = summary else { return Mark::new(None, "findings are not enabled") };
    let is_double = |finding: &&Finding| {
        (finding.kind, finding.sureness) == (FindingKind::DoubleWrite, Sureness::Sure)
    };
    let doubled: u64 = findings.iter().filter(is_double).map(|finding| finding.count).sum();
    if doubled > 0 {
        return Mark::new(
            false,
            format!("{} reached the upstream twice", counted(doubled, "write")),
        );
    }
    if let Some(doubt) = &summary.doubt {
        return Mark::new(None, doubt);
    }
    let lost = counted(summary.lost_writes, "lost answer");
    let why = match (summary.lost_writes, summary.same_key_writes) {
        (0, _) => "no write lost its answer".into(),
        (_, 0) => format!("no work was repeated after {lost}"),
        (_, keyed) => format!(
            "after {lost}, {} came again with the same idempotency key, which the scenario trusts",
            counted(keyed, "write")
        ),
    };
    Mark::new(true, why)
}
