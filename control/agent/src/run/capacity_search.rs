//! Runs the search for the knee: trials at different levels of load or of a fault, with a rest after each.

use std::time::Duration;

use brownout_loadgen::LoadTally;
use brownout_model::{Frame, Knee, KneeSearch, KneeUnit, SearchLimit, TrialOutcome};
use brownout_policy::Moment;
use brownout_policy::measure::{Counts, Evidence, SuccessRules, Thresholds};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Capacity, Scenario, Varied};

use super::action::RunAction;
use super::source::MeasurementSource;

/// A search for a fault starts at the fault's own value divided by this, so that it does little harm at first.
const FIRST_FAULT_DIVISOR: f64 = 16.0;

pub(super) struct CapacitySearch {
    search: KneeSearch,
    capacity: Capacity,
    /// The whole load, or the steps that are judged one by one.
    sources: Vec<MeasurementSource>,
    /// In a search for a fault, the rate of every trial.
    steady_rate: Option<f64>,
    /// The share of the rate that the rarest of the sources gets.
    least_share: f64,
    thresholds: Thresholds,
    successes: SuccessRules,
    window: Duration,
    deadline: Moment,
    /// When the current trial's load ends. Before the first trial, this is the end of the baseline.
    load_ends: Moment,
    trial: Option<RunningTrial>,
    /// This is `None` while responses are outstanding.
    rest_ends: Option<Moment>,
    pub is_over: bool,
}

struct RunningTrial {
    planned_requests: u64,
    measured: LoadTally,
    /// For each of the sources.
    judged: Vec<Counts>,
}

impl CapacitySearch {
    pub fn new(
        scenario: &Scenario,
        sources: Vec<MeasurementSource>,
        policy: &Policy,
        baseline_end: Moment,
    ) -> Option<Self> {
        let (capacity, objective, load) =
            (scenario.capacity.clone()?, scenario.objective.as_ref()?, scenario.load.as_ref()?);
        let unit = match capacity.varied {
            Varied::Rate if load.is_journey() => KneeUnit::JourneysPerSecond,
            Varied::Rate => KneeUnit::RequestsPerSecond,
            Varied::Delay => KneeUnit::DelayMs,
            Varied::Share => KneeUnit::Share,
        };
        let (search, longest) = match scenario.faults.first() {
            Some(fault) => {
                let max_level = capacity.varied.level_of(fault);
                (KneeSearch::new(max_level / FIRST_FAULT_DIVISOR, max_level), fault.ttl)
            }
            None => {
                let allowed =
                    (policy.work.max_rate / load.requests_per_start()).floor().max(load.rate);
                (KneeSearch::new(load.rate, capacity.max_rate.unwrap_or(allowed)), Duration::MAX)
            }
        };
        let least_share = scenario
            .judged_steps()
            .into_iter()
            .map(|step| load.share_of_step(step))
            .fold(1.0, f64::min);
        Some(Self {
            search: search.in_unit(unit, load.rate),
            least_share,
            sources,
            steady_rate: unit.is_of_fault().then_some(load.rate),
            thresholds: objective.thresholds(true),
            successes: objective.successes.clone(),
            window: objective.window,
            deadline: baseline_end + capacity.max_duration.min(longest),
            capacity,
            load_ends: baseline_end,
            trial: None,
            rest_ends: None,
            is_over: false,
        })
    }

    /// A trial begins and ends with nothing in flight, so every response counts for the rate that caused it.
    pub fn tick(&mut self, load: &LoadTally, now: Moment, actions: &mut Vec<RunAction>) {
        if let Some(RunningTrial { planned_requests, measured, judged }) = &mut self.trial {
            for (counts, source) in judged.iter_mut().zip(&self.sources) {
                *counts += source.tally_of(load).map(|tally| tally.counts).unwrap_or_default();
            }
            measured.tally.accumulate(&load.tally);
            measured.due += load.due;
            measured.lagged += load.lagged;
            measured.unsent += load.unsent;
            // The trial stops as soon as it cannot pass, so the service is overloaded only briefly.
            let most_requests = measured.due.max(*planned_requests);
            let cannot_pass = |counts: &Counts| {
                !self
                    .thresholds
                    .holds(Counts { requests: most_requests.max(counts.requests), ..*counts })
            };
            if now < self.load_ends && judged.iter().any(cannot_pass) {
                self.load_ends = now;
                actions.push(RunAction::StopLoad);
            }
        }
        if self.rest_ends.is_none() && now >= self.load_ends && load.in_flight == 0 {
            self.rest_ends = Some(now + self.capacity.rest);
            actions.extend(self.steady_rate.map(|_| RunAction::SetFaultLevel { level: None }));
            self.judge_trial(actions);
        }
        if !self.is_over {
            self.start_next_trial(now, actions);
        }
    }

    /// Starts a trial if the rest is over, or ends the search if no rate or no time is left.
    fn start_next_trial(&mut self, now: Moment, actions: &mut Vec<RunAction>) {
        let Some(level) = self.search.next_level() else {
            self.is_over = true;
            return;
        };
        let rate = self.steady_rate.unwrap_or(level);
        if self.rest_ends.is_none_or(|ends| now < ends) {
            self.is_over = now >= self.deadline;
            return;
        }
        let seconds_for_min_requests =
            (self.thresholds.min_requests as f64 / (rate * self.least_share)).min(1e6);
        let length = self.window.max(Duration::from_secs_f64(seconds_for_min_requests));
        if now + length > self.deadline {
            self.is_over = true;
            return;
        }
        self.load_ends = now + length;
        self.rest_ends = None;
        let planned_requests = (rate * length.as_secs_f64()).ceil() as u64;
        self.trial = Some(RunningTrial {
            planned_requests,
            measured: LoadTally::default(),
            judged: vec![Counts::default(); self.sources.len()],
        });
        actions.extend(self.steady_rate.map(|_| RunAction::SetFaultLevel { level: Some(level) }));
        actions.push(RunAction::OfferLoad { rate, span: now..self.load_ends });
    }

    pub fn knee(&self) -> &Knee {
        self.search.knee()
    }

    pub fn add_to_evidence(&self, evidence: &mut Evidence) {
        let knee = self.knee();
        let (found, wanted) = (format!("the knee is {knee}"), self.capacity.at_least);
        let show = |level: f64| {
            if knee.unit.is_of_fault() { knee.unit.format(level) } else { level.to_string() }
        };
        let varied = if knee.unit.is_of_fault() { "level of the fault" } else { "rate" };
        match (knee.low, knee.high, wanted) {
            (_, Some(high), Some(wanted)) if high <= wanted => {
                evidence.low_capacity = Some(format!("{found}, and at_least is {}", show(wanted)))
            }
            (None, Some(_), _) => {
                evidence.low_capacity =
                    Some(format!("the objective held at no {varied} that was tried: {found}"))
            }
            (low, ..) if low.is_none() || knee.limited_by == Some(SearchLimit::Unfinished) => {
                evidence.unjudged = Some(found)
            }
            (Some(low), _, Some(wanted)) if low < wanted => {
                evidence.unjudged = Some(format!(
                    "{found}, which does not settle whether it reaches {}",
                    show(wanted)
                ))
            }
            _ => {}
        }
    }

    fn judge_trial(&mut self, actions: &mut Vec<RunAction>) {
        let Some(RunningTrial { measured, judged, .. }) = self.trial.take() else { return };
        // Failures outrank slow requests, which the generator may have caused.
        let failed = judged
            .iter()
            .position(|counts| self.thresholds.too_many_failures(*counts))
            .or_else(|| judged.iter().position(|counts| !self.thresholds.holds(*counts)));
        // A step that was hardly tried has not held, whether earlier steps or the generator were why.
        let untried = (0..judged.len()).find(|index| {
            self.sources[*index].step.is_some()
                && judged[*index].requests * 2 < self.thresholds.min_requests
        });
        let is_unreached = untried.is_some() && measured.tally.counts.failures > 0;
        let failed = failed.or(untried);
        let counts = judged[failed.unwrap_or(0)];
        let is_over_one_percent = |count: u64| count * 100 > measured.due;
        let is_refused = measured.tally.served(&self.successes) == 0
            && measured.tally.refusals(&self.successes) > 0;
        // A request that is always refused has no knee, and searching would only add load.
        if is_refused && self.knee().points.is_empty() {
            self.is_over = true;
            return;
        }
        // The generator's own lag can make requests slow, but cannot make them fail.
        let outcome = if is_refused
            || is_unreached
            || self.thresholds.too_many_failures(counts)
            || (self.thresholds.too_many_slow(counts) && !is_over_one_percent(measured.lagged))
        {
            TrialOutcome::Failed
        } else if untried.is_some()
            || is_over_one_percent(measured.unsent)
            || (is_over_one_percent(measured.lagged) && !self.thresholds.holds(counts))
        {
            TrialOutcome::GaveOut
        } else {
            TrialOutcome::Held
        };
        let failed_step = failed
            .filter(|_| outcome == TrialOutcome::Failed)
            .and_then(|index| self.sources[index].step_name());
        self.search.record_trial(outcome, (&measured.tally).into(), failed_step);
        if let Some(trial) = self.knee().points.last() {
            actions.push(RunAction::SendFrame(Frame::Trial(trial.clone())));
        }
    }
}
