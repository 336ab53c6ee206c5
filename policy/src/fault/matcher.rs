//! Which requests a fault applies to.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::CallerMatcher;
use super::request::{Peers, RequestView};
use crate::address::Endpoint;
use crate::command::CommandName;
use crate::file::{
    AddressRange, HeaderTable, HeaderValue, HttpMethod, KeyError, List, Map, MatchedPath, Name,
    OptionalWrapper, UnderKey, ValidatingNewtype, sorted_set, text_schema, wrapper,
};
use crate::host_header::HostMatch;
use crate::path_pattern;
use crate::protocol::Protocol;

const MAX_BAGGAGE_KEYS: usize = 64;

/// A fault's `match`. Every condition that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matcher {
    method: Option<String>,
    path: Option<String>,
    path_prefix: Option<String>,
    caller: CallerMatcher,
    upstream: Option<Endpoint>,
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
    pub fn matches(&self, request: &impl RequestView, peers: &Peers<'_>) -> bool {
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
        self.caller.matches(request, peers.client)
            && self.matches_upstream(peers)
            && (self.commands.is_empty() || self.commands.iter().any(is_command))
            && self.target.as_ref().is_none_or(|target| request.has_target(target))
    }

    /// Whether a connection that has no requests matches.
    pub fn matches_connection(&self, peers: &Peers<'_>) -> bool {
        !self.has_request_conditions()
            && self.caller.matches_address(peers.client)
            && self.matches_upstream(peers)
    }

    #[inline]
    pub fn matches_upstream(&self, peers: &Peers<'_>) -> bool {
        self.upstream.as_ref().is_none_or(|wanted| peers.has_upstream(wanted))
    }

    pub(crate) fn method(&self) -> Option<&str> {
        self.method.as_deref()
    }

    pub fn upstream(&self) -> Option<&Endpoint> {
        self.upstream.as_ref()
    }

    pub fn caller(&self) -> &CallerMatcher {
        &self.caller
    }

    /// Whether it asks for anything that only a request has.
    pub fn has_request_conditions(&self) -> bool {
        self.has_http_conditions()
            || !self.commands.is_empty()
            || self.target.is_some()
            || self.during.is_some()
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
        if self.has_request_conditions() && !protocol.has_requests() {
            return Err(format!(
                "{name} has no requests to `match`; it takes only `from` and `upstream`"
            ));
        }
        if self.has_http_conditions() && !protocol.is_http() {
            return Err(format!(
                "on {name}, `match` takes only `command`, `target`, `during`, `from` and `upstream`"
            ));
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
            || self.caller.has_http_conditions()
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
    /// The caller's addresses or ranges
    from: Option<List<AddressRange, 64>>,
    /// The request's Host, such as api.test or *.shop.test
    host: Option<HostMatch>,
    /// W3C baggage with exactly these values
    baggage: Option<Map<HeaderValue>>,
    /// One replica, as host:port
    upstream: Option<Endpoint>,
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
        let message = "an empty list matches nothing; leave the key out to match all";
        if self.command.as_ref().is_some_and(|commands| commands.0.is_empty()) {
            return Err(KeyError::at("command", message));
        }
        if self.from.as_ref().is_some_and(|ranges| ranges.0.is_empty()) {
            return Err(KeyError::at("from", message));
        }
        let caller = CallerMatcher {
            from: sorted_set(self.from.inner_or(Vec::new())),
            host: self.host,
            headers: self.header.inner_or(Vec::new()),
            baggage: self.baggage.map_or(Ok(Vec::new()), validate_baggage).under("baggage")?,
        };
        Ok(Matcher {
            method: self.method.inner(),
            path: self.path.inner(),
            path_prefix: self.path_prefix.inner(),
            caller,
            upstream: self.upstream,
            commands: sorted_set(self.command.inner_or(Vec::new())),
            target: self.target.inner(),
            during: self.during.and_then(|text| FrontRequest::parse(&text.0).ok()),
        })
    }
}

fn validate_baggage(Map(entries): Map<HeaderValue>) -> Result<Vec<(String, String)>, String> {
    if entries.len() > MAX_BAGGAGE_KEYS {
        return Err(format!("{} keys; the limit is {MAX_BAGGAGE_KEYS}", entries.len()));
    }
    let mut baggage = Vec::new();
    for (key, value) in entries {
        // A key is a token, as a header's name is, but its letter case matters.
        if http::HeaderName::try_from(&key).is_err() {
            return Err(format!("{key:?} is not a baggage key"));
        }
        baggage.push((key, value.into_inner()));
    }
    Ok(sorted_set(baggage))
}

impl From<&Matcher> for RawMatcher {
    fn from(matcher: &Matcher) -> Self {
        Self {
            method: matcher.method.clone().map(HttpMethod),
            path: matcher.path.clone().map(MatchedPath),
            path_prefix: matcher.path_prefix.clone().map(MatchedPath),
            header: Some(HeaderTable::from_pairs(&matcher.caller.headers)),
            from: Some(matcher.caller.from.iter().copied().map(AddressRange).collect()),
            host: matcher.caller.host.clone(),
            baggage: Some(Map(HeaderTable::from_pairs(&matcher.caller.baggage).0)),
            upstream: matcher.upstream.clone(),
            command: Some(matcher.commands.iter().cloned().map(CommandName).collect()),
            target: matcher.target.clone().map(Name),
            during: matcher.during.as_ref().map(|front| FrontRequestText(front.to_string())),
        }
    }
}

wrapper! {
    /// A method and a path template.
    #[derive(Serialize)]
    struct FrontRequestText(String), text_schema(), |value| FrontRequest::parse(value.text()?).map(|front| front.to_string())
}

/// Leaves out headers' values, which may be secret. Baggage is passed to every service, so it is not.
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<String> = self.method.iter().chain(&self.path).cloned().collect();
        parts.extend(self.path_prefix.iter().map(|prefix| format!("{prefix}*")));
        let CallerMatcher { from, host, headers, baggage } = &self.caller;
        parts.extend(headers.iter().map(|(name, _)| format!("header {name}")));
        parts.extend(baggage.iter().map(|(key, value)| format!("baggage {key}={value}")));
        parts.extend(host.iter().map(|host| format!("host {host}")));
        parts.extend(from.iter().map(|range| format!("from {range}")));
        parts.extend(self.upstream.iter().map(|replica| format!("upstream {replica}")));
        if !self.commands.is_empty() {
            parts.push(self.commands.join(" or "));
        }
        parts.extend(self.target.iter().map(|target| format!("on {target}")));
        parts.extend(self.during.iter().map(|front| format!("during {front}")));
        f.write_str(&parts.join(" "))
    }
}
