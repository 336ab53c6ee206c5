//! Campaigns, trials and `init`. Each is made of ordinary runs, which a [`Runner`] starts.

mod candidate;
mod conduct;
mod error;
mod evidence;
mod fence;
pub mod init;
mod matrix;
pub mod plan;
mod processes;
mod record;
mod runner;
mod scan;

mod shell;
mod soak;
mod stage;
pub mod trial;

pub use conduct::conduct;
pub use error::Error;
pub use evidence::{State, Summary, finalize, verify};
pub use matrix::Matrix;
pub use record::Outcome;
pub use runner::Runner;
