//! A scenario's `fail_on` and `[findings]`: which bugs a run looks for, and how it recognises them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::file::{
    HeaderName, Integer, KeyError, List, OptionalWrapper, PositiveSeconds, ValidatingNewtype,
    sorted_set, text_schema, wrapper,
};
use crate::path_pattern;

const DEFAULT_MAX_ATTEMPTS: usize = 3;
const DEFAULT_KEY_HEADERS: [&str; 2] = ["idempotency-key", "x-idempotency-key"];

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    DoubleWrite,
    RetryStorm,
    IgnoredRetryAfter,
    TimeoutInversion,
    NoRecovery,
    LostWrite,
    Crash,
    PartialWrite,
    LongWait,
    HardDependency,
}

/// A scenario's `fail_on` and `[findings]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FindingsSettings {
    pub is_enabled: bool,
    pub fail_on: Vec<FindingKind>,
    pub max_attempts: usize,
    /// The names are in lower case.
    pub idempotency_headers: Vec<String>,
    /// Whether to assume that upstreams honour keys, where their responses cannot show it.
    pub trusts_idempotency_keys: bool,
    /// Templates to try before the learned ones.
    pub paths: Vec<String>,
    /// Templates and commands that do no harm when repeated, whatever they look like.
    pub safe_to_repeat: Vec<String>,
    /// Whether the run is judged against a fault-free run of the same command.
    pub is_differential: bool,
    /// In such a run, a wait this long is a `long_wait`.
    pub stall: Duration,
}

impl FindingKind {
    pub const ALL: [Self; 10] = [
        Self::DoubleWrite,
        Self::RetryStorm,
        Self::IgnoredRetryAfter,
        Self::TimeoutInversion,
        Self::NoRecovery,
        Self::LostWrite,
        Self::Crash,
        Self::PartialWrite,
        Self::LongWait,
        Self::HardDependency,
    ];

    /// Whether only a comparison with the fault-free run can show it.
    pub fn needs_fault_free_run(self) -> bool {
        matches!(self, Self::Crash | Self::PartialWrite | Self::LongWait | Self::HardDependency)
    }

    /// Whether a comparison with the fault-free run looks for it.
    pub fn is_differential(self) -> bool {
        !matches!(self, Self::IgnoredRetryAfter | Self::TimeoutInversion)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::DoubleWrite => "double_write",
            Self::RetryStorm => "retry_storm",
            Self::IgnoredRetryAfter => "ignored_retry_after",
            Self::TimeoutInversion => "timeout_inversion",
            Self::NoRecovery => "no_recovery",
            Self::LostWrite => "lost_write",
            Self::Crash => "crash",
            Self::PartialWrite => "partial_write",
            Self::LongWait => "long_wait",
            Self::HardDependency => "hard_dependency",
        }
    }
}

impl Default for FindingsSettings {
    fn default() -> Self {
        Self {
            is_enabled: true,
            fail_on: vec![FindingKind::DoubleWrite],
            max_attempts: DEFAULT_MAX_ATTEMPTS,
            idempotency_headers: DEFAULT_KEY_HEADERS.map(String::from).into(),
            trusts_idempotency_keys: false,
            paths: Vec::new(),
            safe_to_repeat: Vec::new(),
            is_differential: false,
            stall: Duration::from_secs(10),
        }
    }
}

impl FindingsSettings {
    /// The most that `max_attempts` may be.
    pub const MAX_ATTEMPTS_LIMIT: usize = 50;

    /// Whether `safe_to_repeat` lists this request's path, or this command.
    pub fn is_safe_to_repeat(&self, method: &str, path: Option<&str>) -> bool {
        self.safe_to_repeat.iter().any(|listed| match path {
            Some(path) => path_pattern::matches(listed, path),
            None => listed.eq_ignore_ascii_case(method),
        })
    }

    /// Whether `safe_to_repeat` lists one of a path's procedures, as in `/rpc#orders.touch`.
    /// The name may be listed without its prefix, as in `/rpc#touch`.
    pub fn is_safe_procedure(&self, path: &str, procedure: &str) -> bool {
        let last_part = procedure.rsplit(['.', '/']).next().unwrap_or(procedure);
        let mut listed = self.safe_to_repeat.iter().filter_map(|listed| listed.split_once('#'));
        listed.any(|(pattern, name)| {
            (name == procedure || name == last_part) && path_pattern::matches(pattern, path)
        })
    }

    /// The first of the user's templates that fits this path.
    pub fn template_for(&self, path: &str) -> Option<&str> {
        self.paths.iter().map(String::as_str).find(|pattern| path_pattern::matches(pattern, path))
    }

    /// Returns the scenario's `fail_on`. The default is left out, so that it changes no version.
    pub(crate) fn raw_fail_on(&self) -> Option<RawFailOn> {
        unless_default(&self.fail_on, &Self::default().fail_on).map(List)
    }
}

pub(crate) type RawFailOn = List<FindingKind, 16>;

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct RawFindings {
    /// With false, no traffic is copied or read
    enabled: Option<bool>,
    /// More than this is a retry storm
    max_attempts: Option<Integer<usize, 1, { FindingsSettings::MAX_ATTEMPTS_LIMIT as u64 }>>,
    /// Headers that hold an idempotency key
    idempotency_headers: Option<List<HeaderName, 16>>,
    /// A repeated key is honoured unless the answers show otherwise
    trust_idempotency_keys: Option<bool>,
    /// Templates such as /users/{name}
    paths: List<PathTemplate, 64>,
    /// Templates and commands that are never taken for writes
    safe_to_repeat: List<RepeatableOperation, 64>,
    /// With --capture, the run is compared with a fault-free run, and the command may fail
    differential: Option<bool>,
    /// In a differential run, a wait this long is a long_wait
    stall: Option<PositiveSeconds>,
}

wrapper! {
    #[derive(Serialize)]
    struct PathTemplate(String), text_schema(), |value| path_pattern::parse(value.text()?)
}

wrapper! {
    #[derive(Serialize)]
    struct RepeatableOperation(String), text_schema(), |value| parse_safe_to_repeat(value.text()?)
}

impl RawFindings {
    /// `fail_on` is a key of the scenario itself, and so an error is relative to the scenario.
    pub fn validate(self, fail_on: Option<RawFailOn>) -> Result<FindingsSettings, KeyError> {
        let default = FindingsSettings::default();
        let is_enabled = self.enabled.unwrap_or(true);
        let fail_on = fail_on.map(|kinds| sorted_set(kinds.0));
        if !is_enabled && fail_on.as_ref().is_some_and(|kinds| !kinds.is_empty()) {
            let message = "findings are not enabled, so none could fail the run";
            return Err(KeyError::at("fail_on", message));
        }
        let is_differential = self.differential.unwrap_or(false);
        if let Some(message) =
            fail_on.iter().flatten().find_map(|kind| never_found(*kind, is_differential))
        {
            return Err(KeyError::at("fail_on", message));
        }
        let headers = self.idempotency_headers.inner_or(default.idempotency_headers);
        Ok(FindingsSettings {
            is_enabled,
            fail_on: fail_on.unwrap_or(default.fail_on),
            max_attempts: self.max_attempts.inner_or(default.max_attempts),
            idempotency_headers: sorted_set(headers),
            trusts_idempotency_keys: self.trust_idempotency_keys.unwrap_or(false),
            paths: self.paths.into_inner(),
            safe_to_repeat: sorted_set(self.safe_to_repeat.into_inner()),
            is_differential,
            stall: self.stall.inner_or(default.stall),
        })
    }
}

/// Defaults are left out, so that they change no version.
impl From<&FindingsSettings> for RawFindings {
    fn from(settings: &FindingsSettings) -> Self {
        let default = FindingsSettings::default();
        let headers = unless_default(&settings.idempotency_headers, &default.idempotency_headers);
        Self {
            enabled: unless_default(&settings.is_enabled, &default.is_enabled),
            max_attempts: unless_default(&settings.max_attempts, &default.max_attempts)
                .map(Integer),
            idempotency_headers: headers.map(|names| names.into_iter().map(HeaderName).collect()),
            trust_idempotency_keys: unless_default(&settings.trusts_idempotency_keys, &false),
            paths: settings.paths.iter().cloned().map(PathTemplate).collect(),
            safe_to_repeat: settings
                .safe_to_repeat
                .iter()
                .cloned()
                .map(RepeatableOperation)
                .collect(),
            differential: unless_default(&settings.is_differential, &false),
            stall: unless_default(&settings.stall, &default.stall).map(PositiveSeconds),
        }
    }
}

/// Says why a run would pass without having looked for this kind.
fn never_found(kind: FindingKind, is_differential: bool) -> Option<String> {
    let name = kind.name();
    match is_differential {
        true if !kind.is_differential() => {
            Some(format!("a differential run does not look for `{name}`"))
        }
        false if kind.needs_fault_free_run() => {
            Some(format!("`{name}` shows only with differential = true under [findings]"))
        }
        _ => None,
    }
}

fn unless_default<T: Clone + PartialEq>(value: &T, default: &T) -> Option<T> {
    (value != default).then(|| value.clone())
}

/// Reads a template, a template with one of its procedures, or a command.
fn parse_safe_to_repeat(text: &str) -> Result<String, String> {
    if ["POST", "PATCH"].contains(&&*text.to_ascii_uppercase()) {
        return Err("give the path too, as in \"/search\"".into());
    }
    if !text.contains('/') {
        return crate::command::parse_name(text);
    }
    // A report writes the method before the template.
    let target = text.split_once(" /").map_or(text, |(method, _)| &text[method.len() + 1..]);
    match target.split_once('#') {
        None => path_pattern::parse(target),
        Some((_, "")) => Err("name a procedure after the `#`, as in \"/rpc#orders.touch\"".into()),
        Some((path, procedure)) => Ok(format!("{}#{procedure}", path_pattern::parse(path)?)),
    }
}
