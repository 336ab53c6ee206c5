//! Routes every TCP connection of a child process and its descendants through Brownout.
//!
//! ```text
//! child: connect ─▶ seccomp ─▶ supervisor ─▶ dials the real destination
//!                                  └───────▶ connects the child's socket to a gateway
//!                                            └─▶ both connections go to the data plane
//! ```
//!
//! The child needs no setting, and Brownout no privilege. To follow TLS, `trust` gives the child
//! certificate authorities that exist only in this process.

mod capture;
mod connect_faults;
mod destinations;
mod gateway;
mod held_listener;
mod hooks;
mod log;
mod process;
#[allow(unsafe_code)]
mod seccomp;
mod supervisor;
mod trust;

pub use capture::{Capture, CaptureSettings};
pub use destinations::DestinationRules;
pub use hooks::CaptureProxies;
pub use log::{CaptureLog, ConnectionRecord, TlsState, Untouched};
pub use process::{Process, ProcessTree};
pub use seccomp::{check_support, install_filter};
