//! Works out how this agent reaches the destination of a load or a check.

use std::time::Duration;

use brownout_policy::address::{Endpoint, HttpUrl};
use brownout_policy::database_url::SslMode;
use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::{Destination, Target};
use brownout_policy::tls::ClientTls;
use brownout_proxy::upstream::{Route, TlsUse, system_resolver};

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
        Target::Database(url) => (url.endpoint.clone(), None, None),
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

/// The route of load on a database, and whether TLS is asked for within its protocol.
pub(crate) fn route_to_database(
    destination: &Destination,
    timeout: Duration,
    served: &ServedPolicy,
) -> Result<(Route, Endpoint, TlsUse), String> {
    let (endpoint, protocol, mode) = match &destination.target {
        Target::Database(url) => (url.endpoint.clone(), url.protocol, url.ssl_mode),
        _ => {
            let index = destination.proxy().and_then(|name| served.policy.proxy_index(name));
            let proxy = &served.proxies[index.ok_or("there is no such proxy")?];
            let mode = if proxy.policy.tls.is_some() { SslMode::Require } else { SslMode::Disable };
            (proxy.local_address().into(), proxy.policy.protocol, mode)
        }
    };
    let mut tls = destination.tls.clone();
    match mode {
        SslMode::VerifyFull => _ = tls.get_or_insert_default(),
        // Without `tls`, a protocol that negotiates TLS accepts any certificate by itself.
        SslMode::Require if !protocol.negotiates_tls() && tls.is_none() => {
            tls.insert(ClientTls::default()).skip_verification = true
        }
        _ => {}
    }
    let tls_use = match mode {
        SslMode::Disable if tls.is_none() => TlsUse::Never,
        SslMode::Prefer if tls.is_none() => TlsUse::IfOffered,
        _ => TlsUse::Always,
    };
    let route = Route::new(
        &endpoint,
        protocol,
        tls.as_ref(),
        &system_resolver(),
        (timeout, MAX_HEAD_BYTES),
    )
    .map_err(|error| error.to_string())?;
    Ok((route.with_proxy_header(served.proxy_header_for(&endpoint)), endpoint, tls_use))
}
