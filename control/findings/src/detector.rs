//! The detector of one run. Ticks of attempts go in, and findings come out at the end.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use brownout_model::Finding;
use brownout_policy::Moment;
use brownout_policy::findings::FindingKind;

use crate::client_timeouts::ClientTimeouts;
use crate::fingerprint::HashKey;
use crate::input::{DetectorConfig, LoadTarget, LoadTick, TrafficTick};
use crate::journey::JourneyLog;
use crate::proxy_analysis::ProxyAnalysis;
use crate::read::ReadContext;
use crate::redelivery::RedeliveryLog;
use crate::retry_summary::RetrySummary;
use crate::rules::{self, DownstreamTimeouts, RedeliveryInput, RuleInput, ServiceLoad};

/// The stack that a detector's thread needs. The parsers limit their depth, and this fits the deepest.
pub const STACK_BYTES: usize = 8 << 20;
/// The memory for the recent calls of all proxies together.
const MAX_MEMORY_BYTES: usize = 24 << 20;
const MAX_FINDINGS: usize = 100;

pub struct Detector {
    context: ReadContext,
    last_tick: Moment,
    have_faults_begun: bool,
    proxies: Vec<ProxyAnalysis>,
    load_target: LoadTarget,
    load_totals: LoadTick,
    load_requests_in_baseline: u64,
    load_timeouts: ClientTimeouts,
    journey: JourneyLog,
    /// `None` until some proxy has carried a broker's traffic.
    redeliveries: Option<RedeliveryLog>,
}

impl Detector {
    pub fn new(config: DetectorConfig) -> Self {
        let since_1970 =
            config.wall_clock.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self {
            context: ReadContext {
                findings_settings: config.findings_settings,
                key: HashKey::new(&config.hash_key),
                run_start: config.run_start,
                run_start_unix_seconds: since_1970.as_secs_f64(),
            },
            last_tick: config.run_start,
            have_faults_begun: false,
            proxies: config.proxies.into_iter().map(ProxyAnalysis::new).collect(),
            load_target: config.load,
            load_totals: LoadTick::default(),
            load_requests_in_baseline: 0,
            load_timeouts: ClientTimeouts::default(),
            journey: JourneyLog::default(),
            redeliveries: None,
        }
    }

    /// `after_attempt` is called after each attempt is read, so that the caller can yield.
    pub fn tick(&mut self, tick: &TrafficTick, after_attempt: &mut dyn FnMut()) {
        let length = tick.ended.since(self.last_tick);
        self.last_tick = tick.ended;
        self.have_faults_begun |= tick.proxies.iter().any(|proxy| proxy.was_faulted);
        let is_baseline = !self.have_faults_begun;
        let baseline_so_far = is_baseline.then(|| tick.ended.since(self.context.run_start));
        self.load_timeouts.add(tick.load.client_waits, is_baseline);
        self.journey.add(&tick.steps, is_baseline);
        self.load_totals.requests += tick.load.requests;
        self.load_totals.failures += tick.load.failures;
        if is_baseline {
            self.load_requests_in_baseline = self.load_totals.requests;
        }
        let unknown = tick.proxies.len().saturating_sub(self.proxies.len());
        let new_names = &tick.added_proxies[tick.added_proxies.len().saturating_sub(unknown)..];
        self.proxies.extend(new_names.iter().cloned().map(ProxyAnalysis::new));
        let mut attempts = tick
            .proxies
            .iter()
            .flat_map(|proxy| &proxy.attempts.batches)
            .flat_map(|batch| batch.iter());
        if self.redeliveries.is_none() && attempts.any(|attempt| attempt.protocol.is_broker()) {
            self.redeliveries = Some(RedeliveryLog::default());
        }
        for (index, (proxy, traffic)) in self.proxies.iter_mut().zip(&tick.proxies).enumerate() {
            proxy.client_timeouts.add(traffic.attempts.client_waits, is_baseline);
            proxy.load_under_fault.add(tick, length, traffic.was_faulted);
            let weight = proxy.read(
                traffic,
                self.redeliveries.as_mut().map(|log| (index, log)),
                &self.context,
                tick.ended,
                after_attempt,
            );
            for entry in proxy.endpoints.entries_mut() {
                entry.evidence.rate.end_tick(
                    baseline_so_far,
                    traffic.was_faulted,
                    weight,
                    tick.ended,
                );
            }
        }
        if let Some(log) = &mut self.redeliveries {
            log.keep_within_bound(&self.context);
        }
        while self.memory_bytes() > MAX_MEMORY_BYTES {
            let fullest = self.proxies.iter_mut().max_by_key(|proxy| proxy.endpoints.memory_bytes);
            if let Some(proxy) = fullest {
                proxy.endpoints.free_memory(proxy.window_context(&self.context, tick.ended));
            }
        }
    }

    /// The memory that the recent calls take.
    pub fn memory_bytes(&self) -> usize {
        self.proxies.iter().map(|proxy| proxy.endpoints.memory_bytes).sum()
    }

    pub fn conclude(mut self) -> (Vec<Finding>, RetrySummary) {
        for proxy in &mut self.proxies {
            proxy.endpoints.retire_all(proxy.window_context(&self.context, self.last_tick));
        }
        let (mut findings, mut summary) = (Vec::new(), RetrySummary::default());
        for (index, proxy) in self.proxies.iter().enumerate() {
            // Our own load never retries.
            let has_only_our_load = self.load_target == LoadTarget::Proxy(index)
                && proxy.attempts <= self.load_totals.requests;
            for input in self.rule_inputs(index) {
                findings.extend(
                    rules::findings_without_retries(&input).map(|finding| self.with_step(finding)),
                );
                summary.timed_out += input.evidence.timed_out;
                summary.lost_writes += input.evidence.writes.lost;
                if !has_only_our_load {
                    findings.extend(
                        rules::findings_from_retries(&input).map(|finding| self.with_step(finding)),
                    );
                    summary.add_retries(&input, proxy);
                }
            }
        }
        self.add_redeliveries(&mut findings, &mut summary);
        let fail_on = &self.context.findings_settings.fail_on;
        findings.sort_by_cached_key(|finding| {
            let importance = (finding.sureness, fail_on.contains(&finding.kind));
            (Reverse(importance), finding.kind, Reverse(finding.count), finding.place())
        });
        findings.truncate(MAX_FINDINGS);
        (findings, summary)
    }

    fn add_redeliveries(&mut self, findings: &mut Vec<Finding>, summary: &mut RetrySummary) {
        let Some(log) = &mut self.redeliveries else { return };
        log.judge(&self.context);
        let input = RedeliveryInput {
            evidence: &log.evidence,
            proxies: self.proxies.iter().map(|proxy| proxy.name.as_str()).collect(),
            run_start: self.context.run_start,
            trusts_keys: self.context.findings_settings.trusts_idempotency_keys,
        };
        for finding in input.findings() {
            // A write that lost its answer, and so had its message sent back, is one bug.
            findings.retain(|other| other.signature != finding.signature);
            findings.push(finding);
        }
        summary.brokers =
            log.evidence.brokers.iter().map(|index| input.proxies[*index].into()).collect();
        summary.lost_acks = log.evidence.lost_acks;
        if let Some(reason) = input.undetermined() {
            summary.add_undetermined(FindingKind::DoubleWrite, reason);
        }
    }

    /// Returns one input for each endpoint of the proxy at `index`.
    fn rule_inputs(&self, index: usize) -> impl Iterator<Item = RuleInput<'_>> {
        let proxy = &self.proxies[index];
        let downstream_timeouts = self.shortest_timeouts_in_front_of(index);
        let load = (self.load_target == LoadTarget::Service).then_some(ServiceLoad {
            requests: self.load_totals.requests,
            failures: self.load_totals.failures,
            requests_in_baseline: self.load_requests_in_baseline,
            requests_under_fault: proxy.load_under_fault.requests(),
            time_under_fault: proxy.load_under_fault.time,
            is_count_exact: proxy.unread_attempts == 0,
        });
        proxy
            .endpoints
            .entries()
            .map(move |entry| RuleInput {
                proxy: &proxy.name,
                endpoint: &entry.endpoint,
                evidence: &entry.evidence,
                run_start: self.context.run_start,
                max_attempts: self.context.findings_settings.max_attempts,
                trusts_keys: self.context.findings_settings.trusts_idempotency_keys,
                load,
                downstream_timeouts,
            })
            .map(|input| self.narrow_to_step(input, proxy))
    }

    /// With a journey, an endpoint's calls are counted against the step that causes them, and not against all requests.
    fn narrow_to_step<'a>(
        &'a self,
        mut input: RuleInput<'a>,
        proxy: &ProxyAnalysis,
    ) -> RuleInput<'a> {
        let harmed = input.evidence.harmed;
        let suspects = self
            .journey
            .suspects(&[harmed.first, harmed.last][..if harmed.count > 0 { 2 } else { 0 }]);
        if let (Some(load), Some(first)) = (&mut input.load, suspects.first()) {
            (load.requests, load.requests_in_baseline) =
                (first.requests, first.requests_in_baseline);
            load.requests_under_fault = proxy.load_under_fault.requests_of_step(first.position);
            load.is_count_exact &= suspects.iter().all(|step| step.requests == first.requests);
        }
        input
    }

    /// The fault may have hit other steps too, so the step is told by the finding's own first and last calls.
    fn with_step(&self, mut finding: Finding) -> Finding {
        let moments = [finding.first_ms, finding.last_ms]
            .map(|millis| self.context.run_start + Duration::from_millis(millis));
        // The times of an inversion are those after its request had ended.
        if let [step] = self.journey.suspects(&moments)[..]
            && finding.kind != FindingKind::TimeoutInversion
        {
            finding.summary += &format!(", during the step `{}`", step.name);
        }
        finding
    }

    /// Among the other proxies and the load, finds where clients timed out soonest under the fault.
    fn shortest_timeouts_in_front_of(&self, index: usize) -> Option<DownstreamTimeouts<'_>> {
        let mut candidates = Vec::new();
        for (other_index, other) in self.proxies.iter().enumerate() {
            if other_index != index && other.client_timeouts.rose_under_fault() {
                candidates.push(DownstreamTimeouts {
                    proxy: Some(&other.name),
                    waits: other.client_timeouts.waits,
                });
            }
        }
        if self.load_target == LoadTarget::Service && self.load_timeouts.rose_under_fault() {
            candidates.push(DownstreamTimeouts { proxy: None, waits: self.load_timeouts.waits });
        }
        candidates.into_iter().min_by_key(|front| front.waits.longest_wait)
    }
}
