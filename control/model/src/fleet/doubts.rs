//! Why a run on several agents may be no pass although every part was one. One agent may well see
//! little traffic, so these questions are asked only of all together.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{Counts, Coverage, Measure, Step, Tally, TooFewHits, only_refusals};
use brownout_policy::scenario::{Scenario, Subject};

use super::Fleet;
use crate::{ConditionResult, RunResult, Second, SourceTally, State};

const PLACE: &str = "on all agents";

impl Fleet {
    pub(super) fn doubt(
        &self,
        result: &RunResult,
        seconds: &[Second],
        scenario: &Scenario,
    ) -> Option<String> {
        if let Some(idle) =
            result.faults.iter().find(|fault| fault.started_ms.is_some() && fault.hits == 0)
        {
            return Some(format!("{} on `{}` hit nothing on any agent", idle.kind, idle.proxy));
        }
        let objective = scenario.objective.as_ref()?;
        let is_judged_otherwise = scenario.judges_harm_otherwise(false);
        self.too_few_requests(scenario)
            .or_else(|| self.coverage(result, seconds, scenario)?.doubt(PLACE))
            .or_else(|| only_refusals(&self.total(self.measure, None), objective, hits(result)))
            .or_else(|| self.too_few_hits(result, seconds, scenario)?.doubt(is_judged_otherwise))
    }

    /// A figure that held on every agent is unknown if no request stands behind it. Says so of the first.
    pub(super) fn mark_unproven_invariants(
        &self,
        results: &mut [ConditionResult],
        scenario: &Scenario,
    ) -> Option<String> {
        let mut first = None;
        for (condition, judged) in scenario.invariants.iter().zip(results) {
            let Subject::Figure(test) = &condition.subject else { continue };
            let total = self.total(test.measure.unwrap_or(self.measure), test.proxy.as_deref());
            let has_served = total.has_served(&scenario.successes());
            if judged.state == State::Held
                && let Some(why) = test.lacks_evidence(&total, has_served)
            {
                (judged.state, judged.value, judged.note) =
                    (State::Unknown, None, Some(why.into()));
                first.get_or_insert(format!("invariant `{condition}` could not be judged: {why}"));
            }
        }
        first
    }

    /// The seconds are of all proxies together, while each is judged on its own.
    pub(super) fn too_few_hits(
        &self,
        result: &RunResult,
        seconds: &[Second],
        scenario: &Scenario,
    ) -> Option<TooFewHits> {
        let is_judged_as_one = self.after_baseline.len() == 1 && self.measure != Measure::Upstream;
        if !is_judged_as_one || self.breach.is_some() {
            return None;
        }
        self.coverage(result, seconds, scenario)?.too_few_hits(PLACE)
    }

    /// Parts tell their hits only as they end, so all are taken to have fallen in one second.
    fn coverage(
        &self,
        result: &RunResult,
        seconds: &[Second],
        scenario: &Scenario,
    ) -> Option<Coverage> {
        let is_tcp = |source: &String| self.tcp_proxies.contains(source);
        // A second's figures count each open connection again, so they cannot be added up.
        if self.after_baseline.keys().any(is_tcp) {
            return None;
        }
        let baseline_end = Moment::ZERO + scenario.baseline(false);
        let mut coverage = Coverage::new(scenario.objective.as_ref()?.standard(true), baseline_end);
        let mut hits = hits(result);
        for Second { at_ms, figures } in seconds {
            let window_end = Moment::ZERO + Duration::from_millis(*at_ms);
            let have_faults_begun = self.first_fault_ms.is_some_and(|first| first < *at_ms);
            coverage.push(&Step {
                window_end,
                counts: Counts {
                    requests: figures.requests,
                    failures: figures.failures,
                    slow: figures.slow,
                },
                open_connections: 0,
                hits: if have_faults_begun { std::mem::take(&mut hits) } else { 0 },
                is_after_baseline: window_end > baseline_end,
                have_faults_begun,
            });
        }
        Some(coverage)
    }

    /// At one proxy, or at all together.
    fn total(&self, measure: Measure, proxy: Option<&str>) -> Tally {
        let mut total = Tally::default();
        for source in self.totals.iter().filter(|source| source.measure == measure) {
            let name = source.proxy.as_deref().unwrap_or_default();
            if proxy.is_none_or(|proxy| proxy.eq_ignore_ascii_case(name)) {
                total.merge(&source.tally());
            }
        }
        total
    }

    fn too_few_requests(&self, scenario: &Scenario) -> Option<String> {
        let objective = scenario.objective.as_ref()?;
        let open = |source: &str| {
            let is_it = |total: &&SourceTally| {
                total.measure == self.measure && total.proxy.as_deref() == Some(source)
            };
            self.totals.iter().find(is_it).map_or(0, |total| total.tally().open_connections)
        };
        let measured = self.after_baseline.iter().map(|(source, counts)| {
            (counts.requests + open(source), self.standard(source, objective).min_requests)
        });
        let short: Vec<_> = measured.filter(|(requests, needed)| requests < needed).collect();
        let (requests, needed) = short
            .first()
            .filter(|_| !scenario.faults.is_empty() || short.len() == self.after_baseline.len())?;
        Some(format!(
            "only {requests} requests were measured on all agents after the baseline, and min_requests is {needed}"
        ))
    }
}

fn hits(result: &RunResult) -> u64 {
    result.faults.iter().fold(0, |sum, fault| fault.hits.saturating_add(sum))
}
