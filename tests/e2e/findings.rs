//! Each flaw of the sample desk is named, and its repaired twin is left in peace.

use brownout_samples::{Flaw, OrderDesk, Warehouse};
use serde_json::{Value, json};

use crate::support::*;

const FLAWS: [Flaw; 5] = [
    Flaw::DoubleWrite,
    Flaw::RetryStorm,
    Flaw::IgnoredRetryAfter,
    Flaw::TimeoutInversion,
    Flaw::NoRecovery,
];

/// The fault that brings a flaw out, with whatever else the scenario needs for it.
fn provocation(flaw: Flaw) -> &'static str {
    match flaw {
        Flaw::DoubleWrite => "kind = 'drop_answer'\nshare = 0.3",
        Flaw::RetryStorm => "kind = 'error'\nttl = '1500ms'",
        Flaw::IgnoredRetryAfter => "kind = 'error'\nstatus = 429\nretry_after = '1s'\nshare = 0.3",
        Flaw::TimeoutInversion => "kind = 'latency'\ndelay = '5s'\nshare = 0.3\nttl = '6s'",
        Flaw::NoRecovery => {
            "kind = 'error'\n[objective]\nsuccess_rate = 0.9\nwindow = '300ms'\nmin_requests = 10\nmeasure = 'load'\nstop_on_breach = false"
        }
    }
}

/// The desk needs the proxy's address before the run starts, and so the port is chosen here.
fn run(desk: OrderDesk, top: &str) -> Finished {
    let (warehouse, listen) = (Warehouse::start().unwrap(), own_address());
    let service = desk.start(&format!("http://{listen}")).unwrap();
    let fault = provocation(desk.flaw);
    let ttl = if fault.contains("ttl =") { "" } else { "ttl = '1s'" };
    let (rate, baseline, timeout) = match desk.flaw {
        // A storm that overloads the desk makes its waits grow, which reads as backoff.
        Flaw::RetryStorm => (30, "1s", "5s"),
        Flaw::TimeoutInversion => (30, "1s", "4s"),
        _ => (100, "400ms", "5s"),
    };
    let scenario = format!(
        "{top}\nbaseline = '{baseline}'\nrecovery = '2s'\n[load]\nurl = '{}/orders'\nmethod = 'POST'\nrate = {rate}\ntimeout = '{timeout}'\n\
         [[fault]]\nproxy = 'up'\n{ttl}\n{fault}",
        service.url()
    );
    Setup::to(&warehouse.url())
        .unbounded()
        .with(&format!("listen = '{listen}'"))
        .run(&scenario, &[])
        .wait()
}

fn buggy(flaw: Flaw) -> OrderDesk {
    OrderDesk { flaw, is_repaired: false, sends_identical_requests: false }
}

fn only_finding(result: &Value, kind: &str) -> Value {
    let findings = result["findings"].as_array().unwrap();
    assert!(
        findings.len() == 1 && findings[0]["kind"] == kind && findings[0]["sureness"] == "sure",
        "{findings:#?}"
    );
    findings[0].clone()
}

#[test]
fn a_double_write_fails_the_run_and_has_the_same_signature_each_time() {
    let failed = run(buggy(Flaw::DoubleWrite), "").expect(1, "double_write on POST /shipments");
    let finding = only_finding(&failed, "double_write");
    assert!(
        finding["count"].as_u64() > Some(3) && finding["first_ms"].as_u64() >= Some(400),
        "{finding}"
    );
    assert_eq!(failed["scorecard"]["no_duplicate_work"]["met"], false);
    let again =
        only_finding(&run(buggy(Flaw::DoubleWrite), "fail_on = []").result(), "double_write");
    assert_eq!((&again["signature"], &again["fails_run"]), (&finding["signature"], &json!(false)));
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_retry_storm_has_its_factor_and_fails_a_run_only_if_asked() {
    let finding = only_finding(&run(buggy(Flaw::RetryStorm), "").result(), "retry_storm");
    assert!(
        finding["storm"]["factor"].as_f64() > Some(6.0) && finding["fails_run"] == false,
        "{finding}"
    );
    assert_eq!(finding["storm"]["backed_off"], false);
    let identical = OrderDesk { sends_identical_requests: true, ..buggy(Flaw::RetryStorm) };
    run(identical, "fail_on = ['retry_storm']").expect(1, "retry_storm on POST /shipments");
}

#[test]
fn an_ignored_retry_after_is_named() {
    only_finding(&run(buggy(Flaw::IgnoredRetryAfter), "").result(), "ignored_retry_after");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_timeout_inversion_is_named() {
    only_finding(&run(buggy(Flaw::TimeoutInversion), "").result(), "timeout_inversion");
}

#[test]
fn a_write_that_is_done_for_a_caller_who_left_is_an_inversion() {
    let origin = Origin::manual();
    let run = Setup::to(&origin.http())
        .faulted(&["kind = 'latency'\ndelay = '1ms'\ndirection = 'request'"]);
    let mut client = run.connect();
    client.send(write("/", ""));
    let mut upstream = origin.accept();
    upstream.message();
    // Only a close that comes this long after the request is taken for giving up.
    std::thread::sleep(ms(100));
    client.half_close();
    std::thread::sleep(ms(300));
    upstream.send(OK);
    client.message();
    let finding = only_finding(&run.finish(), "timeout_inversion");
    assert!(finding["summary"].as_str().unwrap().contains("after the caller had left"));
}

#[test]
fn a_breaker_that_never_closes_is_named() {
    only_finding(&run(buggy(Flaw::NoRecovery), "").result(), "no_recovery");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn twenty_seeded_runs_of_the_repaired_desks_find_nothing() {
    std::thread::scope(|scope| {
        for lane in 0..2 {
            scope.spawn(move || {
                for seed in (lane..20).step_by(2) {
                    let desk = OrderDesk {
                        flaw: FLAWS[seed % 5],
                        is_repaired: true,
                        sends_identical_requests: seed >= 10,
                    };
                    let result = run(desk, &format!("seed = {seed}")).result();
                    assert!(result["faults"][0]["hits"].as_u64() > Some(0), "{desk:?}: {result}");
                    assert_eq!(result["findings"], json!([]), "seed {seed}, {desk:?}");
                }
            });
        }
    });
}

fn write(path: &str, headers: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: 2\r\n\r\n{{}}")
}

fn after_a_lost_answer(top: &str, first: &str, second: &str) -> Value {
    run_with_a_lost_answer(top, first, second)["findings"].take()
}

/// Loses the answer to `first`, and sends `second` on a new connection. Every answer is the same.
fn run_with_a_lost_answer(top: &str, first: &str, second: &str) -> Value {
    let origin = Origin::ok();
    let fault = Setup::faults(&["kind = 'drop_answer'\ncount = 1"]);
    let run = Setup::to(&origin.http()).open_run(&format!("{top}\n{fault}")).after("live for");
    run.connect().send(first).expect_reset();
    run.connect().ask(second);
    let result = run.finish();
    assert_eq!(result["faults"][0]["ended_by"], "count");
    result
}

#[test]
fn a_kind_in_fail_on_that_cannot_be_told_is_no_pass() {
    let reject_four_writes = |kind: &str| {
        let origin = Origin::ok();
        let fault = Setup::faults(&["kind = 'error'\nretry_after = '1s'\ncount = 4"]);
        let scenario = format!("fail_on = ['{kind}']\n{fault}");
        let run = Setup::to(&origin.http()).unbounded().open_run(&scenario).after("live for");
        for _ in 0..8 {
            run.connect().ask(write("/orders", ""));
        }
        run.close_input().wait()
    };
    for (kind, advice) in [
        ("lost_write", "Drive the service with `[load]`"),
        ("retry_storm", "Give each operation a value of its own"),
        ("ignored_retry_after", "Give each operation a value of its own"),
        ("no_recovery", "Add `[objective]`"),
    ] {
        reject_four_writes(kind).expect(3, advice);
    }
    assert_eq!(reject_four_writes("double_write").result()["verdict"], "pass");
}

#[test]
fn a_key_that_the_answers_cannot_test_passes_only_if_the_scenario_trusts_it() {
    let verdict = |top, second_key| {
        let [first, second] =
            [1, second_key].map(|key| write("/orders", &format!("Idempotency-Key: {key}\r\n")));
        run_with_a_lost_answer(top, &first, &second)["verdict"].take()
    };
    assert_eq!(verdict("", 1), "inconclusive");
    assert_eq!(verdict("findings.trust_idempotency_keys = true", 1), "pass");
    assert_eq!(verdict("findings.trust_idempotency_keys = true", 2), "fail");
}

#[test]
fn one_procedure_of_a_path_can_be_called_safe_without_the_others() {
    let verdict = |listed: &str| {
        let body = r#"{"jsonrpc":"2.0","id":1,"method":"orders.touch"}"#;
        let length = body.len();
        let call =
            format!("POST /rpc HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n{body}");
        let top = format!("findings.safe_to_repeat = ['{listed}']");
        run_with_a_lost_answer(&top, &call, &call)["verdict"].take()
    };
    assert_eq!(verdict("/rpc#orders.touch"), "pass");
    assert_eq!(verdict("/rpc#orders.poke"), "inconclusive");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn keys_paths_and_safe_endpoints_are_the_users_to_name() {
    let found = |top, first, second| {
        after_a_lost_answer(top, &write("/users/ann/7", first), &write("/users/ann/7", second))
    };
    assert_eq!(found("", "Idempotency-Key: 1\r\n", "idempotency-key: 1\r\n"), json!([]));
    let new_key = found("", "Idempotency-Key: 1\r\n", "Idempotency-Key: 2\r\n");
    assert!(new_key[0]["summary"].as_str().unwrap().contains("a different idempotency key"));
    assert_eq!(new_key[0]["path"], "/users/{id}/{id}");
    assert_eq!(
        found("findings.idempotency_headers = ['X-Token']", "x-token: 1\r\n", "X-Token: 1\r\n"),
        json!([])
    );
    assert_eq!(
        found("findings.paths = ['/users/{name}/{n}']", "", "")[0]["path"],
        "/users/{name}/{n}"
    );
    assert_eq!(found("findings.safe_to_repeat = ['/users/{name}/{n}']", "", ""), json!([]));
    assert_eq!(found("findings.enabled = false", "", ""), json!([]));
    assert_eq!(found("findings.safe_to_repeat = 'POST /users/ann/{id}'", "", ""), json!([]));
    for name in ["Authorization", "Cookie"] {
        assert_eq!(
            after_a_lost_answer(
                "",
                &write("/", &format!("{name}: a\r\n")),
                &write("/", &format!("{name}: b\r\n"))
            ),
            json!([])
        );
    }
    assert_eq!(after_a_lost_answer("", &write("/a?n=1", ""), &write("/a?n=2", "")), json!([]));
}

#[test]
fn our_own_duplicate_is_no_double_write() {
    let origin = Origin::ok();
    let run = Setup::to(&origin.http()).unbounded().faulted(&["kind = 'duplicate'"]);
    run.connect().ask(write("/", ""));
    eventually("the copy arrived", || origin.requests() == 2);
    assert_eq!(run.finish()["findings"], json!([]));
}

#[test]
fn nothing_of_the_traffic_reaches_a_report_or_a_log() {
    const MARKER: &str = "zq7marker";
    let origin = Origin::answering(|_| {
        format!(
            "HTTP/1.1 200 OK\r\nX-A: {MARKER}\r\nContent-Length: 17\r\n\r\n{{\"a\":\"{MARKER}\"}}"
        )
        .into()
    });
    let (setup, url) = (Setup::to(&origin.http()), origin.http());
    setup.write("scenario.toml", format!(
        "load = {{ url = '{url}/?{MARKER}', rate = 20, body = '{MARKER}', headers.a = '{MARKER}' }}\n\
         invariant = {{ url = '{url}/?{MARKER}', pointer = '/a', not_equals = '{MARKER}', settle = '0s' }}\n{}",
        Setup::faults(&[&format!("kind = 'drop_answer'\ncount = 1\nmatch.header.x-b = '{MARKER}'")])
    ));
    for format in ["text", "json"] {
        let run = setup
            .start(&[
                "run",
                "scenario.toml",
                "--policy",
                "policy.toml",
                "--format",
                format,
                "--",
                "cat",
            ])
            .after("live for");
        let request = |key| {
            format!(
                "POST /orders/{MARKER}?q={MARKER} HTTP/1.1\r\nHost: {MARKER}\r\nX-B: {MARKER}\r\nIdempotency-Key: {MARKER}{key}\r\nContent-Length: 9\r\n\r\n{MARKER}"
            )
        };
        run.connect().send(request(1)).expect_reset();
        run.connect().ask(request(2));
        run.connect().ask(format!("GET /?{MARKER} HTTP/1.1\r\nContent-Length: {MARKER}\r\n\r\n"));
        let finished = run.close_input().wait();
        let said = finished.stdout + &finished.stderr;
        assert!(said.contains("double_write") && !said.to_lowercase().contains(MARKER), "{said}");
    }
}
