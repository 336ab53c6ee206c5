//! The policy file: what the machine's owner allows.

mod agent;
mod allowed_clients;
mod bounds;
mod cluster;
mod platform;
mod policy;
mod proxy;
mod route;
mod toxiproxy;
mod upstream;
mod work;

pub use agent::{AgentPolicy, DriverChoice};
pub use bounds::{Bounds, Limits};
pub use platform::Platform;
pub use policy::Policy;
pub(crate) use policy::RawPolicy;
pub use proxy::ProxyPolicy;
pub use route::{DEFAULT_ROUTE, RoutePolicy};
pub use toxiproxy::Toxiproxy;
pub use upstream::{Balance, HealthCheck, MAX_REPLICAS, ProxyProtocol, UpstreamPolicy};
pub use work::Work;

pub use crate::budget::BudgetPolicy;
pub use crate::protocol::Protocol;
