//! A whole file whose syntax has been parsed, and whose keys have yet to be checked.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::deserializer::deserialize;
use super::error::{KeyError, PathSegment, Problem};
use super::value::Value;
use super::{spelling, text};

pub struct ParsedFile {
    root: Value,
    /// Kept to find the line of an error. JSON has none.
    toml_text: Option<String>,
}

impl ParsedFile {
    pub fn from_toml(bytes: &[u8]) -> Result<Self, Problem> {
        let text = text::decode(bytes)?;
        let root = toml::from_str(&text).map_err(|error| text::syntax_problem(&text, &error))?;
        Ok(Self { root, toml_text: Some(text) })
    }

    pub fn from_json(json: &serde_json::Value) -> Self {
        Self { root: Value::deserialize(json).unwrap_or(Value::Unsupported), toml_text: None }
    }

    /// Deserialises the file as `Raw`, and has `validate` turn that into its final form.
    pub fn read<Raw: DeserializeOwned, T>(
        &self,
        validate: impl FnOnce(Raw) -> Result<T, KeyError>,
    ) -> Result<T, Problem> {
        deserialize(&self.root).and_then(validate).map_err(|error| self.locate(error))
    }

    /// Counts the top-level keys that are among `keys`, or a typo of one. This tells kinds of file apart.
    pub fn resemblance(&self, keys: &[&str]) -> usize {
        let entries = self.root.entries().unwrap_or_default();
        entries.iter().filter(|(name, _)| spelling::is_known_or_typo(name, keys)).count()
    }

    pub(crate) fn has_key(&self, section: &str, key: &str) -> bool {
        self.root.get(section).is_some_and(|section| section.get(key).is_some())
    }

    pub(crate) fn locate(&self, error: KeyError) -> Problem {
        let line = self.toml_text.as_deref().and_then(|text| line_of(text, &error.path));
        error.into_problem(line)
    }
}

/// Returns the line of the value at `path`. For a missing key, that is the line of its table.
fn line_of(text: &str, path: &[PathSegment]) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let mut value = &root;
    let mut offset = None;
    for segment in path {
        let child = match segment {
            PathSegment::Key(key) => value.get(key.as_str()),
            // A single value may stand for a list of one.
            PathSegment::Index(_) if !value.is_array() => continue,
            PathSegment::Index(index) => value.get(*index),
        };
        let Some(child) = child else { break };
        offset = Some(child.span().start);
        value = child.get_ref();
    }
    offset.map(|offset| text::line_at(text, offset))
}
