//! What every rule is given about one endpoint.

use std::time::Duration;

use brownout_model::{Finding, Sureness};
use brownout_policy::Moment;
use brownout_policy::findings::{ClientWaits, Endpoint, FindingKind};

use super::wording::describe_control;
use crate::evidence::EndpointEvidence;
use crate::occurrences::Occurrences;

/// Calls are not counted against a load with fewer requests than this.
pub(super) const MIN_LOAD_REQUESTS: u64 = 10;

pub(crate) struct RuleInput<'a> {
    pub proxy: &'a str,
    pub endpoint: &'a Endpoint,
    pub evidence: &'a EndpointEvidence,
    pub run_start: Moment,
    pub max_attempts: usize,
    pub trusts_keys: bool,
    /// This is `None` unless our own load drives a service in front of the proxy.
    pub load: Option<ServiceLoad>,

    pub downstream_timeouts: Option<DownstreamTimeouts<'a>>,
}

/// The totals of our own load on the service that calls the proxy.
#[derive(Clone, Copy)]
pub(crate) struct ServiceLoad {
    pub requests: u64,
    pub failures: u64,
    pub requests_in_baseline: u64,
    /// The requests that were open at any time while a fault was live on the proxy.
    pub requests_under_fault: u64,
    /// How long faults were live on the proxy.
    pub time_under_fault: Duration,
    /// Whether every call to the proxy was counted.
    pub is_count_exact: bool,
}

/// How long clients waited at a place in front of the proxy, where they timed out under the fault.
#[derive(Clone, Copy)]
pub(crate) struct DownstreamTimeouts<'a> {
    /// The name of the proxy in front, or `None` for our own load.
    pub proxy: Option<&'a str>,
    pub waits: ClientWaits,
}

impl RuleInput<'_> {
    /// How many calls each request of the load made in the baseline, and whether that number fits well.
    /// `None` if the baseline had too few requests.
    pub(super) fn calls_per_request(&self) -> Option<(u64, bool)> {
        let requests = self.load?.requests_in_baseline;
        let calls = self.evidence.rate.in_baseline;
        let per_request = (calls + requests / 2).checked_div(requests)?;
        // Some requests are in flight when the baseline ends, so the count need not be exact.
        let tolerance = (per_request * 2).max(requests / 20);
        (requests >= MIN_LOAD_REQUESTS)
            .then_some((per_request, calls.abs_diff(per_request * requests) <= tolerance))
    }

    /// The number of calls that each request of the load makes, if the baseline shows a fixed one.
    pub(super) fn fixed_calls_per_request(&self) -> Option<u64> {
        self.calls_per_request().filter(|(count, fits)| *fits && *count > 0).map(|(count, _)| count)
    }

    /// How many retries there were, by the count of attempts against the load's requests.
    pub(super) fn counted_retries(&self) -> Option<u64> {
        let load = self.load.filter(|load| load.is_count_exact)?;
        self.evidence.attempts.checked_sub(self.fixed_calls_per_request()? * load.requests)
    }

    /// How many of the counted retries were not recognised, because each looks like a new operation.
    /// `None` if the failures cannot explain so many, and some other traffic must.
    pub(super) fn unlinked_retries(&self) -> Option<u64> {
        let unlinked = self.counted_retries()?.saturating_sub(self.evidence.linked_retries());
        (unlinked <= self.evidence.ended_harmed).then_some(unlinked)
    }

    /// Names the endpoint and its proxy, as a finding does.
    pub(super) fn place(&self) -> String {
        self.new_finding(FindingKind::DoubleWrite, Sureness::Likely, Occurrences::default()).place()
    }

    /// Starts a finding on this endpoint. The rule adds the summary.
    pub(super) fn new_finding(
        &self,
        kind: FindingKind,
        sureness: Sureness,
        seen: Occurrences,
    ) -> Finding {
        let at = |moment: Moment| moment.since(self.run_start).as_millis() as u64;
        Finding {
            count: seen.count,
            first_ms: at(seen.first),
            last_ms: at(seen.last),
            basis: describe_control(self.evidence.succeeded, self.evidence.repeated_successes),
            ..Finding::new(kind, self.proxy, Some(self.endpoint), sureness)
        }
    }
}
