//! A search for the knee as it runs: trials, the rests between them, and what each showed.

use std::time::Duration;

use brownout_loadgen::LoadTally;
use brownout_model::{Frame, Knee, Limit, Search, TrialOutcome};
use brownout_policy::Moment;
use brownout_policy::measure::{Counts, Evidence, Standard, Successes};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Capacity, Scenario};

use super::Effect;

pub(super) struct Sweep {
    search: Search,
    capacity: Capacity,
    standard: Standard,
    successes: Successes,
    window: Duration,
    deadline: Moment,
    /// When the load that is being offered ends. At first that is the baseline's.
    offer_ends: Moment,
    trial: Option<Running>,
    /// `None` while answers are still to come.
    rest_ends: Option<Moment>,
    pub is_over: bool,
}

struct Running {
    planned: u64,
    seen: LoadTally,
}

impl Sweep {
    pub fn new(scenario: &Scenario, policy: &Policy, baseline_end: Moment) -> Option<Self> {
        let (capacity, objective) = (scenario.capacity.clone()?, scenario.objective.as_ref()?);
        Some(Self {
            search: Search::new(
                scenario.load.as_ref()?.rate,
                capacity.max_rate.unwrap_or(policy.work.max_rate),
            ),
            standard: objective.standard(true),
            successes: objective.successes.clone(),
            window: objective.window,
            deadline: baseline_end + capacity.max_duration,
            capacity,
            offer_ends: baseline_end,
            trial: None,
            rest_ends: None,
            is_over: false,
        })
    }

    /// A trial begins and ends with nothing in flight, so every answer counts for the rate that caused it.
    pub fn tick(&mut self, load: &LoadTally, now: Moment, effects: &mut Vec<Effect>) {
        if let Some(Running { planned, seen }) = &mut self.trial {
            seen.tally.accumulate(&load.tally);
            (seen.due, seen.lagged, seen.unsent) =
                (seen.due + load.due, seen.lagged + load.lagged, seen.unsent + load.unsent);
            // The service is overloaded no longer than it takes to know.
            let at_best = Counts { requests: seen.due.max(*planned), ..seen.tally.counts };
            if now < self.offer_ends && !self.standard.holds(at_best) {
                self.offer_ends = now;
                effects.push(Effect::StopLoad);
            }
        }
        if self.rest_ends.is_none() && now >= self.offer_ends && load.in_flight == 0 {
            self.rest_ends = Some(now + self.capacity.rest);
            self.judge(effects);
        }
        if self.is_over {
            return;
        }
        match self.search.rate().map(|rate| {
            (
                rate,
                self.window.max(Duration::from_secs_f64(
                    (self.standard.min_requests as f64 / rate).min(1e6),
                )),
            )
        }) {
            Some(_) if self.rest_ends.is_none_or(|ends| now < ends) => {
                self.is_over = now >= self.deadline
            }
            Some((rate, length)) if now + length <= self.deadline => {
                (self.offer_ends, self.rest_ends) = (now + length, None);
                self.trial = Some(Running {
                    planned: (rate * length.as_secs_f64()).ceil() as u64,
                    seen: LoadTally::default(),
                });
                effects.push(Effect::Offer { rate, span: now..self.offer_ends });
            }
            _ => self.is_over = true,
        }
    }

    pub fn knee(&self) -> &Knee {
        self.search.knee()
    }

    pub fn add_to(&self, evidence: &mut Evidence) {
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
            (low, ..) if low.is_none() || knee.limited_by == Some(Limit::Unfinished) => {
                evidence.unjudged = Some(found)
            }
            (Some(low), _, Some(wanted)) if low < wanted => {
                evidence.unjudged =
                    Some(format!("{found}, which does not settle whether it reaches {wanted}"))
            }
            _ => {}
        }
    }

    fn judge(&mut self, effects: &mut Vec<Effect>) {
        let Some(Running { seen, .. }) = self.trial.take() else { return };
        let (counts, is_many) = (seen.tally.counts, |count: u64| count * 100 > seen.due);
        let is_refused =
            seen.tally.served(&self.successes) == 0 && seen.tally.refusals(&self.successes) > 0;
        // A request that is always turned away has no knee, and a search would only add to the load.
        if is_refused && self.knee().points.is_empty() {
            self.is_over = true;
            return;
        }
        // Our own lag makes requests slow, and cannot make them fail.
        let outcome = if is_refused
            || self.standard.too_many_failures(counts)
            || (self.standard.too_many_slow(counts) && !is_many(seen.lagged))
        {
            TrialOutcome::Failed
        } else if is_many(seen.unsent) || (is_many(seen.lagged) && !self.standard.holds(counts)) {
            TrialOutcome::GaveOut
        } else {
            TrialOutcome::Held
        };
        self.search.note(outcome, (&seen.tally).into());
        effects.extend(
            self.knee().points.last().map(|trial| Effect::Frame(Frame::Trial(trial.clone()))),
        );
    }
}
