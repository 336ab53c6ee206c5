//! A campaign's plan: which failures one candidate must survive, and the soak that follows.

mod capture;
mod command;
mod known_issue;
mod soak;
mod value_source;

use std::path::{Path, PathBuf};
use std::time::Duration;

use brownout_policy::HostPattern;
use brownout_policy::file::{
    FilePath, GivenKeys, KeyError, List, Name, OptionalWrapper, ParsedFile, PositiveSeconds,
    Problem, UnderKey,
};
pub use capture::Capture;
use capture::RawCapture;
use command::ShellCommand;
pub use known_issue::{KnownIssue, Severity};
use serde::Deserialize;
use soak::RawSoak;
pub use soak::{Canary, Soak, SoakMetric};
use value_source::RawValueSource;
pub use value_source::ValueSource;

const MAX_CASES: usize = 1_000;
const MAX_DENIED: usize = 1_000;
/// Prints the commit, which ends in `-dirty` while tracked files differ from the commit.
const COMMIT_OF_CHECKOUT: &str = "git describe --always --abbrev=64 --dirty --exclude '*'";

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    pub name: String,
    /// If there is no policy, an agent that is already running takes the runs.
    pub policy: Option<PathBuf>,
    pub agent: Option<String>,
    /// In place of either, each run captures the connections of the service and of a command.
    pub capture: Option<Capture>,
    /// Where commands run.
    pub directory: PathBuf,
    pub deny: Vec<HostPattern>,
    pub start: Option<String>,
    pub reset: Option<String>,
    pub command_timeout: Duration,
    /// How long the smoke check may take to pass after a start or a restore.
    pub ready_within: Duration,
    pub commit: ValueSource,
    pub image: Option<ValueSource>,
    pub smoke: PathBuf,
    pub baseline: PathBuf,
    pub cases: Vec<Case>,
    pub soak: Soak,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Case {
    /// `None` stands for the scenario's name.
    pub name: Option<String>,
    pub scenario: PathBuf,
    pub outage: Option<Outage>,
    /// A command that runs under the faults, as `-- CMD` does.
    pub command: Option<String>,
}

/// A failure that no proxy can cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub inject: String,
    pub restore: String,
}

impl Plan {
    /// The keys that no other kind of file has.
    pub const DISTINCTIVE_KEYS: &[&str] = &["case", "smoke", "soak", "candidate"];

    pub fn from_toml(bytes: &[u8], default_name: &str) -> Result<Self, Problem> {
        Self::from_file(&ParsedFile::from_toml(bytes)?, default_name)
    }

    pub fn from_file(file: &ParsedFile, default_name: &str) -> Result<Self, Problem> {
        file.read(|raw: RawPlan| raw.validate(default_name))
    }

    /// Whether the candidate is the git checkout that its commands run in.
    pub fn is_of_checkout(&self) -> bool {
        matches!(&self.commit, ValueSource::Command(line) if line == COMMIT_OF_CHECKOUT)
    }

    /// Makes the plan's relative paths start at `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        let mut paths = vec![&mut self.directory, &mut self.smoke, &mut self.baseline];
        paths.extend(&mut self.policy);
        paths.extend(self.cases.iter_mut().map(|case| &mut case.scenario));
        paths.extend(self.soak.canaries.iter_mut().map(|canary| &mut canary.scenario));
        for path in paths {
            *path = folder.join(&*path);
        }
    }
}

#[derive(Deserialize)]
struct RawPlan {
    /// By default the file's name.
    name: Option<Name>,
    /// The policy of an agent that the campaign starts.
    policy: Option<FilePath>,
    /// A running agent to use instead.
    agent: Option<Name>,
    /// Captures the service's connections, in place of a policy's proxies.
    capture: Option<RawCapture>,
    /// Where commands run.
    directory: Option<FilePath>,
    /// Hosts that no scenario may reach.
    #[serde(default)]
    deny: List<HostPattern, MAX_DENIED>,
    /// Starts the service.
    start: Option<ShellCommand>,
    /// Resets a service that is already running.
    reset: Option<ShellCommand>,
    /// The longest that a command may take.
    command_timeout: Option<PositiveSeconds>,
    /// How long the smoke check may take to pass after a start or a restore.
    ready_within: Option<PositiveSeconds>,
    /// How to tell which build is being tested.
    #[serde(default)]
    candidate: RawCandidate,
    /// The scenario that shows that the service works.
    smoke: FilePath,
    /// The scenario that runs without faults. By default that is the smoke check.
    baseline: Option<FilePath>,
    /// The failures to survive.
    case: List<RawCase, MAX_CASES>,
    /// The period without faults at the end.
    #[serde(default)]
    soak: RawSoak,
    #[serde(rename = "(flatten) given")]
    given: GivenKeys,
}

#[derive(Default, Deserialize)]
struct RawCandidate {
    /// Gives the commit. By default that is the checkout's.
    commit: Option<RawValueSource>,
    /// Gives the image's digest.
    image: Option<RawValueSource>,
}

impl RawPlan {
    fn validate(self, default_name: &str) -> Result<Plan, KeyError> {
        self.given.refuse_together("policy", &["agent"])?;
        self.given.refuse_together("capture", &["policy", "agent"])?;
        if self.capture.is_none() {
            self.given.refuse_together("start", &["reset"])?;
        }
        let cases = self.case.validate_each(RawCase::validate).under("case")?;
        if cases.is_empty() {
            return Err(KeyError::at("case", "a campaign needs at least one"));
        }
        let candidate_source = |raw: Option<RawValueSource>, key| {
            raw.map(RawValueSource::validate).transpose().under(key).under("candidate")
        };
        let commit = candidate_source(self.candidate.commit, "commit")?;
        let smoke = self.smoke.0;
        Ok(Plan {
            name: self.name.inner_or(default_name.into()),
            policy: self.policy.inner(),
            agent: self.agent.inner(),
            capture: self.capture.map(RawCapture::validate).transpose().under("capture")?,
            directory: self.directory.inner_or(".".into()),
            deny: self.deny.0,
            start: self.start.inner(),
            reset: self.reset.inner(),
            command_timeout: self.command_timeout.inner_or(Duration::from_secs(300)),
            ready_within: self.ready_within.inner_or(Duration::from_secs(60)),
            commit: commit.unwrap_or(ValueSource::Command(COMMIT_OF_CHECKOUT.into())),
            image: candidate_source(self.candidate.image, "image")?,
            baseline: self.baseline.inner_or(smoke.clone()),
            soak: self.soak.validate(&smoke).under("soak")?,
            smoke,
            cases,
        })
    }
}

#[derive(Deserialize)]
struct RawCase {
    /// By default the scenario's name.
    name: Option<Name>,
    /// The scenario's file.
    scenario: FilePath,
    /// Causes a failure that no proxy can.
    inject: Option<ShellCommand>,
    /// Ends that failure.
    restore: Option<ShellCommand>,
    /// Runs under the faults.
    command: Option<ShellCommand>,
}

impl RawCase {
    fn validate(self) -> Result<Case, KeyError> {
        let outage = match (self.inject.inner(), self.restore.inner()) {
            (Some(inject), Some(restore)) => Some(Outage { inject, restore }),
            (Some(_), None) => return Err(KeyError::missing("restore")),
            (None, Some(_)) => return Err(KeyError::missing("inject")),
            (None, None) => None,
        };
        Ok(Case {
            name: self.name.inner(),
            scenario: self.scenario.0,
            outage,
            command: self.command.inner(),
        })
    }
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
