//! The output of a run's state machine.

use std::ops::Range;

use brownout_model::{Frame, SourceTally};
use brownout_policy::Moment;

/// Something that the control thread must do for a run. Faults, checks and conditions are
/// identified by their position in the scenario.
#[derive(Debug, PartialEq)]
pub(crate) enum RunAction {
    StartFault {
        index: usize,
        deadline: Moment,
    },
    EndFault {
        index: usize,
        refund: u64,
    },
    OfferLoad {
        rate: f64,
        span: Range<Moment>,
    },
    StopLoad,
    /// Sets the delay or the share of the fault that a search varies. `None` lifts it.
    SetFaultLevel {
        level: Option<f64>,
    },
    RunCheck {
        index: usize,
    },
    ReadProbe {
        condition: usize,
    },
    SendFrame(Frame),
    SendTallies {
        at_ms: u64,
        tallies: Vec<SourceTally>,
    },
}
