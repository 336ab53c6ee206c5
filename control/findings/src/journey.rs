//! Tells which step of our own journey caused a call, from when each step's requests were open.

use std::time::Duration;

use brownout_policy::Moment;

use crate::input::StepTick;

/// With more requests than this under faults, no step is told from another.
const MAX_SPANS: usize = 500_000;
/// A finding's times are rounded down to this.
const PRECISION: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct JourneyLog {
    steps: Vec<StepLog>,
    has_lost_spans: bool,
}

#[derive(Default)]
pub(crate) struct StepLog {
    pub position: usize,
    pub name: String,
    pub requests: u64,
    pub requests_in_baseline: u64,
    spans: Vec<(Moment, Moment)>,
}

impl JourneyLog {
    pub fn add(&mut self, tick: &[StepTick], is_baseline: bool) {
        self.steps.resize_with(tick.len().max(self.steps.len()), StepLog::default);
        self.has_lost_spans |=
            self.steps.iter().map(|step| step.spans.len()).sum::<usize>() > MAX_SPANS;
        for (position, (step, tick)) in self.steps.iter_mut().zip(tick).enumerate() {
            step.position = position;
            step.name.clone_from(&tick.name);
            step.requests += tick.requests;
            if is_baseline {
                step.requests_in_baseline = step.requests;
            } else if !self.has_lost_spans {
                step.spans.extend(&tick.spans);
            }
        }
    }

    /// The steps that had a request open at every one of these moments. If none had, the calls came
    /// after their request's response, and any step may have caused them.
    pub fn suspects(&self, moments: &[Moment]) -> Vec<&StepLog> {
        let was_open = |step: &&StepLog| {
            moments.iter().all(|moment| {
                step.spans
                    .iter()
                    .any(|(began, ended)| (*began - PRECISION..=*ended).contains(moment))
            })
        };
        let open =
            Vec::from_iter(self.steps.iter().filter(|_| !self.has_lost_spans).filter(was_open));
        if open.is_empty() { self.steps.iter().collect() } else { open }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_belongs_to_the_step_that_was_open_each_time() {
        let at = |tens| Moment::ZERO + Duration::from_millis(10 * tens);
        let step = |name: &str, spans: &[(u64, u64)]| StepTick {
            name: name.into(),
            requests: 2,
            spans: spans.iter().map(|(began, ended)| (at(*began), at(*ended))).collect(),
        };
        let mut log = JourneyLog::default();
        log.add(
            &[step("sign in", &[(0, 10), (15, 25)]), step("order", &[(10, 20), (30, 40)])],
            false,
        );
        let names = |moments: &[Moment]| {
            Vec::from_iter(log.suspects(moments).iter().map(|step| step.name.clone()))
        };
        assert_eq!(names(&[at(17), at(35)]), ["order"]);
        assert_eq!(names(&[at(17)]), ["sign in", "order"]);
        assert_eq!(names(&[at(50)]), ["sign in", "order"]);
    }
}
