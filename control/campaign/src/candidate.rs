//! Identifies the build that a campaign tests, which is called its candidate.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::secrets;

const MAX_CHARS: usize = 200;
const DIRTY_SUFFIX: &str = "-dirty";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub commit: String,
    pub image: Option<String>,
}

impl Candidate {
    pub(crate) fn mark_dirty(&mut self) {
        self.commit = format!("{}{DIRTY_SUFFIX}", self.commit.trim_end_matches(DIRTY_SUFFIX));
    }

    /// Whether the build has uncommitted changes.
    pub(crate) fn is_dirty(&self) -> bool {
        self.commit.ends_with(DIRTY_SUFFIX)
    }

    pub(crate) fn short_name(&self) -> String {
        let commit: String = self.commit.trim_end_matches(DIRTY_SUFFIX).chars().take(12).collect();
        commit + if self.is_dirty() { DIRTY_SUFFIX } else { "" }
    }
}

/// Checks a commit or an image, and keeps only the digest of `registry/name@sha256:...`. An error
/// never repeats the text, which may be a secret that a command printed by mistake.
pub(crate) fn parse_identifier(text: &str) -> Result<String, String> {
    let text = text.rsplit('@').next().unwrap_or_default();
    let is_plain =
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:+-".contains(&byte));
    if text.is_empty() || text == "null" {
        Err("it is empty".into())
    } else if text.len() > MAX_CHARS || !is_plain || secrets::find(text).next().is_some() {
        Err(format!("it should be one word of at most {MAX_CHARS} letters, digits and `._:+-`"))
    } else {
        Ok(text.into())
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.commit)?;
        if let Some(image) = &self.image {
            write!(f, ", image {image}")?;
        }
        Ok(())
    }
}
