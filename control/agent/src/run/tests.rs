//! Tests whole runs against a simulated service, on a clock that jumps to whatever is due next.

use std::time::Duration;

use brownout_model::{EndedBy, Job, RunResult, StartedBy, StarterKind, Status};
use brownout_policy::Moment;
use brownout_policy::measure::{Failure, Meter, Verdict};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;
use brownout_proxy::{FaultCounts, ProxyTally};

use super::verdict::inconclusive;
use super::*;

const POLICY: &str = "[work]\nfaults=true\n[[proxy]]\nname='p'\nupstream='http://127.0.0.1:1'";
const RUN_START: Moment = Moment::from_nanos(7_000_000_000);

struct SimulatedRun {
    status: Status,
    reason: String,
    result: RunResult,
    refunds: Vec<u64>,
}

/// Sends a request through the proxy every 5 ms, which hits every live fault. `fails` is given the
/// time in milliseconds, and whether a fault is live.
fn simulate(scenario: &str, fails: impl Fn(u64, bool) -> bool) -> SimulatedRun {
    let scenario = Scenario::from_toml(scenario.as_bytes(), "test").unwrap();
    let started_by = StartedBy { kind: StarterKind::Person, name: None, change: None };
    let job = Job {
        run: "run".into(),
        scenario,
        started_by,
        with_command: false,
        is_open: false,
        confirmed: None,
        seed: None,
        one_of: None,
    };
    let policy = Policy::from_toml(POLICY.as_bytes()).unwrap();
    let mut run = RunState::new(
        &job,
        &RunEnvironment {
            wall_clock: std::time::UNIX_EPOCH,
            hash_key: [0; 16],
            policy: &policy,
            driver: "none",
            seed: 1,
            load_url: None,
            load_proxy: None,
            initial_readings: Vec::new(),
            initial_check_results: Vec::new(),
        },
        RUN_START,
    );
    let (mut meter, mut live, mut refunds) = (Meter::default(), Vec::new(), Vec::new());
    let (mut sample, mut next_request, mut now) = (TickSample::default(), 1, RUN_START);
    while !run.is_over() {
        now = run.next_wake().max(now);
        while RUN_START + Duration::from_millis(next_request) < now {
            let began = RUN_START + Duration::from_millis(next_request);
            let ticket = meter.begin(began);
            meter.finish(
                ticket,
                began,
                fails(next_request, !live.is_empty()).then_some(Failure::Status),
            );
            sample
                .faults
                .extend(live.iter().map(|index| (*index, FaultCounts { hits: 1, skipped: 0 })));
            next_request += 5;
        }
        if run.is_tick_due(now) {
            sample.proxies = vec![ProxyTally { proxy: meter.collect(now), ..Default::default() }];
            run.tick(&std::mem::take(&mut sample), now);
        }
        run.advance_timeline(now);
        for effect in run.take_actions() {
            match effect {
                RunAction::StartFault { index, .. } => live.push(index),
                RunAction::EndFault { index, refund } => {
                    live.retain(|other| *other != index);
                    refunds.push(refund);
                }
                _ => {}
            }
        }
    }
    let RunConclusion { status, reason, result, .. } = run.conclude(0, now);
    SimulatedRun { status, reason: reason.unwrap_or_default(), result, refunds }
}

fn scenario(top: &str, fault: &str, objective: &str) -> String {
    format!(
        "{top}\n[[fault]]\nproxy='p'\nkind='drop'\nshare=0.1\n{fault}\n[objective]\nsuccess_rate=0.99\n{objective}"
    )
}

#[test]
fn a_breach_ends_the_fault_and_refunds_its_unused_minutes() {
    let run = simulate(&scenario("", "at='30s'\nttl='10m'", ""), |_, is_live| is_live);
    // A minute holds 12,000 requests, so the 121st failure breaches. It comes in the seventh tick.
    assert_eq!((run.status, run.result.time_to_breach_ms), (Status::Failed, Some(700)));
    assert_eq!(run.result.time_to_recover_ms, Some(0));
    assert_eq!((run.result.faults[0].ended_by, run.refunds), (Some(EndedBy::Breach), vec![18]));
    assert_eq!(run.result.duration_ms, 60_000 + 30_700 + 10_200);
}

#[test]
fn without_stop_on_breach_the_fault_lives_out_its_ttl_and_the_run_still_fails() {
    let text = scenario("baseline='250ms'", "ttl='2s'", "window='1s'\nstop_on_breach=false");
    let run = simulate(&text, |at, _| (250..3_250).contains(&at));
    assert_eq!((run.result.verdict, run.result.time_to_breach_ms), (Verdict::Fail, Some(100)));
    assert_eq!(
        (run.result.faults[0].ended_ms, run.result.faults[0].ended_by),
        (Some(2_250), Some(EndedBy::Ttl))
    );
    assert_eq!(run.result.time_to_recover_ms, Some(980));
}

#[test]
fn a_service_that_never_recovers_is_waited_for_only_so_long() {
    // An hour of requests takes seconds to simulate, so only the full test run waits that long.
    let is_full_size = std::env::var("BROWNOUT_FULL_SIMULATIONS").is_ok_and(|value| value == "1");
    let minutes = if is_full_size { 60 } else { 5 };
    let text = scenario(&format!("recovery='{minutes}m'"), "ttl='2s'", "window='1s'");
    let run = simulate(&text, |at, _| at > 1_000);
    assert_eq!(run.result.time_to_recover_ms, None);
    assert_eq!(run.result.duration_ms, 1_100 + minutes * 60_000 + 100);
    assert!(run.result.timeline.points.len() <= 60);
}

#[test]
fn a_breach_before_the_first_fault_injects_nothing() {
    for (fault, broken_from) in [("ttl='2s'", 0), ("at='5s'\nttl='2s'", 3_000)] {
        let run = simulate(&scenario("", fault, "window='1s'"), |at, _| at >= broken_from);
        assert_eq!((run.status, run.result.verdict), (Status::Error, Verdict::Inconclusive));
        assert!(run.reason.contains("before any fault"), "{}", run.reason);
        assert_eq!((run.result.faults[0].started_ms, run.result.time_to_breach_ms), (None, None));
    }
}

#[test]
fn trouble_early_in_a_long_baseline_is_not_judged() {
    let run = simulate(&scenario("baseline='5s'", "ttl='2s'", "window='1s'"), |at, _| at < 4_000);
    assert_eq!((run.status, run.result.time_to_recover_ms), (Status::Passed, Some(0)));
}

#[test]
fn a_missed_recovery_target_fails_a_run_that_never_breached() {
    // These failures are too few to breach a minute's window, but enough to delay recovery.
    let run = |target: &str| {
        let text = scenario(&format!("recovery_target='{target}'"), "ttl='2s'", "");
        simulate(&text, |at, _| (65_000..65_300).contains(&at))
    };
    let missed = run("1s");
    assert_eq!((missed.status, missed.result.breach), (Status::Failed, None));
    assert!(missed.reason.contains("the target is 1s"), "{}", missed.reason);
    assert_eq!(run("5s").status, Status::Passed);
}

#[test]
fn a_fault_that_a_breach_called_off_leaves_the_run_failed() {
    let second = "ttl='2s'\n[[fault]]\nproxy='p'\nkind='drop'\nshare=0.1\nat='1m'\nttl='1s'";
    let run = simulate(&scenario("", second, "window='1s'"), |_, is_live| is_live);
    assert_eq!((run.status, run.result.faults[1].started_ms), (Status::Failed, None));
    assert_eq!(inconclusive::unstarted_fault(&run.result.faults), None);

    let mut faults = run.result.faults;
    faults[1].ended_by = Some(EndedBy::RunEnd);
    assert!(
        inconclusive::unstarted_fault(&faults).unwrap().starts_with("fault 2 (drop on `p`) never")
    );
}

#[test]
fn a_fault_too_brief_for_the_window_is_no_pass_if_it_did_harm() {
    // The fault's 40 hits are a third of what a minute's window allows.
    let text = scenario("", "ttl='200ms'", "");
    let harmful = simulate(&text, |_, is_live| is_live);
    assert_eq!(harmful.result.verdict, Verdict::Inconclusive);
    assert!(harmful.reason.contains("too few to breach"), "{}", harmful.reason);
    let harmless = simulate(&text, |_, _| false);
    assert!(harmless.status == Status::Passed && harmless.result.objective_untested.is_some());
}

#[test]
fn quick_failures_that_outlast_the_fault_are_no_recovery_under_a_bound_on_latency() {
    let text = scenario("recovery='3s'", "ttl='1s'", "window='1s'")
        .replace("success_rate=0.99", "p99_ms=50");
    let crashed = simulate(&text, |at, _| at > 1_000);
    assert_eq!((crashed.status, crashed.result.time_to_recover_ms), (Status::Error, None));
    assert!(crashed.reason.contains("still failed"), "{}", crashed.reason);
    assert_ne!(crashed.result.scorecard.unwrap().recovered_in_time.met, Some(true));
    assert_eq!(simulate(&text, |_, is_live| is_live).status, Status::Passed);
}
