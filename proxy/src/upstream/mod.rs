//! Reaching an upstream: its addresses, new connections, idle ones, and a client for load.

mod addresses;
mod client;
mod dial;
mod pool;

pub use addresses::{Addresses, Resolver, system_resolver};
pub use client::{Answer, Client, FetchError, Request};
pub(crate) use dial::{DialError, Dialer};
pub(crate) use pool::Pool;
