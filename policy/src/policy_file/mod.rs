//! The policy file: what the machine's owner allows.

mod agent;
mod allowed_clients;
mod bounds;
mod cluster;
mod platform;
mod policy;
mod proxy;
mod toxiproxy;
mod work;

pub use agent::{AgentPolicy, DriverChoice};
pub use bounds::{Bounds, Limits};
pub use platform::Platform;
pub use policy::Policy;
pub(crate) use policy::RawPolicy;
pub use proxy::ProxyPolicy;
pub use toxiproxy::Toxiproxy;
pub use work::Work;

pub use crate::budget::BudgetPolicy;
pub use crate::protocol::Protocol;
