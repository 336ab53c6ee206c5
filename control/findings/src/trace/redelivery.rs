//! Joins the deliveries of a trace with the writes that follow them.

use std::collections::HashMap;

use super::call::{RepeatVerdict, TracedCall};
use super::operation::OperationKind;
use crate::outcome::{RetryOutcome, UndeterminedReason};
use crate::redelivery::{ConsumerWrite, RedeliveryDoubt, judge};
use crate::rules::describe_doubt;

#[derive(Default)]
pub struct Redeliveries {
    pub repeats: Vec<RedeliveredWrite>,
    /// Why no verdict is possible yet. The text completes "a message lost its acknowledgement, and".
    pub doubt: Option<&'static str>,
}

/// A write that was made again, or may have been, for a message that came again.
pub struct RedeliveredWrite {
    /// Its position among the calls.
    pub index: usize,
    pub verdict: RepeatVerdict,
    /// It carries a value of its message alone. Otherwise the verdict rests on counts.
    pub is_tied: bool,
    /// It did the work again if it was for the same message, which the trace alone does not show.
    pub is_ambiguous: bool,
}

/// `calls` are those of the consumers, in the order in which they began, each with its dependency's name.
pub fn judge_redeliveries(calls: &[(&str, &TracedCall)], trusts_keys: bool) -> Redeliveries {
    let Some((_, first)) = calls.first() else { return Redeliveries::default() };
    let (mut endpoints, mut writes, mut positions) = (HashMap::new(), Vec::new(), Vec::new());
    for (index, (dependency, traced)) in
        calls.iter().enumerate().filter(|(_, (_, traced))| traced.call.may_have_written())
    {
        let next_number = endpoints.len() as u64;
        let endpoint = *endpoints.entry((*dependency, &traced.operation)).or_insert(next_number);
        let is_to_broker =
            matches!(traced.operation.kind, OperationKind::Amqp | OperationKind::Kafka);
        writes.push(ConsumerWrite { endpoint, is_to_broker, call: &traced.call });
        positions.push(index);
    }
    let all = || calls.iter().map(|(_, traced)| &traced.call);
    let events = Vec::from_iter(all().filter(|call| call.broker_event.is_some()));
    let harms = Vec::from_iter(
        all().filter(|call| call.history.was_harmed()).map(|call| call.history.began),
    );
    let verdict = judge(&events, &writes, &harms, first.hash_key);
    let repeats = verdict.repeats.iter().map(|repeat| {
        let index = positions[repeat.index];
        RedeliveredWrite {
            index,
            verdict: RepeatVerdict::of(repeat.outcome, calls[index].1, trusts_keys),
            is_tied: repeat.is_tied,
            is_ambiguous: !repeat.is_batched
                && repeat.outcome == RetryOutcome::Undetermined(UndeterminedReason::AmbiguousRetry),
        }
    });
    // Capture sees every connection, so a consumer with no write there has none to repeat.
    let doubt = verdict.doubt.filter(|doubt| *doubt != RedeliveryDoubt::NoWriteSeen);
    Redeliveries { repeats: repeats.collect(), doubt: doubt.map(describe_doubt) }
}
