//! Phrases that several findings share.

use brownout_policy::counted;

pub(super) const DISTINGUISH_OPERATIONS: &str =
    "Give each operation a value of its own, such as an order number";

/// Says how the control group supports a finding.
pub(super) fn describe_control(succeeded: u64, repeated_successes: u64) -> String {
    match (succeeded, repeated_successes) {
        (0, _) => "no call ended well, and the repeats followed the failures".into(),
        (1, 0) => "the repeat followed the failure, with next to no other traffic".into(),
        (_, 0) => {
            format!("of {} that ended well, none came again", counted(succeeded, "operation"))
        }
        _ => format!(
            "the repeats follow the failures, unlike the {repeated_successes} that followed {succeeded} operations which ended well"
        ),
    }
}

/// Formats a count as "3 of 5 writes", or as "5 writes" if it is all of them.
pub(super) fn count_out_of(count: u64, all: u64, thing: &str) -> String {
    if count == all { counted(all, thing) } else { format!("{count} of {}", counted(all, thing)) }
}
