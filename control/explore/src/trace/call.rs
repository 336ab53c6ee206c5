//! One call, with who made it and why.

use std::fmt;
use std::sync::Arc;

use brownout_capture::{ConnectionRecord, Process};
use brownout_findings::trace::{Operation, OperationKind, TracedCall};
use brownout_policy::Moment;
use brownout_policy::findings::{ClientOutcome, FaultInvolvement};

pub(crate) struct Call {
    pub traced: TracedCall,
    pub connection: Arc<ConnectionRecord>,
    pub scope: Scope,
    /// It is false if several front requests were open, and nothing told them apart.
    pub is_scope_sure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// It is a request from the tests to the service.
    IsFront,
    /// The front request at this position of the trace caused it.
    CausedBy(usize),
    /// The run has no front requests, since the tests call the service in their own process.
    Command,
    Background,
    /// The tests make it themselves, to set data up or to check it.
    Test,
}

/// What a call site belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum During {
    Front(Arc<Operation>),
    Command,
    Background,
}

/// An operation of one dependency, which is named as its proxy is.
pub(crate) type OperationAt = (Arc<str>, Arc<Operation>);

impl Call {
    pub fn new(traced: TracedCall, connection: Arc<ConnectionRecord>) -> Self {
        Self { traced, connection, scope: Scope::Background, is_scope_sure: true }
    }

    pub fn operation(&self) -> &Arc<Operation> {
        &self.traced.operation
    }

    pub fn dependency(&self) -> &Arc<str> {
        &self.connection.proxy
    }

    pub fn operation_at(&self) -> OperationAt {
        (self.dependency().clone(), self.operation().clone())
    }

    pub fn is_at(&self, (dependency, operation): &OperationAt) -> bool {
        self.operation() == operation && self.dependency() == dependency
    }

    pub fn caller(&self) -> &Arc<Process> {
        &self.connection.caller
    }

    pub fn began(&self) -> Moment {
        self.traced.history().began
    }

    pub fn ended(&self) -> Moment {
        self.traced.history().ended
    }

    pub fn is_http(&self) -> bool {
        self.operation().kind == OperationKind::Http
    }

    /// Whether Redis only queued it, for a later EXEC.
    pub fn is_queued(&self) -> bool {
        let operation = self.operation();
        operation.kind == OperationKind::Redis
            && self.traced.is_in_transaction
            && !operation.is_commit()
    }

    /// Whether a fault did anything to it.
    pub fn is_touched(&self) -> bool {
        self.traced.history().fault_involvement != FaultInvolvement::Untouched
    }

    /// Whether the caller gave up before it had an answer.
    pub fn has_client_left(&self) -> bool {
        self.traced.history().client_outcome == ClientOutcome::Left
    }

    pub fn is_done_write(&self) -> bool {
        self.traced.is_write() && self.traced.is_done()
    }

    /// For an HTTP call, whether it got a status below 400.
    pub fn is_success(&self) -> bool {
        (1..400).contains(&self.traced.status) && self.traced.succeeded()
    }

    /// For an HTTP call, whether it got no response or a server's error.
    pub fn is_server_failure(&self) -> bool {
        !(1..500).contains(&self.traced.status)
    }
}

impl fmt::Display for During {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Front(operation) => operation.fmt(f),
            Self::Command => f.write_str("the command"),
            Self::Background => f.write_str("background work"),
        }
    }
}
