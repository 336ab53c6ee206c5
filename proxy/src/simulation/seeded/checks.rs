//! What must hold after every run.

use std::collections::BTreeSet;
use std::time::Duration;

use brownout_policy::fault::Kind;

use super::formats::name_of;
use super::history::{History, Outcome, Seen};
use super::plan::{Plan, PlannedFault, Traffic};
use crate::simulation::world::Report;

/// The peers poll every 5 ms, and the proxy has a few short waits of its own, such as for a late body.
const SLACK: Duration = Duration::from_millis(100);
const CUTTING_KINDS: [Kind; 5] =
    [Kind::Drop, Kind::DropAnswer, Kind::Truncate, Kind::Restart, Kind::Blackhole];

/// Traffic is harmed only by a fault that does that kind of harm, that was live, and that counted the hit.
pub fn check_outcomes(plan: &Plan, history: &History, report: &Report) {
    let outcomes = history.outcomes.borrow();
    assert_eq!(outcomes.len(), plan.exchanges.len(), "some exchange never ended");
    let hits_of = |kinds: &[Kind]| -> u64 {
        let faults = (0..).zip(&plan.faults).filter(|(_, fault)| kinds.contains(&fault.kind));
        faults.filter_map(|(id, _)| Some(report.faults.get(&id)?.hits)).sum()
    };
    for (id, fault) in (0..).zip(&plan.faults) {
        let hits = report.faults.get(&id).map_or(0, |counts| counts.hits);
        assert!(fault.count.is_none_or(|count| hits <= count), "fault {id} hit {hits} times");
    }
    for (id, outcome) in outcomes.iter().filter(|(_, outcome)| outcome.seen != Seen::Whole) {
        let explains = |fault: &PlannedFault| {
            causes_of(outcome.seen).contains(&fault.kind) && overlaps(fault, history, outcome)
        };
        assert!(
            plan.faults.iter().any(explains),
            "exchange {id} was harmed, and no live fault explains that"
        );
    }

    let count_of = |seen| outcomes.values().filter(|outcome| outcome.seen == seen).count() as u64;
    for seen in [Seen::InjectedError, Seen::CorruptBody, Seen::Incomplete] {
        assert!(
            count_of(seen) <= hits_of(causes_of(seen)),
            "{seen:?} was seen more often than it was counted"
        );
    }
    let cut = outcomes.values().filter(|outcome| outcome.seen == Seen::Cut);
    let cut_connections = BTreeSet::from_iter(cut.map(|outcome| outcome.connection)).len() as u64;
    assert!(cut_connections <= hits_of(&CUTTING_KINDS), "a cut was not counted");

    let mut repeats = 0;
    for (id, outcome) in outcomes.iter() {
        let executions = history.executions_of(*id);
        repeats += executions.saturating_sub(1);
        match outcome.seen {
            Seen::Whole | Seen::CorruptBody => assert!(executions > 0, "request {id} never ran"),
            Seen::InjectedError => assert_eq!(executions, 0, "request {id} ran although it failed"),
            Seen::Cut | Seen::Incomplete => {}
        }
    }
    assert!(
        repeats <= hits_of(&[Kind::Duplicate]),
        "a request ran twice, and no fault asked for that"
    );
}

/// Once the last fault has ended nothing is held, and before that no request is held past `max_latency`.
pub fn check_deadlines(plan: &Plan, history: &History) {
    let is_orderly = !plan.do_peers_stall && plan.disorder.clock_jumps_for.is_zero();
    let outcomes = history.outcomes.borrow();
    for (id, outcome) in outcomes.iter() {
        assert!(
            outcome.ended <= plan.calm_from + SLACK,
            "exchange {id} was held after the last fault ended"
        );
        if !is_orderly {
            continue;
        }
        let live = plan
            .faults
            .iter()
            .filter(|fault| fault.starts < outcome.ended && outcome.sent < fault.ends);
        let last_end = live.map(|fault| fault.ends).max().unwrap_or(outcome.sent);
        assert!(outcome.ended <= last_end + SLACK, "exchange {id} was held after its faults ended");
        // A stream has no exchanges to bound, and a pipeline's wait for each other.
        let is_alone = outcomes.values().filter(|other| other.sent == outcome.sent).count() == 1;
        if plan.traffic != Traffic::Tcp && is_alone {
            assert!(
                outcome.ended <= outcome.sent + plan.max_latency + SLACK,
                "exchange {id} was held past max_latency"
            );
        }
    }
}

/// Each exchange that the proxy read leaves exactly one record, which agrees with what the client saw.
pub fn check_records(plan: &Plan, history: &History, report: &Report) {
    assert_eq!(
        report.client.counts.requests,
        report.records.len() as u64,
        "the meter and the log disagree"
    );
    assert_eq!((report.client.open_connections, report.unfollowed), (0, 0));
    let outcomes = history.outcomes.borrow();
    if plan.traffic == Traffic::Tcp {
        return assert_eq!(report.records.len(), outcomes.len(), "each connection has one record");
    }
    let was_read = |(id, outcome): &(&usize, &Outcome)| {
        outcome.seen != Seen::Cut || history.executions_of(**id) > 0
    };
    if matches!(plan.traffic, Traffic::Postgres | Traffic::Mysql | Traffic::Amqp | Traffic::Kafka) {
        // These protocols have fixed names for their commands, so the records can only be counted.
        let names = report.records.iter().filter_map(|record| record.method.as_deref());
        let commands =
            names.filter(|name| !matches!(*name, "CHANNEL.OPEN" | "CONFIRM.SELECT")).count();
        return assert!(
            (outcomes.iter().filter(was_read).count()..=outcomes.len()).contains(&commands)
        );
    }
    for (id, outcome) in outcomes.iter() {
        let name = Some(name_of(*id));
        let records = Vec::from_iter(report.records.iter().filter(|record| record.method == name));
        let least = usize::from(was_read(&(id, outcome)));
        assert!((least..=1).contains(&records.len()), "exchange {id} has the records {records:?}");
        match outcome.seen {
            Seen::Whole => {
                assert_eq!(records[0].failure, None, "exchange {id} is recorded as failed")
            }
            Seen::InjectedError => assert!(records[0].failure.is_some() && records[0].is_faulted),
            _ => {}
        }
    }
}

/// With the budget full, each connection takes in only a little, however large its messages are.
pub fn check_memory(plan: &Plan, peak_bytes: usize) {
    let bytes_per_client = match plan.traffic {
        Traffic::Tcp | Traffic::Http { is_client_http2: false, is_upstream_http2: false } => {
            32 << 10
        }
        // Each HTTP/2 connection has its own state, and a first window that cannot be taken back.
        Traffic::Http { .. } => 256 << 10,
        // A command is read whole from the reserve, and held twice in buffers that grow by doubling.
        _ => {
            let largest = plan.exchanges.iter().map(|exchange| exchange.request_bytes).max();
            (32 << 10) + 5 * largest.unwrap_or(0)
        }
    };
    if plan.is_memory_full {
        assert!(
            peak_bytes <= plan.clients.len() * bytes_per_client,
            "{peak_bytes} bytes were taken past the budget"
        );
    }
}

fn causes_of(seen: Seen) -> &'static [Kind] {
    match seen {
        Seen::Whole => &[],
        Seen::InjectedError => &[Kind::Error],
        Seen::CorruptBody => &[Kind::Malformed],
        Seen::Cut => &CUTTING_KINDS,
        Seen::Incomplete => &[Kind::Blackhole, Kind::PacketLoss],
    }
}

fn overlaps(fault: &PlannedFault, history: &History, outcome: &Outcome) -> bool {
    // A restart also resets a connection while it is idle.
    let exposed_from = if fault.kind == Kind::Restart { outcome.connected } else { outcome.sent };
    // A jump of the clock can make a withdrawal late, but never the deadline.
    let withdrawal = fault.withdrawn.filter(|planned| *planned == fault.ends);
    let withdrawn = withdrawal.and_then(|planned| history.changes.borrow().get(&planned).copied());
    let ended = withdrawn.map_or(fault.ends, |withdrawn| withdrawn.min(fault.deadline));
    fault.starts <= outcome.ended && exposed_from <= ended
}
