//! A whole scenario: what can be asked of it, and its conversion from and to a file's keys.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::attachments::{FileReader, RecordingParser};
use super::capacity::{Capacity, RawCapacity};
use super::check::{Check, RawCheck, When};
use super::condition::{Condition, RawAbortCondition, RawInvariant, Subject};
use super::consistency::{
    check_capacity_search, check_recovery_target, check_step, check_wait_before_run,
};
use super::data::DataFile;
use super::destination::Destination;
use super::load::Load;
use super::load_keys::RawLoad;
use super::probe::Probe;
use super::raw::{Hypothesis, RawScenario};
use super::replay::Replay;
use crate::address::{Endpoint, HttpUrl};
use crate::budget::started_minutes;
use crate::fault::{Fault, RawFault};
use crate::file::{
    Integer, KeyError, Name, OptionalWrapper, ParsedFile, Problem, Seconds, UnderKey, Value,
    key_names, parse_name,
};
use crate::findings::{FindingKind, FindingsSettings, RawFindings};
use crate::measure::{Measure, Objective, RawObjective, SuccessRules, TICK};
use crate::policy_file::Policy;
use crate::{Share, sha256_hex};

const UNNAMED: &str = "unnamed";

/// Serialises as JSON with a scenario file's keys, and deserialises with a file's checks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scenario {
    pub name: String,
    /// What the run is meant to show, on one line.
    pub hypothesis: Option<String>,
    baseline: Option<Duration>,
    pub recovery: Duration,
    pub seed: Option<u64>,
    pub load: Option<Load>,
    pub capacity: Option<Capacity>,
    pub checks: Vec<Check>,
    pub faults: Vec<Fault>,
    pub objective: Option<Objective>,
    pub recovery_target: Option<Duration>,
    pub invariants: Vec<Condition>,
    pub abort_if: Vec<Condition>,
    pub findings_settings: FindingsSettings,
}

impl Scenario {
    /// `default_name` is used if the file has no `name`.
    pub fn from_toml(bytes: &[u8], default_name: &str) -> Result<Self, Problem> {
        let file = ParsedFile::from_toml(bytes)?;
        if file.resemblance(Policy::top_level_keys()) > file.resemblance(Self::top_level_keys()) {
            let message = "this looks like a policy, and a scenario is needed here";
            return Err(file.locate(KeyError::new(message)));
        }
        Self::from_file(&file, default_name)
    }

    pub fn from_json(json: &serde_json::Value) -> Result<Self, Problem> {
        Self::from_file(&ParsedFile::from_json(json), UNNAMED)
    }

    pub fn from_file(file: &ParsedFile, default_name: &str) -> Result<Self, Problem> {
        // TOML puts a key that is written below a section's header into that section.
        if file.has_key("findings", "fail_on") {
            let message = "this key goes at the top of the file, before any [section]";
            return Err(file.locate(KeyError::at("fail_on", message).under("findings")));
        }
        let default_name = parse_name(&Value::Text(default_name.into())).unwrap_or(UNNAMED.into());
        file.read(|raw| Self::from_raw(raw, default_name))
    }

    pub fn top_level_keys() -> &'static [&'static str] {
        key_names::<RawScenario>()
    }

    /// How long the run goes on before its first fault. By default that is one window of the
    /// objective, unless a command or a replay drives the traffic.
    pub fn baseline(&self, with_command: bool) -> Duration {
        match (self.baseline, &self.objective) {
            (Some(baseline), _) => baseline,
            (None, Some(objective)) if !with_command && self.replay().is_none() => objective.window,
            (None, _) => Duration::ZERO,
        }
    }

    /// The time from the end of the baseline to the end of the last `ttl`.
    pub fn timeline(&self) -> Duration {
        self.faults.iter().map(Fault::until).max().unwrap_or_default()
    }

    /// Whether the run has an end of its own. Otherwise only a command's exit can end it.
    pub fn ends_by_itself(&self) -> bool {
        !self.faults.is_empty()
            || self.capacity.is_some()
            || !self.is_exclusive()
            || self.load.as_ref().is_some_and(|load| load.duration.is_some())
    }

    /// Whether it sends load, injects or measures, and so needs some of an agent's traffic to itself.
    /// Any other scenario only checks and probes.
    pub fn is_exclusive(&self) -> bool {
        self.load.is_some()
            || !self.faults.is_empty()
            || self.objective.is_some()
            || self.findings_settings.is_differential
            || self.conditions().any(|condition| condition.probe().is_none())
    }

    /// Whether the agent would have to read files from its own disk to run it.
    pub fn names_files(&self) -> bool {
        let mut tls_settings =
            self.destinations().filter_map(|destination| destination.tls.as_ref());
        self.replay().is_some()
            || self.data().is_some()
            || tls_settings.any(|tls| tls.names_files())
    }

    /// Reads the bodies and the recording that it names, and makes its other paths start at `folder`.
    pub fn attach(
        &mut self,
        folder: &Path,
        read: FileReader<'_>,
        parse_recording: RecordingParser,
    ) -> Result<(), String> {
        for check in &mut self.checks {
            check.attach(folder, read)?;
        }
        match &mut self.load {
            Some(load) => load.attach(folder, read, parse_recording),
            None => Ok(()),
        }
    }

    pub fn replay(&self) -> Option<&Replay> {
        self.load.as_ref()?.replay.as_ref()
    }

    /// Whether a run goes on after its faults, until the objective holds again.
    pub fn awaits_recovery(&self, with_command: bool) -> bool {
        self.objective.is_some()
            && !self.faults.is_empty()
            && !with_command
            && self.capacity.is_none()
    }

    /// How long the load goes on after the baseline. It is `None` if that depends on a command or on the
    /// recovery. A search sends its trials afterwards, by itself.
    pub fn fixed_load_length(&self, with_command: bool) -> Option<Duration> {
        let timeline = if self.capacity.is_some() { Duration::ZERO } else { self.timeline() };
        let duration = self.load.as_ref().and_then(|load| load.duration);
        match duration {
            _ if with_command => duration,
            _ if self.awaits_recovery(with_command) => {
                duration.filter(|duration| *duration < timeline)
            }
            _ => duration.or(Some(timeline)),
        }
    }

    pub fn data(&self) -> Option<&DataFile> {
        self.load.as_ref()?.data.as_ref()
    }

    /// The positions of the load's steps that the objective judges one by one. Without any, it judges the whole.
    pub fn judged_steps(&self) -> Vec<usize> {
        match (&self.load, &self.objective) {
            (Some(load), Some(objective)) if !objective.steps.is_empty() => objective
                .steps
                .iter()
                .filter_map(|name| load.step_index(name))
                .sorted()
                .dedup()
                .collect(),
            // Otherwise a step that always fails could hide among those that do not.
            (Some(load), Some(objective)) if objective.measure == Measure::Load => {
                (0..load.steps.len()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The steps that the objective and the conditions name.
    pub fn named_steps(&self) -> impl Iterator<Item = &String> {
        let of_conditions = self.conditions().filter_map(|condition| match &condition.subject {
            Subject::Figure(test) => test.step.as_ref(),
            Subject::Probe(_) => None,
        });
        self.objective.iter().flat_map(|objective| &objective.steps).chain(of_conditions)
    }

    /// Where its load and its checks go.
    pub fn destinations(&self) -> impl Iterator<Item = &Destination> {
        let of_load = self.load.iter().map(|load| &load.destination);
        of_load.chain(self.checks.iter().map(|check| &check.destination))
    }

    /// Where it acts: the proxies that it names, and its URLs without their queries.
    pub fn targets(&self) -> Vec<String> {
        let mut targets = BTreeSet::new();
        targets.extend(self.faults.iter().map(|fault| fault.proxy.clone()));
        targets.extend(self.destinations().map(Destination::to_string));
        targets.extend(self.probe_urls().map(HttpUrl::without_query));
        targets.into_iter().collect()
    }

    /// Every host and port that its URLs name.
    pub fn endpoints(&self) -> Vec<&Endpoint> {
        let mut endpoints = Vec::from_iter(self.destinations().filter_map(Destination::endpoint));
        endpoints.extend(self.probe_urls().map(|url| &url.endpoint));
        endpoints
    }

    /// The most minutes that it can take. A command, or a fault that is added, can make it take more.
    pub fn longest_minutes(&self, with_command: bool) -> u64 {
        let checks: Duration = self.checks.iter().map(|check| check.timeout + TICK).sum();
        let last_response = self.load.as_ref().map_or(Duration::ZERO, |load| load.timeout);
        let probes = self.invariants.iter().filter_map(Condition::probe);
        let last_probe = probes.map(|probe| probe.settle + probe.timeout).max().unwrap_or_default();
        let wind_down = checks + last_response + last_probe + 3 * TICK;
        started_minutes(
            self.baseline(with_command) + self.longest_activity(with_command) + wind_down,
        )
    }

    /// Returns what each of several agents runs, so that their load adds up to this scenario's.
    pub fn shared_among(&self, agents: usize) -> Result<Self, Problem> {
        let mut raw = self.to_raw();
        if let Some(load) = &mut raw.load {
            load.divide_among(agents.max(1)).map_err(|why| Problem::in_file(None, why))?;
        }
        // Reading it again refuses a rate that has become too low.
        Self::from_json(&raw.to_json())
    }

    /// The tokens that all of its faults cost.
    pub fn cost(&self) -> u64 {
        self.faults.iter().map(Fault::cost).sum()
    }

    /// The positions in `policy` of the proxies that this run measures: those it faults, or all
    /// of them if it has no faults.
    pub fn measured_proxies(&self, policy: &Policy) -> Vec<usize> {
        let measures_all = self.faults.is_empty() && self.is_exclusive();
        let indices = 0..policy.proxies.len();
        indices
            .filter(|index| measures_all || self.faults_proxy(&policy.proxies[*index].name))
            .collect()
    }

    /// The invariants, then the abort conditions.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.invariants.iter().chain(&self.abort_if)
    }

    /// Which responses count as successes.
    pub fn successes(&self) -> SuccessRules {
        self.objective.as_ref().map(|objective| objective.successes.clone()).unwrap_or_default()
    }

    /// Where the chart is drawn, and where a figure is measured unless it says otherwise.
    pub fn main_measure(&self) -> Measure {
        let implied = if self.load.is_some() { Measure::Load } else { Measure::Proxy };
        self.objective.as_ref().map_or(implied, |objective| objective.measure)
    }

    /// Whether the agent's own detector looks for findings, which takes a fault to provoke them.
    pub fn seeks_findings(&self) -> bool {
        let settings = &self.findings_settings;
        settings.is_enabled
            && !settings.is_differential
            && !self.faults.is_empty()
            && self.capacity.is_none()
    }

    /// Whether something other than the objective judges the harm that the faults do. The run can
    /// then pass although its faults were too few to test the objective.
    pub fn judges_harm_otherwise(&self, with_command: bool) -> bool {
        let has_load_on_service = self.load.as_ref().is_some_and(|load| {
            !load.destination.proxy().is_some_and(|proxy| self.faults_proxy(proxy))
        });
        // Harm to the service's own clients needs a bound of its own. At a faulted proxy, the harm
        // is just what was injected.
        if has_load_on_service && self.main_measure() == Measure::Load {
            return self.invariants.iter().any(Condition::bounds_harm_to_load);
        }
        let tests_lost_responses = self.seeks_findings()
            && self.findings_settings.fail_on.contains(&FindingKind::DoubleWrite)
            && self.faults.iter().all(|fault| fault.effect.kind().loses_responses());
        let checks_during_faults =
            self.checks.iter().any(|check| matches!(check.when, When::At(_)));
        with_command || tests_lost_responses || checks_during_faults || !self.invariants.is_empty()
    }

    /// The scenario as canonical JSON, without its name and hypothesis. Layout, spelling and
    /// written-out defaults make no difference to it.
    pub fn canonical_json(&self) -> String {
        RawScenario { name: None, hypothesis: None, ..self.to_raw() }.to_json().to_string()
    }

    pub fn version(&self) -> String {
        sha256_hex(self.canonical_json())[..16].into()
    }

    /// The version that it would have without its hosts and ports, which two builds of a service share.
    pub fn version_without_addresses(&self) -> String {
        let mut json = RawScenario { name: None, hypothesis: None, ..self.to_raw() }.to_json();
        remove_addresses(&mut json);
        sha256_hex(json.to_string())[..16].into()
    }

    fn faults_proxy(&self, name: &str) -> bool {
        self.faults.iter().any(|fault| fault.proxy.eq_ignore_ascii_case(name))
    }

    fn probe_urls(&self) -> impl Iterator<Item = &HttpUrl> {
        self.conditions().filter_map(Condition::probe).flat_map(Probe::urls)
    }

    /// The time from the end of the baseline until the faults, the load and the timed checks are over.
    fn longest_activity(&self, with_command: bool) -> Duration {
        let mut longest = self.timeline();
        if self.awaits_recovery(with_command) {
            longest += self.recovery;
        }
        if let Some(load) = &self.load {
            longest = longest.max(load.duration.unwrap_or_default());
        }
        if let Some(capacity) = &self.capacity {
            longest = longest.max(capacity.max_duration);
        }
        for check in &self.checks {
            if let When::At(at) = check.when {
                longest = longest.max(at);
            }
        }
        longest
    }

    fn from_raw(raw: RawScenario, default_name: String) -> Result<Self, KeyError> {
        let is_capacity_search = raw.capacity.is_some();
        let objective = raw.objective.map(|raw| validate_objective(raw, is_capacity_search));
        let faults = raw.fault.validate_each(RawFault::validate).under("fault")?;
        let scenario = Self {
            name: raw.name.inner_or(default_name),
            hypothesis: raw.hypothesis.inner(),
            baseline: raw.baseline.inner(),
            recovery: raw.recovery.inner_or(Duration::from_secs(60)),
            seed: raw.seed.inner(),
            load: raw.load.map(RawLoad::validate).transpose().under("load")?,
            capacity: raw
                .capacity
                .map(|raw| raw.validate(&faults))
                .transpose()
                .under("capacity")?,
            checks: raw.check.validate_each(RawCheck::validate).under("check")?,
            faults,
            objective: objective.transpose().under("objective")?,
            recovery_target: raw.recovery_target.inner(),
            invariants: raw.invariant.validate_each(RawInvariant::validate).under("invariant")?,
            abort_if: raw.abort_if.validate_each(RawAbortCondition::validate).under("abort_if")?,
            findings_settings: raw.findings.validate(raw.fail_on)?,
        };
        scenario.check_consistency()?;
        Ok(scenario)
    }

    fn check_consistency(&self) -> Result<(), KeyError> {
        let (load, objective) = (self.load.as_ref(), self.objective.as_ref());
        if let Some(capacity) = &self.capacity {
            check_capacity_search(capacity, load, objective, &self.faults).under("capacity")?;
        }
        self.named_steps().try_for_each(|name| check_step(name, load)).map_err(KeyError::new)?;
        if self.capacity.is_some() && self.recovery_target.is_some() {
            return Err(KeyError::at("recovery_target", "a search does not wait for recovery"));
        }
        if self.is_exclusive() {
            check_wait_before_run(&self.checks).under("check")?;
        }
        if load.is_none() && self.main_measure() == Measure::Load {
            return Err(KeyError::at("objective", "measure = \"load\" needs a [load] section"));
        }
        let is_empty = objective.is_none()
            && load.is_none()
            && self.faults.is_empty()
            && self.invariants.is_empty()
            && self.checks.is_empty()
            && !self.findings_settings.is_differential;
        if is_empty {
            return Err(KeyError::new(
                "nothing to do: a scenario needs a [[check]], [[fault]], [load], [objective] or \
                 [[invariant]]",
            ));
        }
        if let Some(target) = self.recovery_target {
            check_recovery_target(target, self.recovery, objective, &self.faults)
                .under("recovery_target")?;
        }
        Ok(())
    }

    fn to_raw(&self) -> RawScenario {
        RawScenario {
            name: Some(Name(self.name.clone())),
            baseline: self.baseline.map(Seconds),
            recovery: Some(Seconds(self.recovery)),
            seed: self.seed.map(Integer),
            load: self.load.as_ref().map(RawLoad::from),
            fault: self.faults.iter().map(RawFault::from).collect(),
            objective: self.objective.as_ref().map(RawObjective::from),
            hypothesis: self.hypothesis.clone().map(Hypothesis),
            recovery_target: self.recovery_target.map(Seconds),
            invariant: self.invariants.iter().map(RawInvariant::from).collect(),
            abort_if: self.abort_if.iter().map(RawAbortCondition::from).collect(),
            fail_on: self.findings_settings.raw_fail_on(),
            findings: RawFindings::from(&self.findings_settings),
            check: self.checks.iter().map(RawCheck::from).collect(),
            capacity: self.capacity.as_ref().map(RawCapacity::from),
        }
    }
}

fn remove_addresses(json: &mut serde_json::Value) {
    json.as_array_mut().into_iter().flatten().for_each(remove_addresses);
    for (key, value) in json.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value.as_str().and_then(|url| url.split_once("://"))) {
            ("url", Some((_, rest))) => *value = rest.split_once('/').unwrap_or_default().1.into(),
            _ => remove_addresses(value),
        }
    }
}

/// A capacity search has its own defaults for the objective.
fn validate_objective(
    mut raw: RawObjective,
    is_capacity_search: bool,
) -> Result<Objective, KeyError> {
    if !is_capacity_search {
        return raw.validate();
    }
    raw.set_defaults(Capacity::DEFAULT_TRIAL_LENGTH, Measure::Load);
    let mut objective = raw.validate()?;
    // Without a bound on failures, a service that quickly refuses everything would have no knee.
    objective.success_rate = objective.success_rate.or(Share::from_fraction(0.99));
    Ok(objective)
}

impl Serialize for Scenario {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_raw().to_json().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Scenario {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(deserializer)?;
        Self::from_json(&json).map_err(serde::de::Error::custom)
    }
}
