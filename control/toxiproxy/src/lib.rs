//! Toxiproxy's control API, so that its clients work with Brownout. Each of its proxies is added to
//! the running agent, and each toxic becomes a single fault that is started through the platform.

mod address;
mod agent;
mod faults;
mod metrics;
mod proxy;
mod registry;
mod routes;
mod toxic;
mod toxics;
mod wire;

pub use address::resolve_listen_address;
use brownout_policy::policy_file::Toxiproxy;
use brownout_runner::state::env_var;
use brownout_runner::{Error, LocalAgent, block_on};
pub use routes::VERSION;
use serde_json::Value;

use crate::agent::AgentHandle;
use crate::faults::FaultClient;
use crate::registry::ProxyRegistry;

#[derive(Default)]
pub struct ServerOptions {
    /// The proxies to start with, as `/populate` takes them.
    pub config: Option<Value>,
    pub seed: Option<u64>,
    pub serves_metrics: bool,
}

/// Serves the API in the background, and returns its URL.
pub fn serve(
    local: &LocalAgent<'_>,
    settings: Toxiproxy,
    options: ServerOptions,
) -> Result<String, Error> {
    let faults = FaultClient::new(local.client()?, local.name()?.into(), options.seed);
    let mut registry = ProxyRegistry::new(AgentHandle::new(&local.agent), faults);
    block_on(async {
        if let Some(config) = options.config {
            let populated = registry.populate(config, &mut Vec::new()).await;
            populated.map_err(|error| Error::refused(format!("-config: {}", error.message)))?;
        }
        let router =
            routes::router(registry, env_var("TOXIPROXY_AUTH_TOKEN"), options.serves_metrics);
        let address = settings.listen;
        let allows_client = move |client| settings.allows(client);
        Ok(brownout_platform::serve_plain_http(address, router, allows_client).await?.url())
    })
}
