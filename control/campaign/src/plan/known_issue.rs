//! The file that lists what is known to be wrong with a release candidate.

use brownout_policy::file::{List, Name, ParsedFile, Problem, key_names};
use serde::Deserialize;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    pub fn from_toml(bytes: &[u8]) -> Result<Vec<Self>, Problem> {
        Self::from_file(&ParsedFile::from_toml(bytes)?)
    }

    pub fn from_file(file: &ParsedFile) -> Result<Vec<Self>, Problem> {
        file.read(|raw: RawKnownIssues| Ok(raw.issue.0.into_iter().map(Self::from).collect()))
    }

    pub fn top_level_keys() -> &'static [&'static str] {
        key_names::<RawKnownIssues>()
    }
}

#[derive(Deserialize)]
struct RawKnownIssues {
    #[serde(default)]
    issue: List<RawKnownIssue, MAX_ISSUES>,
}

#[derive(Deserialize)]
struct RawKnownIssue {
    /// What is wrong.
    title: IssueText,
    /// How much it matters.
    severity: Severity,
    /// Who is responsible for it.
    owner: Name,
    /// What was decided about it.
    disposition: IssueText,
}

impl From<RawKnownIssue> for KnownIssue {
    fn from(raw: RawKnownIssue) -> Self {
        Self {
            title: raw.title.0,
            severity: raw.severity,
            owner: raw.owner.0,
            disposition: raw.disposition.0,
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct IssueText(String);

impl TryFrom<String> for IssueText {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !(1..=MAX_TEXT_CHARS).contains(&text.chars().count()) {
            return Err(format!("this takes 1 to {MAX_TEXT_CHARS} characters"));
        }
        Ok(Self(text))
    }
}
