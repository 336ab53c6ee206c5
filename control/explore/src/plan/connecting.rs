//! The cases for faults that act while a connection is being made.

use brownout_capture::TlsState;
use itertools::Itertools;

use super::planned_case::Case;
use crate::baseline::Baseline;
use crate::case::{FaultType, RESTART_LENGTH};
use crate::trace::{Call, Scope};

/// They can show something only at a dependency to which the service connects while it serves a request.
pub(super) fn cases(baseline: &Baseline) -> impl Iterator<Item = Case> {
    let trace = baseline.last_trace();
    let connects_in_request = |call: &&Call| match call.scope {
        Scope::CausedBy(front) => call.connection.opened >= trace.calls[front].began(),
        _ => false,
    };
    let first_calls =
        trace.service_calls().filter(connects_in_request).unique_by(|call| call.dependency());
    first_calls.flat_map(|call| {
        let at = call.connection.opened.since(trace.started).saturating_sub(RESTART_LENGTH / 2);
        let has_tls = call.connection.tls == TlsState::Followed
            && !call.connection.protocol.is_some_and(|protocol| protocol.negotiates_tls());
        let certificate = has_tls.then_some((FaultType::BadCertificate, 30));
        [(FaultType::Refusal, 48), (FaultType::SlowConnect, 10)].into_iter().chain(certificate).map(
            move |(fault_type, value)| {
                Case::on_connections(call.dependency(), fault_type, at, value)
            },
        )
    })
}
