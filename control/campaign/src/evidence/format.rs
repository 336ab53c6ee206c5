//! The files of an evidence folder, as data.

use std::collections::BTreeMap;

use brownout_model::{Announcement, Timestamp};
use brownout_policy::scenario::Scenario;
use brownout_policy::{sha256_hex, show_duration};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::campaign::{Campaign, Case};
use crate::candidate::Candidate;
use crate::record::Attempt;
use crate::slug::slug;

pub(super) const FORMAT_VERSION: u32 = 1;
pub(super) const MANIFEST: &str = "manifest.json";
pub(super) const CHECKSUMS: &str = "SHA256SUMS";
pub(super) const PLAN: &str = "plan.json";
pub(super) const INVARIANTS: &str = "invariants.json";
pub(super) const KNOWN_ISSUES: &str = "known-issues.toml";
pub(super) const REPORT: &str = "report.md";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceState {
    /// Attempts are still to come.
    Draft,
    /// Every attempt that is due has run to its end, well or badly.
    Recorded,
    Final,
}

/// The list of files. A file becomes part of the evidence when a manifest that lists it is written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format: u32,
    pub state: EvidenceState,
    pub candidate: Candidate,
    /// This is written before an attempt starts, so that killing the process does not hide the attempt.
    #[serde(rename = "under_way")]
    pub in_progress: Option<AttemptInProgress>,
    /// Maps each file's name to its SHA-256.
    pub files: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct AttemptInProgress {
    pub case: Option<String>,
    pub began: Timestamp,
    /// The attempt as it stood when its run failed.
    #[serde(rename = "so_far")]
    pub partial_result: Option<Attempt>,
}

/// The plan without its commands, URLs and bodies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PlanRecord {
    pub name: String,
    pub version: String,
    pub environment: String,
    /// A hash of the environment and the proxies' upstreams.
    #[serde(rename = "setting")]
    pub environment_hash: String,
    pub smoke: String,
    pub baseline: String,
    pub cases: Vec<PlannedCase>,
    pub soak_ms: u64,
    pub samples: u64,
    pub canaries: Vec<PlannedCanary>,
    pub metrics: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PlannedCase {
    pub name: String,
    /// The version of the case's scenario.
    pub version: String,
    pub faults: Vec<String>,
    pub stop_conditions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PlannedCanary {
    pub name: String,
    pub version: String,
    pub every_ms: u64,
    pub min_count: u64,
}

/// The stored record of one attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct AttemptReceipt {
    pub number: usize,
    pub candidate: Candidate,
    /// This is `None` for the soak.
    pub case: Option<String>,
    pub faults: Vec<String>,
    pub stop_conditions: Vec<String>,
    #[serde(flatten)]
    pub attempt: Attempt,
}

impl EvidenceState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Draft => "draft",
            Self::Recorded => "recorded",
            Self::Final => "final",
        }
    }
}

/// Evidence is tied to this hash, because a pass against one set of upstreams
/// says nothing about another.
pub(crate) fn environment_hash(agent: &Announcement) -> String {
    let proxies: BTreeMap<_, _> = agent
        .proxies
        .iter()
        .map(|proxy| {
            (&proxy.name, Vec::from_iter(std::iter::once(&proxy.protocol).chain(proxy.upstreams())))
        })
        .collect();
    sha256_hex(json!([agent.environment, proxies]).to_string())[..16].into()
}

pub(super) fn receipt_name(number: usize) -> String {
    format!("receipts/{number:04}.json")
}

impl AttemptReceipt {
    pub fn case_name(&self) -> &str {
        self.case.as_deref().unwrap_or("soak")
    }

    pub fn incident_name(&self, extension: &str) -> String {
        format!("incidents/{:04}-{}.{extension}", self.number, slug(self.case_name()))
    }
}

impl PlanRecord {
    pub fn new(campaign: &Campaign, agent: &Announcement) -> Self {
        let soak = &campaign.plan.soak;
        let canaries =
            campaign.canaries.iter().zip(&soak.canaries).map(|(scenario, canary)| PlannedCanary {
                name: scenario.name.clone(),
                version: scenario.version(),
                every_ms: canary.every.as_millis() as u64,
                min_count: canary.min_count,
            });
        Self {
            name: campaign.plan.name.clone(),
            version: campaign.version(),
            environment: agent.environment.clone(),
            environment_hash: environment_hash(agent),
            smoke: campaign.smoke.version(),
            baseline: campaign.baseline.version(),
            cases: campaign.cases.iter().map(PlannedCase::new).collect(),
            soak_ms: soak.duration.as_millis() as u64,
            samples: soak.samples(),
            canaries: canaries.collect(),
            metrics: soak.metrics.iter().map(|metric| metric.name.clone()).collect(),
        }
    }
}

impl PlannedCase {
    fn new(case: &Case) -> Self {
        let scenario = &case.scenario;
        let mut stops = Vec::new();
        if case.outage.is_some() {
            stops.push("the restore command".into());
        }
        for fault in &scenario.faults {
            stops.push(format!("a ttl of {}", show_duration(fault.ttl)));
            stops.extend(fault.count.map(|count| format!("a count of {count}")));
        }
        if scenario.objective.as_ref().is_some_and(|objective| objective.stop_on_breach) {
            stops.push("a breach".into());
        }
        stops.extend(scenario.abort_if.iter().map(|condition| format!("abort if {condition}")));
        Self {
            name: case.name.clone(),
            version: scenario.version(),
            faults: case.describe_faults(),
            stop_conditions: stops,
        }
    }
}

/// Lists, for each scenario, what must hold for it to pass.
pub(super) fn pass_conditions_json(campaign: &Campaign) -> Value {
    let claims = |scenario: &Scenario| {
        json!({
            "scenario": scenario.name,
            "version": scenario.version(),
            "hypothesis": scenario.hypothesis,
            "objective": scenario.objective.as_ref().map(brownout_model::ObjectiveSummary::from),
            "invariants": scenario.invariants.iter().map(ToString::to_string).collect::<Value>(),
            "checks": scenario.checks.iter().map(ToString::to_string).collect::<Value>(),
            "fail_on": scenario.findings_settings.fail_on,
        })
    };
    let by_name: BTreeMap<_, _> = campaign
        .scenarios()
        .map(|scenario| ((&scenario.name, scenario.version()), scenario))
        .collect();
    by_name.into_values().map(claims).collect()
}
