//! Finds work that went on after the client that wanted it had timed out.

use std::time::Duration;

use brownout_model::{Finding, Sureness};
use brownout_policy::counted;
use brownout_policy::findings::{ClientWaits, FindingKind};

use super::input::RuleInput;
use crate::occurrences::Occurrences;

/// A service that stops when its client leaves may take this long to notice.
const CANCELLATION_DELAY: Duration = Duration::from_millis(100);

pub(super) fn find(input: &RuleInput<'_>) -> Option<Finding> {
    let candidates = [from_late_writes(input), from_long_waits(input)];
    candidates.into_iter().flatten().max_by_key(|finding| finding.sureness)
}

fn from_late_writes(input: &RuleInput<'_>) -> Option<Finding> {
    let late = input.evidence.late_writes;
    (late.count > 0).then(|| Finding {
        summary: format!(
            "the upstream finished {} after the caller had left",
            counted(late.count, "write")
        ),
        basis: "the caller closed its connection, and then the upstream answered with a success"
            .into(),
        ..input.new_finding(FindingKind::TimeoutInversion, Sureness::Sure, late)
    })
}

fn from_long_waits(input: &RuleInput<'_>) -> Option<Finding> {
    let front = input.downstream_timeouts?;
    let ClientWaits { longest_wait, gave_up } = front.waits;
    let waits = &input.evidence.slowed_waits;
    // A wait that is longer than any in front has outlasted whichever request there caused it.
    let count = waits.count_above(longest_wait + longest_wait / 100 + CANCELLATION_DELAY);
    let sureness = if count.min(gave_up) >= 3 { Sureness::Sure } else { Sureness::Likely };
    let callers = front.proxy.map_or("the load".into(), |name| format!("callers of `{name}`"));
    (count > 0).then(|| Finding {
        summary: format!(
            "{} went on waiting, for up to {:.0} ms, although {callers} gave up within {} ms",
            counted(count, "call"),
            waits.quantile_ms(1.0).unwrap_or_default(),
            longest_wait.as_millis()
        ),
        basis: format!(
            "callers in front gave up on {}, and never waited as long",
            counted(gave_up, "request")
        ),
        ..input.new_finding(
            FindingKind::TimeoutInversion,
            sureness,
            Occurrences { count, ..input.evidence.slowed },
        )
    })
}
