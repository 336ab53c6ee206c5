//! Works out how this agent reaches the destination of a load or a check.

use std::time::Duration;

use brownout_policy::address::HttpUrl;
use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::{Destination, Target};
use brownout_proxy::upstream::{Route, system_resolver};

use crate::served_policy::ServedPolicy;

const MAX_HEAD_BYTES: usize = 1 << 20;

/// Returns the route and the URL that it leads to. For TCP, only the URL's host and port matter.
pub(crate) fn route_to(
    destination: &Destination,
    protocol: Option<Protocol>,
    timeout: Duration,
    served: &ServedPolicy,
) -> Result<(Route, HttpUrl), String> {
    let (endpoint, proxy_protocol, tls) = match &destination.target {
        Target::Url(url) => {
            let tls = url.is_https.then(|| destination.tls.clone().unwrap_or_default());
            (url.endpoint.clone(), None, tls)
        }
        Target::Tcp(endpoint) => (endpoint.clone(), None, None),
        Target::Proxy { name, .. } => {
            let index = served.policy.proxy_index(name).ok_or("there is no such proxy")?;
            let proxy = &served.proxies[index];
            let mut tls = destination.tls.clone();
            if proxy.policy.tls.is_some() {
                // The listener is our own, so its certificate is verified only if a CA was given.
                let tls = tls.get_or_insert_default();
                tls.skip_verification |= tls.ca.is_none();
            }
            match protocol {
                // The proxy accepts every connection, so a TCP check must go to the upstream.
                Some(Protocol::Tcp) => (proxy.policy.upstream.endpoints[0].clone(), None, None),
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
        protocol.or(proxy_protocol).unwrap_or(Protocol::Http),
        tls.as_ref(),
        &system_resolver(),
        (timeout, MAX_HEAD_BYTES),
    );
    let route = route.map(|route| route.with_proxy_header(served.proxy_header_for(&endpoint)));
    let url = HttpUrl { is_https: tls.is_some(), endpoint, target: destination.path().into() };
    Ok((route.map_err(|error| error.to_string())?, url))
}
