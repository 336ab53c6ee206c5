//! What the scorecard and the verdict need to know besides the findings.

use std::collections::BTreeMap;

use brownout_policy::findings::FindingKind;

use crate::outcome::UndeterminedReason;
use crate::proxy_analysis::ProxyAnalysis;
use crate::rules::{self, RuleInput};

/// The kinds that only the copied traffic can show.
const KINDS_IN_TRAFFIC: [FindingKind; 5] = [
    FindingKind::DoubleWrite,
    FindingKind::RetryStorm,
    FindingKind::IgnoredRetryAfter,
    FindingKind::TimeoutInversion,
    FindingKind::LostWrite,
];

/// Totals for a whole run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RetrySummary {
    /// Operations that were tried again after a fault.
    pub retried: u64,
    /// Attempts beyond what the load accounts for, where individual retries could not be
    /// identified.
    pub extra_attempts: u64,
    /// Attempts that their client abandoned while a fault slowed them.
    pub timed_out: u64,
    /// Writes that reached the upstream, and whose response a fault kept from the client.
    pub lost_writes: u64,
    /// Messages whose acknowledgement a fault kept from their broker.
    pub lost_acks: u64,
    /// The names of the proxies that carried deliveries or acknowledgements.
    pub brokers: Vec<String>,
    /// Lost writes that were retried with the same idempotency key, and whose responses do not show
    /// whether it was honoured.
    pub same_key_writes: u64,
    /// For each kind that the run could not tell, the reason and what would settle the question.
    undetermined: BTreeMap<FindingKind, String>,
}

impl RetrySummary {
    /// The summary of a run whose traffic was never analysed.
    pub fn unanalysed(reason: &str) -> Self {
        let undetermined = KINDS_IN_TRAFFIC.map(|kind| (kind, reason.into())).into();
        Self { undetermined, ..Self::default() }
    }

    /// Why it is unknown whether the run has this kind of bug, and what would settle the question.
    pub fn undetermined(&self, kind: FindingKind) -> Option<&str> {
        self.undetermined.get(&kind).map(String::as_str)
    }

    pub(crate) fn add_retries(&mut self, input: &RuleInput<'_>, proxy: &ProxyAnalysis) {
        let (retried, writes) = (&input.evidence.retried, &input.evidence.writes);
        if retried.sureness().is_some() {
            self.retried += retried.seen.count;
        }
        if let Some(surplus) = rules::surplus_attempts(input) {
            self.extra_attempts += surplus.extra as u64;
        }
        self.same_key_writes +=
            writes.undetermined.get(&UndeterminedReason::UntestedKey).unwrap_or(&0);
        for (kind, reason) in rules::undetermined(input) {
            self.add_undetermined(kind, reason);
        }
        if !proxy.missed_faulted_attempt {
            return;
        }
        let reason = format!(
            "some requests at `{}` were not copied, for lack of memory. Run it at a lower rate",
            proxy.name
        );
        for kind in KINDS_IN_TRAFFIC {
            let needs_writes = matches!(kind, FindingKind::DoubleWrite | FindingKind::LostWrite);
            if !needs_writes || writes.distinct() > 0 {
                self.add_undetermined(kind, reason.clone());
            }
        }
    }

    /// Keeps the reason that sorts first, so that the order of the endpoints does not matter.
    pub(crate) fn add_undetermined(&mut self, kind: FindingKind, reason: String) {
        if self.undetermined(kind).is_none_or(|kept| reason.as_str() < kept) {
            self.undetermined.insert(kind, reason);
        }
    }
}
