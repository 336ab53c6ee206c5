//! From a finished run to its verdict, with the reason in words.

use brownout_model::{Breach, CommandExit, FaultResult, Finding, Mark, RunResult, Status, Units};
use brownout_policy::Moment;
use brownout_policy::budget::started_minutes;
use brownout_policy::measure::{Evidence, Verdict};
use brownout_policy::scenario::warnings;

use super::conditions::Abort;
use super::doubts::{idle_fault, load_behind, unstarted_fault};
use super::{RunState, millis};

impl RunState {
    pub fn conclude(
        mut self,
        tokens: u64,
        now: Moment,
    ) -> (Status, Option<String>, RunResult, Units) {
        let faults = self.timeline.results();
        let (findings, summary) = self.findings();
        // A service that served nothing was not seen to recover, however well it met the bounds.
        if self.unserved_load().or_else(|| self.only_refusals()).is_some()
            && let Some(judge) = &mut self.judge
        {
            judge.recovered_after = None;
        }
        let mut evidence = self.evidence(&faults, &findings);
        evidence.unsettled_write = self.unsettled_write(&findings, summary.as_ref());
        // What was seen to go wrong stands. Nothing else can be told from half a run.
        let had_failed = evidence.breach.is_some()
            || evidence.abort.is_some()
            || evidence.finding.is_some()
            || evidence.failed_check.is_some();
        let (mut verdict, mut reason) = evidence.verdict();
        let mut status = Status::from(verdict);
        if let Some(interruption) = &self.interruption {
            verdict = if had_failed { verdict } else { Verdict::Inconclusive };
            (status, reason) = (interruption.status(), Some(interruption.to_string()));
        }
        let breach = self.judge.as_ref().and_then(|judge| Some((judge, judge.breach.as_ref()?)));
        let duration = now.since(self.origin);
        let knee = self.sweep.as_ref().map(|sweep| sweep.knee().clone());
        if let Some((load, knee)) = self.ledger.load.as_mut().zip(knee.as_ref()) {
            load.rate = knee.points.iter().map(|trial| trial.rate).fold(load.rate, f64::max);
        }
        let baseline_seconds = self.baseline_end.since(self.origin).as_secs_f64().ceil() as usize;
        let objective_untested = self.too_few_hits().map(|few| few.why);
        let scorecard = self.scorecard(&findings, summary.as_ref());
        let scorecard = scorecard.map(|card| self.doubt_copies(card, &faults));
        let result = RunResult {
            verdict,
            checks: self.checks.results(),
            latency: self.ledger.seconds.latency(baseline_seconds).filter(|_| knee.is_none()),
            knee,
            targets: self.targets.clone(),
            time_to_breach_ms: breach.and_then(|(_, breach)| breach.after_first_fault).map(millis),
            time_to_recover_ms: self
                .judge
                .as_ref()
                .and_then(|judge| judge.recovered_after)
                .map(millis),
            faults,
            measured: self.ledger.measured(),
            proxies: self.ledger.proxies(),
            scorecard,
            findings,
            hypothesis: self.scenario.hypothesis.clone(),
            invariants: self.conditions.results(false),
            abort_if: self.conditions.results(true),
            recovery_target_ms: self.scenario.recovery_target.map(millis),
            objective: self.scenario.objective.as_ref().map(Into::into),
            objective_untested,
            breach: breach.map(|(judge, breach)| Breach {
                at_ms: millis(breach.at.since(self.origin)),
                proxy: judge.watched[breach.watched].source.proxy_name(),
                window: breach.counts,
            }),
            timeline: self.ledger.series.timeline(),
            load: self.ledger.load,
            command: self.command,
            seed: self.seed,
            driver: self.driver.into(),
            baseline_ms: millis(self.baseline_end.since(self.origin)),
            duration_ms: millis(duration),
            tokens,
            warnings: warnings(&self.scenario, self.with_command),
        };
        let spent = started_minutes(duration);
        (
            status,
            reason,
            result,
            Units { reserved: self.scenario.longest_minutes(self.with_command).max(spent), spent },
        )
    }

    fn evidence(&self, faults: &[FaultResult], findings: &[Finding]) -> Evidence {
        let name = |finding: &Finding| {
            format!("{} on {}: {}", finding.kind.name(), finding.place(), finding.summary)
        };
        let mut evidence = Evidence {
            finding: findings.iter().find(|finding| finding.fails_run).map(name),
            broken_invariant: self.conditions.broken_invariant(),
            failed_command: self.command.as_ref().and_then(failed_command),
            unserved_load: self.unserved_load(),
            idle_fault: unstarted_fault(faults)
                .or_else(|| idle_fault(faults, &self.ledger.proxies()))
                .filter(|_| self.part.is_none()),
            unproven_objective: self.unproven_objective(),
            load_behind: self
                .ledger
                .load
                .as_ref()
                .and_then(load_behind)
                .filter(|_| self.sweep.is_none()),
            failed_check: self.checks.first(Verdict::Fail),
            unjudged: self
                .conditions
                .unknown_invariant()
                .or(self.checks.first(Verdict::Inconclusive)),
            ..Evidence::default()
        };
        let has_injected = faults.is_empty() || self.timeline.first_start().is_some();
        if let Some(why) = self.checks.obstacle.as_ref().filter(|_| !has_injected) {
            evidence.stopped_before_faults = Some(format!("nothing was injected, because {why}"));
        }
        self.sweep.iter().for_each(|sweep| sweep.add_to(&mut evidence));
        match self.conditions.abort() {
            Some(Abort::CameTrue(why) | Abort::Unreadable(why)) if !has_injected => {
                evidence.stopped_before_faults =
                    Some(format!("nothing was injected, because {why}"))
            }
            Some(Abort::CameTrue(why)) => evidence.abort = Some(why),
            Some(Abort::Unreadable(why)) => {
                evidence.unjudged = Some(format!("the faults were ended, because {why}"))
            }
            None => {}
        }
        match self.part.as_ref().and_then(|part| part.breach.clone()) {
            Some(why) if !has_injected => {
                _ = evidence
                    .stopped_before_faults
                    .get_or_insert(format!("nothing was injected, because {why}"))
            }
            why => evidence.abort = evidence.abort.or(why),
        }
        if self.scenario.recovery_target.is_some() && self.timeline.ended_having_hit().is_some() {
            match self.recovered_in_time() {
                Mark { met: Some(true), .. } => {}
                Mark { met: Some(false), why } => evidence.missed_recovery_target = Some(why),
                Mark { met: None, why } => _ = evidence.unjudged.get_or_insert(why),
            }
        }
        let (Some(judge), Some(objective)) = (&self.judge, &self.scenario.objective) else {
            return evidence;
        };
        if let Some(breach) = &judge.breach {
            let what =
                judge.watched[breach.watched].describe(breach.counts, objective.window, objective);
            if has_injected {
                evidence.breach = Some(what);
            } else {
                evidence.stopped_before_faults = Some(format!(
                    "the objective was breached before any fault, so nothing was injected: {what}"
                ));
            }
        }
        evidence.unproven_objective = evidence.unproven_objective.or(judge.still_down.clone());
        if let Some(why) = &judge.unguarded {
            evidence.unproven_objective = Some(why.clone());
            // A fault that this called off, or cut short, is not what there is to tell.
            evidence.idle_fault = None;
        }
        evidence
    }
}

fn failed_command(exit: &CommandExit) -> Option<String> {
    match exit {
        CommandExit::Code(0) => None,
        CommandExit::Code(code) => Some(format!("the command exited with code {code}")),
        CommandExit::Signal(signal) => Some(format!("the command was killed by signal {signal}")),
        CommandExit::NotStarted(why) => Some(format!("the command could not be started: {why}")),
    }
}
