//! What the fault-free runs showed, against which every case is judged.

mod background;
mod roles;
mod sites;

use std::collections::HashMap;
use std::time::Duration;

use brownout_capture::Process;
pub(crate) use roles::DataRole;
pub(crate) use sites::{Site, SiteKey};

use crate::trace::{AttributionHints, Call, OperationAt, Scope, Trace};

/// Background work is waited for this much longer than it took without faults.
const BACKGROUND_MARGIN: Duration = Duration::from_millis(100);

pub(crate) struct Baseline {
    /// The last two runs that passed. An earlier one may have met empty tables and caches.
    pub traces: [Trace; 2],
    /// Some fault-free run failed, so a failure of the command proves nothing.
    pub is_flaky: bool,
    pub hints: AttributionHints,
    pub sites: Vec<Site>,
    roles: HashMap<OperationAt, DataRole>,
}

/// A front request of a fault-free run.
#[derive(Clone, Copy)]
pub(crate) struct UsualFront<'a> {
    pub trace: &'a Trace,
    pub index: usize,
}

impl Baseline {
    /// Takes the runs that passed, in order. `None` if there are fewer than two.
    pub fn new(mut passed: Vec<Trace>, is_flaky: bool) -> Option<Self> {
        let front_operations = passed
            .iter()
            .flat_map(|trace| trace.fronts().map(|front| trace.calls[front].operation_at()))
            .collect();
        let background_operations = background::find(passed.last_chunk::<2>()?.each_ref());
        let hints = AttributionHints { front_operations, background_operations };
        for trace in &mut passed {
            trace.attribute_again(&hints);
        }
        let roles = roles::classify(&passed);
        let sites = sites::find(&passed);
        let mut newest_first = passed.into_iter().rev();
        let (last, before_last) = newest_first.next().zip(newest_first.next())?;
        Some(Self { traces: [before_last, last], is_flaky, hints, sites, roles })
    }

    pub fn have_same_sites(one: &Trace, other: &Trace) -> bool {
        sites::keys(one) == sites::keys(other)
    }

    /// The run in which each site's example is.
    pub fn last_trace(&self) -> &Trace {
        &self.traces[1]
    }

    pub fn command_duration(&self) -> Duration {
        self.traces
            .iter()
            .map(|trace| trace.command_ended.since(trace.started))
            .max()
            .unwrap_or_default()
    }

    /// How long the service's workers go on writing after the command has exited.
    pub fn background_tail(&self) -> Duration {
        let mut tail = Duration::ZERO;
        for trace in &self.traces {
            for write in trace
                .calls
                .iter()
                .filter(|call| call.scope == Scope::Background && call.is_done_write())
            {
                tail = tail.max((write.ended() + BACKGROUND_MARGIN).since(trace.command_ended));
            }
        }
        tail
    }

    /// Whether this dependency's traffic can be read as calls.
    pub fn has_operations_at(&self, dependency: &str) -> bool {
        self.calls().any(|call| &**call.dependency() == dependency)
    }

    /// Whether a process like this one does background work.
    pub fn is_worker(&self, process: &Process) -> bool {
        let is_alike = |other: &Process| {
            other.program == process.program && other.has_listened() == process.has_listened()
        };
        self.calls().any(|call| {
            call.scope == Scope::Background
                && call.operation().is_on_data()
                && is_alike(call.caller())
        })
    }

    /// An operation that no fault-free run made is taken to be on data that matters.
    pub fn role(&self, operation: &OperationAt) -> DataRole {
        self.roles.get(operation).copied().unwrap_or(DataRole::Durable)
    }

    pub fn is_known(&self, operation: &OperationAt) -> bool {
        self.roles.contains_key(operation)
    }

    pub fn is_durable_write(&self, call: &Call) -> bool {
        call.traced.is_write() && self.role(&call.operation_at()) == DataRole::Durable
    }

    /// The calls of both runs.
    pub fn calls(&self) -> impl Iterator<Item = &Call> + Clone {
        self.traces.iter().flat_map(|trace| &trace.calls)
    }

    /// Every front request of the same kind as `front`.
    pub fn fronts_like<'a>(
        &'a self,
        front: &'a Call,
    ) -> impl Iterator<Item = UsualFront<'a>> + Clone {
        self.traces.iter().flat_map(move |trace| {
            trace.fronts_like(front).map(move |index| UsualFront { trace, index })
        })
    }

    /// The requests that stand where the one at `front` of `trace` does, in each run that has one.
    pub fn counterparts<'a>(&'a self, trace: &'a Trace, front: usize) -> Vec<UsualFront<'a>> {
        let request = &trace.calls[front];
        let ordinal = trace.fronts_like(request).take_while(|index| *index < front).count();
        let counterpart = |trace: &'a Trace| {
            trace.fronts_like(request).nth(ordinal).map(|index| UsualFront { trace, index })
        };
        self.traces.iter().filter_map(counterpart).collect()
    }
}

impl<'a> UsualFront<'a> {
    pub fn request(self) -> &'a Call {
        &self.trace.calls[self.index]
    }

    pub fn calls(self) -> impl Iterator<Item = &'a Call> + Clone {
        self.trace.caused_by(self.index)
    }
}
