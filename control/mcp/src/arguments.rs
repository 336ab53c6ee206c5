//! The tools' arguments. Their doc comments become the descriptions that a client is shown.

use rmcp::schemars::{self, JsonSchema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

type JsonObject = Map<String, Value>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartRunArgs {
    /// A stored scenario's id, a scenario file's TOML text, or an object with a scenario file's keys, such as
    /// {"name": "checkout", "check": [{"url": "http://127.0.0.1:8080/health", "status": 200, "pointer": "/ok", "equals": true, "max_ms": 500}],
    /// "load": {"url": "http://127.0.0.1:8080/cart", "rate": 200, "duration": "60s"}, "baseline": "5s",
    /// "objective": {"success_rate": 0.99, "p99_ms": 300, "window": "10s", "measure": "load"}}.
    /// Other keys: fault (as in reliability_run_faults), invariant, abort_if, seed. To find the knee, add "capacity": {} and leave out the duration.
    pub scenario: Option<ScenarioArg>,
    /// Instead of a scenario: an earlier run's id, to run it again with the same version and seed.
    pub replay: Option<String>,
    /// Needed only where several agents could run it.
    pub agent: Option<String>,
    /// The change under test, such as a commit or a pull request.
    pub change: Option<String>,
    /// Calling again with the same key and arguments returns the first run instead of starting another.
    pub idempotency_key: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum ScenarioArg {
    Object(JsonObject),
    Text(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunFaultsArgs {
    /// Each has proxy, kind, ttl and its kind's parameters, and may have at, share, count and match, such as
    /// {"proxy": "engine", "kind": "latency", "delay": "400ms", "share": 0.2, "ttl": "20s"}. reliability_list_faults has the kinds.
    pub faults: Vec<JsonObject>,
    /// Such as {"url": "http://127.0.0.1:8080/cart", "rate": 100}. Without it, the faults meet whatever traffic passes.
    pub load: Option<JsonObject>,
    /// Such as {"success_rate": 0.99, "p99_ms": 300, "window": "5s", "measure": "load"}. One window is watched first. Production needs one.
    pub objective: Option<JsonObject>,
    /// The scenario's name.
    pub name: Option<String>,
    /// Needed only where several agents have these proxies.
    pub agent: Option<String>,
    /// The change under test.
    pub change: Option<String>,
    /// Calling again with the same key and arguments returns the first run instead of starting another.
    pub idempotency_key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRunArgs {
    pub run_id: String,
    /// The whole record, which is long.
    #[serde(default)]
    pub full: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitRunArgs {
    pub run_id: String,
    /// 30 by default. More than 50 counts as 50.
    pub timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelRunArgs {
    pub run_id: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListRunsArgs {
    pub scenario: Option<String>,
    pub change: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CompareRunsArgs {
    /// A run's id, or those of repeats with commas between them. Repeats suit a noisy machine.
    pub before: String,
    pub after: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetExplorationArgs {
    /// The run that keeps the report. Its scenario is `explore`.
    pub run_id: String,
    /// The whole report, with every call site and case.
    #[serde(default)]
    pub full: bool,
}

// `--allow` and `--out` are left out on purpose. Only a person chooses to fault another machine,
// or where files are written.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExploreArgs {
    /// What drives the service, as a program and its arguments, such as ["pytest", "-x"]. Without it, the call waits for the latest exploration.
    pub command: Option<Vec<String>>,
    /// The service and its workers: a shell command that stays running. Not needed if the tests start the service.
    pub start: Option<String>,
    /// A URL that answers when the service is up. By default, its first listening port is waited for.
    pub ready: Option<String>,
    /// A shell command that restores the data before each run.
    pub reset: Option<String>,
    /// Destinations that are never faulted, each as host:port.
    pub skip: Vec<String>,
    /// More environment variables that name a CA file.
    pub ca_env: Vec<String>,
    /// Cases run, the most valuable first, until this is spent. "10m" by default.
    pub time: Option<String>,
    /// A wait this long, with no timeout firing, is a long_wait. "10s" by default.
    pub stall: Option<String>,
    /// Run only the cases whose dependency, operation, front request or fault has one of these texts.
    pub only: Vec<String>,
    /// The kinds of finding that fail the exploration, or "all" or "none". By default double_write, crash, no_recovery and retry_storm.
    pub fail_on: Vec<String>,
    /// More attempts than this at one call are a retry_storm. 3 by default.
    pub max_attempts: Option<u64>,
    /// Paths or commands that do no harm when they are repeated.
    pub safe_to_repeat: Vec<String>,
    /// Take a repeated idempotency key for honoured, unless the answers show otherwise.
    pub trust_idempotency_keys: bool,
    /// Only show who calls whom, and inject no fault.
    pub map: bool,
    /// End the running exploration, and return what it has found so far.
    pub cancel: bool,
    /// How long this call waits: 30 by default. More than 50 counts as 50.
    pub timeout_seconds: Option<f64>,
}
