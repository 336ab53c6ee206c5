//! A campaign's plan: which failures one candidate must survive, and the soak that follows.

mod known_issue;
mod reading;
mod soak;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use known_issue::{KnownIssue, Severity};
pub use reading::Reading;
pub use soak::{Canary, Metric, Soak};

use brownout_policy::HostPattern;
use brownout_policy::file::{Node, Problem, Table, Unit};

const MAX_CASES: usize = 1_000;
const MAX_DENIED: usize = 1_000;
const MAX_COMMAND_BYTES: usize = 16 << 10;
/// Ends in `-dirty` while tracked files differ from the commit.
const COMMIT_OF_CHECKOUT: &str = "git describe --always --abbrev=64 --dirty --exclude '*'";

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    pub name: String,
    /// Without it, a running agent takes the runs.
    pub policy: Option<PathBuf>,
    pub agent: Option<String>,
    /// Where commands run.
    pub directory: PathBuf,
    pub deny: Vec<HostPattern>,
    pub start: Option<String>,
    pub reset: Option<String>,
    pub command_timeout: Duration,
    /// How long the smoke check may take to pass after a start or a restore.
    pub ready_within: Duration,
    pub commit: Reading,
    pub image: Option<Reading>,
    pub smoke: PathBuf,
    pub baseline: PathBuf,
    pub cases: Vec<Case>,
    pub soak: Soak,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Case {
    /// Without it, the scenario's.
    pub name: Option<String>,
    pub scenario: PathBuf,
    pub outage: Option<Outage>,
    /// Runs under the faults, as `-- CMD` does.
    pub command: Option<String>,
}

/// A failure that no proxy can cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub inject: String,
    pub restore: String,
}

impl Plan {
    /// Those that no other kind of file has.
    pub const OWN_KEYS: &[&str] = &["case", "smoke", "soak", "candidate"];
    const KEYS: &[&str] = &[
        "name",
        "policy",
        "agent",
        "directory",
        "deny",
        "start",
        "reset",
        "command_timeout",
        "ready_within",
        "candidate",
        "smoke",
        "baseline",
        "case",
        "soak",
    ];

    pub fn from_toml(bytes: &[u8], default_name: &str) -> Result<Self, Problem> {
        Self::read(&Node::from_toml(bytes)?, default_name)
    }

    /// Whether the candidate is the git checkout that its commands run in.
    pub fn is_of_checkout(&self) -> bool {
        matches!(&self.commit, Reading::Command(line) if line == COMMIT_OF_CHECKOUT)
    }

    /// Makes its paths start at `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        let own = [&mut self.directory, &mut self.smoke, &mut self.baseline]
            .into_iter()
            .chain(&mut self.policy);
        own.chain(self.cases.iter_mut().map(|case| &mut case.scenario))
            .chain(self.soak.canaries.iter_mut().map(|canary| &mut canary.scenario))
            .for_each(|path| *path = folder.join(&*path));
    }

    pub fn read(root: &Node, default_name: &str) -> Result<Self, Problem> {
        let table = root.table(Self::KEYS)?;
        table.exclude("policy", &["agent"])?;
        table.exclude("start", &["reset"])?;
        let candidate = table.section("candidate", &["commit", "image"])?;
        let reading = |node: &Node| Reading::read(&node.table(Reading::KEYS)?);
        let smoke = table.required("smoke", Node::path)?;
        let cases = table.required("case", |node| node.list(MAX_CASES, Case::read))?;
        if cases.is_empty() {
            return Err(table.problem("case", "a campaign needs at least one"));
        }
        Ok(Self {
            name: table.optional("name", Node::name)?.unwrap_or(default_name.into()),
            policy: table.optional("policy", Node::path)?,
            agent: table.optional("agent", Node::name)?,
            directory: table.optional("directory", Node::path)?.unwrap_or(".".into()),
            deny: table
                .optional("deny", |node| {
                    node.list(MAX_DENIED, |entry| entry.parsed(HostPattern::parse))
                })?
                .unwrap_or_default(),
            start: table.optional("start", command)?,
            reset: table.optional("reset", command)?,
            command_timeout: span(&table, "command_timeout", 300)?,
            ready_within: span(&table, "ready_within", 60)?,
            commit: candidate
                .optional("commit", reading)?
                .unwrap_or(Reading::Command(COMMIT_OF_CHECKOUT.into())),
            image: candidate.optional("image", reading)?,
            baseline: table.optional("baseline", Node::path)?.unwrap_or(smoke.clone()),
            soak: Soak::read(&table.section("soak", Soak::KEYS)?, &smoke)?,
            smoke,
            cases,
        })
    }
}

impl Case {
    fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["name", "scenario", "inject", "restore", "command"])?;
        let outage = |_| {
            Ok(Outage {
                inject: table.required("inject", command)?,
                restore: table.required("restore", command)?,
            })
        };
        Ok(Self {
            name: table.optional("name", Node::name)?,
            scenario: table.required("scenario", Node::path)?,
            outage: table.get("inject").or(table.get("restore")).map(outage).transpose()?,
            command: table.optional("command", command)?,
        })
    }
}

/// A line for `sh -c`. In a file saved with CRLF, the shell would take each CR for part of a word.
fn command(node: &Node) -> Result<String, Problem> {
    let line = node.text()?.replace("\r\n", "\n");
    if line.is_empty() || line.len() > MAX_COMMAND_BYTES || line.contains('\0') {
        return Err(
            node.problem(format!("a command has 1 to {MAX_COMMAND_BYTES} bytes, and no NUL"))
        );
    }
    Ok(line)
}

fn span(table: &Table<'_>, key: &str, default_seconds: u64) -> Result<Duration, Problem> {
    let given = table.optional(key, |node| node.positive_duration(Unit::Seconds))?;
    Ok(given.unwrap_or(Duration::from_secs(default_seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(more: &str) -> Result<Plan, Problem> {
        Plan::from_toml(
            format!("smoke = 's.toml'\n[[case]]\nscenario = 'a.toml'\n{more}").as_bytes(),
            "plan",
        )
    }

    #[test]
    fn the_soak_is_fifteen_minutes_of_the_smoke_check_unless_it_says_otherwise() {
        let soak = plan("").unwrap().soak;
        assert_eq!((soak.samples(), soak.sample_every.as_secs()), (15, 60));
        assert_eq!(
            (&*soak.canaries[0].scenario, soak.canaries[0].min_count),
            (Path::new("s.toml"), 27)
        );
    }

    #[test]
    fn what_could_not_be_kept_to_is_refused() {
        for (more, words) in [
            ("inject = 'x'", "case.restore: this key is required"),
            ("not_applicable = true", "unknown key"),
            ("[[soak.canary]]\nscenario = 'c'\nevery = '1m'\nmin_count = 16", "at most 15"),
            ("[soak]\nduration = '24h'\nsample_every = '1s'", "samples"),
            ("[candidate]\ncommit = { url = 'http://a', command = 'b' }", "does not go with"),
        ] {
            let problem = plan(more).unwrap_err().to_string();
            assert!(problem.contains(words), "{problem}");
        }
    }
}
