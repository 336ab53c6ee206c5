//! From where a scenario aims to how that is reached from this agent.

use std::time::Duration;

use brownout_policy::address::HttpUrl;
use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::{Destination, Target};
use brownout_proxy::upstream::{Route, system_resolver};

use crate::Site;

const MAX_HEAD_BYTES: usize = 1 << 20;

/// For TCP, only the URL's host and port mean anything.
pub(crate) fn route(
    destination: &Destination,
    protocol: Option<Protocol>,
    timeout: Duration,
    site: &Site,
) -> Result<(Route, HttpUrl), String> {
    let (endpoint, implied, tls) = match &destination.target {
        Target::Url(url) => (
            url.endpoint.clone(),
            None,
            url.is_https.then(|| destination.tls.clone().unwrap_or_default()),
        ),
        Target::Tcp(endpoint) => (endpoint.clone(), None, None),
        Target::Proxy { name, .. } => {
            let proxy =
                &site.proxies[site.policy.proxy_index(name).ok_or("there is no such proxy")?];
            let mut tls = destination.tls.clone();
            if proxy.policy.tls.is_some() {
                // The listener is our own, so there is nobody to mistake it for.
                let tls = tls.get_or_insert_default();
                tls.skip_verification |= tls.ca.is_none();
            }
            match protocol {
                // The proxy itself takes every connection, which would show nothing.
                Some(Protocol::Tcp) => (proxy.policy.upstream.clone(), None, None),
                _ => (
                    proxy.local_address().into(),
                    Some(proxy.policy.protocol).filter(|protocol| protocol.is_http()),
                    tls,
                ),
            }
        }
    };
    let route = Route::new(
        &endpoint,
        protocol.or(implied).unwrap_or(Protocol::Http),
        tls.as_ref(),
        &system_resolver(),
        (timeout, MAX_HEAD_BYTES),
    );
    Ok((
        route.map_err(|error| error.to_string())?,
        HttpUrl { is_https: tls.is_some(), endpoint, target: destination.path().into() },
    ))
}
