//! Decides what faults do to traffic, and keeps the record of each exchange.
//!
//! The engine has no socket and is told the time. It answers with an action from [`action`], which
//! a relay carries out. [`behavior`] is the only place that knows the fault kinds.
//!
//! | Traffic | Faults are drawn | State |
//! | --- | --- | --- |
//! | HTTP | for each request | [`exchange_faults`], then [`body_faults`] for each body |
//! | Commands | for each command | [`exchange_faults`], within a [`session`] |
//! | Bytes | for each connection | [`connection_faults`], and a [`faulted_stream`] each way |
//!
//! All three slow traffic with a [`delay`] and a [`pacer`]. Bytes that wait sit in a [`hold_queue`].

pub(crate) mod access_log;
pub(crate) mod action;
pub(crate) mod attempt_log;
mod behavior;
pub(crate) mod body_faults;
pub(crate) mod connection_faults;
pub(crate) mod delay;
pub(crate) mod exchange_faults;
pub(crate) mod fault;
pub(crate) mod faulted_stream;
pub(crate) mod hold_queue;
pub(crate) mod meters;
pub(crate) mod pacer;
pub(crate) mod pipeline;
pub(crate) mod proxy_faults;
pub(crate) mod record;
pub(crate) mod response_store;
pub(crate) mod runs;
pub(crate) mod session;
pub(crate) mod shard_faults;
