//! Load that follows a recording. A scenario keeps only the recording's digest, so it can be stored.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Reader;
use crate::file::{Node, Problem, Table};
use crate::recording::{self, Recording, Selection};

#[derive(Clone, Debug, PartialEq)]
pub struct Replay(Source);

#[derive(Clone, Debug, PartialEq)]
enum Source {
    File(PathBuf, Selection),
    /// Only in the process that read the file.
    Read(Arc<Recording>),
    Digest(String),
}

impl Replay {
    pub(super) const KEYS: &[&str] = &["replay", "speed", "unsafe_methods", "host"];

    pub fn recording(&self) -> Option<&Arc<Recording>> {
        if let Source::Read(recording) = &self.0 { Some(recording) } else { None }
    }

    pub fn is_of(&self, recording: &Recording) -> bool {
        matches!(&self.0, Source::Digest(digest) if *digest == recording.digest)
    }

    pub(super) fn attach(
        &mut self,
        folder: &Path,
        read: Reader<'_>,
    ) -> Result<Option<&Arc<Recording>>, String> {
        if let Source::File(path, selection) = &self.0 {
            let path = folder.join(path);
            let recording = Recording::read(&read(&path, recording::MAX_BYTES)?, selection);
            self.0 =
                Source::Read(recording.map_err(|why| format!("{}: {why}", path.display()))?.into());
        }
        Ok(self.recording())
    }

    pub(super) fn read(table: &Table<'_>) -> Result<Option<Self>, Problem> {
        let source = match table.get("replay") {
            None => {
                let stray = Self::KEYS.iter().find(|key| table.get(key).is_some());
                return stray.map_or(Ok(None), |key| {
                    Err(table.problem(key, "this key goes with `replay`"))
                });
            }
            Some(node) if node.is_table() => {
                Source::Digest(node.table(&["digest"])?.required("digest", Node::name)?)
            }
            Some(node) => {
                table.exclude("replay", &["rate", "duration"])?;
                let selection = Selection {
                    speed: table
                        .optional("speed", |node| node.number(0.01..=10_000.0))?
                        .unwrap_or(1.0),
                    unsafe_methods: table.optional("unsafe_methods", Node::flag)?.unwrap_or(false),
                    host: table.optional("host", Node::name)?.map(|host| host.to_ascii_lowercase()),
                };
                Source::File(node.path()?, selection)
            }
        };
        Ok(Some(Self(source)))
    }

    pub(super) fn add_to(&self, json: &mut Value) {
        json["replay"] = match &self.0 {
            Source::File(..) => json!({ "digest": "unread" }),
            Source::Read(recording) => json!({ "digest": recording.digest }),
            Source::Digest(digest) => json!({ "digest": digest }),
        };
    }
}
