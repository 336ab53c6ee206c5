//! Starts runs and follows them to their verdicts, on an agent in this process or through a
//! platform. The command line, the MCP server and the Toxiproxy API are front ends on this crate.

pub mod agents;
pub mod campaign;
mod client;
pub mod command;
pub mod connect;
mod error;
pub mod events;
pub mod executor;
pub mod fault_menu;
pub mod files;
mod follow;
pub mod link;
mod local_agent;
mod monitoring;
pub mod probe;
mod reporter;
mod runtime;
mod signals;
pub mod state;

pub use client::{ApiRequest, Client};
pub use error::{EXIT_INCONCLUSIVE, Error};
pub use follow::RunFollower;
pub use local_agent::{AgentMode, ApiExtensions, LocalAgent, startup_lines};
pub use reporter::{LogLine, LogQueue, ProgressView, Reporter, describe_fault_change};
pub use runtime::{block_on, runtime};
pub use signals::Signals;
