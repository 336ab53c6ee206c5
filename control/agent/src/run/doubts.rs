//! Why a run in which nothing was seen to go wrong may still be no pass.

use std::collections::BTreeMap;

use brownout_model::{EndedBy, FaultResult, LoadResult, Mark, ProxyResult, Scorecard};
use brownout_policy::counted;
use brownout_policy::fault::{Effect, Fault, Kind};
use brownout_policy::measure::{LoadOutcome, Measure, TooFewHits, only_refusals};

use super::RunState;
use super::judge::Judge;

impl RunState {
    pub(super) fn unserved_load(&self) -> Option<String> {
        let outcome = LoadOutcome {
            judged: &self.ledger.load_after_baseline,
            whole: &self.ledger.total(Measure::Load)?,
            upstream: self.ledger.total(Measure::Upstream).unwrap_or_default().counts,
            objective: self.scenario.objective.as_ref(),
            fault_hits: self.timeline.hits(None),
        };
        outcome.unserved()
    }

    /// One of several agents may well see little traffic, so the platform asks this of them all.
    pub(super) fn unproven_objective(&self) -> Option<String> {
        let judge = self.judge.as_ref().filter(|_| self.part.is_none())?;
        let doubt = || {
            judge.watched.iter().find_map(|watched| watched.coverage.doubt(&watched.source.place()))
        };
        let is_judged_otherwise = self.scenario.judges_harm_otherwise(self.with_command);
        self.too_few_requests(judge)
            .or_else(doubt)
            .or_else(|| self.only_refusals())
            .or_else(|| self.too_few_hits()?.doubt(is_judged_otherwise))
    }

    pub(super) fn only_refusals(&self) -> Option<String> {
        let objective = self.scenario.objective.as_ref()?;
        only_refusals(&self.ledger.total(objective.measure)?, objective, self.timeline.hits(None))
    }

    /// The upstream alone knows what it made of a copy, so only a probe of its data can vouch for it.
    pub(super) fn doubt_copies(&self, mut card: Scorecard, faults: &[FaultResult]) -> Scorecard {
        let duplicates = faults.iter().filter(|fault| fault.kind == Kind::Duplicate.name());
        let copies = duplicates.map(|fault| fault.hits).sum();
        if copies > 0 && card.no_duplicate_work.met == Some(true) {
            let why = format!(
                "{} reached the upstream twice, and only an invariant on its data shows the effect",
                counted(copies, "request")
            );
            card.no_duplicate_work = Mark::new(None, why);
        }
        card
    }

    /// `None` if the faults could have breached the objective anywhere.
    pub(super) fn too_few_hits(&self) -> Option<TooFewHits> {
        let judge = self.judge.as_ref().filter(|judge| judge.breach.is_none())?;
        let are_hits_requests =
            self.scenario.faults.iter().all(|fault| self.harms_one_request_a_hit(fault, judge));
        // The upstream never sees what is injected, so there the number of hits bounds nothing.
        if self.part.is_some() || judge.measure == Measure::Upstream || !are_hits_requests {
            return None;
        }
        let mut places = Vec::new();
        for watched in &judge.watched {
            places.push(watched.coverage.too_few_hits(&watched.source.place())?);
        }
        places.into_iter().max_by_key(|place| place.did_harm)
    }

    /// A fault on whole connections may harm any number of the load's requests with each hit.
    fn harms_one_request_a_hit(&self, fault: &Fault, judge: &Judge) -> bool {
        let has_requests = self.ledger.sources(Measure::Proxy).any(|source| {
            source.has_requests
                && source.proxy_name().is_some_and(|name| name.eq_ignore_ascii_case(&fault.proxy))
        });
        fault.effect != Effect::Restart
            && (has_requests || fault.count.is_some() || judge.measure == Measure::Proxy)
    }

    /// Each faulted proxy needs enough traffic. Without faults, any one proxy that has it will do.
    /// A command sends what it sends, so there one request is enough.
    fn too_few_requests(&self, judge: &Judge) -> Option<String> {
        let mut short = judge.watched.iter().filter(|watched| {
            let needed = if self.with_command { 1 } else { watched.standard.min_requests };
            watched.measured_after_baseline() < needed
        });
        if self.scenario.faults.is_empty() && short.clone().count() < judge.watched.len() {
            return None;
        }
        let watched = short.next()?;
        let place = watched.source.place();
        if self.with_command {
            return Some(format!(
                "no request was measured {place} while the command ran, so the objective was not tested"
            ));
        }
        Some(format!(
            "only {} requests were measured {place} after the baseline, and min_requests is {}",
            watched.measured_after_baseline(),
            watched.standard.min_requests
        ))
    }
}

/// One that a breach or a person called off is not missed.
pub(super) fn unstarted_fault(faults: &[FaultResult]) -> Option<String> {
    let index = faults
        .iter()
        .position(|fault| fault.started_ms.is_none() && fault.ended_by == Some(EndedBy::RunEnd))?;
    let FaultResult { kind, proxy, .. } = &faults[index];
    Some(format!(
        "fault {} ({kind} on `{proxy}`) never started, since the run ended before its `at`",
        index + 1
    ))
}

pub(super) fn idle_fault(
    faults: &[FaultResult],
    proxies: &BTreeMap<String, ProxyResult>,
) -> Option<String> {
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
pub(super) fn load_behind(load: &LoadResult) -> Option<String> {
    let LoadResult { due, late, unsent, trouble, .. } = load;
    let why = trouble
        .as_ref()
        .map(|trouble| format!("; the first trouble was that {trouble}"))
        .unwrap_or_default();
    ((late + unsent) * 100 > *due).then(|| {
        format!("the load fell behind its timetable: of {due} requests, {unsent} were not sent and {late} were late{why}")
    })
}
