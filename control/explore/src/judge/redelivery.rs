//! Finds a consumer that does its work again when a message comes again.

use brownout_findings::trace::{RepeatVerdict, judge_redeliveries};
use brownout_policy::findings::FindingKind;

use super::comparison::Comparison;
use super::verdict::Observation;
use crate::baseline::DataRole;
use crate::trace::Call;

/// `hit` is an acknowledgement. The error says why it cannot be told whether work was repeated.
pub(super) fn double_write(
    comparison: &Comparison<'_>,
    hit: usize,
) -> Result<Option<Observation>, String> {
    let calls: Vec<&Call> = comparison.trace.service_calls().collect();
    let consumers = Vec::from_iter(
        calls.iter().filter(|call| call.traced.is_delivery()).map(|call| call.caller()),
    );
    let is_of_consumer =
        |call: &&Call| consumers.iter().any(|consumer| call.caller().descends_from(consumer));
    let calls: Vec<&Call> = calls.into_iter().filter(is_of_consumer).collect();
    let named = Vec::from_iter(calls.iter().map(|call| (&**call.dependency(), &call.traced)));
    let redeliveries =
        judge_redeliveries(&named, comparison.scenario.findings_settings.trusts_idempotency_keys);

    let broker = comparison.call(hit).dependency();
    let mut undetermined = redeliveries
        .doubt
        .map(|why| format!("a message at {broker} lost its acknowledgement, and {why}"));
    for repeat in redeliveries.repeats {
        let write = calls[repeat.index];
        let (total, [usual, other_usual]) = comparison.totals(&write.operation_at());
        // Where the writes do not name their message, the fault-free runs say how many there should be.
        let has_excess = (usual == other_usual).then_some(total > usual);
        let is_durable = comparison.baseline.role(&write.operation_at()) == DataRole::Durable;
        let verdict = match (repeat.verdict, has_excess) {
            (_, Some(false)) if !repeat.is_tied => continue,
            (_, Some(true)) if repeat.is_ambiguous && !repeat.is_tied => {
                RepeatVerdict::DoneTwice("")
            }
            (verdict, _) => verdict,
        };
        let place = format!("{} at {}", write.operation(), write.dependency());
        match verdict {
            RepeatVerdict::DoneTwice(how) if is_durable || write.traced.is_additive() => {
                let summary = format!(
                    "a message was delivered again, and its consumer did {place} twice{how}"
                );
                let basis = if repeat.is_tied {
                    "both writes carry a value that only that message has".into()
                } else {
                    format!("the write was done {total} times, and {usual} without the fault")
                };
                return Ok(Some(Observation::new(FindingKind::DoubleWrite, true, summary, basis)));
            }
            RepeatVerdict::Undetermined(why) if is_durable => {
                undetermined = Some(format!(
                    "after a message was delivered again, {place} came again, and {why}"
                ));
            }
            _ => {}
        }
    }
    undetermined.map_or(Ok(None), Err)
}
