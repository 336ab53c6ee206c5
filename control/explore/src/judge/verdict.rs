//! What one case showed.

use std::time::Duration;

use brownout_agent::Judgement;
use brownout_findings::REDELIVERY_FIX;
use brownout_model::{Finding, Sureness};
use brownout_policy::findings::{Endpoint, FindingKind};
use brownout_policy::scenario::Scenario;

use crate::trace::{Call, Trace};

#[derive(Default)]
pub(crate) struct CaseVerdict {
    /// There is at most one of each kind.
    pub observations: Vec<Observation>,
    /// Why it cannot be told whether a write was done twice.
    pub undetermined: Option<String>,
    /// The position of the first call that the last fault hit.
    pub first_hit: Option<usize>,
    pub was_retried: bool,
    /// The service answered the hit's front request before the command ended or, with no front
    /// request, gave up on the hit.
    pub has_stopped_waiting: bool,
    /// The hit was in a transaction, and its front request failed with no further call.
    pub has_aborted_cleanly: bool,
    /// A front request failed before any fault had hit, so an earlier case has left something broken.
    pub was_unwell_before: bool,
    /// Requests to the faulted dependency were still failing when the command ended.
    pub seems_unwell: bool,
    pub has_shown_recovery: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub kind: FindingKind,
    pub sureness: Sureness,
    pub summary: String,
    pub basis: String,
}

/// Whether the command passed again once the faults had ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovery {
    NotChecked,
    Recovered,
    Failed { waited: Duration, tries: u32 },
}

impl Observation {
    pub fn new(
        kind: FindingKind,
        is_sure: bool,
        summary: String,
        basis: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            sureness: if is_sure { Sureness::Sure } else { Sureness::Likely },
            summary,
            basis: basis.into(),
        }
    }

    /// The finding as a run records it. `hit` is the call that the fault on `proxy` hit, if it hit one.
    pub fn to_finding(&self, proxy: &str, hit: Option<&Call>) -> Finding {
        let endpoint = hit.map(|call| match call.operation() {
            http if call.is_http() => {
                Endpoint { method: http.name.clone(), path: http.target.clone() }
            }
            command => Endpoint { method: command.to_string(), path: None },
        });
        let mut finding = Finding::new(self.kind, proxy, endpoint.as_ref(), self.sureness);
        if self.kind == FindingKind::DoubleWrite
            && hit.is_some_and(|hit| hit.operation().is_acknowledgement())
        {
            finding.fix = REDELIVERY_FIX.into();
        }
        Finding { summary: self.summary.clone(), basis: self.basis.clone(), ..finding }
    }
}

impl CaseVerdict {
    pub fn has(&self, kind: FindingKind) -> bool {
        self.observations.iter().any(|observation| observation.kind == kind)
    }

    /// The kind of finding, if any, after which the service has to be restarted.
    pub fn breakdown(&self) -> Option<FindingKind> {
        [FindingKind::Crash, FindingKind::NoRecovery].into_iter().find(|kind| self.has(*kind))
    }

    pub(super) fn add(&mut self, observation: Option<Observation>) {
        let new = observation.filter(|observation| !self.has(observation.kind));
        self.observations.extend(new);
    }

    pub fn to_judgement(&self, scenario: &Scenario, trace: &Trace) -> Judgement {
        let proxy = scenario.faults.last().map_or("", |fault| &fault.proxy);
        let hit = self.first_hit.map(|hit| &trace.calls[hit]);
        let at_ms = hit.map_or(0, |call| call.began().since(trace.started).as_millis() as u64);
        let to_finding = |observation: &Observation| Finding {
            first_ms: at_ms,
            last_ms: at_ms,
            ..observation.to_finding(proxy, hit)
        };
        let fail_on = &scenario.findings_settings.fail_on;
        let is_open_question = |observation: &&Observation| {
            observation.sureness != Sureness::Sure && fail_on.contains(&observation.kind)
        };
        let likely = self.observations.iter().find(is_open_question).map(|observation| {
            format!("{} is likely: {}", observation.kind.name(), observation.summary)
        });
        let undetermined = self
            .undetermined
            .clone()
            .filter(|_| trace.missed > 0 || fail_on.contains(&FindingKind::DoubleWrite));
        Judgement {
            findings: self.observations.iter().map(to_finding).collect(),
            undetermined: undetermined.or(likely),
            exploration: None,
        }
    }
}
