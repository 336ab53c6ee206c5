//! Campaigns, trials and `init`. Each is made of ordinary runs, which a [`Runner`] starts.

pub mod atomic_file;
mod campaign;
mod candidate;
mod deny_list;
mod error;
mod evidence;
mod harness;
pub mod init;
pub mod plan;
mod processes;
mod record;
mod run;
mod runner;
mod secrets;
mod shell;
mod slug;
mod soak;
pub mod trial;

pub use campaign::Campaign;
pub use deny_list::check_targets;
pub use error::Error;
pub use evidence::{EvidenceState, EvidenceSummary, finalize, verify};
pub use record::Outcome;
pub use run::run_campaign;
pub use runner::{CapturedCommands, Runner};
pub use slug::slug;
