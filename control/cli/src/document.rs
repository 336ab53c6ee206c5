//! Tells which kind of Brownout file the user gave, and reads it.

use brownout_campaign::plan::{KnownIssue, Plan};
use brownout_platform::settings::Settings;
use brownout_policy::file::{Node, Problem};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;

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
