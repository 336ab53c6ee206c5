//! What a report says beside its verdict.

use std::sync::{Arc, OnceLock};

use serde_json::json;

use crate::support::*;

/// Runs load against a service that has no timeout or retry, and passes on its dependency's status.
pub fn behind_a_service(scenario: &str, load: &str) -> Finished {
    let (origin, proxy) = (Origin::ok(), Arc::new(OnceLock::new()));
    let dependency = proxy.clone();
    let service =
        Origin::answering(move |_| answer(Conn::to(*dependency.wait()).ask(GET).status(), ""));
    let scenario = format!("{scenario}\nload = {{ url = '{}', {load} }}", service.http());
    let run = Setup::to(&origin.http()).unbounded().run(&scenario, &[]).ready();
    proxy.set(run.address()).unwrap();
    run.wait()
}

#[test]
fn each_status_is_counted_where_it_was_seen() {
    let origin = Origin::answering(|request| {
        answer(if request.request_line() == "GET /" { 200 } else { 404 }, "")
    });
    let setup = Setup::to(&origin.http());
    let run = setup.faulted(&["kind = 'error'\ncount = 1"]);
    let missing = GET.replace("GET /", "GET /missing");
    let statuses = [GET, GET, GET, &missing].map(|request| run.connect().ask(request).status());
    assert_eq!(statuses, [503, 200, 200, 404]);
    let run = run.close_input().wait().json();
    let measured = &run["result"]["measured"];
    assert_eq!(measured["proxy"]["statuses"], json!({ "200": 2, "404": 1, "503": 1 }));
    assert_eq!(measured["upstream"]["statuses"], json!({ "200": 2, "404": 1 }));
    let report = setup.say(&format!("runs show {}", run["id"].as_str().unwrap())).stdout;
    assert!(report.contains("200: 2, 404: 1, 503: 1"), "{report}");
}

#[test]
fn a_stall_that_a_few_callers_time_out_on_is_not_contained() {
    let scenario =
        "objective = { success_rate = 0.5, window = '1s', min_requests = 15, measure = 'load' }
        fault = { proxy = 'up', kind = 'latency', delay = '1500ms', count = 3, ttl = '2s' }";
    let finished = behind_a_service(scenario, "rate = 20, duration = '2s', timeout = '1s'");
    let card = &finished.result()["scorecard"];
    assert_eq!([&card["detected"]["met"], &card["contained"]["met"]], [true, false], "{card}");
    assert!(card["contained"]["why"].as_str().unwrap().starts_with("at load, 3 of"), "{card}");
}

#[test]
fn a_broken_invariant_shows_its_values_in_every_format_and_never_text() {
    let origin =
        Origin::answering(|_| answer(200, r#"{"shipped": 422, "ordered": 421, "key": "hunter2"}"#));
    let (setup, url) = (Setup::to(&origin.http()), origin.http());
    let scenario = format!(
        "load = {{ proxy = 'up', rate = 10, duration = '300ms' }}
        invariant = [
            {{ name = 'a', url = '{url}', pointer = '/shipped', equals.pointer = '/ordered', settle = '0s' }},
            {{ name = 'b', url = '{url}', pointer = '/key', equals = 'other', settle = '0s' }},
            {{ name = 'c', figure = 'requests', above = 7 }},
        ]"
    );
    let finished = setup.run(&scenario, &[]).wait();
    finished.expect(1, "/shipped was 422 and /ordered was 421");
    let id = finished.json()["id"].as_str().unwrap().to_owned();
    for format in ["text", "json", "markdown", "html", "junit"] {
        let report = setup.say(&format!("runs show {id} --format {format}")).stdout;
        let shows_values = report.contains("was 422 and") && report.contains("compared with 7");
        assert!(shows_values && !report.contains("hunter2"), "{report}");
    }
}

#[test]
fn a_point_that_cannot_be_told_is_a_yes_in_no_format() {
    // The front door turns all the load away, while one request of our own is duplicated.
    let (origin, locked) = (Origin::ok(), Origin::answering(|_| answer(401, "")));
    let setup = Setup::to(&origin.http());
    let scenario = format!(
        "load = {{ url = '{}', rate = 50, duration = '2s' }}
        objective = {{ success_rate = 0.5, window = '300ms', min_requests = 5, measure = 'load' }}
        fault = {{ proxy = 'up', kind = 'duplicate', count = 1, ttl = '2s' }}",
        locked.http()
    );
    let run = setup.run(&scenario, &[]).after("live for");
    run.connect().ask(post(b"order"));
    let finished = run.wait();
    let card = &finished.expect(3, "status 401")["scorecard"];
    assert!(card.as_object().unwrap().values().all(|mark| mark["met"].is_null()), "{card}");

    let id = finished.json()["id"].as_str().unwrap().to_owned();
    for format in ["text", "markdown", "html", "junit"] {
        let report = setup.say(&format!("runs show {id} --format {format}")).stdout;
        let shown = report.split("<script>").next().unwrap();
        let from_scorecard = &shown[shown.rfind("detected").unwrap()..];
        assert!(from_scorecard.matches("cannot be told").count() >= 4, "{shown}");
        assert!(!shown.split(|c: char| !c.is_alphabetic()).any(|word| word == "yes"), "{shown}");
    }
}
