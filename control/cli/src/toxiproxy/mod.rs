//! Toxiproxy's control API. Its proxies are the agent's guests, and its toxics are faults by hand.

mod faults;
mod proxies;
mod routes;
mod toxic;
mod wire;

use brownout_policy::policy_file::Toxiproxy;
use proxies::Proxies;
pub use proxies::resolve;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::exit::Error;
use crate::session::Session;
use crate::state::{variable, wait};

/// The version whose API this is. Some clients choose their methods by it.
pub const VERSION: &str = "2.12.0";

#[derive(Default)]
pub struct Options {
    /// The body of a `/populate`.
    pub config: Option<Value>,
    pub seed: Option<u64>,
    pub serves_metrics: bool,
}

struct Server {
    /// Changes take turns. None waits for a connection.
    proxies: Mutex<Proxies>,
    token: Option<String>,
    serves_metrics: bool,
}

/// Returns its URL.
pub fn serve(session: &Session<'_>, terms: Toxiproxy, options: Options) -> Result<String, Error> {
    let faults = faults::Faults::new(session.client()?, session.name()?, options.seed);
    let mut proxies = Proxies::new(&session.agent, faults);
    wait(async {
        if let Some(config) = options.config {
            proxies
                .populate(config)
                .await
                .map_err(|(problem, _)| Error::refused(format!("-config: {}", problem.error)))?;
        }
        let server = Server {
            proxies: proxies.into(),
            token: variable("TOXIPROXY_AUTH_TOKEN"),
            serves_metrics: options.serves_metrics,
        };
        let (listen, allows) = (terms.listen, move |caller| terms.allows(caller));
        Ok(brownout_platform::serve_plainly(listen, routes::all(server), allows).await?.url())
    })
}
