//! What is known to be wrong with a candidate.

use brownout_policy::file::{Node, Problem};

const MAX_ISSUES: usize = 200;
const MAX_TEXT_CHARS: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KnownIssue {
    pub title: String,
    pub severity: Severity,
    pub owner: String,
    /// What was decided about it.
    pub disposition: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}

impl KnownIssue {
    pub const KEYS: &[&str] = &["issue"];

    pub fn from_toml(bytes: &[u8]) -> Result<Vec<Self>, Problem> {
        Self::read_all(&Node::from_toml(bytes)?)
    }

    pub fn read_all(root: &Node) -> Result<Vec<Self>, Problem> {
        let issues =
            root.table(Self::KEYS)?.optional("issue", |node| node.list(MAX_ISSUES, Self::read))?;
        Ok(issues.unwrap_or_default())
    }

    fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["title", "severity", "owner", "disposition"])?;
        let severities = [Severity::Low, Severity::Medium, Severity::High, Severity::Critical];
        let text = |node: &Node| match node.text()? {
            text if (1..=MAX_TEXT_CHARS).contains(&text.chars().count()) => Ok(text.to_owned()),
            _ => Err(node.problem(format!("this takes 1 to {MAX_TEXT_CHARS} characters"))),
        };
        Ok(Self {
            title: table.required("title", text)?,
            severity: table.required("severity", |node| {
                node.choice(&severities.map(|level| (level.name(), level)))
            })?,
            owner: table.required("owner", Node::name)?,
            disposition: table.required("disposition", text)?,
        })
    }
}
