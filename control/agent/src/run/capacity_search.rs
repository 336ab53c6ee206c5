//! Runs the search for the knee: trials at different rates, with a rest after each.

use std::time::Duration;

use brownout_loadgen::LoadTally;
use brownout_model::{Frame, Knee, KneeSearch, SearchLimit, TrialOutcome};
use brownout_policy::Moment;
use brownout_policy::measure::{Counts, Evidence, SuccessRules, Thresholds};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Capacity, Scenario};

use super::action::RunAction;

pub(super) struct CapacitySearch {
    search: KneeSearch,
    capacity: Capacity,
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
}

impl CapacitySearch {
    pub fn new(scenario: &Scenario, policy: &Policy, baseline_end: Moment) -> Option<Self> {
        let (capacity, objective) = (scenario.capacity.clone()?, scenario.objective.as_ref()?);
        let max_rate = capacity.max_rate.unwrap_or(policy.work.max_rate);
        Some(Self {
            search: KneeSearch::new(scenario.load.as_ref()?.rate, max_rate),
            thresholds: objective.thresholds(true),
            successes: objective.successes.clone(),
            window: objective.window,
            deadline: baseline_end + capacity.max_duration,
            capacity,
            load_ends: baseline_end,
            trial: None,
            rest_ends: None,
            is_over: false,
        })
    }

    /// A trial begins and ends with nothing in flight, so every response counts for the rate that caused it.
    pub fn tick(&mut self, load: &LoadTally, now: Moment, actions: &mut Vec<RunAction>) {
        if let Some(RunningTrial { planned_requests, measured }) = &mut self.trial {
            measured.tally.accumulate(&load.tally);
            measured.due += load.due;
            measured.lagged += load.lagged;
            measured.unsent += load.unsent;
            // The trial stops as soon as it cannot pass, so the service is overloaded only briefly.
            let best_case =
                Counts { requests: measured.due.max(*planned_requests), ..measured.tally.counts };
            if now < self.load_ends && !self.thresholds.holds(best_case) {
                self.load_ends = now;
                actions.push(RunAction::StopLoad);
            }
        }
        if self.rest_ends.is_none() && now >= self.load_ends && load.in_flight == 0 {
            self.rest_ends = Some(now + self.capacity.rest);
            self.judge_trial(actions);
        }
        if !self.is_over {
            self.start_next_trial(now, actions);
        }
    }

    /// Starts a trial if the rest is over, or ends the search if no rate or no time is left.
    fn start_next_trial(&mut self, now: Moment, actions: &mut Vec<RunAction>) {
        let Some(rate) = self.search.next_rate() else {
            self.is_over = true;
            return;
        };
        if self.rest_ends.is_none_or(|ends| now < ends) {
            self.is_over = now >= self.deadline;
            return;
        }
        let seconds_for_min_requests = (self.thresholds.min_requests as f64 / rate).min(1e6);
        let length = self.window.max(Duration::from_secs_f64(seconds_for_min_requests));
        if now + length > self.deadline {
            self.is_over = true;
            return;
        }
        self.load_ends = now + length;
        self.rest_ends = None;
        let planned_requests = (rate * length.as_secs_f64()).ceil() as u64;
        self.trial = Some(RunningTrial { planned_requests, measured: LoadTally::default() });
        actions.push(RunAction::OfferLoad { rate, span: now..self.load_ends });
    }

    pub fn knee(&self) -> &Knee {
        self.search.knee()
    }

    pub fn add_to_evidence(&self, evidence: &mut Evidence) {
        let knee = self.knee();
        let (found, wanted) = (format!("the knee is {knee}"), self.capacity.at_least);
        match (knee.low, knee.high, wanted) {
            (_, Some(high), Some(wanted)) if high <= wanted => {
                evidence.low_capacity = Some(format!("{found}, and at_least is {wanted}"))
            }
            (None, Some(_), _) => {
                evidence.low_capacity =
                    Some(format!("the objective held at no rate that was tried: {found}"))
            }
            (low, ..) if low.is_none() || knee.limited_by == Some(SearchLimit::Unfinished) => {
                evidence.unjudged = Some(found)
            }
            (Some(low), _, Some(wanted)) if low < wanted => {
                evidence.unjudged =
                    Some(format!("{found}, which does not settle whether it reaches {wanted}"))
            }
            _ => {}
        }
    }

    fn judge_trial(&mut self, actions: &mut Vec<RunAction>) {
        let Some(RunningTrial { measured, .. }) = self.trial.take() else { return };
        let counts = measured.tally.counts;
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
            || self.thresholds.too_many_failures(counts)
            || (self.thresholds.too_many_slow(counts) && !is_over_one_percent(measured.lagged))
        {
            TrialOutcome::Failed
        } else if is_over_one_percent(measured.unsent)
            || (is_over_one_percent(measured.lagged) && !self.thresholds.holds(counts))
        {
            TrialOutcome::GaveOut
        } else {
            TrialOutcome::Held
        };
        self.search.record_trial(outcome, (&measured.tally).into());
        if let Some(trial) = self.knee().points.last() {
            actions.push(RunAction::SendFrame(Frame::Trial(trial.clone())));
        }
    }
}
