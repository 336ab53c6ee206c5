//! What load sends to a database, and how it signs in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::escape::Syntax;
use super::secrets::{RawSecret, TextSource, VariableLookup};
use super::template::{PlaceholderValues, Scope, Template};
use crate::file::{
    Integer, KeyError, List, Name, OptionalWrapper, TableOr, UnderKey, Value, text_schema, wrapper,
};
use crate::protocol::Protocol;

const MAX_ARGUMENTS: usize = 1_000;
const MAX_STATEMENT_BYTES: usize = 1 << 20;
const DEFAULT_CONNECTIONS: usize = 32;
/// After these, a connection no longer gives one reply to one command.
const UNANSWERED_COMMANDS: [&str; 8] =
    ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "MONITOR", "MULTI", "SYNC", "PSYNC", "HELLO"];

/// A Redis command, or an SQL query with its parameters.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// `None` for Redis, where the first argument names the command.
    query: Option<String>,
    arguments: Vec<serde_json::Value>,
}

/// A statement whose placeholders are still open.
pub struct StatementTemplate {
    pub query: Option<String>,
    arguments: Vec<(Template, Option<i64>)>,
}

/// A value that is bound to a query, or sent as one argument of a command.
pub struct Argument {
    pub text: String,
    /// It is set if the scenario has a whole number here, and not text.
    pub integer: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DatabaseSettings {
    pub user: Option<String>,
    pub(super) password: Option<TextSource>,
    pub database: Option<String>,
    connections: Option<usize>,
}

impl Statement {
    pub fn suits(&self, protocol: Protocol) -> bool {
        match self.query {
            None => protocol == Protocol::Redis,
            Some(_) => matches!(protocol, Protocol::Postgres | Protocol::Mysql),
        }
    }

    /// Its first word, which holds no value.
    pub fn describe(&self) -> String {
        let text =
            self.query.as_deref().or_else(|| self.arguments.first()?.as_str()).unwrap_or_default();
        text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.')
            .find(|word| !word.is_empty())
            .unwrap_or_default()
            .to_uppercase()
    }

    pub(super) fn literals(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().filter_map(serde_json::Value::as_str)
    }

    pub fn template(&self, scope: Scope<'_>) -> Result<StatementTemplate, String> {
        let argument = |value: &serde_json::Value| match value {
            serde_json::Value::String(text) => {
                Ok((Template::parse(text, Syntax::Plain, scope)?, None))
            }
            // Both databases take these for a boolean.
            serde_json::Value::Bool(flag) => {
                Ok((Template::verbatim(u8::from(*flag).to_string()), Some((*flag).into())))
            }
            number => Ok((Template::verbatim(number.to_string()), number.as_i64())),
        };
        Ok(StatementTemplate {
            query: self.query.clone(),
            arguments: self.arguments.iter().map(argument).collect::<Result<_, String>>()?,
        })
    }
}

impl StatementTemplate {
    #[inline]
    pub fn fill(&self, values: PlaceholderValues<'_>) -> Result<Vec<Argument>, &'static str> {
        self.arguments
            .iter()
            .map(|(template, integer)| {
                Ok(Argument { text: template.fill(values)?, integer: *integer })
            })
            .collect()
    }
}

impl DatabaseSettings {
    /// The most that are open at once.
    pub fn connections(&self) -> usize {
        self.connections.unwrap_or(DEFAULT_CONNECTIONS)
    }

    pub fn password(&self, lookup: VariableLookup<'_>) -> Result<Option<String>, String> {
        self.password.as_ref().map(|source| source.resolve(lookup)).transpose()
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(super) struct RawStatement {
    /// A Redis command and its arguments
    command: List<Value, MAX_ARGUMENTS>,
    /// SQL, with $1 or ? for each parameter
    query: Option<String>,
    /// The query's parameters, in which placeholders are filled in
    params: List<Value, MAX_ARGUMENTS>,
}

impl RawStatement {
    pub const KEYS: &[&str] = &["command", "query", "params"];

    /// `None` if none of its keys is given.
    pub fn validate(self) -> Result<Option<Statement>, KeyError> {
        let (key, query, values) = match (self.command.0, self.query, self.params.0) {
            (command, None, params) if command.is_empty() && params.is_empty() => return Ok(None),
            (command, None, params) if params.is_empty() => ("command", None, command),
            (command, Some(query), params) if command.is_empty() => ("params", Some(query), params),
            _ => {
                return Err(KeyError::at(
                    "params",
                    "Redis takes `command`, and SQL takes `query` with any `params`",
                ));
            }
        };
        let statement = Statement {
            query,
            arguments: values
                .iter()
                .map(Value::json_scalar)
                .collect::<Result<_, _>>()
                .under(key)?,
        };
        let bytes: usize =
            statement.literals().chain(statement.query.as_deref()).map(str::len).sum();
        let name = statement.literals().next().unwrap_or_default();
        match &statement.query {
            _ if bytes > MAX_STATEMENT_BYTES => {
                Err(KeyError::at(key, "a statement's limit is 1 MiB"))
            }
            Some(query) if query.trim().is_empty() || query.contains('\0') => {
                Err(KeyError::at("query", "this is empty, or holds a NUL"))
            }
            Some(query) if Template::has_own_placeholder(query) => Err(KeyError::at(
                "query",
                "values are bound and never pasted; write $1 or ? here, and the placeholder in `params`",
            )),
            None if name.contains(char::is_whitespace) => {
                Err(KeyError::at(key, "write each word apart, as in [\"GET\", \"k\"]"))
            }
            None if UNANSWERED_COMMANDS.contains(&name.to_uppercase().as_str()) => {
                Err(KeyError::at(
                    key,
                    format!(
                        "{name} changes what a connection's later commands do, so it cannot be load"
                    ),
                ))
            }
            _ => Ok(Some(statement)),
        }
    }
}

impl From<&Statement> for RawStatement {
    fn from(statement: &Statement) -> Self {
        let values =
            statement.arguments.iter().filter_map(|value| Value::deserialize(value).ok()).collect();
        match &statement.query {
            Some(query) => Self { query: Some(query.clone()), params: values, ..Self::default() },
            None => Self { command: values, ..Self::default() },
        }
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawDatabaseSettings {
    /// For a database, in place of the URL's
    user: Option<Name>,
    /// For a database, as { env = "NAME" }
    password: Option<TableOr<RawSecret, Password>>,
    /// A database's name, or a Redis database's number
    database: Option<Name>,
    /// The most connections to a database. Further statements wait for one
    connections: Option<Integer<usize, 1, 10_000>>,
}

wrapper! {
    #[derive(Serialize)]
    struct Password(String), text_schema(), |value| Ok(value.verbatim()?.into())
}

impl From<RawDatabaseSettings> for DatabaseSettings {
    fn from(raw: RawDatabaseSettings) -> Self {
        Self {
            user: raw.user.inner(),
            password: raw.password.map(TextSource::from_raw),
            database: raw.database.inner(),
            connections: raw.connections.inner(),
        }
    }
}

impl From<&DatabaseSettings> for RawDatabaseSettings {
    fn from(settings: &DatabaseSettings) -> Self {
        Self {
            user: settings.user.clone().map(Name),
            password: settings.password.clone().map(|source| source.into_raw(Password)),
            database: settings.database.clone().map(Name),
            connections: settings.connections.map(Integer),
        }
    }
}
