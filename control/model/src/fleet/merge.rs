//! From the parts' reports to the whole run's.

use brownout_policy::measure::{Evidence, Verdict};
use brownout_policy::scenario::Scenario;

use super::{Fleet, timeline};
use crate::{EndedBy, Run, RunResult, Second, SourceTally, State, Status};

impl Fleet {
    /// The status, the reason and the result. `seconds` are those that were judged.
    pub fn conclude(
        &self,
        parts: &[Run],
        seconds: &[Second],
        scenario: &Scenario,
    ) -> (Status, Option<String>, Option<RunResult>) {
        let mut result = parts.iter().filter_map(|part| part.result.clone()).reduce(add);
        let named = |part: &Run| {
            format!(
                "agent `{}`: {}",
                part.executor,
                part.reason.as_deref().unwrap_or(part.status.name())
            )
        };
        let stopper = parts.iter().find(|part| Some(&part.id) == self.stopped_by.as_ref());
        let has_injected = |at_ms| {
            scenario.faults.is_empty() || self.first_fault_ms.is_some_and(|first| first < at_ms)
        };
        let breach = |injected| {
            self.breach
                .as_ref()
                .filter(|(breach, _)| has_injected(breach.at_ms) == injected)
                .map(|(_, why)| why.clone())
        };
        let evidence = Evidence {
            stopped_before_faults: breach(false)
                .map(|why| format!("the objective was breached before any fault: {why}")),
            breach: breach(true),
            abort: stopper
                .into_iter()
                .chain(parts)
                .find(|part| part.status == Status::Failed)
                .map(named),
            ..Evidence::default()
        };
        let mut objective_untested = None;
        let mut doubt = None;
        if let Some(result) = &mut result {
            let unproven_invariant =
                self.mark_unproven_invariants(&mut result.invariants, scenario);
            objective_untested = self.too_few_hits(result, seconds, scenario).map(|few| few.why);
            doubt = self.doubt(result, seconds, scenario).or(unproven_invariant);
        }
        let (status, reason) = match (evidence.verdict(), stopper) {
            ((Verdict::Pass, _), Some(part)) if part.status != Status::Passed => {
                (part.status, Some(named(part)))
            }
            ((Verdict::Pass, _), _) if doubt.is_some() => (Status::Error, doubt),
            ((verdict, why), _) => (verdict.into(), why),
        };
        if let Some(result) = &mut result {
            result.verdict = [Verdict::Pass, Verdict::Fail]
                .into_iter()
                .find(|verdict| Status::from(*verdict) == status)
                .unwrap_or(Verdict::Inconclusive);
            (result.measured, result.proxies) = SourceTally::places(&self.totals);
            (result.timeline, result.scorecard, result.latency) =
                (timeline(seconds, self.measure), None, None);
            result.objective = scenario.objective.as_ref().map(Into::into);
            result.objective_untested = objective_untested.filter(|_| result.breach.is_none());
            result.baseline_ms = scenario.baseline(false).as_millis() as u64;
            if let Some((breach, _)) = &self.breach {
                result.time_to_breach_ms =
                    self.first_fault_ms.and_then(|first| breach.at_ms.checked_sub(first));
                result.breach = Some(breach.clone());
            }
        }
        (status, reason, result)
    }
}

/// Counts add up, and of anything else the worse stands.
fn add(mut all: RunResult, part: RunResult) -> RunResult {
    let has_hit = |result: &RunResult| result.faults.iter().any(|fault| fault.hits > 0);
    all.time_to_recover_ms = match (has_hit(&all), has_hit(&part)) {
        (true, true) => all
            .time_to_recover_ms
            .zip(part.time_to_recover_ms)
            .map(|(ours, theirs)| ours.max(theirs)),
        (true, false) => all.time_to_recover_ms,
        (false, _) => part.time_to_recover_ms,
    };
    for (ours, theirs) in all.faults.iter_mut().zip(&part.faults) {
        ours.hits = ours.hits.saturating_add(theirs.hits);
        ours.skipped = ours.skipped.saturating_add(theirs.skipped);
        ours.tokens = ours.tokens.saturating_add(theirs.tokens);
        (ours.started_ms, ours.ended_ms) =
            (ours.started_ms.or(theirs.started_ms), ours.ended_ms.max(theirs.ended_ms));
        ours.ended_by = theirs.ended_by.filter(|by| *by == EndedBy::LinkLost).or(ours.ended_by);
    }
    all.faults.extend(part.faults.into_iter().skip(all.faults.len()));
    for theirs in part.findings {
        match all.findings.iter_mut().find(|ours| ours.id == theirs.id) {
            Some(ours) => {
                let count = ours.count.saturating_add(theirs.count);
                *ours = crate::Finding {
                    count,
                    ..if theirs.sureness > ours.sureness { theirs } else { ours.clone() }
                };
            }
            None => all.findings.push(theirs),
        }
    }
    all.findings.sort_by_key(|finding| !finding.fails_run);
    worst(&mut all.checks, part.checks, |check| {
        (check.verdict == Verdict::Fail, check.verdict != Verdict::Pass)
    });
    for (ours, theirs) in
        [(&mut all.invariants, part.invariants), (&mut all.abort_if, part.abort_if)]
    {
        worst(ours, theirs, |condition| {
            (condition.state == State::Broken, condition.state != State::Held)
        });
    }
    if let Some((ours, theirs)) = all.load.as_mut().zip(part.load.as_ref()) {
        ours.rate += theirs.rate;
        for (sum, more) in [
            (&mut ours.due, theirs.due),
            (&mut ours.late, theirs.late),
            (&mut ours.unsent, theirs.unsent),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
    for (ours, theirs) in [(&mut all.warnings, part.warnings), (&mut all.targets, part.targets)] {
        ours.extend(Vec::from_iter(theirs.into_iter().filter(|line| !ours.contains(line))));
    }
    RunResult {
        load: all.load.or(part.load),
        time_to_breach_ms: all.time_to_breach_ms.or(part.time_to_breach_ms),
        breach: all.breach.or(part.breach),
        duration_ms: all.duration_ms.max(part.duration_ms),
        tokens: all.tokens.saturating_add(part.tokens),
        ..all
    }
}

fn worst<T, K: Ord>(ours: &mut Vec<T>, theirs: Vec<T>, badness: impl Fn(&T) -> K) {
    for (index, theirs) in theirs.into_iter().enumerate() {
        match ours.get_mut(index) {
            Some(ours) if badness(&theirs) > badness(ours) => *ours = theirs,
            Some(_) => {}
            None => ours.push(theirs),
        }
    }
}
