//! Brownout's rules, with no runtime, socket or clock: time and randomness are arguments.
//!
//! - [`policy_file`]: the policy, which is what a machine's owner allows.
//! - [`scenario`]: one run, and whether a policy admits it.
//! - [`file`](mod@file): how those and other files are read, and how their errors are worded.
//! - [`fault`]: the kinds of fault, and the decision for one request.
//! - [`budget`]: the token bucket that pays for faults.
//! - [`measure`]: tallies, the objective and the verdict.
//! - [`findings`]: what a run looks for in traffic, and what shards record for it.
//! - [`recording`]: recorded requests, for replay.
//! - [`wire`]: the commands and errors of the databases' and brokers' protocols.

pub mod address;
pub mod budget;
pub mod command;
pub mod database_url;
pub mod fault;
pub mod file;
pub mod findings;
mod format;
mod grpc;
mod host_header;
mod hosts;
pub mod measure;
mod message;
pub mod path_pattern;
pub mod policy_file;
mod protocol;
pub mod recording;
pub mod scenario;
pub mod schema;
mod share;
pub mod sql;
mod time;
pub mod tls;
pub mod wire;

pub use format::{counted, sha256_hex};
pub use grpc::GrpcCode;
pub use hosts::HostPattern;
pub use share::Share;
pub use time::{Moment, show_duration};
