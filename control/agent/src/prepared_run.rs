//! The steps of starting a run that can fail, which all come before its clock starts.

use std::sync::Arc;

use brownout_model::Job;
use brownout_policy::measure::{Objective, SuccessCriteria};
use brownout_policy::scenario::Scenario;
use brownout_proxy::{CaptureSettings, RunSettings};

use crate::checks::{StartedChecks, start_checks};
use crate::load::RunningLoad;
use crate::probes::{StartedProbes, start_probes};
use crate::run_resources::RunResources;
use crate::served_policy::ServedPolicy;

/// The threads of a run's load, checks and probes, started and waiting for work.
pub(crate) struct PreparedRun {
    pub seed: u64,
    pub load: Option<RunningLoad>,
    pub checks: Option<StartedChecks>,
    pub probes: Option<StartedProbes>,
    /// How the shards measure for it, once they do.
    pub settings: Option<RunSettings>,
}

impl PreparedRun {
    pub fn new(job: &Job, served: &ServedPolicy) -> Result<Self, String> {
        let scenario = &job.scenario;
        // A seed of 32 bits is exact in any reader of JSON.
        let seed = job.seed.or(scenario.seed).unwrap_or_else(|| fastrand::u32(..).into());
        let mut prepared = Self { seed, load: None, checks: None, probes: None, settings: None };
        if let Some(load) = &scenario.load {
            let criteria = success_criteria(scenario);
            prepared.load = Some(RunningLoad::start(load, scenario, &criteria, seed, served)?);
        }
        prepared.checks = start_checks(scenario, served)?;
        if !prepared.has_failed_check() {
            prepared.probes = start_probes(scenario, served)?;
        }
        Ok(prepared)
    }

    /// Whether a check that comes before the run has failed, so that nothing will be injected.
    pub fn has_failed_check(&self) -> bool {
        let Some(checks) = &self.checks else { return false };
        checks.initial_results.iter().any(|(_, result)| result.failure.is_some())
    }

    /// Tells the shards to measure for this run from now on, unless it only checks.
    pub fn start_measuring(
        &mut self,
        job: &Job,
        resources: &mut RunResources,
    ) -> Result<(), String> {
        let (scenario, served) = (&job.scenario, &resources.proxies.served);
        if !scenario.is_exclusive() {
            return Ok(());
        }
        let capture = if scenario.findings_settings.is_differential {
            Some(CaptureSettings::everything())
        } else {
            scenario.seeks_findings().then(|| capture_settings(job, served))
        };
        let settings = RunSettings {
            id: resources.measured_runs.new_id(),
            criteria: success_criteria(scenario),
            capture: capture.map(Arc::new),
            claims: served.claims(job),
        };
        self.settings = Some(settings.clone());
        resources.measure(settings, Some(self.seed)).map_err(|error| error.to_string())
    }
}

fn capture_settings(job: &Job, served: &ServedPolicy) -> CaptureSettings {
    let measured = job.scenario.measured_proxies(&served.policy);
    let mut captured = Vec::new();
    for (index, proxy) in served.proxies.iter().enumerate() {
        // An open run may gain a fault on any proxy.
        if job.is_open || measured.contains(&index) {
            captured.push(proxy);
        }
    }
    // A consumer's writes pass through other proxies, and come before the fault that repeats them.
    // Under capture, any destination may turn out to be a broker.
    if served.policy.captures || captured.iter().any(|proxy| proxy.policy.protocol.is_broker()) {
        return CaptureSettings::everything();
    }
    CaptureSettings::new(captured.iter().map(|proxy| proxy.id).collect())
}

fn success_criteria(scenario: &Scenario) -> SuccessCriteria {
    scenario.objective.as_ref().map(Objective::success_criteria).unwrap_or_default()
}
