//! The wire format of each protocol: bytes in, messages out.
//!
//! A codec has no socket and no clock, and knows no fault kinds. It does know its protocol's own
//! way to fail a request.

pub(crate) mod amqp;
pub(crate) mod capture;
pub(crate) mod cluster;
pub(crate) mod command;
pub(crate) mod detect;
pub(crate) mod framed;
#[cfg(feature = "harness")]
pub mod harness;
pub(crate) mod http;
pub(crate) mod http2;
pub(crate) mod kafka;
pub(crate) mod mongodb;
pub(crate) mod mysql;
pub(crate) mod postgres;
pub(crate) mod proxy_protocol;
pub(crate) mod redis;
mod sql;
