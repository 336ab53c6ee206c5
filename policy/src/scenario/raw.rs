//! The top-level keys of a scenario, as they are read and stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::capacity::RawCapacity;
use super::check::RawCheck;
use super::condition::{RawAbortCondition, RawInvariant};
use super::load_keys::RawLoad;
use crate::fault::RawFault;
use crate::file::{Integer, List, Name, Seconds, Value, text_schema, to_canonical_json, wrapper};
use crate::findings::{RawFailOn, RawFindings};
use crate::measure::RawObjective;

pub const MAX_FAULTS: usize = 256;
const MAX_CONDITIONS: usize = 32;
const MAX_CHECKS: usize = 100;
const MAX_HYPOTHESIS_CHARS: usize = 1000;

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct RawScenario {
    /// By default the file's
    pub(super) name: Option<Name>,
    /// A lead-in with no faults
    pub(super) baseline: Option<Seconds>,
    /// The longest wait for recovery
    pub(super) recovery: Option<Seconds>,
    /// Seeds the load and the faults' draws
    pub(super) seed: Option<Integer<u64, 0, { u64::MAX }>>,
    /// Requests that Brownout sends
    pub(super) load: Option<RawLoad>,
    /// One bounded fault
    pub(super) fault: List<RawFault, MAX_FAULTS>,
    /// What callers must get
    pub(super) objective: Option<RawObjective>,
    /// What the run is meant to show
    pub(super) hypothesis: Option<Hypothesis>,
    /// The run fails if recovery takes longer
    pub(super) recovery_target: Option<Seconds>,
    /// Must hold once the traffic has ended
    pub(super) invariant: List<RawInvariant, MAX_CONDITIONS>,
    /// Ends every fault when it comes true
    pub(super) abort_if: List<RawAbortCondition, MAX_CONDITIONS>,
    /// Findings that fail the run
    pub(super) fail_on: Option<RawFailOn>,
    /// How bugs are recognised
    pub(super) findings: RawFindings,
    /// One request with a verdict of its own
    pub(super) check: List<RawCheck, MAX_CHECKS>,
    /// Searches for the rate, or the size of its fault, at which the objective stops holding
    pub(super) capacity: Option<RawCapacity>,
}

impl RawScenario {
    pub(super) fn to_json(&self) -> serde_json::Value {
        to_canonical_json(self, &["fail_on", "idempotency_headers"])
    }
}

wrapper! {
    /// A sentence, joined into one line.
    #[derive(Serialize)]
    pub(super) struct Hypothesis(String), text_schema(), parse_hypothesis
}

fn parse_hypothesis(value: &Value) -> Result<String, String> {
    let words: Vec<&str> = value.text()?.split_whitespace().collect();
    let line = words.join(" ");
    let length = line.chars().count();
    if !(1..=MAX_HYPOTHESIS_CHARS).contains(&length) || line.contains(char::is_control) {
        return Err(format!("a hypothesis has 1 to {MAX_HYPOTHESIS_CHARS} printable characters"));
    }
    Ok(line)
}
