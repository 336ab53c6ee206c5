//! One case: its faults, and the scenario file that says them.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use brownout_findings::trace::{Operation, OperationKind};
use brownout_policy::findings::{FindingKind, FindingsSettings};
use brownout_policy::scenario::Scenario;
use brownout_policy::{path_pattern, show_duration};
use brownout_runner::Error;
use serde_json::json;

use crate::trace::{Call, Scope, Trace};

/// A persistent fault ends after this many hits, so that a client which never gives up ends too.
pub(crate) const PERSISTENT_HITS: u64 = 60;
/// A stall lasts this much longer than `--stall`, so that a timeout of just that length still fires.
const STALL_MARGIN: Duration = Duration::from_millis(500);
pub(crate) const RESTART_LENGTH: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FaultType {
    LostAnswer,
    Error,
    Cut,
    Stall,
    Restart,
    /// A broker delivers a message again.
    Redelivery,
    Refusal,
    SlowConnect,
    BadCertificate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlannedFault {
    pub fault_type: FaultType,
    /// It hits every attempt, and not only the first.
    pub is_persistent: bool,
    pub dependency: Arc<str>,
    /// `None` for a fault on whole connections.
    pub selector: Option<Selector>,
    /// When a timed fault begins, counted from the command's start.
    pub at: Duration,
}

/// Picks one call out of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Selector {
    operation: Arc<Operation>,
    during: Option<Arc<Operation>>,
    /// How many matching calls come first.
    after: u64,
}

impl FaultType {
    /// Whether it hits every connection for a time, and no chosen call.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Restart | Self::Refusal | Self::SlowConnect)
    }

    /// The kind of fault, as scenarios name it.
    pub fn kind(self) -> &'static str {
        match self {
            Self::LostAnswer => "drop_answer",
            Self::Error => "error",
            Self::Cut => "drop",
            Self::Stall => "latency",
            Self::Restart => "restart",
            Self::Redelivery => "duplicate",
            Self::Refusal => "refuse",
            Self::SlowConnect => "connect_delay",
            Self::BadCertificate => "bad_certificate",
        }
    }
}

impl fmt::Display for FaultType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LostAnswer => "lost answer",
            Self::Error => "error",
            Self::Cut => "cut connection",
            Self::Stall => "stall",
            Self::Restart => "restart",
            Self::Redelivery => "redelivery",
            Self::Refusal => "refused connection",
            Self::SlowConnect => "slow connect",
            Self::BadCertificate => "untrusted certificate",
        })
    }
}

impl Selector {
    /// The shortest selector that picks the call at `index`.
    pub fn of(trace: &Trace, index: usize) -> Self {
        let call = &trace.calls[index];
        let mut selector = Self { operation: call.operation().clone(), during: None, after: 0 };
        let is_match = |other: &&Call| {
            other.dependency() == call.dependency() && selector.matches(other.operation())
        };
        let matching: Vec<&Call> = trace.calls.iter().filter(is_match).collect();
        let up_to_call = matching.iter().position(|other| std::ptr::eq(*other, call)).unwrap_or(0);
        let own_request =
            matching[..=up_to_call].iter().rposition(|other| !other.traced.shares_request);
        let earlier = matching[..own_request.unwrap_or(0)]
            .iter()
            .filter(|other| !other.traced.shares_request);
        let front = match call.scope {
            Scope::CausedBy(front) => Some(trace.calls[front].operation()),
            _ => None,
        };
        let during = front
            .filter(|_| matching.iter().any(|other| trace.during(other) != trace.during(call)));
        selector.after = match during {
            None => earlier.count(),
            Some(during) => {
                let requests = trace.calls[..index]
                    .iter()
                    .filter(|request| request.is_http() && is_like(during, request.operation()));
                let spans: Vec<_> =
                    requests.map(|request| request.began()..=request.ended()).collect();
                earlier
                    .filter(|other| spans.iter().any(|span| span.contains(&other.began())))
                    .count()
            }
        } as u64;
        selector.during = during.cloned();
        selector
    }

    /// Whether the scenario's `match` would, apart from `during`.
    fn matches(&self, other: &Operation) -> bool {
        let own = &self.operation;
        match own.kind {
            OperationKind::Http => is_like(own, other),
            _ => {
                own.kind == other.kind
                    && own.name == other.name
                    && (own.is_commit()
                        || own.target.as_ref().is_none_or(|target| other.has_target(target)))
            }
        }
    }

    fn to_toml(&self) -> String {
        let Operation { kind, name, target, .. } = &*self.operation;
        let (name_key, target_key) =
            if *kind == OperationKind::Http { ("method", "path") } else { ("command", "target") };
        let mut keys = vec![format!("{name_key} = {}", quoted(name))];
        if let Some(target) = target.as_ref().filter(|_| !self.operation.is_commit()) {
            keys.push(format!("{target_key} = {}", quoted(target)));
        }
        keys.extend(
            self.during.iter().map(|front| format!("during = {}", quoted(&front.to_string()))),
        );
        let after =
            if self.after > 0 { format!("after = {}\n", self.after) } else { String::new() };
        format!("match = {{ {} }}\n{after}", keys.join(", "))
    }
}

/// Whether a fault that names the HTTP operation `pattern` also matches `other`.
fn is_like(pattern: &Operation, other: &Operation) -> bool {
    let paths = pattern.target.as_ref().zip(other.target.as_ref());
    other.kind == OperationKind::Http
        && pattern.name == other.name
        && paths.is_some_and(|(pattern, path)| path_pattern::matches(pattern, path))
}

impl PlannedFault {
    /// A fault that hits the call at `index` once.
    pub fn at_call(fault_type: FaultType, trace: &Trace, index: usize) -> Self {
        Self {
            fault_type,
            is_persistent: false,
            dependency: trace.calls[index].dependency().clone(),
            selector: Some(Selector::of(trace, index)),
            at: Duration::ZERO,
        }
    }

    /// Whether it fails more than one call, so that a circuit breaker may rightly open for a while.
    pub fn fails_many_calls(&self) -> bool {
        self.is_persistent || self.fault_type.is_timed()
    }

    fn to_toml(&self, stall: Duration) -> String {
        let mut text = format!(
            "\n[[fault]]\nproxy = {}\nkind = \"{}\"\n",
            quoted(&self.dependency),
            self.fault_type.kind()
        );
        let delay = match self.fault_type {
            FaultType::Stall => stall + STALL_MARGIN,
            // TCP sends a SYN again only after whole seconds.
            FaultType::SlowConnect => Duration::from_secs(stall.as_secs() + 1),
            _ => Duration::ZERO,
        };
        if !delay.is_zero() {
            text += &format!("delay = \"{}\"\n", show_duration(delay));
        }
        if self.fault_type.is_timed() {
            if !self.at.is_zero() {
                text += &format!("at = \"{}ms\"\n", self.at.as_millis());
            }
            return text + &format!("ttl = \"{}\"\n", show_duration(RESTART_LENGTH + delay));
        }
        if self.fault_type == FaultType::BadCertificate {
            text += "problem = \"untrusted\"\n";
        }
        text.extend(self.selector.as_ref().map(Selector::to_toml));
        text + &format!(
            "count = {}\nttl = \"1h\"\n",
            if self.is_persistent { PERSISTENT_HITS } else { 1 }
        )
    }
}

impl fmt::Display for PlannedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_persistent { "persistent " } else { "" }, self.fault_type)
    }
}

/// The parts of a scenario besides its faults.
pub(crate) struct ScenarioHead<'a> {
    pub name: &'a str,
    pub fail_on: &'a [FindingKind],
    /// How long the service may take to recover.
    pub recovery: Option<Duration>,
    pub settings: &'a FindingsSettings,
}

impl ScenarioHead<'_> {
    /// What is run is parsed from this text, so a saved file is the very scenario that was run.
    pub fn to_toml(&self, faults: &[PlannedFault]) -> String {
        let (settings, default) = (self.settings, FindingsSettings::default());
        let kinds = Vec::from_iter(self.fail_on.iter().map(|kind| kind.name()));
        let mut text = format!("name = {}\nfail_on = {}\n", quoted(self.name), json!(kinds));
        // Writing to a string cannot fail.
        if let Some(recovery) = self.recovery {
            let _ = writeln!(text, "recovery = \"{}\"", show_duration(recovery));
        }
        text += "\n[findings]\ndifferential = true\n";
        for (key, value, default) in [
            ("stall", json!(show_duration(settings.stall)), json!(show_duration(default.stall))),
            ("max_attempts", json!(settings.max_attempts), json!(default.max_attempts)),
            (
                "idempotency_headers",
                json!(settings.idempotency_headers),
                json!(default.idempotency_headers),
            ),
            ("trust_idempotency_keys", json!(settings.trusts_idempotency_keys), json!(false)),
            ("safe_to_repeat", json!(settings.safe_to_repeat), json!([])),
            ("paths", json!(settings.paths), json!([])),
        ] {
            if value != default {
                let _ = writeln!(text, "{key} = {value}");
            }
        }
        text.extend(faults.iter().map(|fault| fault.to_toml(settings.stall)));
        text
    }

    pub fn scenario(&self, faults: &[PlannedFault]) -> Result<Scenario, Error> {
        Scenario::from_toml(self.to_toml(faults).as_bytes(), self.name).map_err(Error::refused)
    }
}

pub(crate) fn fault_free_scenario(
    name: &str,
    settings: &FindingsSettings,
) -> Result<Scenario, Error> {
    ScenarioHead { name, fail_on: &settings.fail_on, recovery: None, settings }.scenario(&[])
}

/// JSON's strings are TOML's too, except that TOML has no raw DEL.
pub(crate) fn quoted(text: &str) -> String {
    json!(text).to_string().replace('\x7f', "\\u007f")
}
