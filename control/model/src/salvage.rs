//! What can be told of a run whose agent never reported.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_policy::budget::started_minutes;
use brownout_policy::measure::{Measure, Verdict};

use crate::{EndedBy, FaultResult, Frame, RunResult, SourceTally, Timeline};

impl RunResult {
    /// Faults still live are taken to have ended with the last frame. `None` if the run never began.
    pub fn salvage(
        frames: impl Iterator<Item = Frame>,
        totals: &[SourceTally],
        driver: &str,
    ) -> Option<Self> {
        let (mut start, mut faults, mut duration_ms) = (None, BTreeMap::new(), 0);
        for frame in frames {
            duration_ms = duration_ms.max(frame.at_ms().unwrap_or(0));
            match frame {
                Frame::Started { seed, warnings, .. } => start = Some((seed, warnings)),
                Frame::Timeline { index, fault, .. } => _ = faults.insert(index, fault),
                _ => {}
            }
        }
        let (seed, warnings) = start?;
        let faults: Vec<_> = faults.into_values().map(|fault| fault.lost_at(duration_ms)).collect();
        let (measured, proxies) = SourceTally::places(totals);
        Some(Self {
            verdict: Verdict::Inconclusive,
            time_to_breach_ms: None,
            time_to_recover_ms: None,
            tokens: faults.iter().fold(0, |sum, fault| fault.tokens.saturating_add(sum)),
            faults,
            measured,
            proxies,
            findings: Vec::new(),
            hypothesis: None, checks: Vec::new(), latency: None, knee: None, targets: Vec::new(),
            invariants: Vec::new(),
            abort_if: Vec::new(),
            recovery_target_ms: None,
            scorecard: None,
            objective: None,
            objective_untested: None,
            breach: None,
            load: None,
            command: None,
            seed,
            driver: driver.into(),
            baseline_ms: 0,
            duration_ms,
            warnings: [warnings, vec!["the agent never reported, so this holds only what it had sent, and no fault's hits".into()]].concat(),
            timeline: Timeline { measure: Measure::Proxy, step_ms: 1_000, points: Vec::new() },
        })
    }
}

impl FaultResult {
    /// The fault as it stands once its agent was lost, `at_ms` into the run.
    pub fn lost_at(self, at_ms: u64) -> Self {
        if self.ended_by.is_some() {
            return self;
        }
        let minutes = |ms| started_minutes(Duration::from_millis(ms));
        let lived = at_ms.saturating_sub(self.started_ms.unwrap_or(0)).min(self.ttl_ms);
        Self {
            tokens: self.tokens / minutes(self.ttl_ms) * minutes(lived),
            ended_ms: Some(at_ms),
            ended_by: Some(EndedBy::LinkLost),
            ..self
        }
    }
}
