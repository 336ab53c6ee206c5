//! Text that is written in the scenario, or kept in a variable on the agent.

use serde_json::{Value, json};

use super::template::Template;
use crate::fault::pairs_to_json;
use crate::file::{Node, Problem, header_value};

/// For a request that Brownout sends. Names are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers(Vec<(String, Text)>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Text {
    Literal(String),
    Secret { variable: String },
}

pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Headers {
    /// The headers with their secrets filled in. Errors name a variable and never its value.
    pub fn resolve(&self, lookup: Lookup<'_>) -> Result<Vec<(String, String)>, String> {
        let resolve = |(name, text): &(String, Text)| {
            let value = header_value(&text.resolve(lookup)?)
                .map_err(|why| format!("header `{name}`: {why}"))?;
            Ok((name.clone(), value))
        };
        self.0.iter().map(resolve).collect()
    }

    pub(super) fn templates(&self, lookup: Lookup<'_>) -> Result<Vec<(String, Template)>, String> {
        let resolved = self.resolve(lookup)?.into_iter().zip(&self.0);
        Ok(resolved.map(|((name, value), (_, text))| (name, text.template(value))).collect())
    }

    pub(super) fn literals(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(_, value)| value.literal())
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(_, value)| value.variable())
    }

    pub fn read(node: &Node) -> Result<Self, Problem> {
        node.own_headers(|value| Text::read(value, Node::header_value)).map(Self)
    }

    pub(super) fn to_json(&self) -> Value {
        pairs_to_json(&self.0, Text::to_json)
    }
}

impl Text {
    pub fn literal(&self) -> Option<&str> {
        if let Self::Literal(text) = self { Some(text) } else { None }
    }

    pub fn template(&self, resolved: String) -> Template {
        if self.literal().is_some() {
            Template::parse(&resolved)
        } else {
            Template::verbatim(resolved)
        }
    }

    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::Secret { variable } => Some(variable),
        }
    }

    pub fn resolve(&self, lookup: Lookup<'_>) -> Result<String, String> {
        match self {
            Self::Literal(text) => Ok(text.clone()),
            Self::Secret { variable } => lookup(variable)
                .ok_or_else(|| format!("the variable {variable} is not set on the agent")),
        }
    }

    pub fn read(
        node: &Node,
        literal: impl Fn(&Node) -> Result<String, Problem>,
    ) -> Result<Self, Problem> {
        if node.is_table() {
            Ok(Self::Secret { variable: node.table(&["env"])?.required("env", Node::name)? })
        } else {
            literal(node).map(Self::Literal)
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Literal(text) => json!(text),
            Self::Secret { variable } => json!({ "env": variable }),
        }
    }
}
