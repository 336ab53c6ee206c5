//! Reaching a server: choosing it, its addresses, new connections, pooled ones, and clients on top.

pub(crate) mod addresses;
pub(crate) mod caller;
pub(crate) mod client;
pub(crate) mod connections;
mod database;
pub(crate) mod dial;
mod h2_client;
pub(crate) mod health;
pub(crate) mod http1_pool;
pub(crate) mod http2_pool;
pub(crate) mod lease;
pub(crate) mod replica;
mod replica_set;
pub(crate) mod route;
pub(crate) mod router;

pub use addresses::{Resolver, system_resolver};
pub use client::{Client, FetchError, FetchedResponse, PreparedRequest};
pub use database::{DatabaseClient, DatabaseError, DatabaseLogin, TlsUse};
pub use route::Route;
