use super::Plan;
use crate::baseline::Baseline;
use crate::judge::CaseVerdict;
use crate::scripted::{REDIS, ScriptedService};

const JOURNEY: &str = "
    > POST /orders 201 \n POST /v1/charges \n redis MULTI \n redis RPUSH orders:1 x \n redis EXEC
    > GET /orders/1 200 \n GET /items/1 \n GET /items/2 \n GET /items/3";

fn plan<'a>(baseline: &'a Baseline, only: &[&str]) -> Plan<'a> {
    let only: Vec<String> = only.iter().map(|text| text.to_string()).collect();
    Plan::new(baseline, true, &only, &|proxy| proxy.into())
}

fn in_order(mut plan: Plan<'_>) -> Vec<String> {
    let cases = std::iter::from_fn(|| plan.next());
    cases.map(|case| format!("{} at {}", case.fault, case.place.operation())).collect()
}

#[test]
fn each_site_gets_the_faults_that_can_teach_something_with_the_best_first() {
    let baseline = ScriptedService::new().baseline(JOURNEY);
    let expected = [
        "cut connection at EXEC (orders:)",
        "lost answer at POST /v1/charges",
        "lost answer at EXEC (orders:)",
        "error at POST /v1/charges",
        "error at EXEC (orders:)",
        "cut connection at POST /v1/charges",
        "cut connection at GET /items/{id}",
        "error at GET /items/{id}",
        "stall at POST /v1/charges",
        "stall at EXEC (orders:)",
        "stall at GET /items/{id}",
    ];
    assert_eq!(in_order(plan(&baseline, &[])), expected);
}

#[test]
fn ten_times_the_tests_plan_the_same_cases() {
    let mut service = ScriptedService::new();
    let (once, tenfold) = (service.baseline(JOURNEY), service.baseline(&JOURNEY.repeat(10)));
    assert_eq!(in_order(plan(&tenfold, &[])), in_order(plan(&once, &[])));
}

#[test]
fn only_picks_cases_by_dependency_operation_or_fault() {
    let baseline = ScriptedService::new().baseline(JOURNEY);
    assert_eq!(in_order(plan(&baseline, &[REDIS])).len(), 4);
    assert_eq!(in_order(plan(&baseline, &["/ITEMS/"])).len(), 3);
    assert_eq!(in_order(plan(&baseline, &["drop_answer", "stall"])).len(), 5);
}

#[test]
fn a_retry_and_a_compensation_are_followed_up() {
    let mut service = ScriptedService::new();
    let baseline =
        service.baseline("> POST /orders 201 \n POST /v1/charges \n redis INCR orders:1");
    let mut plan = plan(&baseline, &["INCR"]);
    let error = plan.waiting.drain(..).find(|case| case.fault.to_string() == "error").unwrap();
    let trace = service.run(
        "> POST /orders 503 \n POST /v1/charges \n redis INCR orders:1 !error \n POST /v1/refunds",
    );
    let verdict = CaseVerdict { first_hit: Some(2), was_retried: true, ..CaseVerdict::default() };
    plan.learn(&error, &trace, &verdict, &[]);
    let expected = [
        "persistent error at INCR orders:",
        "lost answer at POST /v1/refunds",
        "error at POST /v1/refunds",
    ];
    assert_eq!(in_order(plan), expected);
}
