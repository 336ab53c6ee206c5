//! Headers and bodies whose text is either in the scenario, or in a variable on the agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::escape::Syntax;
use super::template::{Scope, Template};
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

type HeaderTemplate = (String, Result<Template, String>);

/// Returns the value of an environment variable on the agent.
pub type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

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

    /// Each header's template, or why its placeholders are not in `scope`.
    pub(super) fn templates(
        &self,
        lookup: VariableLookup<'_>,
        scope: Scope<'_>,
    ) -> Result<Vec<HeaderTemplate>, String> {
        let headers = self.resolve(lookup)?.into_iter().zip(&self.0);
        Ok(headers
            .map(|((name, value), (_, source))| {
                (name, source.template(value, Syntax::Header, scope))
            })
            .collect())
    }

    /// The value of a header that is written in the scenario.
    pub(super) fn literal(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name)?.1.literal()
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
    pub fn template(
        &self,
        resolved: String,
        syntax: Syntax,
        scope: Scope<'_>,
    ) -> Result<Template, String> {
        match self {
            Self::Literal(_) => Template::parse(&resolved, syntax, scope),
            Self::Secret { .. } => Ok(Template::verbatim(resolved)),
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
