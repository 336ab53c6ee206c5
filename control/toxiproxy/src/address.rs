//! Parses a proxy's addresses, and checks them against the policy.

use std::net::SocketAddr;
use std::time::Duration;

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Toxiproxy;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::wire::{ApiError, Result};

const LOOKUP_TIMEOUT: Duration = Duration::from_millis(250);

/// An address without a host means every interface. IPv4 is preferred where a name has both.
pub async fn resolve_listen_address(listen: &str) -> Result<SocketAddr> {
    let listen = if listen.starts_with(':') { format!("0.0.0.0{listen}") } else { listen.into() };
    let addresses = lookup_host(&listen)
        .await
        .map_err(|error| ApiError::internal(format!("listen tcp {listen:.100}: {error}")))?;
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| ApiError::internal("listen: the name has no address"))
}

/// Where a proxy leads.
#[derive(Clone)]
pub struct Upstream {
    pub endpoint: Endpoint,
    /// As the client wrote it, which is how the API shows it.
    pub text: String,
}

/// An address without a host means this machine.
pub fn parse_upstream(text: &str) -> Result<Upstream> {
    let text = text.trim();
    let host = if text.starts_with(':') { "127.0.0.1" } else { "" };
    let endpoint = Endpoint::parse(&format!("{host}{text}"))
        .map_err(|reason| ApiError::bad_body(format!("upstream: {reason}")))?;
    Ok(Upstream { endpoint, text: text.into() })
}

/// Refuses a proxy that the policy's `[toxiproxy]` does not allow.
pub async fn check_allowed(
    settings: &Toxiproxy,
    name: &str,
    listen: SocketAddr,
    upstream: &Endpoint,
) -> Result<()> {
    settings.proxy(name, listen, upstream, &[]).map_err(ApiError::bad_request)?;
    // The upstream's name need not resolve yet. This lookup only gives an early error, because
    // every connection to the upstream is checked again.
    let lookup = lookup_host((upstream.host.as_str(), upstream.port));
    let Ok(Ok(found)) = timeout(LOOKUP_TIMEOUT, lookup).await else { return Ok(()) };
    let addresses: Vec<_> = found.map(|address| address.ip()).collect();
    settings.check_link_local(upstream, &addresses).map_err(ApiError::bad_request)
}
