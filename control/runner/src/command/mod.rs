//! Runs the user's command under a run's faults. A [`supervisor`] process stands between the
//! command and this process, so that nothing the command starts outlives the run.

mod child;
mod descriptors;
pub mod supervisor;

pub use child::{CommandStreams, RunningCommand, SupervisorProcess, UserCommand, ensure_runnable};
