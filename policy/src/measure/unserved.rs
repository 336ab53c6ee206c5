//! Whether a run's requests reached a working service at all.

use super::{Counts, Objective, SuccessRules, Tally};
use crate::counted;

const ADVICE: &str = "; mend the request, or list the status in the objective's ok_statuses";

/// Returns a reason why the run cannot pass, if all of its successes are refusals such as 401 and
/// there are more of them than the faults explain. This is for an objective measured at proxies.
pub fn explain_only_refusals(
    tally: &Tally,
    objective: &Objective,
    fault_hits: u64,
) -> Option<String> {
    let successes = &objective.successes;
    if tally.served(successes) > 0 || tally.refusals(successes) <= fault_hits {
        return None;
    }
    let (place, statuses) = (objective.measure.name(), &tally.statuses);
    Some(format!("no request was served at the {place}: the answers had {statuses}{ADVICE}"))
}

/// What our load got, and what could explain it.
pub struct LoadOutcome<'a> {
    /// The load after the baseline.
    pub judged: &'a Tally,
    /// The load of the whole run, baseline included.
    pub whole: &'a Tally,
    /// What the upstreams of the faulted proxies gave.
    pub upstream: Counts,
    pub objective: Option<&'a Objective>,
    /// The hits of all faults together.
    pub fault_hits: u64,
}

impl LoadOutcome<'_> {
    /// Returns a reason why the run cannot pass, if every request was refused or failed.
    pub fn unserved(&self) -> Option<String> {
        let default = SuccessRules::default();
        let successes = self.objective.map_or(&default, |objective| &objective.successes);
        let Tally { counts, statuses, .. } = self.judged;
        if counts.requests == 0 || self.judged.served(successes) > 0 {
            return None;
        }
        let refusals = statuses.refusals(successes);
        let may_be_the_faults = self.fault_hits > 0 && refusals <= self.fault_hits;
        if may_be_the_faults
            && (self.whole.served(successes) > 0 || self.is_total_failure_intended())
        {
            return None;
        }
        let requests = counted(counts.requests, "request");
        if statuses.is_empty() {
            return Some(format!("the load got no answer to any of its {requests}"));
        }
        let advice = if refusals > 0 { ADVICE } else { "" };
        Some(format!("none of the load's {requests} was served: it got {statuses}{advice}"))
    }

    /// A scenario without an objective may set out to fail every request. One with an objective
    /// must have seen the service work.
    fn is_total_failure_intended(&self) -> bool {
        let is_upstream_down = self.upstream.requests > 0 && self.upstream.successes() == 0;
        let were_most_hit = self.fault_hits >= self.judged.counts.requests / 2;
        self.objective.is_none() && were_most_hit && !is_upstream_down
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::objective::tests::objective;

    /// Status 0 stands for a request with no answer.
    fn tally(answers: &[u16]) -> Tally {
        let mut tally = Tally::default();
        for status in answers {
            tally.counts.requests += 1;
            tally.counts.failures += u64::from(matches!(status, 0 | 500..));
            tally.statuses.count_http(*status);
        }
        tally
    }

    fn unserved(answers: &[u16], keys: Option<&str>, fault_hits: u64) -> Option<String> {
        let (tally, objective) = (tally(answers), keys.map(objective));
        let (objective, upstream) = (objective.as_ref(), Counts::default());
        LoadOutcome { judged: &tally, whole: &tally, upstream, objective, fault_hits }.unserved()
    }

    #[test]
    fn load_that_is_only_refused_names_each_status() {
        let why = unserved(&[401, 404, 401, 503, 0], None, 0).unwrap();
        assert!(why.contains("status 401 (2 times), status 404 (once), status 503"), "{why}");
        assert!(unserved(&[0, 0], Some("p99_ms = 9"), 0).unwrap().contains("no answer"));
    }

    #[test]
    fn one_answer_that_is_served_or_listed_is_enough() {
        assert_eq!(unserved(&[404, 404, 200], None, 0), None);
        assert_eq!(unserved(&[302], None, 0), None);
        assert_eq!(unserved(&[404], Some("p99_ms = 9\nok_statuses = [404]"), 0), None);
        assert!(unserved(&[401], Some("p99_ms = 9\nok_statuses = [404]"), 0).is_some());
    }

    #[test]
    fn an_objective_at_a_proxy_does_not_hold_on_refusals_alone() {
        let why =
            |answers, hits| explain_only_refusals(&tally(answers), &objective("p99_ms = 9"), hits);
        assert!(why(&[401, 401, 503], 1).unwrap().contains("status 401 (2 times)"));
        assert_eq!(why(&[401, 200], 0), None);
        assert_eq!(why(&[404, 404], 2), None, "the faults may have given them");
    }

    #[test]
    fn faults_explain_failures_but_not_more_refusals_than_they_hit() {
        assert_eq!(unserved(&[503, 503], None, 2), None);
        assert!(unserved(&[503, 401, 401], None, 1).is_some());
        assert!(unserved(&[0; 20], None, 1).is_some());
        assert!(unserved(&[503, 503], Some("p99_ms = 9"), 2).is_some());
    }
}
