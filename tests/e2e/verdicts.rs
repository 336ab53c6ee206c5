//! Whole runs, their verdicts and their times.

use std::sync::Mutex;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;

const BROKEN: &str = "HTTP/1.1 500 Broken\r\nContent-Length: 0\r\n\r\n";
const LOAD: &str = "[load]\nproxy = 'up'\nrate = 200\n";

fn scenario(load: &str, fault: &str, objective: &str) -> String {
    format!(
        "seed = 7\nrecovery = '8s'\n{load}\n{}[objective]\nwindow = '1s'\n{objective}",
        Setup::faults(&[fault])
    )
}

#[track_caller]
fn assert_within(value: &Value, range: std::ops::RangeInclusive<u64>) {
    assert!(
        value.as_u64().is_some_and(|value| range.contains(&value)),
        "{value} is not in {range:?}"
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_fault_that_the_objective_allows_passes() {
    let origin = Origin::ok();
    let fault = "kind = 'latency'\ndelay = '20ms'\nshare = 0.5\nttl = '1s'";
    let text = format!(
        "name = 'gentle'\n{}",
        scenario(LOAD, fault, "success_rate = '99%'\np99_ms = 2000")
    );
    let finished = Setup::to(&origin.http()).run(&text, &[]).wait();
    let (run, result) = (finished.json(), finished.expect(0, ""));
    assert_eq!(
        [&run["status"], &run["kind"], &run["scenario"]["id"], &result["verdict"]],
        ["passed", "faults", "gentle", "pass"]
    );
    assert_eq!(
        (&result["time_to_breach_ms"], &result["time_to_recover_ms"]),
        (&Value::Null, &json!(0))
    );
    let fault = &result["faults"][0];
    assert_eq!(
        (&fault["started_ms"], &fault["ended_ms"], &fault["ended_by"]),
        (&json!(1_000), &json!(2_000), &json!("ttl"))
    );
    assert_within(&fault["hits"], 60..=140);
    for place in ["load", "proxy", "upstream"] {
        assert_eq!(result["measured"][place]["requests"], origin.requests(), "{place}");
    }
    assert_eq!(
        (&run["units"], &result["tokens"], &result["seed"]),
        (&json!({ "reserved": 1, "spent": 1 }), &json!(1), &json!(7))
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_breach_fails_the_run_ends_the_fault_and_refunds_what_was_not_used() {
    let origin = Origin::ok();
    let text = scenario(LOAD, "kind = 'error'\nshare = 0.5\nttl = '10m'", "success_rate = 0.99");
    let finished = Setup::to(&origin.http()).run(&text, &[]).wait();
    let result = finished.expect(1, "failed at proxy `up`");
    assert!(finished.stderr.contains("alone must breach") && finished.json()["status"] == "failed");
    assert_within(&result["time_to_breach_ms"], 100..=400);
    assert_within(&result["time_to_recover_ms"], 0..=100);
    assert_eq!(
        (&result["faults"][0]["ended_by"], &result["tokens"]),
        (&json!("breach"), &json!(2))
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn measured_at_the_upstream_the_same_fault_passes() {
    let origin = Origin::ok();
    let text = scenario(
        LOAD,
        "kind = 'error'\nshare = 0.3\nttl = '1s'",
        "success_rate = 0.99\nmeasure = 'upstream'",
    );
    let result = Setup::to(&origin.http()).run(&text, &[]).wait().expect(0, "");
    assert_eq!(result["measured"]["proxy"]["failures"], result["faults"][0]["hits"]);
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_service_with_a_one_second_circuit_breaker_takes_a_second_to_recover() {
    let origin = Origin::ok();
    let (port, front_door) = dead_port();
    let load = format!("[load]\nurl = 'http://{front_door}'\nrate = 200");
    let text = scenario(
        &load,
        "kind = 'error'\nttl = '1s'",
        "success_rate = 0.99\nmeasure = 'load'\nstop_on_breach = false",
    );
    // The service has to listen before the load starts, and learns the proxy's address just after.
    let (proxy, last_error) =
        (std::sync::Arc::new(std::sync::OnceLock::new()), Mutex::new(None::<Instant>));
    let dependency = proxy.clone();
    let _service = Origin::on(port, move |mut customer| {
        let mut dependency = Conn::to(*dependency.wait());
        while customer.try_message().is_ok() {
            if dependency.ask(GET).status() != 200 {
                *last_error.lock().unwrap() = Some(Instant::now());
            }
            let is_open =
                last_error.lock().unwrap().is_some_and(|error| error.elapsed() < ms(1_000));
            customer.send(if is_open { BROKEN } else { OK });
        }
    });
    let run = Setup::to(&origin.http()).unbounded().run(&text, &[]).ready();
    proxy.set(run.address()).unwrap();
    let result = run.wait().expect(1, "failed at load");
    assert_within(&result["time_to_breach_ms"], 100..=300);
    assert_within(&result["time_to_recover_ms"], 850..=1_150);
    assert_eq!(result["faults"][0]["ended_by"], "ttl");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_hung_upstream_breaches_on_time_and_never_recovers() {
    let started = std::sync::OnceLock::new();
    let origin = Origin::answering(move |_| {
        if started.get_or_init(Instant::now).elapsed() < ms(1_200) { OK.into() } else { Vec::new() }
    });
    let fault = "kind = 'latency'\ndelay = '1ms'\nttl = '5s'";
    let text = scenario(&format!("{LOAD}timeout = '2s'"), fault, "p99_ms = 500")
        .replace("'8s'", "'1500ms'");
    let result = Setup::to(&origin.http()).run(&text, &[]).wait().expect(1, "took over 500 ms");
    assert_within(&result["time_to_breach_ms"], 700..=1_200);
    assert_eq!(result["time_to_recover_ms"], Value::Null);
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_breach_in_the_baseline_is_inconclusive_and_nothing_is_injected() {
    let origin = Origin::answering(|_| BROKEN.into());
    let finished = Setup::to(&origin.http())
        .run(&scenario(LOAD, "kind = 'drop'\nshare = 0.5", "success_rate = 0.99"), &[])
        .wait();
    let result = finished.expect(3, "before any fault");
    assert_eq!([&finished.json()["status"], &result["verdict"]], ["error", "inconclusive"]);
    assert_eq!(
        (&result["faults"][0]["hits"], &result["faults"][0]["started_ms"], &result["tokens"]),
        (&json!(0), &Value::Null, &json!(0))
    );
    assert_eq!(
        (&result["breach"]["at_ms"], &result["time_to_breach_ms"]),
        (&json!(1_000), &Value::Null)
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_fault_that_traffic_goes_around_is_inconclusive_and_has_no_recovery_phase() {
    let origin = Origin::ok();
    let direct = format!("[load]\nurl = '{}'\nrate = 200", origin.http());
    let text = scenario(
        &direct,
        "kind = 'drop'\nshare = 0.5\nttl = '1s'",
        "success_rate = 0.99\nmeasure = 'load'",
    );
    let result = Setup::to(&origin.http()).run(&text, &[]).wait().expect(3, "hit nothing");
    assert_eq!(result["time_to_recover_ms"], Value::Null);
    assert_within(&result["duration_ms"], 2_000..=2_900);
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn load_that_falls_behind_is_inconclusive() {
    let origin = Origin::ok();
    let text = format!(
        "{LOAD}max_in_flight = 2\n{}",
        Setup::faults(&["kind = 'latency'\ndelay = '200ms'\nttl = '1s'"])
    );
    let load = &Setup::to(&origin.http()).run(&text, &[]).wait().expect(3, "fell behind")["load"];
    assert_eq!((&load["due"], &load["unsent"]), (&json!(200), &json!(200 - origin.requests())));
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn too_few_requests_are_inconclusive_unless_a_command_made_them() {
    let origin = Origin::ok();
    let fault = "kind = 'latency'\ndelay = '1ms'\nttl = '1s'";
    let text = scenario("[load]\nproxy = 'up'\nrate = 20", fault, "success_rate = 0.99")
        .replace("'8s'", "'0s'");
    Setup::to(&origin.http()).run(&text, &[]).wait().expect(3, "min_requests is 100");
    let run = Setup::to(&origin.http()).open_run(&text).after("live for");
    run.connect().ask(GET);
    assert_eq!(run.finish()["verdict"], "pass");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn on_tcp_a_connection_is_a_request() {
    let origin = Origin::ok();
    let text = scenario(LOAD, "kind = 'drop'\ncount = 1", "success_rate = 0.99");
    let result = Setup::to(&origin.tcp()).run(&text, &[]).wait().expect(1, "connections failed");
    assert_within(&result["time_to_breach_ms"], 100..=300);
    assert_eq!(
        (&result["time_to_recover_ms"], &result["measured"]["proxy"]["p99_ms"]),
        (&json!(0), &Value::Null)
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_command_gets_the_proxies_outlives_a_ttl_and_decides_the_verdict() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http())
        .with(&format!("[[proxy]]\nname = 'my-db.1'\nupstream = '{}'", origin.address));
    let faults = Setup::faults(&[
        "kind = 'error'\ncount = 1",
        "kind = 'latency'\ndelay = '1ms'\nttl = '1ms'",
        "kind = 'drop'\ncount = 1\nat = '5m'",
    ]);
    let script = "echo \"$BROWNOUT_PROXY_UP $BROWNOUT_PROXY_MY_DB_1\"; read -r go; exit 22";
    let run = setup.run(&faults, &["sh", "-c", script]).ready();
    let expected = format!("http://{} {}", run.address(), run.address_of("my-db.1"));
    let finished = run.after("ended by ttl").close_input().wait();
    let result = finished.expect(1, "exited with code 22");
    assert!(finished.stderr.contains(&expected), "{}", finished.stderr);
    assert_eq!(
        (&result["faults"][2]["ended_by"], &result["faults"][2]["started_ms"]),
        (&json!("run_end"), &Value::Null)
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn load_without_a_duration_lasts_the_whole_timeline_even_if_a_count_is_spent() {
    let origin = Origin::ok();
    let text = format!("{LOAD}{}", Setup::faults(&["kind = 'error'\ncount = 1\nttl = '1s'"]));
    assert_eq!(Setup::to(&origin.http()).run(&text, &[]).wait().expect(0, "")["load"]["due"], 200);
}
