//! Follows a faulted write to the command that has taken its place.
//!
//! The usual repair of a double write changes the command, such as from `RPUSH` to `ZADD`. The
//! scenario that showed the bug would then hit nothing, and could not prove the repair.

use std::collections::BTreeSet;

use brownout_policy::fault::Fault;

use crate::baseline::Baseline;

/// The one command that writes to the fault's target, if the service makes none of the fault's own.
pub(crate) fn replacement_command<'a>(fault: &Fault, baseline: &'a Baseline) -> Option<&'a str> {
    let (commands, target) = (fault.matcher.commands(), fault.matcher.target()?);
    let trace = baseline.last_trace();
    let on_target = trace.service_calls().filter(|call| {
        let operation = call.operation();
        let is_during = fault.matcher.during().is_none_or(|front| {
            trace.during(call).is_some_and(|during| during.to_string() == front.to_string())
        });
        **call.dependency() == fault.proxy
            && operation.has_target(target)
            && is_during
            && !operation.is_commit()
    });
    if commands.is_empty()
        || on_target
            .clone()
            .any(|call| commands.contains(&call.operation().name.to_ascii_uppercase()))
    {
        return None;
    }
    let writes = on_target.filter(|call| !call.traced.is_read() && !call.is_queued());
    let names: BTreeSet<&str> = writes.map(|call| call.operation().name.as_str()).collect();
    names.first().copied().filter(|_| names.len() == 1)
}

#[cfg(test)]
mod tests {
    use brownout_policy::scenario::Scenario;

    use super::*;
    use crate::scripted::{REDIS, ScriptedService};

    fn replacement(calls: &str) -> Option<String> {
        let text = format!(
            "[[fault]]\nproxy = '{REDIS}'\nkind = 'drop_answer'\nttl = '1s'\n\
             match = {{ command = 'RPUSH', target = 'orders:' }}"
        );
        let scenario = Scenario::from_toml(text.as_bytes(), "found").unwrap();
        let baseline = ScriptedService::new().baseline(&format!("> POST /orders 201 \n {calls}"));
        replacement_command(&scenario.faults[0], &baseline).map(String::from)
    }

    #[test]
    fn a_fault_follows_its_write_to_the_one_command_that_replaced_it() {
        let repaired = "redis GET orders:1 \n redis SADD orders:1 x \n redis INCR stats:1";
        assert_eq!(replacement(repaired).as_deref(), Some("SADD"));
    }

    #[test]
    fn a_fault_stays_if_its_command_is_still_made_or_no_single_write_replaced_it() {
        assert_eq!(replacement("redis SADD orders:1 x \n redis RPUSH orders:1 x"), None);
        assert_eq!(replacement("redis SADD orders:1 x \n redis INCR orders:2"), None);
        assert_eq!(replacement("redis GET orders:1 \n redis INCR stats:1"), None);
    }
}
