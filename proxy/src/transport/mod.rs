//! Connections that speak a protocol on top of a socket: TLS, HTTP/1 and HTTP/2.
//!
//! Both the relays and the load generator's client are built from these.

pub(crate) mod body_pump;
pub(crate) mod connection;
pub(crate) mod error;
pub(crate) mod http1;
pub(crate) mod http2;
pub(crate) mod peer;
pub(crate) mod tls;
