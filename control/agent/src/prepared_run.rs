//! The steps of starting a run that can fail, which all come before its clock starts.

use brownout_model::Job;
use brownout_policy::measure::{Objective, SuccessCriteria};
use brownout_policy::scenario::Scenario;
use brownout_proxy::CaptureSettings;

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
}

impl PreparedRun {
    pub fn new(job: &Job, served: &ServedPolicy) -> Result<Self, String> {
        let scenario = &job.scenario;
        // A seed of 32 bits is exact in any reader of JSON.
        let seed = job.seed.or(scenario.seed).unwrap_or_else(|| fastrand::u32(..).into());
        let mut prepared = Self { seed, load: None, checks: None, probes: None };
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

    /// Tells the shards to measure for this run from now on.
    pub fn start_measuring(&self, job: &Job, resources: &mut RunResources) -> Result<(), String> {
        let scenario = &job.scenario;
        if !scenario.is_exclusive() {
            return Ok(());
        }
        let capture = if scenario.findings_settings.is_differential {
            Some(CaptureSettings::everything())
        } else {
            scenario.seeks_findings().then(|| capture_settings(job, &resources.proxies.served))
        };
        // Beginning a run clears the shards' tallies, so they are added to the metrics first.
        resources.collect_tallies(false).map_err(|error| error.to_string())?;
        let plane = &mut resources.proxies.plane;
        plane
            .begin_run(&success_criteria(scenario), self.seed, capture)
            .map_err(|error| error.to_string())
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
