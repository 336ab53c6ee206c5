//! Which requests a fault applies to.

use std::fmt;

use serde_json::{Value, json};

use super::pairs_to_json;
use crate::address::parse_target;
use crate::file::{Node, Problem};
use crate::path_pattern;

/// A request as a fault sees it, whatever protocol carried it.
pub trait RequestView {
    fn method(&self) -> &str;
    /// Without the query, and not decoded.
    fn path(&self) -> &str;
    /// Whether some header has this name, in any letter case, and exactly this value.
    fn has_header(&self, name: &str, value: &str) -> bool;
    /// Whether this is a database's command of this name, which is in upper case.
    fn is_command(&self, _name: &str) -> bool {
        false
    }
}

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matcher {
    method: Option<String>,
    path: Option<String>,
    path_prefix: Option<String>,
    headers: Vec<(String, String)>,
    /// Any one of these.
    commands: Vec<String>,
}

impl Matcher {
    #[inline]
    pub fn matches(&self, request: &impl RequestView) -> bool {
        self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(request.method()))
            && self.path.as_ref().is_none_or(|path| path_pattern::fits(path, request.path()))
            && self
                .path_prefix
                .as_ref()
                .is_none_or(|prefix| path_pattern::starts(prefix, request.path()))
            && self.headers.iter().all(|(name, value)| request.has_header(name, value))
            && (self.commands.is_empty()
                || self.commands.iter().any(|name| request.is_command(name)))
    }

    /// Whether every request matches.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn commands(&self) -> &[String] {
        &self.commands
    }

    pub(crate) fn looks_at_http(&self) -> bool {
        *self != Self { commands: self.commands.clone(), ..Self::default() }
    }

    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["method", "path", "path_prefix", "header", "command"])?;
        if table.get("path").is_some() && table.get("path_prefix").is_some() {
            return Err(table.problem("path_prefix", "give `path` or `path_prefix`, not both"));
        }
        Ok(Self {
            method: table.optional("method", Node::method)?,
            path: table.optional("path", |node| node.parsed(parse_path))?,
            path_prefix: table.optional("path_prefix", |node| node.parsed(parse_path))?,
            headers: table
                .optional("header", |node| node.headers(Node::header_value))?
                .unwrap_or_default(),
            commands: table.optional("command", read_commands)?.unwrap_or_default(),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "method": self.method,
            "command": self.commands,
            "path": self.path,
            "path_prefix": self.path_prefix,
            "header": pairs_to_json(&self.headers, |value| json!(value)),
        })
    }
}

fn read_commands(node: &Node) -> Result<Vec<String>, Problem> {
    let commands = node.set(64, |name| name.parsed(crate::command::parse_name))?;
    if commands.is_empty() {
        return Err(node.problem("an empty list matches nothing; leave the key out to match all"));
    }

    Ok(commands)
}

fn parse_path(text: &str) -> Result<String, String> {
    if text.contains('?') {
        return Err(
            "a path is matched without its query; leave out the `?` and what follows".into()
        );
    }
    if text.contains('*') {
        return Err(
            "a path has no wildcards; `path_prefix` matches everything that starts with it".into(),
        );
    }
    parse_target(text)
}

/// Names headers but not their values, which may be secret.
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<String> = self.method.iter().chain(&self.path).cloned().collect();
        parts.extend(self.path_prefix.iter().map(|prefix| format!("{prefix}*")));
        parts.extend(self.headers.iter().map(|(name, _)| format!("header {name}")));
        parts.extend((!self.commands.is_empty()).then(|| self.commands.join(" or ")));
        f.write_str(&parts.join(" "))
    }
}
