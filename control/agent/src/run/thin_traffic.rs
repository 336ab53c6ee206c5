//! In production, ends faults that do harm even if there is too little traffic to breach the
//! objective.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{Counts, Tally, Thresholds, Window};

const RECENT_WINDOW: Duration = Duration::from_secs(30);
/// One or two bad requests may be chance.
const MIN_BAD_REQUESTS: u64 = 3;
/// The objective gets this long to be breached first, because a breach gives a clearer verdict.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

pub(super) struct ThinTrafficGuard {
    min_requests: u64,
    recent: Window,
    harmed_since: Option<Moment>,
}

impl ThinTrafficGuard {
    pub fn new(thresholds: Thresholds) -> Self {
        Self {
            min_requests: thresholds.min_requests,
            recent: Window::new(thresholds.without_minimum().over(RECENT_WINDOW)),
            harmed_since: None,
        }
    }

    /// Takes one tick's tally and the counts in the objective's own window. Returns the recent
    /// counts if the faults must end.
    pub fn tick(&mut self, tally: &Tally, window: Counts, tick: Moment) -> Option<Counts> {
        self.recent.push(tick, tally);
        let is_thin = window.requests < self.min_requests;
        let is_harmful =
            |recent: &Counts| is_thin && recent.failures.max(recent.slow) >= MIN_BAD_REQUESTS;
        let Some(recent) = self.recent.breach().filter(is_harmful) else {
            self.harmed_since = None;
            return None;
        };
        let harmed_since = *self.harmed_since.get_or_insert(tick);
        (tick.since(harmed_since) >= GRACE_PERIOD).then_some(recent)
    }
}

#[cfg(test)]
mod tests {
    use brownout_policy::scenario::Scenario;

    use super::*;

    /// Sends one request a second, against an objective that needs a hundred. Returns when the
    /// faults end.
    fn ends_at_second(fails: impl Fn(u64) -> bool) -> Option<u64> {
        let text = b"objective = { success_rate = 0.9, window = '5s' }";
        let objective = Scenario::from_toml(text, "s").unwrap().objective.unwrap();
        let mut guard = ThinTrafficGuard::new(objective.thresholds(true));
        (1..=120).find(|second| {
            let mut tally = Tally::default();
            tally.counts = Counts { requests: 1, failures: fails(*second).into(), slow: 0 };
            let window = Counts { requests: 5, ..tally.counts };
            guard.tick(&tally, window, Moment::ZERO + Duration::from_secs(*second)).is_some()
        })
    }

    #[test]
    fn an_outage_in_thin_traffic_ends_the_faults_and_a_stray_failure_does_not() {
        assert_eq!(ends_at_second(|_| true), Some(6));
        assert_eq!(ends_at_second(|second| second % 20 == 0), None);
    }
}
