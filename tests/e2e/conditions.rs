//! Invariants, abort conditions, the recovery target and the scorecard.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::json;

use crate::support::*;

const SLOW: &str = "kind = 'latency'\ndelay = '1ms'";

/// Answers with the counter as `n`.
fn stats() -> (Origin, Arc<AtomicU64>) {
    let counter = Arc::new(AtomicU64::new(1));
    let shown = counter.clone();
    let origin = Origin::answering(move |_| {
        let body = json!({ "n": shown.load(SeqCst), "one": 1, "m": null }).to_string();
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
    });
    (origin, counter)
}

fn under_a_fault(origin: &Origin, top: &str) -> Brownout {
    let scenario = format!("{top}\n{}", Setup::faults(&[SLOW])).replace("URL", &origin.http());
    let run = Setup::to(&origin.http()).open_run(&scenario).after("live for");
    run.connect().ask(GET);
    run
}

#[test]
fn an_invariant_is_judged_when_the_traffic_has_ended() {
    const EQUAL: &str =
        "invariant = { url = 'URL', pointer = '/n', equals.pointer = '/one', settle = '200ms' }";
    let (origin, counter) = stats();
    let held = under_a_fault(&origin, EQUAL).close_input().wait();
    assert_eq!((held.code, &held.json()["kind"]), (0, &json!("scenario")));
    let run = under_a_fault(&origin, EQUAL);
    counter.store(2, SeqCst);
    let result = run.close_input().wait().expect(1, "invariant `/n equals /one` is broken");
    assert_eq!(
        (&result["invariants"][0]["state"], &result["invariants"][0]["value"]),
        (&json!("broken"), &json!(2.0))
    );
    under_a_fault(&origin, EQUAL).close_input().wait().expect(1, "as it was before the run");
}

#[test]
fn work_that_settles_in_time_breaks_no_invariant() {
    let (origin, counter) = stats();
    let run = under_a_fault(
        &origin,
        "invariant = { url = 'URL', pointer = '/n', at_least = 2, settle = '20s' }",
    );
    let run = run.close_input().after("finishing");
    let looks = origin.requests();
    eventually("it looked again", || origin.requests() > looks + 1);
    counter.store(2, SeqCst);
    assert_eq!(run.wait().code, 0);
}

#[test]
fn an_invariant_that_cannot_be_read_is_no_pass() {
    let (origin, _) = stats();
    let run = under_a_fault(
        &origin,
        "invariant = { url = 'URL', pointer = '/m', equals = 1, settle = '0s' }",
    );
    run.close_input().wait().expect(3, "has nothing at /m");
}

#[test]
fn an_abort_ends_every_fault_at_once() {
    let (origin, counter) = stats();
    let run = under_a_fault(
        &origin,
        "abort_if = { name = 'backlog', url = 'URL', pointer = '/n', above = 5, every = '100ms' }",
    );
    counter.store(6, SeqCst);
    let result = run.after("ended by abort").close_input().wait().expect(1, "`backlog` came true");
    assert_eq!(result["scorecard"]["detected"]["met"], true);
}

#[test]
fn nothing_is_injected_behind_a_guard_that_is_true_or_blind() {
    let ((origin, _), (_port, dead)) = (stats(), dead_port());
    for (url, reason) in
        [(origin.http(), "came true"), (format!("http://{dead}"), "could not be judged")]
    {
        let scenario = format!(
            "abort_if = {{ url = '{url}', pointer = '/n', equals = 1 }}\n{}",
            Setup::faults(&[SLOW])
        );
        let result = Setup::to(&origin.http()).run(&scenario, &[]).wait().expect(3, reason);
        assert_eq!(result["faults"][0]["started_ms"], json!(null));
    }
}

#[test]
fn figures_serve_as_conditions() {
    let origin = Origin::ok();
    let run = |top: &str, ttl: &str| {
        let fault = Setup::faults(&[&format!("kind = 'error'\nshare = 0.5\nttl = '{ttl}'")]);
        Setup::to(&origin.http())
            .run(&format!("{top}\nload = {{ proxy = 'up', rate = 200 }}\n{fault}"), &[])
            .wait()
    };
    let result =
        run("abort_if = { figure = 'failures', above = 3 }", "1m").expect(1, "failures was");
    assert_eq!(result["faults"][0]["ended_by"], "abort");
    let result =
        run("abort_if = { figure = 'failures', above = 900, window = '100ms' }", "300ms").result();
    assert!(result["abort_if"][0]["value"].as_f64() > Some(3.0), "{result}");
    let both = "invariant = [{ figure = 'failures', measure = 'upstream', equals = 0 }, { figure = 'success_rate', at_least = '99%' }]";
    let result = run(both, "300ms").expect(1, "success_rate was 0.");
    assert_eq!(
        [0, 1].map(|index| result["invariants"][index]["state"].clone()),
        ["held", "broken"]
    );
}

#[test]
fn a_slow_recovery_misses_its_target() {
    // Fails a fifth of its requests for a second, from just after the fault's end.
    let requests = Arc::new(AtomicU64::new(0));
    let origin = Origin::answering(move |_| match requests.fetch_add(1, SeqCst) {
        number @ 100..300 if number % 5 == 0 => {
            b"HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n".into()
        }
        _ => OK.into(),
    });
    let scenario = format!(
        "baseline = '0s'\nrecovery_target = '200ms'\nrecovery = '20s'\nload = {{ proxy = 'up', rate = 200 }}\n\
         objective = {{ success_rate = 0.95, window = '500ms', min_requests = 20, stop_on_breach = false }}\n{}",
        Setup::faults(&[&format!("{SLOW}\nttl = '400ms'")])
    );
    let result = Setup::to(&origin.http()).run(&scenario, &[]).wait().expect(1, "");
    let mark = &result["scorecard"]["recovered_in_time"];
    assert!(
        mark["met"] == false && mark["why"].as_str().unwrap().contains("the target is 200ms"),
        "{mark}"
    );
}
