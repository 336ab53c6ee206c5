//! What passes between the agent and whoever judges a differential run. Only that side knows the
//! fault-free run and the command's processes.

use brownout_model::{Exploration, Finding};
use brownout_policy::Moment;
use brownout_policy::findings::Attempts;

/// The attempts of all proxies that ended since the last collection.
pub struct TappedTraffic {
    /// Every attempt that ended before this has now been sent.
    pub complete_until: Moment,
    pub attempts: Attempts,
}

#[derive(Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    /// Why the run cannot pass, even if none of the findings fails it.
    pub undetermined: Option<String>,
    pub exploration: Option<Box<Exploration>>,
}
