//! From a finished run to its verdict, with the reason in words.

use std::collections::BTreeMap;

use brownout_model::{
    Breach, CommandExit, FaultResult, LoadResult, ProxyResult, RunResult, Status, Units,
};
use brownout_policy::budget::started_minutes;
use brownout_policy::measure::{Evidence, Objective, Verdict};
use brownout_policy::scenario::warnings;
use brownout_policy::{Moment, show_duration};

use super::judge::{FirstBreach, Judge};
use super::{RunState, millis};

impl RunState {
    pub fn conclude(self, tokens: u64, now: Moment) -> (Status, Option<String>, RunResult, Units) {
        let faults = self.timeline.results();
        let (mut verdict, mut reason) = self.evidence(&faults).verdict();
        let mut status = Status::from(verdict);
        if let Some(interruption) = &self.interruption {
            // A breach that was seen stands. Nothing else can be told from half a run.
            let had_breached =
                verdict == Verdict::Fail && self.judge.as_ref().is_some_and(|j| j.breach.is_some());
            verdict = if had_breached { Verdict::Fail } else { Verdict::Inconclusive };
            (status, reason) = (interruption.status(), Some(interruption.to_string()));
        }
        let breach = self.judge.as_ref().and_then(|judge| Some((judge, judge.breach.as_ref()?)));
        let duration = now.since(self.origin);
        let result = RunResult {
            verdict,
            time_to_breach_ms: breach.and_then(|(_, breach)| breach.after_first_fault).map(millis),
            time_to_recover_ms: self
                .judge
                .as_ref()
                .and_then(|judge| judge.recovered_after)
                .map(millis),
            faults,
            measured: self.ledger.measured(),
            proxies: self.ledger.proxies(),
            findings: Vec::new(),
            objective: self.scenario.objective.as_ref().map(Into::into),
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
        (status, reason, result, Units { reserved: self.planned_units.max(spent), spent })
    }

    fn evidence(&self, faults: &[FaultResult]) -> Evidence {
        let mut evidence = Evidence {
            failed_command: self.command.as_ref().and_then(failed_command),
            idle_fault: idle_fault(faults, &self.ledger.proxies()),
            load_behind: self.ledger.load.as_ref().and_then(load_behind),
            ..Evidence::default()
        };
        let (Some(judge), Some(objective)) = (&self.judge, &self.scenario.objective) else {
            return evidence;
        };
        match &judge.breach {
            Some(breach) if breach.after_first_fault.is_none() && !faults.is_empty() => {
                let what = describe(breach, judge, objective);
                evidence.breach_before_faults = Some(format!(
                    "the objective was breached before any fault, so nothing was injected: {what}"
                ));
            }
            Some(breach) => evidence.breach = Some(describe(breach, judge, objective)),
            None => {}
        }
        evidence.too_few_requests =
            too_few_requests(judge, !faults.is_empty()).filter(|_| !self.with_command);
        evidence
    }
}

fn describe(breach: &FirstBreach, judge: &Judge, objective: &Objective) -> String {
    let (watched, counts) = (&judge.watched[breach.watched], breach.counts);
    let things = if watched.source.has_requests { "requests" } else { "connections" };
    let (count, what, allowed) = match objective.success_rate {
        Some(rate) if watched.standard.too_many_failures(counts) => {
            (counts.failures, "failed".into(), rate.rest().to_string())
        }
        _ => (
            counts.slow,
            format!("took over {} ms", objective.p99_ms().unwrap_or_default()),
            "1%".into(),
        ),
    };
    let (of, window, place) =
        (counts.requests.max(count), show_duration(objective.window), watched.place());
    format!(
        "{count} of {of} {things} {what} {place} within {window}, and the objective allows {allowed}"
    )
}

fn failed_command(exit: &CommandExit) -> Option<String> {
    match exit {
        CommandExit::Code(0) => None,
        CommandExit::Code(code) => Some(format!("the command exited with code {code}")),
        CommandExit::Signal(signal) => Some(format!("the command was killed by signal {signal}")),
        CommandExit::NotStarted(why) => Some(format!("the command could not be started: {why}")),
    }
}

fn idle_fault(faults: &[FaultResult], proxies: &BTreeMap<String, ProxyResult>) -> Option<String> {
    let idle = faults.iter().find(|fault| fault.started_ms.is_some() && fault.hits == 0)?;
    let proxy = proxies
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(&idle.proxy))
        .map(|(_, proxy)| proxy);
    let why = match proxy.map(|proxy| (&proxy.trouble, proxy.proxy.requests)) {
        Some((Some(trouble), _)) => trouble,
        Some((None, 1..)) => "traffic passed, so check the fault's `match`, `share` and timing",
        _ => "no traffic passed, so check that the caller goes through the proxy",
    };
    Some(format!("{} on `{}` hit nothing: {why}", idle.kind, idle.proxy))
}

/// Load is behind if more than 1 % of it was late or unsent.
fn load_behind(load: &LoadResult) -> Option<String> {
    let LoadResult { due, late, unsent, trouble, .. } = load;
    let why = trouble
        .as_ref()
        .map(|trouble| format!("; the first trouble was that {trouble}"))
        .unwrap_or_default();
    ((late + unsent) * 100 > *due).then(|| {
        format!("the load fell behind its timetable: of {due} requests, {unsent} were not sent and {late} were late{why}")
    })
}

/// Each faulted proxy needs enough traffic. Without faults, any one proxy that has it will do.
fn too_few_requests(judge: &Judge, has_faults: bool) -> Option<String> {
    let short: Vec<_> = judge
        .watched
        .iter()
        .filter(|watched| watched.measured_after_baseline() < watched.standard.min_requests)
        .collect();
    let watched = short.first().filter(|_| has_faults || short.len() == judge.watched.len())?;
    Some(format!(
        "only {} requests were measured {} after the baseline, and min_requests is {}",
        watched.measured_after_baseline(),
        watched.place(),
        watched.standard.min_requests
    ))
}
