//! All that one run of the command showed: its calls, which request caused each, and its processes.

mod attribution;
mod call;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use attribution::{AttributionHints, BackgroundOperations};
use brownout_capture::{CaptureLog, ConnectionRecord, Process};
use brownout_findings::trace::TracedCall;
use brownout_model::CommandExit;
use brownout_policy::Moment;
pub(crate) use call::{Call, During, OperationAt, Scope};

pub(crate) struct Trace {
    /// They are in the order in which they began, and include the front requests.
    pub calls: Vec<Call>,
    /// How many calls could not be kept. With any, counts prove nothing.
    pub missed: u64,
    pub started: Moment,
    pub command_ended: Moment,
    /// `None` if the command did not end in time.
    pub exit: Option<CommandExit>,
    pub connections: Vec<Arc<ConnectionRecord>>,
    /// The processes that ended while the run was watched, and when.
    pub ended_processes: Vec<(Arc<Process>, Moment)>,
    /// When a port refused a connection after its server had ended, and that server.
    pub refusals_after_exit: Vec<(Moment, Arc<Process>)>,
}

/// What a trace is made from, besides the capture's log.
pub(crate) struct TraceSources {
    pub calls: Vec<TracedCall>,
    pub missed: u64,
    pub started: Moment,
    pub command_ended: Moment,
    pub exit: Option<CommandExit>,
}

impl Trace {
    pub fn new(
        sources: TraceSources,
        log: &CaptureLog,
        hints: &AttributionHints,
        now: Moment,
    ) -> Self {
        let TraceSources { calls: traced_calls, mut missed, started, command_ended, exit } =
            sources;
        let connections: HashMap<u64, Arc<ConnectionRecord>> =
            log.connections.iter().map(|(id, record)| (*id, Arc::new(record.clone()))).collect();
        let mut calls = Vec::new();
        // A worker's wait for a message may have begun in an earlier run.
        for traced in traced_calls.into_iter().filter(|traced| traced.history().began >= started) {
            match connections.get(&traced.connection) {
                Some(connection) => calls.push(Call::new(traced, connection.clone())),
                None => missed += 1,
            }
        }
        calls.sort_by_key(Call::began);
        attribution::attribute(&mut calls, hints);
        let mut connections = Vec::from_iter(connections.into_values());
        connections.sort_by_key(|connection| connection.opened);
        let (ended_processes, refusals_after_exit) = Default::default();
        let mut trace = Self {
            calls,
            missed,
            started,
            command_ended,
            exit,
            connections,
            ended_processes,
            refusals_after_exit,
        };
        trace.refresh_processes(log, now);
        trace
    }

    pub fn attribute_again(&mut self, hints: &AttributionHints) {
        for call in &mut self.calls {
            (call.scope, call.is_scope_sure) = (Scope::Background, true);
        }
        attribution::attribute(&mut self.calls, hints);
    }

    pub fn into_sources(self) -> TraceSources {
        let Self { calls, missed, started, command_ended, exit, .. } = self;
        TraceSources {
            calls: calls.into_iter().map(|call| call.traced).collect(),
            missed,
            started,
            command_ended,
            exit,
        }
    }

    pub fn refresh_processes(&mut self, log: &CaptureLog, now: Moment) {
        let ended = |process: &Arc<Process>| Some((process.clone(), *process.ended.get()?));
        let watched = self.started..=now;
        self.ended_processes =
            log.processes.iter().filter_map(ended).filter(|(_, at)| watched.contains(at)).collect();
        self.refusals_after_exit.clone_from(&log.refusals_after_exit);
    }

    pub fn has_passed(&self) -> bool {
        self.exit == Some(CommandExit::Code(0))
    }

    /// The positions of the front requests.
    pub fn fronts(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.calls.len()).filter(|index| self.calls[*index].scope == Scope::IsFront)
    }

    /// The positions of the front requests that are like the one at `front` of `other`.
    pub fn fronts_like<'a>(&'a self, front: &'a Call) -> impl Iterator<Item = usize> + Clone {
        self.fronts().filter(|index| self.calls[*index].operation() == front.operation())
    }

    /// The calls that the front request at this position caused.
    pub fn caused_by(&self, front: usize) -> impl Iterator<Item = &Call> + Clone {
        let ended = self.calls[front].ended();
        let meanwhile =
            self.calls[front + 1..].iter().take_while(move |call| call.began() <= ended);
        meanwhile.filter(move |call| call.scope == Scope::CausedBy(front))
    }

    /// The calls that share this one's front request or, if it has none, its kind of scope.
    pub fn scope_of(&self, call: &Call) -> Vec<&Call> {
        match call.scope {
            Scope::CausedBy(front) => self.caused_by(front).collect(),
            scope => self.calls.iter().filter(|other| other.scope == scope).collect(),
        }
    }

    /// `None` for a front request, and for a call that the tests make themselves.
    pub fn during(&self, call: &Call) -> Option<During> {
        match call.scope {
            Scope::CausedBy(front) => Some(During::Front(self.calls[front].operation().clone())),
            Scope::Command => Some(During::Command),
            Scope::Background => Some(During::Background),
            Scope::IsFront | Scope::Test => None,
        }
    }

    /// The calls of the service, as opposed to those of its tests.
    pub fn service_calls(&self) -> impl Iterator<Item = &Call> + Clone {
        self.calls.iter().filter(|call| !matches!(call.scope, Scope::IsFront | Scope::Test))
    }
}
