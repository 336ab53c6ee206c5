//! A scenario: one run's checks, load, faults and objective.

mod admit;
mod advice;
mod capacity;
mod check;
mod condition;
mod destination;
mod load;
mod pace;
mod probe;
mod read;
mod replay;
mod request;
mod secret;
mod template;
pub mod value;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

pub use admit::{Refusal, admit, admit_faults};
pub use advice::warnings;
pub use capacity::Capacity;
pub use check::{Check, When};
pub use condition::{Condition, FigureTest, Subject};
pub use destination::{Destination, Target};
pub use load::Load;
pub use pace::Pace;
pub use pace::RATES;
pub use probe::{Observation, Probe};
pub use replay::Replay;
pub use request::{Draft, Message, Request};
pub use secret::Headers;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};
pub use template::Unique;

use crate::address::{Endpoint, HttpUrl};
use crate::budget::started_minutes;
use crate::fault::{Effect, Fault};
use crate::file::{Node, Problem};
use crate::findings::{FindingKind, FindingsSettings};
use crate::measure::{Measure, Objective, Successes, TICK};
use crate::policy_file::Policy;
use crate::{sha256_hex, show_duration};

pub const MAX_FAULTS: usize = 256;

/// Reads a file, up to one byte past the given limit.
pub type Reader<'a> = &'a dyn Fn(&Path, usize) -> Result<Vec<u8>, String>;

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
    pub const KEYS: &[&str] = &[
        "name",
        "baseline",
        "recovery",
        "seed",
        "load",
        "fault",
        "objective",
        "hypothesis",
        "recovery_target",
        "invariant",
        "abort_if",
        "fail_on",
        "findings",
        "check",
        "capacity",
    ];

    /// `default_name` is used if the file has no `name`.
    pub fn from_toml(bytes: &[u8], default_name: &str) -> Result<Self, Problem> {
        let root = Node::from_toml(bytes)?;
        if root.resemblance(Policy::KEYS) > root.resemblance(Self::KEYS) {
            return Err(root.problem("this looks like a policy, and a scenario is needed here"));
        }
        Self::read(&root, default_name)
    }

    pub fn from_json(json: &Value) -> Result<Self, Problem> {
        Self::read(&Node::from_json(json, ""), "unnamed")
    }

    /// The fault-free lead-in.
    pub fn baseline(&self, with_command: bool) -> Duration {
        let one_window = self
            .objective
            .as_ref()
            .filter(|_| !with_command && self.replay().is_none())
            .map(|objective| objective.window);
        self.baseline.or(one_window).unwrap_or_default()
    }

    /// From the end of the baseline to the end of the last `ttl`.
    pub fn timeline(&self) -> Duration {
        self.faults.iter().map(Fault::until).max().unwrap_or_default()
    }

    /// If not, only a command's exit can end the run.
    pub fn ends_by_itself(&self) -> bool {
        !self.faults.is_empty()
            || self.capacity.is_some()
            || !self.is_exclusive()
            || self.load.as_ref().is_some_and(|load| load.duration.is_some())
    }

    /// Whether it sends load, injects or measures, and so needs an agent to itself. The others only check and probe.
    pub fn is_exclusive(&self) -> bool {
        self.load.is_some()
            || !self.faults.is_empty()
            || self.objective.is_some()
            || self.conditions().any(|condition| condition.probe().is_none())
    }

    /// Whether the agent would read files of its own for it.
    pub fn names_files(&self) -> bool {
        self.replay().is_some()
            || self.aims().filter_map(|aim| aim.tls.as_ref()).any(|tls| tls.names_files())
    }

    /// Takes in the files that it names, and makes its other paths start at `folder`.
    pub fn attach(&mut self, folder: &Path, read: Reader<'_>) -> Result<(), String> {
        self.checks.iter_mut().try_for_each(|check| check.attach(folder, read))?;
        self.load.iter_mut().try_for_each(|load| load.attach(folder, read))
    }

    pub fn replay(&self) -> Option<&Replay> {
        self.load.as_ref()?.replay.as_ref()
    }

    /// Where its load and its checks go.
    pub fn aims(&self) -> impl Iterator<Item = &Destination> {
        self.load
            .iter()
            .map(|load| &load.destination)
            .chain(self.checks.iter().map(|check| &check.destination))
    }

    /// Where it acts: the proxies that it names, and its URLs without their queries.
    pub fn targets(&self) -> Vec<String> {
        let aims = self.aims().map(Destination::to_string);
        let probes = self
            .conditions()
            .filter_map(Condition::probe)
            .flat_map(Probe::urls)
            .map(|url| url.without_query());
        let all: BTreeSet<_> =
            self.faults.iter().map(|fault| fault.proxy.clone()).chain(aims).chain(probes).collect();
        all.into_iter().collect()
    }

    /// Every host and port that its URLs name.
    pub fn endpoints(&self) -> Vec<&Endpoint> {
        let aims = self.aims().filter_map(|aim| match &aim.target {
            Target::Url(HttpUrl { endpoint, .. }) | Target::Tcp(endpoint) => Some(endpoint),
            Target::Proxy { .. } => None,
        });
        let probes = self.conditions().filter_map(Condition::probe).flat_map(Probe::urls);
        aims.chain(probes.map(|url| &url.endpoint)).collect()
    }

    /// The most minutes that it can take. A command, or a fault that is added, can make it take more.
    pub fn longest_minutes(&self, with_command: bool) -> u64 {
        let (duration, last_answers) = self
            .load
            .as_ref()
            .map(|load| (load.duration.unwrap_or_default(), load.timeout))
            .unwrap_or_default();
        let recovers = self.objective.is_some() && !self.faults.is_empty() && !with_command;
        let timeline = self.timeline() + if recovers { self.recovery } else { Duration::ZERO };
        let last_looks = self
            .invariants
            .iter()
            .filter_map(Condition::probe)
            .map(|probe| probe.settle + probe.timeout)
            .max();
        let search = self.capacity.as_ref().map(|capacity| capacity.max_duration);
        let timed = self
            .checks
            .iter()
            .filter_map(|check| if let When::At(at) = check.when { Some(at) } else { None });
        let checks: Duration = self.checks.iter().map(|check| check.timeout + TICK).sum();
        started_minutes(
            self.baseline(with_command)
                + timed.chain(search).fold(timeline.max(duration), Duration::max)
                + checks
                + last_answers
                + last_looks.unwrap_or_default()
                + 3 * TICK,
        )
    }

    /// What each of several agents runs, so that their load adds up to this one's.
    pub fn shared_among(&self, agents: usize) -> Result<Self, Problem> {
        let mut json = self.to_json();
        prune(&mut json);
        let divide = |holder: &mut Value| {
            if let Some(rate) = holder.get_mut("rate") {
                *rate = json!(rate.as_f64().map(|rate| rate / agents.max(1) as f64));
            }
        };
        if let Some(load) = json.get_mut("load") {
            divide(load);
            load.get_mut("stage")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
                .for_each(divide);
        }
        Self::from_json(&json)
    }

    /// Tokens for the whole timeline.
    pub fn cost(&self) -> u64 {
        self.faults.iter().map(Fault::cost).sum()
    }

    /// The positions in `policy` of the proxies that this run measures: those it faults, or all
    /// of them if it has no faults.
    pub fn measured_proxies(&self, policy: &Policy) -> Vec<usize> {
        let is_faulted =
            |index| self.faults.iter().any(|fault| policy.proxy_index(&fault.proxy) == Some(index));
        (0..policy.proxies.len())
            .filter(|index| (self.faults.is_empty() && self.is_exclusive()) || is_faulted(*index))
            .collect()
    }

    /// The invariants, then the abort conditions.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.invariants.iter().chain(&self.abort_if)
    }

    /// Which answers count as successes.
    pub fn successes(&self) -> Successes {
        self.objective.as_ref().map(|objective| objective.successes.clone()).unwrap_or_default()
    }

    /// Where the chart is drawn, and where a figure is measured unless it says otherwise.
    pub fn main_measure(&self) -> Measure {
        let implied = if self.load.is_some() { Measure::Load } else { Measure::Proxy };
        self.objective.as_ref().map_or(implied, |objective| objective.measure)
    }

    /// Whether there is any use in recognising operations.
    pub fn seeks_findings(&self) -> bool {
        self.findings_settings.is_enabled && !self.faults.is_empty()
    }

    /// Whether a run can pass although its faults did harm and were too few to test the objective.
    pub fn judges_harm_otherwise(&self, with_command: bool) -> bool {
        let is_faulted =
            |name: &str| self.faults.iter().any(|fault| fault.proxy.eq_ignore_ascii_case(name));
        let has_front_load = self
            .load
            .as_ref()
            .is_some_and(|load| !load.destination.proxy().is_some_and(is_faulted));
        // Harm to the service's own callers needs a bound of its own. At a faulted proxy, the harm
        // is just what was injected.
        if has_front_load && self.main_measure() == Measure::Load {
            return self.invariants.iter().any(Condition::bounds_harm_to_load);
        }
        let loses_answers =
            |fault: &Fault| matches!(fault.effect, Effect::DropAnswer | Effect::Truncate { .. });
        let asks_about_lost_answers = self.seeks_findings()
            && self.findings_settings.fail_on.contains(&FindingKind::DoubleWrite)
            && self.faults.iter().all(loses_answers);
        let checks_during_faults =
            self.checks.iter().any(|check| matches!(check.when, When::At(_)));
        with_command
            || asks_about_lost_answers
            || checks_during_faults
            || !self.invariants.is_empty()
    }

    /// All but its layout, spelling, written-out defaults, name and hypothesis.
    pub fn meaning(&self) -> String {
        let mut meaning = self.to_json();
        meaning["name"] = Value::Null;
        meaning["hypothesis"] = Value::Null;
        prune(&mut meaning);
        meaning.sort_all_objects();
        meaning.to_string()
    }

    pub fn version(&self) -> String {
        sha256_hex(self.meaning())[..16].into()
    }

    fn to_json(&self) -> Value {
        let mut json = json!({
            "name": self.name,
            "baseline": self.baseline.map(show_duration),
            "recovery": show_duration(self.recovery),
            "seed": self.seed,
            "load": self.load.as_ref().map(Load::to_json),
            "capacity": self.capacity.as_ref().map(Capacity::to_json),
            "check": self.checks.iter().map(Check::to_json).collect::<Value>(),
            "fault": self.faults.iter().map(Fault::to_json).collect::<Value>(),
            "objective": self.objective.as_ref().map(Objective::to_json),
            "hypothesis": self.hypothesis,
            "recovery_target": self.recovery_target.map(show_duration),
            "invariant": self.invariants.iter().map(|condition| condition.to_json(false)).collect::<Value>(),
            "abort_if": self.abort_if.iter().map(|condition| condition.to_json(true)).collect::<Value>(),
        });
        self.findings_settings.add_to(&mut json);
        json
    }
}

/// Removes what is unset, so that adding an optional key to the format changes no version.
fn prune(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(entries) => entries.retain(|key, value| {
            prune(value);
            // These two have a default that is not empty.
            let says_none = ["fail_on", "idempotency_headers"].contains(&key.as_str());
            !(value.is_null() || *value == json!({}) || (*value == json!([]) && !says_none))
        }),
        _ => {}
    }
}

impl Serialize for Scenario {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut json = self.to_json();
        prune(&mut json);
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Scenario {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
