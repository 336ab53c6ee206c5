//! Brownout's rules, with no runtime, socket or clock: time and randomness are arguments.
//!
//! - [`owner`]: the policy, which is what a machine's owner allows.
//! - [`scenario`]: one run, and whether a policy admits it.
//! - [`recording`]: access logs and HAR files, for replay.
//! - [`fault`]: the menu, and the decision for one request.
//! - [`budget`]: the token bucket that pays for faults.
//! - [`measure`]: tallies, the objective and the verdict.
//! - [`findings`]: what a run looks for on the wire, and what shards note for it.

pub mod address;
pub mod budget;
pub mod command;
pub mod fault;
pub mod file;
pub mod findings;
mod grpc;
mod hosts;
pub mod measure;
mod path_pattern;
pub mod policy_file;
pub mod recording;
pub mod scenario;
pub mod schema;
mod share;
mod time;
pub mod tls;

pub use grpc::GrpcCode;
pub use hosts::HostPattern;
use sha2::{Digest, Sha256};
pub use share::Share;
pub use time::{Moment, show_duration};

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Such as "1 write" or "2 writes".
pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
