use brownout_policy::findings::FindingKind::{self, *};
use brownout_policy::findings::FindingsSettings;

use super::{Recovery, judge};
use crate::case::{FaultType, PlannedFault, ScenarioHead};
use crate::scripted::ScriptedService;

const ORDER: &str = "> POST /orders 201 \n POST /v1/charges \n redis RPUSH orders:1 x";
const PAGE: &str =
    "> GET /products/1 200 \n redis GET product:1 \n GET /items/1 \n redis SET product:1 x EX 60";

/// The kinds that the run `faulted` shows beside fault-free runs of `usual`.
fn kinds(usual: &str, faulted: &str) -> Vec<FindingKind> {
    let mut service = ScriptedService::new();
    let (baseline, trace) = (service.baseline(usual), service.run(faulted));
    let hit = trace.calls.iter().position(|call| call.is_touched()).unwrap();
    let fault_type = match faulted {
        _ if faulted.contains("!lost") => FaultType::LostAnswer,
        _ if faulted.contains("!slow") => FaultType::Stall,
        _ => FaultType::Error,
    };
    let settings = FindingsSettings::default();
    let head = ScenarioHead { name: "case", fail_on: &[], recovery: None, settings: &settings };
    let scenario = head.scenario(&[PlannedFault::at_call(fault_type, &trace, hit)]).ok().unwrap();
    let verdict = judge(&scenario, &baseline, &trace, Recovery::NotChecked);
    assert_eq!(verdict.undetermined, None);
    verdict.observations.iter().map(|observation| observation.kind).collect()
}

#[test]
fn a_write_sent_again_after_a_lost_answer_is_a_double_write() {
    let charged_twice = "> POST /orders 201 \n POST /v1/charges !lost \n POST /v1/charges \n redis RPUSH orders:1 x";
    assert_eq!(kinds(ORDER, charged_twice), [DoubleWrite]);
}

#[test]
fn a_retry_of_the_whole_request_doubles_the_writes_before_the_failure() {
    let retried = "> POST /orders 201 \n POST /v1/charges \n redis RPUSH orders:1 x !error
        POST /v1/charges \n redis RPUSH orders:1 x";
    assert_eq!(kinds(ORDER, retried), [DoubleWrite]);
}

#[test]
fn a_request_that_usually_writes_twice_has_no_double_write() {
    let usual = "> POST /orders 201 \n POST /v1/charges \n POST /v1/charges";
    assert_eq!(
        kinds(usual, "> POST /orders 201 \n POST /v1/charges !lost \n POST /v1/charges"),
        []
    );
}

#[test]
fn a_clean_error_and_a_retry_of_a_refused_write_are_no_bugs() {
    assert_eq!(kinds(ORDER, "> POST /orders 503 \n POST /v1/charges !error"), []);
    assert_eq!(kinds(ORDER, "> POST /orders 503 \n POST /v1/charges !lost"), []);
    let retried = "> POST /orders 201 \n POST /v1/charges !error \n POST /v1/charges \n redis RPUSH orders:1 x";
    assert_eq!(kinds(ORDER, retried), []);
}

#[test]
fn attempts_beyond_the_limit_are_a_retry_storm() {
    let attempts =
        |count| format!("> POST /orders 503{}", "\n POST /v1/charges !error".repeat(count));
    let limit = FindingsSettings::default().max_attempts;
    assert_eq!(kinds(ORDER, &attempts(limit)), []);
    assert_eq!(kinds(ORDER, &attempts(limit + 1)), [RetryStorm]);
}

#[test]
fn a_swallowed_error_is_a_lost_write_unless_the_status_or_another_write_covers_it() {
    let swallowed = "\n POST /v1/charges \n redis RPUSH orders:1 x !error";
    assert_eq!(kinds(ORDER, &format!("> POST /orders 201 {swallowed}")), [LostWrite]);
    assert_eq!(kinds(ORDER, &format!("> POST /orders 202 {swallowed}")), []);
    assert_eq!(kinds(ORDER, &format!("> POST /orders 201 {swallowed} \n POST /v1/events")), []);
}

#[test]
fn a_failure_after_one_write_is_a_partial_write_unless_it_is_undone() {
    let failed = "> POST /orders 503 \n POST /v1/charges \n redis RPUSH orders:1 x !error";
    assert_eq!(kinds(ORDER, failed), [PartialWrite]);
    assert_eq!(kinds(ORDER, &format!("{failed} \n POST /v1/refunds")), []);
}

#[test]
fn failing_for_want_of_a_cache_is_a_hard_dependency() {
    let failed = "> GET /products/1 503 \n redis GET product:1 !error";
    assert_eq!(kinds(PAGE, failed), [HardDependency]);
    assert_eq!(
        kinds(PAGE, "> GET /products/1 200 \n redis GET product:1 !error \n GET /items/1"),
        []
    );
}

#[test]
fn sitting_out_a_stall_is_a_long_wait() {
    let waited = "> POST /orders 201 \n POST /v1/charges !slow \n redis RPUSH orders:1 x";
    assert_eq!(kinds(ORDER, waited), [LongWait]);
}

#[test]
fn a_retry_that_reads_its_own_write_and_adds_again_is_a_double_write() {
    let attempt = |value| format!("\n redis GET orders:1 \n redis SET orders:1 {value}");
    let usual = format!("> POST /orders 201 {}", attempt("10"));
    let retried = |value| format!("> POST /orders 201 {} !lost {}", attempt("20"), attempt(value));
    assert_eq!(kinds(&usual, &retried("30")), [DoubleWrite]);
    assert_eq!(kinds(&usual, &retried("20")), []);
}

#[test]
fn a_lock_that_is_left_behind_is_a_partial_write_unless_it_expires() {
    let left_behind = |lock: &str, release: &str| {
        let usual = format!("> POST /orders 201 \n {lock} \n POST /v1/charges \n redis DEL lock:1");
        kinds(
            &usual,
            &format!("> POST /orders 500 \n {lock} \n POST /v1/charges !error \n {release}"),
        )
    };
    assert_eq!(left_behind("redis SET lock:1 x NX", ""), [PartialWrite]);
    assert_eq!(left_behind("redis SET lock:1 x NX", "redis DEL lock:1"), []);
    assert_eq!(left_behind("redis SET lock:1 x NX EX 60", ""), []);
}
