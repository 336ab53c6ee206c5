//! From copies of traffic to findings. It has no clock and does no I/O.
//!
//! ```text
//! attempts ─▶ read ─▶ calls ─▶ link ─▶ retries ─▶ outcome ─▶ evidence ─▶ rules ─▶ findings
//! ```
//!
//! `read` turns each request and answer into a sketch of hashed fields. `link` pairs a call that
//! failed with its retry, and tests the pair against calls that ended well. `answers` compares the
//! two answers, and `outcome` says what follows from that. `docs/findings.md` gives the method.

mod answers;
mod call;
mod detector;
mod endpoints;
mod evidence;
mod link;
mod outcome;
mod profile;
mod rate;
mod read;
mod rules;
mod sketch;
mod window;
mod writes;

pub use detector::{Detector, Load, LoadTick, ProxyTick, STACK_BYTES, Setting, Summary, Tick};
