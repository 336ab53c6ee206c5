//! Where one value is read: a commit, a digest or a metric.

use serde_json::Value;

use brownout_policy::address::HttpUrl;
use brownout_policy::file::{Problem, Table};
use brownout_policy::scenario::{Headers, value};

#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// What it prints.
    Command(String),
    /// The answer to a `GET`, or with a pointer one value of its JSON.
    Probe { url: HttpUrl, pointer: Option<String>, headers: Headers },
}

impl Reading {
    pub(super) const KEYS: &[&str] = &["command", "url", "pointer", "headers"];

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        table.exclude("command", &["url", "pointer", "headers"])?;
        if let Some(command) = table.optional("command", super::command)? {
            return Ok(Self::Command(command));
        }
        let url = table.optional("url", |node| node.parsed(HttpUrl::parse))?;
        Ok(Self::Probe {
            url: url.ok_or_else(|| table.problem("url", "this needs a `url` or a `command`"))?,
            pointer: table.optional("pointer", |node| node.parsed(value::parse_pointer))?,
            headers: table.optional("headers", Headers::read)?.unwrap_or_default(),
        })
    }

    /// The value in what the command printed, or in the probe's answer.
    pub fn pick(&self, output: &[u8]) -> Result<String, String> {
        let Self::Probe { pointer: Some(pointer), .. } = self else {
            return Ok(encoding_rs::UTF_8.decode(output).0.trim().into());
        };
        Ok(match value::pick(output, pointer)? {
            Value::String(text) => text.trim().into(),
            other => other.to_string(),
        })
    }
}
