//! Whether more requests failed or were slow once the faults had begun than before.

use super::Counts;

#[derive(Clone, Copy, Debug, Default)]
pub struct FailureTrend {
    pub before: Counts,
    pub after: Counts,
}

impl FailureTrend {
    pub fn add(&mut self, counts: Counts, have_faults_begun: bool) {
        if have_faults_begun {
            self.after += counts;
        } else {
            self.before += counts;
        }
    }

    /// The failed and slow requests since the faults began, less those that the earlier rates explain.
    pub fn excess(&self) -> Counts {
        let beyond = |after: u64, before: u64| {
            let usual =
                before as f64 * self.after.requests as f64 / self.before.requests.max(1) as f64;
            // The margin is three sigmas of a Poisson count.
            after.saturating_sub((usual + 3.0 * usual.sqrt()).ceil() as u64)
        };
        Counts {
            requests: self.after.requests,
            failures: beyond(self.after.failures, self.before.failures),
            slow: beyond(self.after.slow, self.before.slow),
        }
    }

    pub fn has_risen(&self) -> bool {
        let excess = self.excess();
        excess.failures > 0 || excess.slow > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_failure_is_new_after_a_clean_baseline_and_the_usual_ones_are_not() {
        let has_risen = |before, after| {
            let of_100 = |failures| Counts { requests: 100, failures, slow: 0 };
            FailureTrend { before: of_100(before), after: of_100(after) }.has_risen()
        };
        assert!(has_risen(0, 1) && has_risen(4, 20));
        assert!(!has_risen(0, 0) && !has_risen(4, 7));
    }
}
