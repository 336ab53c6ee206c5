//! The one build that a campaign is about.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::scan;
use crate::stage::Stage;

const MAX_CHARS: usize = 200;
const DIRTY: &str = "-dirty";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub commit: String,
    pub image: Option<String>,
}

impl Candidate {
    pub(crate) fn read(stage: &Stage<'_>) -> Result<Self, String> {
        let plan = &stage.matrix.plan;
        let read = |key, reading| {
            let text = stage.read(reading).and_then(|text| identifier(&text));
            text.map_err(|why| format!("`{key}` under [candidate] cannot be read: {why}"))
        };
        let commit = read("commit", &plan.commit)?;
        Ok(Self {
            commit: if stage.has_untracked_files {
                format!("{}{DIRTY}", commit.trim_end_matches(DIRTY))
            } else {
                commit
            },
            image: plan.image.as_ref().map(|reading| read("image", reading)).transpose()?,
        })
    }

    /// Whether it has changes that no commit holds.
    pub(crate) fn is_dirty(&self) -> bool {
        self.commit.ends_with(DIRTY)
    }

    pub(crate) fn short(&self) -> String {
        let commit: String = self.commit.trim_end_matches(DIRTY).chars().take(12).collect();
        commit + if self.is_dirty() { DIRTY } else { "" }
    }
}

/// Of `registry/name@sha256:...`, only the digest. An error never repeats the text.
fn identifier(text: &str) -> Result<String, String> {
    let text = text.rsplit('@').next().unwrap_or_default();
    let is_plain =
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:+-".contains(&byte));
    if text.is_empty() || text == "null" {
        Err("it is empty".into())
    } else if text.len() > MAX_CHARS || !is_plain || scan::find(text).next().is_some() {
        Err(format!("it should be one word of at most {MAX_CHARS} letters, digits and `._:+-`"))
    } else {
        Ok(text.into())
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.commit)?;
        self.image.iter().try_for_each(|image| write!(f, ", image {image}"))
    }
}
