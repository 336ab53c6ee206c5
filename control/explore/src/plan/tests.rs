use super::{Case, Plan};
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
    cases.map(|case| describe(&case)).collect()
}

fn describe(case: &Case) -> String {
    format!("{} at {}", case.fault, case.place.operation())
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

const SHOP: &str = "
    > POST /customers 201 \n redis INCR customers:1
    > POST /orders 201 \n POST /v1/charges \n redis RPUSH orders:1 x
    > GET /orders/1 200 \n GET /items/1";

fn take(plan: &mut Plan<'_>, name: &str) -> Case {
    let index = plan.waiting.iter().position(|case| describe(case) == name).unwrap();
    plan.waiting.remove(index)
}

#[test]
fn a_run_is_shared_with_one_brief_fault_in_each_later_request() {
    let baseline = ScriptedService::new().baseline(SHOP);
    let companions = |name| {
        let mut plan = plan(&baseline, &[]);
        let (first, waiting) = (take(&mut plan, name), plan.waiting.len());
        let companions = plan.take_companions(&first, &|_| true);
        assert_eq!(plan.waiting.len() + companions.len(), waiting);
        companions.iter().map(describe).collect::<Vec<_>>()
    };
    assert_eq!(
        companions("error at INCR customers:"),
        ["lost answer at POST /v1/charges", "cut connection at GET /items/{id}"]
    );
    assert_eq!(companions("error at GET /items/{id}"), [""; 0]);
    assert_eq!(companions("stall at INCR customers:"), [""; 0]);
    assert_eq!(companions("cut connection at INCR customers:"), [""; 0]);
}

#[test]
fn a_shared_run_speaks_only_for_a_case_whose_request_went_as_usual_until_the_fault() {
    let mut service = ScriptedService::new();
    let baseline = service.baseline(SHOP);
    let mut plan = plan(&baseline, &[]);
    let case = take(&mut plan, "error at RPUSH orders:");
    let mut hit = |order: &str| {
        let trace =
            service.run(&format!("> POST /customers 503 \n redis INCR customers:1 !error {order}"));
        plan.find_undisturbed_hit(&case, &trace)
    };
    let failed = "redis RPUSH orders:1 x !error";
    assert_eq!(hit(&format!("> POST /orders 503 \n POST /v1/charges \n {failed}")), Some(4));
    assert_eq!(hit(""), None);
    assert_eq!(hit(&format!("> POST /orders 503 \n {failed}")), None);
    assert_eq!(hit(&format!("> POST /orders 503 \n POST /v1/charges !lost \n {failed}")), None);
    let second = format!("> POST /orders 400 > POST /orders 503 \n POST /v1/charges \n {failed}");
    assert_eq!(hit(&second), None);
}
