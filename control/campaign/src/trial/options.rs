//! What the user asks of a trial.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct TrialOptions {
    /// The commit that has the failures.
    pub base: String,
    /// The repairs to try, as patch files, branches or commits.
    pub candidates: Vec<String>,
    pub test_command: String,
    /// Globs of the paths that a repair may change, relative to the project or to the repository's
    /// root. An empty list allows every path.
    pub allow: Vec<String>,
    /// Globs of test files, besides those with the usual names.
    pub protect: Vec<String>,
    pub repair: Option<RepairAgent>,
    /// If this is set, each of a candidate's commands is passed to it as further arguments.
    pub sandbox_command: Option<String>,
    /// The cases to replay. An empty list means all of them.
    pub cases: Vec<String>,
    /// Where the results are written.
    pub folder: Option<PathBuf>,
}

/// A coding agent that is asked for more candidates.
#[derive(Clone, Debug)]
pub struct RepairAgent {
    pub command: String,
    pub candidates: usize,
    pub timeout: Duration,
}
