//! Follows the parts of a run while it lasts, and judges the objective on their merged seconds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use brownout_policy::measure::{Counts, Measure, Objective};
use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};

use super::conclusion;
use super::totals::{CountsBySource, FleetTotals};
use crate::{
    Breach, EndedBy, Frame, Phase, Run, RunPart, RunResult, SecondFigures, SourceTally, Status,
};

/// The state of a run on several agents. The platform stores it as JSON between messages, so the
/// serialised names must not change.
#[derive(Debug, Serialize, Deserialize)]
pub struct FleetAggregator {
    measure: Measure,
    /// These proxies count connections instead of requests.
    tcp_proxies: BTreeSet<String>,
    /// The part whose phases and faults are shown for the whole run.
    #[serde(rename = "lead")]
    lead_part: String,
    #[serde(rename = "unready")]
    unready_parts: BTreeSet<String>,
    /// The last second that each running part has reported.
    #[serde(rename = "told")]
    last_second: BTreeMap<String, u64>,
    /// The seconds that have not been judged, because some part has yet to report them.
    #[serde(rename = "pending")]
    pending_seconds: BTreeMap<u64, Vec<SourceTally>>,
    window: VecDeque<(u64, CountsBySource)>,
    after_baseline: CountsBySource,
    /// The totals of the parts that have ended.
    totals: Vec<SourceTally>,
    first_fault_ms: Option<u64>,
    is_finishing: bool,
    breach: Option<(Breach, String)>,
    /// The part because of which the others were stopped.
    #[serde(rename = "stopped_by")]
    stopping_part: Option<String>,
}

/// What the platform must do after a part's message.
#[derive(Debug, Default, PartialEq)]
pub struct FleetUpdate {
    /// The frames to show to viewers of the whole run.
    pub frames: Vec<Frame>,
    /// Why every part must end its faults now.
    pub stop: Option<String>,
}

impl FleetAggregator {
    pub fn new(parts: &[RunPart], scenario: &Scenario, tcp_proxies: BTreeSet<String>) -> Self {
        let runs = || parts.iter().map(|part| part.run.clone());
        Self {
            measure: scenario.main_measure(),
            tcp_proxies,
            lead_part: runs().next().unwrap_or_default(),
            unready_parts: runs().collect(),
            last_second: runs().map(|run| (run, 0)).collect(),
            pending_seconds: BTreeMap::new(),
            window: VecDeque::new(),
            after_baseline: CountsBySource::new(),
            totals: Vec::new(),
            first_fault_ms: None,
            is_finishing: false,
            breach: None,
            stopping_part: None,
        }
    }

    /// Marks a part as ready. Returns whether it was the last one, so that all may start.
    pub fn mark_ready(&mut self, part: &str) -> bool {
        self.unready_parts.remove(part)
            && self.unready_parts.is_empty()
            && self.stopping_part.is_none()
    }

    pub fn on_part_frame(
        &mut self,
        part: &str,
        agent: &str,
        frame: &Frame,
        scenario: &Scenario,
    ) -> FleetUpdate {
        let stops_on_breach =
            scenario.objective.as_ref().is_some_and(|objective| objective.stop_on_breach);
        let stop_cause = match frame {
            Frame::Phase { phase: Phase::Finishing, .. } => {
                self.is_finishing = true;
                None
            }
            Frame::Breach { .. } if stops_on_breach => Some("breached the objective"),
            Frame::Timeline { fault, .. } => {
                self.first_fault_ms = self.first_fault_ms.or(fault.started_ms);
                (fault.ended_by == Some(EndedBy::Abort)).then_some("aborted")
            }
            _ => None,
        };
        let mut stop = None;
        if let Some(cause) = stop_cause
            && self.stopping_part.is_none()
        {
            self.stopping_part = Some(part.into());
            stop = Some(format!("agent `{agent}` {cause}"));
        }
        let is_shown = match frame {
            Frame::Started { .. } | Frame::Phase { .. } | Frame::Timeline { .. } => {
                part == self.lead_part
            }
            Frame::Breach { .. } => stop.is_some(),
            _ => false,
        };
        FleetUpdate { frames: Vec::from_iter(is_shown.then(|| frame.clone())), stop }
    }

    pub fn on_part_second(&mut self, part: &str, at_ms: u64, tallies: &[SourceTally]) {
        let Some(last_second) = self.last_second.get_mut(part) else { return };
        // A part's last report covers only a fraction of a second, and counts as the next second.
        *last_second = last_second.saturating_add(1).max(at_ms / 1_000);
        let wanted = tallies.iter().filter(|tally| tally.measure == self.measure).cloned();
        SourceTally::merge(self.pending_seconds.entry(*last_second).or_default(), wanted.collect());
    }

    /// `totals` holds everything that the part measured.
    pub fn on_part_end(&mut self, part: &str, status: Status, totals: Vec<SourceTally>) {
        self.last_second.remove(part);
        SourceTally::merge(&mut self.totals, totals);
        if !matches!(status, Status::Passed | Status::Failed) {
            self.stopping_part.get_or_insert(part.into());
        }
    }

    pub fn has_begun(&self) -> bool {
        self.unready_parts.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.last_second.is_empty()
    }

    /// Whether there is a second that every part has reported, and that has not been judged.
    pub fn has_second_to_judge(&self) -> bool {
        let Some((second, _)) = self.pending_seconds.first_key_value() else { return false };
        self.last_second.values().all(|reported| reported >= second)
    }

    /// Judges every second that all parts have reported.
    pub fn judge(&mut self, scenario: &Scenario) -> FleetUpdate {
        let mut update = FleetUpdate::default();
        let baseline_ms = scenario.baseline(false).as_millis() as u64;
        while self.has_second_to_judge()
            && let Some((second, tallies)) = self.pending_seconds.pop_first()
        {
            let at_ms = second.saturating_mul(1_000);
            let figures = SourceTally::figures(&tallies, self.measure).unwrap_or_default();
            update.frames.push(Frame::Load(SecondFigures { at_ms, figures, hits: Vec::new() }));
            let Some(objective) = &scenario.objective else { continue };
            self.add_second(second, &tallies, at_ms > baseline_ms, objective);
            if self.breach.is_some() || at_ms < baseline_ms {
                continue;
            }
            self.breach = tallies.iter().find_map(|tally| self.breach_at(tally, at_ms, objective));
            if let Some((_, why)) = &self.breach {
                update.frames.push(Frame::Breach { at_ms });
                update.stop = objective.stop_on_breach.then(|| why.clone());
            }
        }
        update
    }

    /// Returns the whole run's status, reason and result. `seconds` are those that were judged.
    pub fn conclude(
        &self,
        parts: &[Run],
        seconds: &[SecondFigures],
        scenario: &Scenario,
    ) -> (Status, Option<String>, Option<RunResult>) {
        let stopping_part = parts.iter().find(|part| Some(&part.id) == self.stopping_part.as_ref());
        conclusion::conclude(&self.totals_with(seconds), parts, stopping_part, scenario)
    }

    fn totals_with<'a>(&'a self, seconds: &'a [SecondFigures]) -> FleetTotals<'a> {
        FleetTotals {
            measure: self.measure,
            tcp_proxies: &self.tcp_proxies,
            after_baseline: &self.after_baseline,
            tallies: &self.totals,
            seconds,
            first_fault_ms: self.first_fault_ms,
            breach: self.breach.as_ref(),
        }
    }

    fn add_second(
        &mut self,
        second: u64,
        tallies: &[SourceTally],
        is_after_baseline: bool,
        objective: &Objective,
    ) {
        let mut counts_by_source = CountsBySource::new();
        for tally in tallies {
            counts_by_source.insert(tally.proxy.clone().unwrap_or_default(), tally.tally().counts);
        }
        for (source, counts) in &counts_by_source {
            let total = self.after_baseline.entry(source.clone()).or_default();
            if is_after_baseline {
                *total += *counts;
            }
        }
        // While the run finishes, the window stops sliding, as it does on a single agent.
        if !self.is_finishing {
            let window_seconds = objective.window.as_secs_f64().ceil() as u64;
            self.window.retain(|(earlier, _)| second.saturating_sub(*earlier) < window_seconds);
        }
        self.window.push_back((second, counts_by_source));
    }

    /// Judges the window of the source that `latest` is from.
    fn breach_at(
        &self,
        latest: &SourceTally,
        at_ms: u64,
        objective: &Objective,
    ) -> Option<(Breach, String)> {
        let source = latest.proxy.as_deref().unwrap_or_default();
        let mut window = Counts { requests: latest.tally().open_connections, ..Counts::default() };
        for counts in self.window.iter().filter_map(|(_, counts)| counts.get(source)) {
            window += *counts;
        }
        let thresholds = objective.thresholds(!self.tcp_proxies.contains(source));
        if thresholds.holds(window) {
            return None;
        }
        let proxy = (!source.is_empty()).then(|| source.to_owned());
        let place = format!("{} on all agents", self.measure.place(proxy.as_deref()));
        let why = objective.describe_breach(thresholds, window, objective.window, &place);
        Some((Breach { at_ms, proxy, step: None, window }, why))
    }
}

#[cfg(test)]
mod tests {
    use brownout_policy::measure::Tally;

    use super::*;
    use crate::fleet::inconclusive::mark_unproven_invariants;
    use crate::{ConditionResult, ConditionState};

    /// Takes each agent's failures in each second of 50 requests, and returns the second of the breach.
    fn breach_second(failures: &[[u64; 3]]) -> Option<u64> {
        let text = "baseline = '1s'\nobjective = { success_rate = 0.98, window = '2s' }\nfault = { proxy = 'p', kind = 'drop', ttl = '9s' }";
        let scenario = Scenario::from_toml(text.as_bytes(), "s").unwrap();
        let parts = ["a", "b", "c"].map(|run| RunPart {
            agent: run.into(),
            run: run.into(),
            status: Status::Running,
            reason: None,
        });
        let mut fleet = FleetAggregator::new(&parts, &scenario, BTreeSet::new());
        let mut stops = 0;
        for (second, failures) in (1..).zip(failures) {
            for (part, failures) in parts.iter().zip(*failures) {
                let mut tally = Tally::default();
                tally.counts = Counts { requests: 50, failures, slow: 0 };
                fleet.on_part_second(
                    &part.run,
                    second * 1_000,
                    &[SourceTally::new(Measure::Proxy, Some("p".into()), tally)],
                );
                assert_eq!(fleet.has_second_to_judge(), part.run == "c");
                stops += usize::from(fleet.judge(&scenario).stop.is_some());
            }
        }
        assert_eq!(stops, usize::from(fleet.breach.is_some()));
        fleet.breach.map(|(breach, _)| breach.at_ms / 1_000)
    }

    #[test]
    fn a_figure_holds_only_if_some_agent_measured_a_request() {
        let text = "invariant = { figure = 'failures', equals = 0 }";
        let scenario = Scenario::from_toml(text.as_bytes(), "s").unwrap();
        for (requests, expected) in [(0, ConditionState::Unknown), (1, ConditionState::Held)] {
            let (mut fleet, mut tally) =
                (FleetAggregator::new(&[], &scenario, BTreeSet::new()), Tally::default());
            tally.counts.requests = requests;
            fleet.on_part_end(
                "a",
                Status::Passed,
                vec![SourceTally::new(Measure::Proxy, Some("p".into()), tally)],
            );
            let mut invariants = [ConditionResult {
                name: "none fail".into(),
                state: ConditionState::Held,
                at_ms: None,
                value: Some(0.0),
                compared: None,
                note: None,
            }];
            let why = mark_unproven_invariants(&fleet.totals_with(&[]), &mut invariants, &scenario);
            assert_eq!((invariants[0].state, why.is_some()), (expected, requests == 0));
        }
    }

    #[test]
    fn the_agents_are_judged_together_and_not_each_alone() {
        assert_eq!(breach_second(&[[0; 3], [6, 0, 0], [0; 3], [6, 0, 0]]), None);
        assert_eq!(breach_second(&[[0; 3], [1; 3], [1; 3], [2, 1, 1], [9; 3]]), Some(4));
    }
}
