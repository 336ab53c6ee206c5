//! Turns copies of traffic into findings. It has no clock and does no I/O.
//!
//! ```text
//! attempts ─▶ read ─▶ calls ─▶ linkage ─▶ retries ─▶ outcome ─▶ evidence ─▶ rules ─▶ findings
//! ```
//!
//! `read` turns each request and response into a `fingerprint` of hashed fields. `linkage` pairs a
//! call that failed with its retry, and tests the pair against the calls that succeeded. `responses`
//! compares the two responses, and `outcome` says whether the work was done twice.
//! `redelivery` joins a broker's deliveries with the writes that follow them at other proxies.
//! `trace` keeps every call of a run instead, for comparing it with a fault-free run.
//! `docs/findings.md` describes the method.

mod call;
mod client_timeouts;
mod detector;
mod endpoints;
mod evidence;
mod fingerprint;
mod input;
mod journey;
mod linkage;
mod load_under_fault;
mod occurrences;
mod outcome;
mod profile;
mod proxy_analysis;
mod rate;
mod read;
mod redelivery;
mod responses;
mod retry_summary;
mod rules;
pub mod trace;
mod window;
mod writes;

pub use detector::{Detector, STACK_BYTES};
pub use input::{DetectorConfig, LoadTarget, LoadTick, ProxyTick, StepTick, TrafficTick};
pub use retry_summary::RetrySummary;
pub use rules::REDELIVERY_FIX;
