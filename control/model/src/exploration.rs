//! What `brownout explore` saw and found. Of the traffic, it holds only the names of operations.

use brownout_policy::findings::FindingKind;
use brownout_policy::measure::Verdict;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Sureness;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Exploration {
    pub verdict: Verdict,
    /// Why the exploration did not pass.
    pub reason: Option<String>,
    /// No fault was injected, because only the map was asked for.
    pub map_only: bool,
    pub dependencies: Vec<Dependency>,
    pub front_requests: Vec<FrontRequest>,
    pub call_sites: Vec<CallSite>,
    pub cases: CaseCounts,
    /// The findings that fail the exploration come first.
    pub findings: Vec<ExploredFinding>,
    /// What limited the exploration.
    pub notes: Vec<String>,
    pub duration_ms: u64,
    /// The id of the run that keeps this report.
    pub run: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Dependency {
    /// `host:port`. A server that the command starts on a port that varies is `program:*`.
    pub address: String,
    pub protocol: String,
    pub tls: bool,
    /// The programs that call it.
    pub callers: Vec<String>,
    pub operations: Vec<String>,
    /// Why its traffic passed with no faults, or without being read.
    pub untouched: Option<String>,
}

/// A request from the command to the service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FrontRequest {
    pub address: String,
    pub operation: String,
    /// The calls that it causes, in order.
    pub calls: Vec<CausedCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CausedCall {
    pub dependency: String,
    pub operation: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CallSite {
    pub dependency: String,
    pub operation: String,
    /// A front request, `the command` or `background work`.
    pub during: String,
    /// This counts from 1 among the places where one front request makes the same call.
    pub position: u32,
    /// Whether the call changes something.
    pub writes: bool,
    pub cases: Vec<CaseResult>,
    /// Why no case was planned here.
    pub not_tried: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = ExploredCase)]
pub struct CaseResult {
    /// The kind of fault.
    pub fault: String,
    /// The fault hit every attempt, and not only the first.
    pub persistent: bool,
    pub outcome: CaseOutcome,
    pub findings: Vec<FindingKind>,
    pub note: Option<String>,
    /// The id of the case's run.
    pub run: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CaseOutcome {
    /// The fault hit, and no bug showed.
    Held,
    Found,
    /// The fault hit, and the traffic does not show whether it did harm.
    Undetermined,
    /// The call was not made in this run.
    Missed,
    /// An earlier case showed what this one would.
    Implied,
    NotTried,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CaseCounts {
    /// This leaves out the cases that earlier ones implied.
    pub planned: u32,
    pub run: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ExploredFinding {
    pub kind: FindingKind,
    /// Where the fault was injected.
    pub dependency: String,
    pub operation: String,
    pub during: String,
    /// The kind of fault.
    pub fault: String,
    pub sureness: Sureness,
    /// Whether the finding is sure and its kind is in `--fail-on`.
    pub fails: bool,
    /// What was done, in a sentence.
    pub injected: String,
    pub summary: String,
    /// The evidence on which `sureness` rests.
    pub basis: String,
    pub fix: String,
    /// Other call sites that show the same bug.
    pub also_at: Vec<String>,
    pub timeline: CallTimelines,
    /// The path of the scenario's file.
    pub scenario: String,
    /// A shell command that exits 1 for as long as the bug is there.
    pub reproduce: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CallTimelines {
    pub fault_free: Vec<TimedCall>,
    pub faulted: Vec<TimedCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TimedCall {
    /// This counts from the timeline's first call.
    pub at_ms: u64,
    pub operation: String,
    pub outcome: String,
}
