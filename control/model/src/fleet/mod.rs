//! A run on several agents. Each runs a part, and their seconds are merged and judged as one.

mod doubts;
mod merge;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use brownout_policy::measure::{Counts, Measure, Objective, Standard};
use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Breach, EndedBy, Frame, Phase, Point, Second, SourceTally, Status};

/// One agent's share of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Part {
    pub agent: String,
    pub run: String,
    pub status: Status,
    pub reason: Option<String>,
}

/// By proxy. The load's name is empty.
type BySource = BTreeMap<String, Counts>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Fleet {
    measure: Measure,
    /// Where a "request" is a connection.
    tcp_proxies: BTreeSet<String>,
    /// The part whose phases and faults stand for all.
    lead: String,
    unready: BTreeSet<String>,
    /// For each part that has yet to end, the last second that it told.
    told: BTreeMap<String, u64>,
    /// Seconds that some part has yet to tell.
    pending: BTreeMap<u64, Vec<SourceTally>>,
    window: VecDeque<(u64, BySource)>,
    after_baseline: BySource,
    /// Of the parts that have ended.
    totals: Vec<SourceTally>,
    first_fault_ms: Option<u64>,
    is_finishing: bool,
    breach: Option<(Breach, String)>,
    /// The part for whose sake the others were stopped.
    stopped_by: Option<String>,
}

/// What follows from a part's news.
#[derive(Debug, Default, PartialEq)]
pub struct Sequel {
    /// For the whole run's viewers.
    pub frames: Vec<Frame>,
    /// Why every part must end its faults now.
    pub stop: Option<String>,
}

impl Fleet {
    pub fn new(parts: &[Part], scenario: &Scenario, tcp_proxies: BTreeSet<String>) -> Self {
        let runs = || parts.iter().map(|part| part.run.clone());
        Self {
            measure: scenario.main_measure(),
            tcp_proxies,
            lead: runs().next().unwrap_or_default(),
            unready: runs().collect(),
            told: runs().map(|run| (run, 0)).collect(),
            pending: BTreeMap::new(),
            window: VecDeque::new(),
            after_baseline: BySource::new(),
            totals: Vec::new(),
            first_fault_ms: None,
            is_finishing: false,
            breach: None,
            stopped_by: None,
        }
    }

    /// Says whether this was the last part to be ready, so that all may start.
    pub fn is_last_ready(&mut self, part: &str) -> bool {
        self.unready.remove(part) && self.unready.is_empty() && self.stopped_by.is_none()
    }

    pub fn hear_frame(
        &mut self,
        part: &str,
        agent: &str,
        frame: &Frame,
        scenario: &Scenario,
    ) -> Sequel {
        let stops_on_breach =
            scenario.objective.as_ref().is_some_and(|objective| objective.stop_on_breach);
        let mut trouble = None;
        match frame {
            Frame::Phase { phase: Phase::Finishing, .. } => self.is_finishing = true,
            Frame::Breach { .. } if stops_on_breach => trouble = Some("breached the objective"),
            Frame::Timeline { fault, .. } => {
                self.first_fault_ms = self.first_fault_ms.or(fault.started_ms);
                trouble = (fault.ended_by == Some(EndedBy::Abort)).then_some("aborted");
            }
            _ => {}
        }
        let stop = trouble.filter(|_| self.stopped_by.is_none()).map(|what| {
            self.stopped_by = Some(part.into());
            format!("agent `{agent}` {what}")
        });
        let is_shown = match frame {
            Frame::Started { .. } | Frame::Phase { .. } | Frame::Timeline { .. } => {
                part == self.lead
            }
            Frame::Breach { .. } => stop.is_some(),
            _ => false,
        };
        Sequel { frames: Vec::from_iter(is_shown.then(|| frame.clone())), stop }
    }

    pub fn hear_second(&mut self, part: &str, at_ms: u64, tallies: &[SourceTally]) {
        let Some(told) = self.told.get_mut(part) else { return };
        // The last one is only a piece of a second, and follows the one that its time lies in.
        *told = told.saturating_add(1).max(at_ms / 1_000);
        let wanted = tallies.iter().filter(|tally| tally.measure == self.measure).cloned();
        SourceTally::merge(self.pending.entry(*told).or_default(), wanted.collect());
    }

    /// `totals` are all that the part measured.
    pub fn hear_end(&mut self, part: &str, status: Status, totals: Vec<SourceTally>) {
        self.told.remove(part);
        SourceTally::merge(&mut self.totals, totals);
        if !matches!(status, Status::Passed | Status::Failed) {
            self.stopped_by.get_or_insert(part.into());
        }
    }

    pub fn has_begun(&self) -> bool {
        self.unready.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.told.is_empty()
    }

    /// Whether every part has told a second that is yet to be judged.
    pub fn has_whole_second(&self) -> bool {
        self.pending
            .first_key_value()
            .is_some_and(|(second, _)| self.told.values().all(|told| told >= second))
    }

    pub fn judge(&mut self, scenario: &Scenario) -> Sequel {
        let (mut sequel, baseline_ms) =
            (Sequel::default(), scenario.baseline(false).as_millis() as u64);
        while self.has_whole_second()
            && let Some((second, tallies)) = self.pending.pop_first()
        {
            let at_ms = second.saturating_mul(1_000);
            let figures = SourceTally::figures(&tallies, self.measure).unwrap_or_default();
            sequel.frames.push(Frame::Load(Second { at_ms, figures }));
            let Some(objective) = &scenario.objective else { continue };
            let name = |tally: &SourceTally| tally.proxy.clone().unwrap_or_default();
            let ended: BySource =
                tallies.iter().map(|tally| (name(tally), tally.tally().counts)).collect();
            let open = tallies.iter().map(|tally| (name(tally), tally.tally().open_connections));
            for (source, counts) in &ended {
                *self.after_baseline.entry(source.clone()).or_default() +=
                    if at_ms > baseline_ms { *counts } else { Counts::default() };
            }
            self.slide(second, ended, objective);
            if self.breach.is_none() && at_ms >= baseline_ms {
                self.breach = { open }
                    .find_map(|(source, open)| self.breach_at(&source, open, at_ms, objective));
                sequel.frames.extend(self.breach.as_ref().map(|_| Frame::Breach { at_ms }));
                sequel.stop = self
                    .breach
                    .as_ref()
                    .filter(|_| objective.stop_on_breach)
                    .map(|(_, why)| why.clone());
            }
        }
        sequel
    }

    /// While the run finishes the window stands still, as it does on one agent.
    fn slide(&mut self, second: u64, ended: BySource, objective: &Objective) {
        let length = objective.window.as_secs_f64().ceil() as u64;
        self.window
            .retain(|(earlier, _)| self.is_finishing || second.saturating_sub(*earlier) < length);
        self.window.push_back((second, ended));
    }

    fn standard(&self, source: &str, objective: &Objective) -> Standard {
        objective.standard(!self.tcp_proxies.contains(source))
    }

    fn breach_at(
        &self,
        source: &str,
        open: u64,
        at_ms: u64,
        objective: &Objective,
    ) -> Option<(Breach, String)> {
        let mut window = Counts { requests: open, ..Counts::default() };
        self.window
            .iter()
            .filter_map(|(_, ended)| ended.get(source))
            .for_each(|counts| window += *counts);
        let (standard, proxy) =
            (self.standard(source, objective), (!source.is_empty()).then(|| source.to_owned()));
        let place = format!("{} on all agents", self.measure.place(proxy.as_deref()));
        let why = (!standard.holds(window))
            .then(|| objective.describe_breach(standard, window, objective.window, &place))?;
        Some((Breach { at_ms, proxy, window }, why))
    }
}

/// At most 60 steps. A step's percentiles are those of its slowest second.
fn timeline(seconds: &[Second], measure: Measure) -> crate::Timeline {
    let step = seconds.len().div_ceil(60).max(1);
    let point = |seconds: &[Second]| {
        let mut counts = Counts::default();
        for figures in seconds.iter().map(|second| &second.figures) {
            counts += Counts {
                requests: figures.requests,
                failures: figures.failures,
                slow: figures.slow,
            };
        }
        let highest =
            |pick: fn(&Second) -> Option<f64>| seconds.iter().filter_map(pick).reduce(f64::max);
        Point {
            counts,
            p50_ms: highest(|second| second.figures.p50_ms),
            p99_ms: highest(|second| second.figures.p99_ms),
        }
    };
    crate::Timeline {
        measure,
        step_ms: step as u64 * 1_000,
        points: seconds.chunks(step).map(point).collect(),
    }
}

#[cfg(test)]
mod tests {
    use brownout_policy::measure::Tally;

    use super::*;
    use crate::{ConditionResult, State};

    /// Each agent's failures in each second of 50 requests. Returns the second of the breach.
    fn breach_second(failures: &[[u64; 3]]) -> Option<u64> {
        let text = "baseline = '1s'\nobjective = { success_rate = 0.98, window = '2s' }\nfault = { proxy = 'p', kind = 'drop', ttl = '9s' }";
        let scenario = Scenario::from_toml(text.as_bytes(), "s").unwrap();
        let parts = ["a", "b", "c"].map(|run| Part {
            agent: run.into(),
            run: run.into(),
            status: Status::Running,
            reason: None,
        });
        let mut fleet = Fleet::new(&parts, &scenario, BTreeSet::new());
        let mut stops = 0;
        for (second, failures) in (1..).zip(failures) {
            for (part, failures) in parts.iter().zip(*failures) {
                let mut tally = Tally::default();
                tally.counts = Counts { requests: 50, failures, slow: 0 };
                fleet.hear_second(
                    &part.run,
                    second * 1_000,
                    &[SourceTally::new(Measure::Proxy, Some("p".into()), tally)],
                );
                assert_eq!(fleet.has_whole_second(), part.run == "c");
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
        for (requests, expected) in [(0, State::Unknown), (1, State::Held)] {
            let (mut fleet, mut tally) =
                (Fleet::new(&[], &scenario, BTreeSet::new()), Tally::default());
            tally.counts.requests = requests;
            fleet.hear_end(
                "a",
                Status::Passed,
                vec![SourceTally::new(Measure::Proxy, Some("p".into()), tally)],
            );
            let mut invariants = [ConditionResult {
                name: "none fail".into(),
                state: State::Held,
                at_ms: None,
                value: Some(0.0),
                compared: None,
                note: None,
            }];
            let why = fleet.mark_unproven_invariants(&mut invariants, &scenario);
            assert_eq!((invariants[0].state, why.is_some()), (expected, requests == 0));
        }
    }

    #[test]
    fn the_agents_are_judged_together_and_not_each_alone() {
        assert_eq!(breach_second(&[[0; 3], [6, 0, 0], [0; 3], [6, 0, 0]]), None);
        assert_eq!(breach_second(&[[0; 3], [1; 3], [1; 3], [2, 1, 1], [9; 3]]), Some(4));
    }
}
