//! Runs in which nothing was seen to go wrong, and which still must not pass.

use serde_json::json;

use crate::reports::behind_a_service;
use crate::support::*;

const SLOW: &str = "kind = 'latency'\ndelay = '1ms'";

/// A run with a command, during which a client sends this many requests through the proxy.
fn with_requests(origin: &Origin, scenario: &str, requests: usize) -> Finished {
    let run = Setup::to(&origin.http()).open_run(scenario).after("running");
    for _ in 0..requests {
        run.connect().ask(GET);
    }
    run.close_input().wait()
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_fault_that_never_started_is_named() {
    let origin = Origin::ok();
    let faults = Setup::faults(&[SLOW, "kind = 'error'\ncount = 1\nat = '5m'"]);
    let run = Setup::to(&origin.http()).open_run(&faults).after("live for");
    run.connect().ask(GET);
    run.close_input().wait().expect(3, "fault 2 (error on `up`) never started");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn with_a_command_an_objective_needs_requests_that_were_served() {
    let [well, broken, locked] =
        [200, 500, 401].map(|status| Origin::answering(move |_| answer(status, "")));
    let (rate, p99) = ("objective.success_rate = 0.9", "objective.p99_ms = 20000");
    with_requests(&well, rate, 0).expect(3, "no request was measured at proxy `up`");
    with_requests(&broken, rate, 5).expect(3, "5 of 5 requests failed");
    with_requests(&broken, p99, 5).expect(3, "their latency does not show");
    with_requests(&locked, rate, 5).expect(3, "status 401 (5 times)");
    with_requests(&locked, &format!("{rate}\nobjective.ok_statuses = [401]"), 5).expect(0, "");
    with_requests(&well, rate, 1).expect(0, "");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn an_invariant_on_a_figure_needs_requests_too() {
    let (well, broken) = (Origin::ok(), Origin::answering(|_| answer(500, "")));
    let invariant = |keys: &str| format!("invariant = {{ {keys} }}");
    for keys in ["figure = 'failures', equals = 0", "figure = 'failures', below = 9, always = true"]
    {
        let result = with_requests(&well, &invariant(keys), 0).expect(3, "could not be judged");
        assert_eq!(result["invariants"][0]["state"], "unknown");
    }
    for keys in ["figure = 'failures', below = 9", "figure = 'max_ms', below = 20000"] {
        with_requests(&broken, &invariant(keys), 3)
            .expect(3, "every request that was measured failed");
        with_requests(&well, &invariant(keys), 3).expect(0, "");
    }
    let locked = Origin::answering(|_| answer(401, ""));
    with_requests(&locked, &invariant("figure = 'success_rate', at_least = 0.9"), 3)
        .expect(3, "4xx");
    with_requests(&well, &invariant("figure = 'requests', equals = 0"), 0).expect(0, "");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn load_that_nothing_serves_is_no_pass() {
    let (_port, closed) = dead_port();
    let locked = Origin::answering(|_| answer(401, ""));
    let load = |url: &str, flags: &str| {
        Setup::empty().say(&format!("load {url} --rate 100 --duration 1s --json{flags}"))
    };
    for flags in ["", " --p99-ms 10000"] {
        load(&format!("http://{closed}"), flags).expect(3, "got no answer");
        let result = load(&locked.http(), flags).expect(3, "status 401");
        assert_eq!(
            result["measured"]["load"]["statuses"],
            json!({ "401": result["measured"]["load"]["requests"] })
        );
    }
    let slowed = "load = { proxy = 'up', rate = 50 }\n\
                  fault = { proxy = 'up', kind = 'latency', delay = '1ms', ttl = '1s' }";
    Setup::to(&format!("http://{closed}")).run(slowed, &[]).wait().expect(3, "was served");
    let search =
        format!("capacity {} --rate 200 --window 500ms --p99-ms 10000 --json", locked.http());
    Setup::empty().say(&search).expect(3, "status 401");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn faults_that_are_too_few_to_breach_do_not_show_that_the_objective_holds() {
    let origin = Origin::ok();
    let run = |fault: &str| {
        let scenario = format!(
            "load = {{ proxy = 'up', rate = 30, duration = '1s' }}\n\
             objective = {{ success_rate = 0.8, window = '1s', min_requests = 15, measure = 'load' }}\n{}",
            Setup::faults(&[&format!("{fault}\ncount = 2\nttl = '1s'")])
        );
        Setup::to(&origin.http()).run(&scenario, &[]).wait()
    };
    let harmful = run("kind = 'error'");
    harmful
        .expect(3, "too few to breach the objective: 2 hits could not, although 2 requests failed");
    assert!(harmful.stderr.contains("warning: the faults are too few"), "{}", harmful.stderr);
    let harmless = run(SLOW).expect(0, "");
    assert!(harmless["objective_untested"].as_str().unwrap().contains("too few"));
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn failures_at_the_front_door_are_excused_only_by_a_bound_of_their_own() {
    let run = |invariant: &str| {
        let scenario = format!(
            "objective = {{ success_rate = 0.8, window = '1s', min_requests = 15, measure = 'load' }}
            invariant = {{ {invariant} }}
            fault = {{ proxy = 'up', kind = 'error', count = 2, ttl = '1s' }}"
        );
        behind_a_service(&scenario, "rate = 30, duration = '1s'")
    };
    run("figure = 'requests', above = 1").expect(3, "too few to breach");
    run("figure = 'failures', equals = 0").expect(1, "failures was 2");
    let result = run("figure = 'failures', at_most = 2").expect(0, "");
    assert!(result["objective_untested"].as_str().unwrap().contains("2 requests failed"));
}
