//! The agent: a policy's proxies, and the control thread that runs jobs on them.
//!
//! [`Agent`] is the handle that other threads hold. Behind it, `control_loop` admits jobs and steps
//! each `active_run`. An active run joins the clock-free state machine in `run` to the proxies, the
//! load, the checks and the probes.

mod access_log;
mod active_run;
mod admission;
mod agent;
mod checks;
mod control_loop;
mod differential;
mod error;
mod findings_thread;
mod load;
mod measured_runs;
mod metrics;
mod outbox;
mod prepared_run;
mod probes;
mod prometheus;
mod proxy_set;
mod route;
mod run;
mod run_resources;
mod served_policy;
mod sync;

pub use agent::Agent;
pub use brownout_proxy::{ByteCounts, CapturedConnection, LiveFault, check_tls, client_config};
pub use differential::{Judgement, TappedTraffic};
pub use error::StartError;
pub use metrics::AgentMonitor;
pub use prometheus::labels;
pub use served_policy::{ListeningProxy, SecretLookup, ServedPolicy};
