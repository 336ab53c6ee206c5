//! Headers and bodies whose text is either in the scenario, or in a variable on the agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::template::Template;
use crate::file::{
    FramedHeaders, HeaderTable, HeaderValue, Name, TableOr, ValidatingNewtype, header_value,
};

/// The headers of a request that Brownout sends. Names are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(from = "RawHeaders", into = "RawHeaders")]
pub struct Headers(Vec<(String, TextSource)>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum TextSource {
    Literal(String),
    Secret { variable: String },
}

/// Returns the value of an environment variable on the agent.
pub(super) type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Headers {
    /// Returns the headers with their secrets filled in. Errors name a variable and never its value.
    pub fn resolve(&self, lookup: VariableLookup<'_>) -> Result<Vec<(String, String)>, String> {
        let mut headers = Vec::new();
        for (name, source) in &self.0 {
            let value = source.resolve(lookup)?;
            let value = header_value(&value).map_err(|why| format!("header `{name}`: {why}"))?;
            headers.push((name.clone(), value));
        }
        Ok(headers)
    }

    pub(super) fn templates(
        &self,
        lookup: VariableLookup<'_>,
    ) -> Result<Vec<(String, Template)>, String> {
        let mut templates = Vec::new();
        for ((name, value), (_, source)) in self.resolve(lookup)?.into_iter().zip(&self.0) {
            templates.push((name, source.template(value)));
        }
        Ok(templates)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn literals(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(_, source)| source.literal())
    }

    /// The variables that the headers read.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(_, source)| source.variable())
    }
}

impl TextSource {
    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Literal(text) => Some(text),
            Self::Secret { .. } => None,
        }
    }

    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::Secret { variable } => Some(variable),
        }
    }

    pub fn resolve(&self, lookup: VariableLookup<'_>) -> Result<String, String> {
        match self {
            Self::Literal(text) => Ok(text.clone()),
            Self::Secret { variable } => lookup(variable)
                .ok_or_else(|| format!("the variable {variable} is not set on the agent")),
        }
    }

    /// Placeholders are filled in only in literal text, because a secret must be sent as it is.
    pub fn template(&self, resolved: String) -> Template {
        match self {
            Self::Literal(_) => Template::parse(&resolved),
            Self::Secret { .. } => Template::verbatim(resolved),
        }
    }

    pub fn from_raw(raw: TableOr<RawSecret, impl ValidatingNewtype<Inner = String>>) -> Self {
        match raw {
            TableOr::Table(secret) => Self::Secret { variable: secret.env.0 },
            TableOr::Other(literal) => Self::Literal(literal.into_inner()),
        }
    }

    pub fn into_raw<L>(self, wrap_literal: fn(String) -> L) -> TableOr<RawSecret, L> {
        match self {
            Self::Literal(text) => TableOr::Other(wrap_literal(text)),
            Self::Secret { variable } => TableOr::Table(RawSecret { env: Name(variable) }),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawSecret {
    /// A variable on the agent
    env: Name,
}

type RawHeaders = FramedHeaders<TableOr<RawSecret, HeaderValue>>;

impl From<RawHeaders> for Headers {
    fn from(FramedHeaders(HeaderTable(headers)): RawHeaders) -> Self {
        Self(headers.into_iter().map(|(name, raw)| (name, TextSource::from_raw(raw))).collect())
    }
}

impl From<Headers> for RawHeaders {
    fn from(Headers(headers): Headers) -> Self {
        let raw = headers.into_iter().map(|(name, source)| (name, source.into_raw(HeaderValue)));
        FramedHeaders(HeaderTable(raw.collect()))
    }
}
