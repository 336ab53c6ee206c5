//! The files of an evidence folder, as data.

use std::collections::BTreeMap;

use brownout_model::{Announcement, Timestamp};
use brownout_policy::scenario::Scenario;
use brownout_policy::{sha256_hex, show_duration};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Matrix;
use crate::candidate::Candidate;
use crate::matrix::Case;
use crate::record::Attempt;

pub(super) const FORMAT: u32 = 1;
pub(super) const MANIFEST: &str = "manifest.json";
pub(super) const CHECKSUMS: &str = "SHA256SUMS";
pub(super) const PLAN: &str = "plan.json";
pub(super) const INVARIANTS: &str = "invariants.json";
pub(super) const KNOWN_ISSUES: &str = "known-issues.toml";
pub(super) const REPORT: &str = "report.md";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Attempts are still to come.
    Draft,
    /// Every attempt that is due has run to its end, well or badly.
    Recorded,
    Final,
}

/// Writing it is what makes any other file count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format: u32,
    pub state: State,
    pub candidate: Candidate,
    /// Noted before an attempt starts, so that killing it does not hide it.
    pub under_way: Option<UnderWay>,
    /// Each with its SHA-256.
    pub files: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct UnderWay {
    pub case: Option<String>,
    pub began: Timestamp,
    /// As it stood when its run had failed.
    pub so_far: Option<Attempt>,
}

/// The plan without its commands, URLs and bodies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PlanRecord {
    pub name: String,
    pub version: String,
    pub environment: String,
    /// A hash of that, and of where the proxies lead.
    pub setting: String,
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
    /// Its scenario's.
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub number: usize,
    pub candidate: Candidate,
    /// `None` for the soak.
    pub case: Option<String>,
    pub faults: Vec<String>,
    pub stop_conditions: Vec<String>,
    #[serde(flatten)]
    pub attempt: Attempt,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Draft => "draft",
            Self::Recorded => "recorded",
            Self::Final => "final",
        }
    }
}

/// A pass against one stand-in says nothing of another.
pub(crate) fn setting(agent: &Announcement) -> String {
    let proxies: BTreeMap<_, _> = agent
        .proxies
        .iter()
        .map(|proxy| (&proxy.name, [&proxy.protocol, &proxy.upstream]))
        .collect();
    sha256_hex(json!([agent.environment, proxies]).to_string())[..16].into()
}

pub(super) fn receipt_name(number: usize) -> String {
    format!("receipts/{number:04}.json")
}

impl Receipt {
    pub fn subject(&self) -> &str {
        self.case.as_deref().unwrap_or("soak")
    }

    pub fn incident_name(&self, extension: &str) -> String {
        format!("incidents/{:04}-{}.{extension}", self.number, super::slug(self.subject()))
    }
}

impl PlanRecord {
    pub fn new(matrix: &Matrix, agent: &Announcement) -> Self {
        let soak = &matrix.plan.soak;
        let canaries =
            matrix.canaries.iter().zip(&soak.canaries).map(|(scenario, canary)| PlannedCanary {
                name: scenario.name.clone(),
                version: scenario.version(),
                every_ms: canary.every.as_millis() as u64,
                min_count: canary.min_count,
            });
        Self {
            name: matrix.plan.name.clone(),
            version: matrix.version(),
            environment: agent.environment.clone(),
            setting: setting(agent),
            smoke: matrix.smoke.version(),
            baseline: matrix.baseline.version(),
            cases: matrix.cases.iter().map(PlannedCase::new).collect(),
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
        let mut stops: Vec<String> =
            case.outage.iter().map(|_| "the restore command".into()).collect();
        for fault in &scenario.faults {
            stops.push(format!("a ttl of {}", show_duration(fault.ttl)));
            stops.extend(fault.count.map(|count| format!("a count of {count}")));
        }
        stops.extend(
            scenario
                .objective
                .iter()
                .filter(|objective| objective.stop_on_breach)
                .map(|_| "a breach".into()),
        );
        stops.extend(scenario.abort_if.iter().map(|condition| format!("abort if {condition}")));
        Self {
            name: case.name.clone(),
            version: scenario.version(),
            faults: case.faults(),
            stop_conditions: stops,
        }
    }
}

/// For each scenario, what must hold.
pub(super) fn invariants(matrix: &Matrix) -> Value {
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
    let by_name: BTreeMap<_, _> = matrix
        .scenarios()
        .map(|scenario| ((&scenario.name, scenario.version()), scenario))
        .collect();
    by_name.into_values().map(claims).collect()
}
