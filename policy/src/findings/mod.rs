//! What a run looks for on the wire, and what a shard notes about each attempt so that it can be
//! found.

mod attempt;
mod endpoint;
mod route_words;

pub use attempt::{
    Attempt, Attempts, Captured, ClientOutcome, ClientWaits, Connection, Course, Protocol, Touch,
    UpstreamProgress,
};
pub use endpoint::{Endpoint, Segment, grpc_template, segments, template};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::file::{Node, Problem, Table};
use crate::path_pattern;

const DEFAULT_MAX_ATTEMPTS: usize = 3;
const DEFAULT_KEY_HEADERS: [&str; 2] = ["idempotency-key", "x-idempotency-key"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    DoubleWrite,
    RetryStorm,
    IgnoredRetryAfter,
    TimeoutInversion,
    NoRecovery,
    LostWrite,
}

/// A scenario's `fail_on` and `[findings]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FindingsSettings {
    pub is_enabled: bool,
    pub fail_on: Vec<FindingKind>,
    pub max_attempts: usize,
    /// In lower case.
    pub idempotency_headers: Vec<String>,
    /// The user vouches that upstreams honour keys, where their answers cannot show it.
    pub trusts_idempotency_keys: bool,
    /// Templates to try before the learned ones.
    pub paths: Vec<String>,
    /// Templates and commands that do no harm when repeated, whatever they look like.
    pub safe_to_repeat: Vec<String>,
}

impl FindingKind {
    pub const ALL: [Self; 6] = [
        Self::DoubleWrite,
        Self::RetryStorm,
        Self::IgnoredRetryAfter,
        Self::TimeoutInversion,
        Self::NoRecovery,
        Self::LostWrite,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::DoubleWrite => "double_write",
            Self::RetryStorm => "retry_storm",
            Self::IgnoredRetryAfter => "ignored_retry_after",
            Self::TimeoutInversion => "timeout_inversion",
            Self::NoRecovery => "no_recovery",
            Self::LostWrite => "lost_write",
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
        }
    }
}

impl FindingsSettings {
    /// The most that `max_attempts` may be.
    pub const MOST_ATTEMPTS: usize = 50;

    /// Whether the user has vouched for this request's path, or for this command.
    pub fn is_safe_to_repeat(&self, method: &str, path: Option<&str>) -> bool {
        self.safe_to_repeat.iter().any(|listed| match path {
            Some(path) => path_pattern::fits(listed, path),
            None => listed == method,
        })
    }

    /// Whether the user has vouched for one of a path's procedures, as in `/rpc#orders.touch`.
    /// The name may be listed without what qualifies it.
    pub fn is_safe_procedure(&self, path: &str, procedure: &str) -> bool {
        let last_part = procedure.rsplit(['.', '/']).next().unwrap_or(procedure);
        let mut listed = self.safe_to_repeat.iter().filter_map(|listed| listed.split_once('#'));
        listed.any(|(pattern, name)| {
            (name == procedure || name == last_part) && path_pattern::fits(pattern, path)
        })
    }

    /// The first of the user's templates that fits this path.
    pub fn template_for(&self, path: &str) -> Option<&str> {
        self.paths.iter().map(String::as_str).find(|pattern| path_pattern::fits(pattern, path))
    }

    pub(crate) fn read(scenario: &Table<'_>) -> Result<Self, Problem> {
        if let Some((_, misplaced)) = scenario
            .get("findings")
            .and_then(|node| node.entries().ok()?.iter().find(|(key, _)| key == "fail_on"))
        {
            return Err(
                misplaced.problem("this key goes at the top of the file, before any [section]")
            );
        }
        let table = scenario.section(
            "findings",
            &[
                "enabled",
                "max_attempts",
                "idempotency_headers",
                "trust_idempotency_keys",
                "paths",
                "safe_to_repeat",
            ],
        )?;
        let (default, kinds) = (Self::default(), FindingKind::ALL.map(|kind| (kind.name(), kind)));
        let header = |node: &Node| {
            node.parsed(crate::file::header_name).map(|name| name.to_ascii_lowercase())
        };
        let findings_settings = Self {
            is_enabled: table.optional("enabled", Node::flag)?.unwrap_or(true),
            fail_on: scenario
                .optional("fail_on", |node| node.set(16, |kind| kind.choice(&kinds)))?
                .unwrap_or(default.fail_on),
            max_attempts: table
                .optional("max_attempts", |node| node.integer(1..=Self::MOST_ATTEMPTS as u64))?
                .unwrap_or(default.max_attempts),
            idempotency_headers: table
                .optional("idempotency_headers", |node| node.set(16, header))?
                .unwrap_or(default.idempotency_headers),
            trusts_idempotency_keys: table
                .optional("trust_idempotency_keys", Node::flag)?
                .unwrap_or(false),
            paths: table
                .optional("paths", |node| node.list(64, |path| path.parsed(path_pattern::parse)))?
                .unwrap_or_default(),
            safe_to_repeat: table
                .optional("safe_to_repeat", |node| {
                    node.set(64, |item| item.parsed(parse_safe_to_repeat))
                })?
                .unwrap_or_default(),
        };
        if !findings_settings.is_enabled
            && scenario.get("fail_on").is_some()
            && !findings_settings.fail_on.is_empty()
        {
            return Err(
                scenario.problem("fail_on", "findings are not enabled, so none could fail the run")
            );
        }
        Ok(findings_settings)
    }

    /// Adds its keys to a scenario's. Defaults are left out, so that they change no version.
    pub(crate) fn add_to(&self, scenario: &mut Value) {
        let default = Self::default();
        scenario["fail_on"] = json!((self.fail_on != default.fail_on).then_some(&self.fail_on));
        scenario["findings"] = json!({
            "enabled": (!self.is_enabled).then_some(false),
            "max_attempts": (self.max_attempts != default.max_attempts).then_some(self.max_attempts),
            "idempotency_headers": (self.idempotency_headers != default.idempotency_headers).then_some(&self.idempotency_headers),
            "trust_idempotency_keys": self.trusts_idempotency_keys.then_some(true),
            "paths": (!self.paths.is_empty()).then_some(&self.paths),
            "safe_to_repeat": (!self.safe_to_repeat.is_empty()).then_some(&self.safe_to_repeat),
        });
    }
}

/// A template, a template and one of its procedures, or a command.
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
