//! Rebuilds a result from the frames of a run whose agent was lost before it finished.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_policy::budget::started_minutes;
use brownout_policy::measure::{Measure, Verdict};

use crate::{EndedBy, FaultResult, Frame, RunResult, SourceTally, Timeline};

impl RunResult {
    /// Faults that were still live count as having ended with the last frame. Returns `None` if the
    /// run never began.
    pub fn from_frames(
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
        let faults: Vec<_> =
            faults.into_values().map(|fault| end_if_live(fault, duration_ms)).collect();
        let note =
            "the agent never reported, so this holds only what it had sent, and no fault's hits";
        Some(Self {
            exploration: None,
            steps: Vec::new(),
            version_without_addresses: None,
            verdict: Verdict::Inconclusive,
            time_to_breach_ms: None,
            time_to_recover_ms: None,
            tokens: faults.iter().fold(0, |sum, fault| fault.tokens.saturating_add(sum)),
            faults,
            measured: SourceTally::measured(totals),
            proxies: SourceTally::by_proxy(totals),
            findings: Vec::new(),
            hypothesis: None,
            checks: Vec::new(),
            latency: None,
            knee: None,
            targets: Vec::new(),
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
            warnings: [warnings, vec![note.into()]].concat(),
            timeline: Timeline { measure: Measure::Proxy, step_ms: 1_000, points: Vec::new() },
        })
    }
}

/// Ends a fault at the time when its agent was lost, and charges only the minutes until then.
fn end_if_live(fault: FaultResult, lost_at_ms: u64) -> FaultResult {
    if fault.ended_by.is_some() {
        return fault;
    }
    let minutes = |ms| started_minutes(Duration::from_millis(ms));
    let lived_ms = lost_at_ms.saturating_sub(fault.started_ms.unwrap_or(0)).min(fault.ttl_ms);
    FaultResult {
        tokens: fault.tokens / minutes(fault.ttl_ms) * minutes(lived_ms),
        ended_ms: Some(lost_at_ms),
        ended_by: Some(EndedBy::LinkLost),
        ..fault
    }
}
