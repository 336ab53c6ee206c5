//! The input of a run's state machine.

use brownout_loadgen::{CheckOutcome, LoadTally, ProbeOutcome};
use brownout_policy::Moment;
use brownout_policy::findings::Attempts;
use brownout_proxy::{FaultCounts, ProxyTally};

/// What was measured during one tick. Faults, checks and conditions are identified by their
/// position in the scenario.
#[derive(Default)]
pub(crate) struct TickSample {
    /// The tallies are in the order of the policy's proxies.
    pub proxies: Vec<ProxyTally>,
    /// The copies from proxies that capture has added since the run began, each with its name.
    pub added_proxies: Vec<(String, Attempts)>,
    pub load: Option<LoadTally>,
    pub faults: Vec<(usize, FaultCounts)>,
    /// The faults that have used up their `count`, and when they did.
    pub exhausted_faults: Vec<(usize, Moment)>,
    /// Whether the shards ended the faults, because the control thread did not renew their lease.
    pub lease_lapsed: bool,
    pub other_runs: OtherRuns,
    pub readings: Vec<(usize, ProbeOutcome)>,
    pub check_results: Vec<(usize, CheckOutcome)>,
}

/// Whom the faults of the runs beside this one acted on.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OtherRuns {
    #[default]
    Idle,
    OnTheirCallers,
    OnAnyone,
}
