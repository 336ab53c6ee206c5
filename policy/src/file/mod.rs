//! Reading policies and scenarios as people really save them.
//!
//! TOML and JSON both become one tree of [`Node`]s that know their line. Every typed value is
//! read from that tree, so there is one set of spellings and one style of error.

mod node;
mod text;
mod values;

use std::fmt;

#[cfg(test)]
pub use node::take_known_keys;
pub use node::{Node, Table, nearest};
pub use values::{Unit, header_name, header_value};

/// Larger files are refused.
pub const MAX_FILE_BYTES: usize = 4 << 20;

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
