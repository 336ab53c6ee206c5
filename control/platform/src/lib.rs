//! The runs service. Every decision is made in a transaction, so several processes can share one
//! store. A process keeps in memory only its agents' links and its open streams.
//!
//! Each subject, such as `accounts`, `runs` or `webhooks`, owns the statements on its tables and
//! offers them as functions on a connection or a transaction. `api` and `console` decode requests,
//! call those functions and encode the results. [`Platform`] is the handle for other crates.

#[macro_use]
mod store;

mod account_admin;
mod accounts;
mod agent_lifecycle;
mod agents;
mod api;
mod audit;
mod auth;
mod backup;
mod caller;
mod clock;
mod clock_change;
mod console;
mod error;
mod events;
mod feed;
mod findings;
mod ledger;
mod link;
mod log;
mod maintenance;
mod mqtt;
mod notify;
mod page;
mod people;
mod platform;
mod process_lock;
mod replica;
mod retention;
mod runs;
mod scenarios;
mod schedules;
mod secret;
mod server;
mod sessions;
pub mod settings;
mod state;
mod state_folder;
mod sync;
mod tokens;
mod validate;
mod verify;
mod webhooks;

pub use accounts::LOCAL_ACCOUNT;
pub use accounts::plan::{Floors, Plan};
pub use api::openapi;
pub use backup::{backup, move_to_database, restore};
pub use caller::InProcessCaller;
pub use clock::Clock;
pub use console::ReportRenderer;
pub use error::{Error, root_cause};
pub use link::{AgentIdentity, Link};
pub use log::Log;
pub use platform::Platform;
pub use process_lock::serving_url;
pub use replica::Leadership;
pub use server::{ServerAddress, VERSION_HEADER, serve_plain_http};
pub use state_folder::write_private;
pub use store::{Database, StoreLocation};
