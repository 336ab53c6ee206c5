//! Runs the user's command under a run's faults. A [`supervisor`] process stands between the
//! command and this process, so that nothing the command starts outlives the run.

mod child;
pub mod supervisor;

pub(crate) use child::{RunningCommand, SupervisorProcess};
pub use child::{UserCommand, ensure_runnable};
