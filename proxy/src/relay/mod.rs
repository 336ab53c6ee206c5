//! The loops that move bytes between a client and an upstream.
//!
//! A relay reads, writes, waits and closes. It asks a codec where messages end, and the engine what
//! to do with them. With no fault live it keeps to the fast paths: no allocation for a plain
//! HTTP/1.1 request, and `splice` for bulk.

pub(crate) mod bytes;
pub(crate) mod capture_hooks;
pub(crate) mod captured;
pub(crate) mod close;
pub(crate) mod framed;
mod handshake;
pub(crate) mod http;
pub(crate) mod lifecycle;
mod mysql_login;
pub(crate) mod opening;
mod postgres_tls;
pub(crate) mod proxy;
