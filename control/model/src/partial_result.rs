//! Rebuilds a result from the frames of a run whose agent was lost before it finished.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_policy::budget::started_minutes;
use brownout_policy::measure::{Counts, Measure, Verdict};

use crate::{
    Breach, EndedBy, FaultResult, Frame, Phase, RunResult, SecondFigures, SourceTally, Timeline,
};

impl RunResult {
    /// Faults that were still live count as having ended with the last frame. Returns `None` if the
    /// run never began.
    pub fn from_frames(
        frames: impl Iterator<Item = Frame>,
        totals: &[SourceTally],
        driver: &str,
    ) -> Option<Self> {
        let (mut start, mut faults, mut duration_ms) = (None, BTreeMap::new(), 0);
        let (mut seconds, mut breach_ms, mut baseline_ms) = (Vec::new(), None, None);
        for frame in frames {
            duration_ms = duration_ms.max(frame.at_ms().unwrap_or(0));
            match frame {
                Frame::Started { seed, warnings, objective } => {
                    start = Some((seed, warnings, objective))
                }
                Frame::Load(second) => seconds.push(second),
                Frame::Breach { at_ms } => _ = breach_ms.get_or_insert(at_ms),
                Frame::Phase { at_ms, phase } if phase != Phase::Baseline => {
                    _ = baseline_ms.get_or_insert(at_ms)
                }
                Frame::Timeline { index, fault, .. } => _ = faults.insert(index, fault),
                _ => {}
            }
        }
        let (seed, warnings, objective) = start?;
        for (index, hits) in seconds.last().iter().flat_map(|last| last.hits.iter().enumerate()) {
            if let Some(fault) = faults.get_mut(&index) {
                fault.hits = fault.hits.max(*hits);
            }
        }
        let faults: Vec<_> =
            faults.into_values().map(|fault| end_if_live(fault, duration_ms)).collect();
        let first_fault_ms = faults.iter().filter_map(|fault| fault.started_ms).min();
        let measured = SourceTally::measured(totals);
        let implied = if measured.load.is_some() { Measure::Load } else { Measure::Proxy };
        let measure = objective.as_ref().map_or(implied, |objective| objective.measure);
        let breach = breach_ms
            .zip(objective.as_ref())
            .map(|(at_ms, objective)| breach_at(at_ms, objective.window_ms, &seconds));
        let note = "the agent never reported, so this holds only what it had sent by its last whole second";
        Some(Self {
            exploration: None,
            steps: Vec::new(),
            version_without_addresses: None,
            verdict: Verdict::Inconclusive,
            time_to_breach_ms: breach_ms
                .zip(first_fault_ms)
                .and_then(|(breach, first)| breach.checked_sub(first)),
            time_to_recover_ms: None,
            tokens: faults.iter().fold(0, |sum, fault| fault.tokens.saturating_add(sum)),
            faults,
            measured,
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
            objective_untested: (objective.is_some() && breach.is_none())
                .then(|| "the agent was lost".into()),
            objective,
            breach,
            load: None,
            command: None,
            seed,
            driver: driver.into(),
            baseline_ms: baseline_ms.unwrap_or(duration_ms),
            duration_ms,
            warnings: [warnings, vec![note.into()]].concat(),
            timeline: Timeline::from_seconds(&seconds, measure),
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

/// The window's counts are those of the whole seconds that overlap it.
fn breach_at(at_ms: u64, window_ms: u64, seconds: &[SecondFigures]) -> Breach {
    let overlapping = at_ms.saturating_sub(window_ms)..at_ms.saturating_add(1_000);
    let mut window = Counts::default();
    for second in seconds.iter().filter(|second| overlapping.contains(&second.at_ms)) {
        window += second.figures.counts();
    }
    Breach { at_ms, proxy: None, step: None, window }
}
