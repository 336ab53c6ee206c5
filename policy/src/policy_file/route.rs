//! One `[[proxy.route]]`: the HTTP requests that go to another upstream than the proxy's own.

use schemars::JsonSchema;
use serde::Deserialize;

use super::upstream::{RawUpstream, UpstreamPolicy};
use crate::file::{KeyError, MatchedPath, Name, OptionalWrapper};
use crate::host_header::HostMatch;
use crate::path_pattern;

pub(super) const MAX_ROUTES: usize = 256;
/// What metrics and reports call the proxy's own upstream.
pub const DEFAULT_ROUTE: &str = "default";

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RoutePolicy {
    pub name: String,
    host: Option<HostMatch>,
    path_prefix: Option<String>,
    pub upstream: UpstreamPolicy,
}

impl RoutePolicy {
    /// `host` is called only if the route names one.
    #[inline]
    pub fn matches<'a>(&self, path: &str, host: impl FnOnce() -> &'a [u8]) -> bool {
        self.path_prefix.as_ref().is_none_or(|prefix| path_pattern::matches_prefix(prefix, path))
            && self.host.as_ref().is_none_or(|own| own.matches(host()))
    }

    /// Whether this takes every request that `later` would.
    fn shadows(&self, later: &Self) -> bool {
        let takes_host = self.host.is_none() || self.host == later.host;
        let later_prefix = later.path_prefix.as_deref().unwrap_or("/");
        let takes_path = |prefix: &String| path_pattern::matches_prefix(prefix, later_prefix);
        takes_host && self.path_prefix.as_ref().is_none_or(takes_path)
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RawRoute {
    /// For metrics and reports. By default the host and the path prefix
    name: Option<Name>,
    /// The request's Host, such as api.test or *.shop.test
    host: Option<HostMatch>,
    /// The start of the path
    path_prefix: Option<MatchedPath>,
    #[serde(rename = "(flatten) upstream")]
    #[schemars(flatten)]
    upstream: RawUpstream,
}

impl RawRoute {
    pub fn validate(
        self,
        own: &UpstreamPolicy,
        earlier: &[RoutePolicy],
    ) -> Result<RoutePolicy, KeyError> {
        let (host, path_prefix) = (self.host, self.path_prefix.inner());
        if host.is_none() && path_prefix.is_none() {
            return Err(KeyError::new("a route needs `host`, `path_prefix` or both"));
        }
        let upstream = self.upstream.validate(Some(own))?;
        if !upstream.protocol.is_http() {
            return Err(KeyError::at("protocol", "a route speaks http, http2 or grpc"));
        }
        let conditions = host.iter().map(HostMatch::to_string).chain(path_prefix.clone());
        let name = self.name.inner_or(conditions.collect());
        let route = RoutePolicy { name, host, path_prefix, upstream };
        if let Some(first) = earlier.iter().find(|other| other.shadows(&route)) {
            return Err(KeyError::new(format!(
                "the earlier route `{}` takes all of this route's requests; put this one first",
                first.name
            )));
        }
        if route.name == DEFAULT_ROUTE || earlier.iter().any(|other| other.name == route.name) {
            return Err(KeyError::at("name", format!("`{}` already names a route", route.name)));
        }
        Ok(route)
    }
}
