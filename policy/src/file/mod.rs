//! Reading policies and scenarios as people really save them.
//!
//! TOML and JSON both become one tree of [`Node`]s that know their line. Every typed value is
//! read from that tree, so there is one set of spellings and one style of error.

mod node;
mod text;
mod values;

use std::fmt;

#[cfg(test)]
pub(crate) use node::take_known_keys;
pub(crate) use node::{Node, Table, nearest};
pub use text::lenient_text;
pub(crate) use values::{Unit, header_name, header_value};

use crate::campaign::{KnownIssue, Plan};
use crate::operator::Settings;
use crate::owner::Policy;
use crate::scenario::Scenario;

/// Larger files are refused.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// A file that may be of any kind.
#[derive(Debug)]
pub enum Document {
    Policy(Box<Policy>),
    Scenario(Box<Scenario>),
    Settings(Box<Settings>),
    Campaign(Box<Plan>),
    KnownIssues(Vec<KnownIssue>),
}

impl Document {
    /// Tells the kind from the top-level keys. `default_name` names a scenario that has no `name`.
    pub fn from_toml(bytes: &[u8], default_name: &str) -> Result<Self, Problem> {
        let root = Node::from_toml(bytes)?;
        let (policy, scenario) = (root.resemblance(Policy::KEYS), root.resemblance(Scenario::KEYS));
        if root.resemblance(Plan::OWN_KEYS) >= 2 {
            Plan::read(&root, default_name).map(|plan| Self::Campaign(Box::new(plan)))
        } else if root.resemblance(KnownIssue::KEYS) > policy.max(scenario) {
            KnownIssue::read_all(&root).map(Self::KnownIssues)
        } else if root.resemblance(Settings::KEYS) > policy.max(scenario) {
            Settings::read(&root, std::path::Path::new(""))
                .map(|settings| Self::Settings(Box::new(settings)))
        } else if policy > scenario {
            Policy::read(&root).map(|policy| Self::Policy(Box::new(policy)))
        } else {
            Scenario::read(&root, default_name).map(|scenario| Self::Scenario(Box::new(scenario)))
        }
    }
}

/// What is wrong with a file, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problem {
    /// Counted from 1. JSON has none.
    pub line: Option<usize>,
    /// The dotted key, such as `fault.delay`; empty for the file as a whole.
    pub key: String,
    pub message: String,
}

impl Problem {
    /// With the file's name and the line before it.
    pub fn located(&self, file: impl fmt::Display) -> String {
        format!("{file}{}: {self}", self.line.map(|line| format!(":{line}")).unwrap_or_default())
    }

    fn in_file(line: Option<usize>, message: impl Into<String>) -> Self {
        Self { line, key: String::new(), message: message.into() }
    }
}

/// Leaves the line to the caller, who knows the file's name to put before it.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key.escape_debug())?;
        }
        f.write_str(&self.message)
    }
}
