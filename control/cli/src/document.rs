//! Tells which kind of Brownout file the user gave, and reads it.

use std::path::Path;

use brownout_campaign::plan::{KnownIssue, Plan};
use brownout_platform::settings::Settings;
use brownout_policy::file::{ParsedFile, Problem};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;

/// A file that may be of any kind.
#[derive(Debug)]
pub enum AnyInputFile {
    Policy(Box<Policy>),
    Scenario(Box<Scenario>),
    Settings(Box<Settings>),
    Campaign(Box<Plan>),
    KnownIssues(Vec<KnownIssue>),
}

impl AnyInputFile {
    /// Tells the kind from the top-level keys. `default_name` names a scenario that has no `name`.
    pub fn from_toml(bytes: &[u8], default_name: &str) -> Result<Self, Problem> {
        let file = ParsedFile::from_toml(bytes)?;
        let like_policy = file.resemblance(Policy::top_level_keys());
        let like_scenario = file.resemblance(Scenario::top_level_keys());
        let like_either = like_policy.max(like_scenario);
        let document = if file.resemblance(Plan::DISTINCTIVE_KEYS) >= 2 {
            Self::Campaign(Box::new(Plan::from_file(&file, default_name)?))
        } else if file.resemblance(KnownIssue::top_level_keys()) > like_either {
            Self::KnownIssues(KnownIssue::from_file(&file)?)
        } else if file.resemblance(Settings::top_level_keys()) > like_either {
            Self::Settings(Box::new(Settings::from_file(&file, Path::new(""))?))
        } else if like_policy > like_scenario {
            Self::Policy(Box::new(Policy::from_file(&file)?))
        } else {
            Self::Scenario(Box::new(Scenario::from_file(&file, default_name)?))
        };
        Ok(document)
    }
}
