//! Which requests a fault applies to.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::address::parse_target;
use crate::command::CommandName;
use crate::file::{
    HeaderTable, HeaderValue, HttpMethod, KeyError, List, Name, OptionalWrapper, Value, sorted_set,
    text_schema, wrapper,
};
use crate::path_pattern;
use crate::protocol::Protocol;

/// A request as a fault sees it, whatever protocol carried it.
pub trait RequestView {
    fn method(&self) -> &str;
    /// The path as it was sent, without its query.
    fn path(&self) -> &str;
    /// Whether some header has this name, in any letter case, and exactly this value.
    fn has_header(&self, name: &str, value: &str) -> bool;
    /// Whether this is a database's command of this name, which is in upper case.
    fn is_command(&self, _name: &str) -> bool {
        false
    }
    /// Whether this is a database's command on this table, or on a key that starts with this text.
    fn has_target(&self, _target: &str) -> bool {
        false
    }
}

/// A fault's `match`. Every condition that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matcher {
    method: Option<String>,
    path: Option<String>,
    path_prefix: Option<String>,
    headers: Vec<(String, String)>,
    /// The request must be any one of these.
    commands: Vec<String>,
    target: Option<String>,
    during: Option<FrontRequest>,
}

/// The method and the path of the requests during which a fault applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrontRequest {
    method: String,
    path: String,
}

impl FrontRequest {
    pub fn matches(&self, request: &impl RequestView) -> bool {
        self.method.eq_ignore_ascii_case(request.method())
            && path_pattern::matches(&self.path, request.path())
    }

    fn parse(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        match words[..] {
            [method, path] if method.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                Ok(Self { method: method.to_ascii_uppercase(), path: path_pattern::parse(path)? })
            }
            _ => Err("write a method and a path, as in \"POST /orders/{id}\"".into()),
        }
    }
}

impl fmt::Display for FrontRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

impl Matcher {
    #[inline]
    pub fn matches(&self, request: &impl RequestView) -> bool {
        if let Some(method) = &self.method
            && !method.eq_ignore_ascii_case(request.method())
        {
            return false;
        }
        if let Some(path) = &self.path
            && !path_pattern::matches(path, request.path())
        {
            return false;
        }
        if let Some(prefix) = &self.path_prefix
            && !path_pattern::matches_prefix(prefix, request.path())
        {
            return false;
        }
        let is_command = |name: &String| request.is_command(name);
        let has_headers = self.headers.iter().all(|(name, value)| request.has_header(name, value));
        has_headers
            && (self.commands.is_empty() || self.commands.iter().any(is_command))
            && self.target.as_ref().is_none_or(|target| request.has_target(target))
    }

    /// If this is set, the fault applies only while such a request is open at any proxy. The data
    /// plane checks that, since [`Self::matches`] sees only one request.
    #[inline]
    pub fn during(&self) -> Option<&FrontRequest> {
        self.during.as_ref()
    }

    pub fn commands(&self) -> &[String] {
        &self.commands
    }

    pub fn target(&self) -> Option<&str> {
        self.target.as_deref()
    }

    /// `command` is in upper case, and replaces every command that was given.
    pub fn set_command(&mut self, command: &str) {
        self.commands = vec![command.into()];
    }

    /// Whether every request matches.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses conditions that no request of this protocol could meet.
    pub(crate) fn admit(&self, protocol: Protocol) -> Result<(), String> {
        let name = protocol.name();
        if !self.is_empty() && !protocol.has_requests() {
            return Err(format!("{name} has no requests to `match`"));
        }
        if self.has_http_conditions() && !protocol.is_http() {
            return Err(format!("on {name}, `match` takes only `command`, `target` and `during`"));
        }
        if self.target.is_some() && !protocol.has_commands() {
            let databases = Protocol::names_where(Protocol::has_commands);
            return Err(format!("{name} has no `target` to match; that is for {databases}"));
        }
        if !self.commands.is_empty() && !protocol.has_commands() {
            let databases = Protocol::names_where(Protocol::has_commands);
            return Err(format!("{name} has no `command` to match; that is for {databases}"));
        }
        self.commands.iter().try_for_each(|command| protocol.check_command(command))
    }

    fn has_http_conditions(&self) -> bool {
        self.method.is_some()
            || self.path.is_some()
            || self.path_prefix.is_some()
            || !self.headers.is_empty()
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawMatcher {
    /// An HTTP method
    method: Option<HttpMethod>,
    /// The whole path, without its query
    path: Option<MatchedPath>,
    /// The start of the path
    path_prefix: Option<MatchedPath>,
    /// Headers with exactly these values
    header: Option<HeaderTable<HeaderValue>>,
    /// A database's or a broker's commands. A statement is named by its first word
    command: Option<List<CommandName, 64>>,
    /// A table, a collection, a queue, an exchange, a topic, or the start of a key
    target: Option<Name>,
    /// Only while a request such as "POST /orders" is open at any proxy
    during: Option<FrontRequestText>,
}

impl RawMatcher {
    pub fn validate(self) -> Result<Matcher, KeyError> {
        if self.path.is_some() && self.path_prefix.is_some() {
            return Err(KeyError::at("path_prefix", "give `path` or `path_prefix`, not both"));
        }
        if self.command.as_ref().is_some_and(|commands| commands.0.is_empty()) {
            let message = "an empty list matches nothing; leave the key out to match all";
            return Err(KeyError::at("command", message));
        }
        Ok(Matcher {
            method: self.method.inner(),
            path: self.path.inner(),
            path_prefix: self.path_prefix.inner(),
            headers: self.header.inner_or(Vec::new()),
            commands: sorted_set(self.command.inner_or(Vec::new())),
            target: self.target.inner(),
            during: self.during.and_then(|text| FrontRequest::parse(&text.0).ok()),
        })
    }
}

impl From<&Matcher> for RawMatcher {
    fn from(matcher: &Matcher) -> Self {
        Self {
            method: matcher.method.clone().map(HttpMethod),
            path: matcher.path.clone().map(MatchedPath),
            path_prefix: matcher.path_prefix.clone().map(MatchedPath),
            header: Some(HeaderTable::from_pairs(&matcher.headers)),
            command: Some(matcher.commands.iter().cloned().map(CommandName).collect()),
            target: matcher.target.clone().map(Name),
            during: matcher.during.as_ref().map(|front| FrontRequestText(front.to_string())),
        }
    }
}

wrapper! {
    /// A path with no query and no wildcard.
    #[derive(Serialize)]
    struct MatchedPath(String), text_schema(), parse_path
}

wrapper! {
    /// A method and a path template.
    #[derive(Serialize)]
    struct FrontRequestText(String), text_schema(), |value| FrontRequest::parse(value.text()?).map(|front| front.to_string())
}

fn parse_path(value: &Value) -> Result<String, String> {
    let text = value.text()?;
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
        if !self.commands.is_empty() {
            parts.push(self.commands.join(" or "));
        }
        parts.extend(self.target.iter().map(|target| format!("on {target}")));
        parts.extend(self.during.iter().map(|front| format!("during {front}")));
        f.write_str(&parts.join(" "))
    }
}
