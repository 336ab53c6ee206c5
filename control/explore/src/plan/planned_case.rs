//! One case of a plan: a fault, where it goes, and how much it is worth.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::baseline::SiteKey;
use crate::case::{FaultType, PlannedFault};
use crate::trace::During;

/// Where a case's last fault goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Site(SiteKey),
    /// A call that only an earlier fault brings about, such as a fallback or a compensation.
    Uncovered(SiteKey),
    /// All connections of a dependency.
    Connections(Arc<str>),
}

#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub place: Place,
    /// The fault that uncovers the place, if it needs one.
    pub earlier_fault: Option<PlannedFault>,
    pub fault: PlannedFault,
    /// Higher values run first.
    pub(super) value: u8,
    /// The call is a read within a transaction, after another statement.
    pub(super) is_later_read: bool,
    /// The position, in the last fault-free run, of the call that the fault picks.
    pub(super) example: Option<usize>,
    /// A run that it shared with other cases did not clear it.
    pub runs_alone: bool,
}

impl Place {
    pub fn site(&self) -> Option<&SiteKey> {
        match self {
            Self::Site(key) | Self::Uncovered(key) => Some(key),
            Self::Connections(_) => None,
        }
    }

    pub fn operation(&self) -> String {
        self.site().map_or("any connection".into(), |key| key.operation.1.to_string())
    }

    pub fn during(&self) -> String {
        self.site().map_or("any request".into(), |key| key.during.to_string())
    }
}

impl Case {
    pub(super) fn new(place: Place, fault: PlannedFault, value: u8) -> Self {
        Self {
            place,
            earlier_fault: None,
            fault,
            value,
            is_later_read: false,
            example: None,
            runs_alone: false,
        }
    }

    /// A fault on all of a dependency's connections, and not on one of its calls.
    pub(super) fn on_connections(
        dependency: &Arc<str>,
        fault_type: FaultType,
        at: Duration,
        value: u8,
    ) -> Self {
        let fault = PlannedFault {
            fault_type,
            is_persistent: false,
            dependency: dependency.clone(),
            selector: None,
            at,
        };
        Self::new(Place::Connections(dependency.clone()), fault, value)
    }

    /// Lower ranks run first. The first case to show a bug becomes its scenario, and a statement
    /// outlasts a repair better than the commit after it.
    pub(super) fn rank(&self) -> (Reverse<u8>, Option<usize>) {
        (Reverse(self.value), self.example)
    }

    pub fn faults(&self) -> Vec<PlannedFault> {
        self.earlier_fault.iter().chain([&self.fault]).cloned().collect()
    }

    /// Whether the fault goes to a call that a front request causes.
    pub fn is_in_front_request(&self) -> bool {
        self.place.site().is_some_and(|key| matches!(key.during, During::Front(_)))
    }

    pub fn is_in_background(&self) -> bool {
        self.place.site().is_some_and(|key| key.during == During::Background)
    }

    pub fn fails_many_calls(&self) -> bool {
        self.faults().iter().any(PlannedFault::fails_many_calls)
    }

    /// Whether it leaves a connection dead, which a service has to replace.
    pub fn breaks_connection(&self) -> bool {
        matches!(self.fault.fault_type, FaultType::Cut | FaultType::LostAnswer | FaultType::Restart)
    }
}
