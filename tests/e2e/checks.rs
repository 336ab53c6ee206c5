//! Checks, alone and among load, faults and invariants.

use serde_json::Value;

use crate::support::*;

fn service() -> Origin {
    Origin::answering(|request| match request.request_line() {
        "GET /health" => answer(200, r#"{"state": "hunter2", "queue": 3}"#),
        "GET /cut" => b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n".into(),
        "POST /orders" => answer(201, ""),
        "GET /slow" => (std::thread::sleep(ms(300)), answer(200, "")).1,
        _ => answer(404, "not JSON"),
    })
}

fn verdicts(result: &Value) -> Vec<&str> {
    result["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|check| check["verdict"].as_str().unwrap())
        .collect()
}

#[test]
fn each_check_has_its_own_verdict_and_keeps_nothing_of_the_answer() {
    let (origin, (_held, dead)) = (service(), dead_port());
    let setup = Setup::to(&origin.http())
        .with(&format!("[[proxy]]\nname = 'db'\nupstream = 'tcp://{dead}'"));
    let cases = [
        ("proxy = 'up', path = '/health', pointer = '/queue', at_most = 3".into(), ""),
        (
            format!(
                "url = '{}/orders', body = 'x', status = [200, 201], max_ms = 9000",
                origin.http()
            ),
            "",
        ),
        (format!("url = '{}'", origin.tcp()), ""),
        ("proxy = 'up', path = '/gone', status = 404".into(), ""),
        ("proxy = 'up', path = '/gone'".into(), "the status was 404, not 2xx"),
        (
            "proxy = 'up', path = '/health', pointer = '/state', equals = 'ok'".into(),
            "not so that /state equals the given text",
        ),
        (
            "proxy = 'up', path = '/health', pointer = '/none', equals = 1".into(),
            "has nothing at /none",
        ),
        (
            "proxy = 'up', path = '/gone', status = 404, pointer = '', equals = 1".into(),
            "did not answer with JSON",
        ),
        ("proxy = 'up', path = '/slow', max_ms = 100".into(), "and max_ms is 100"),
        ("proxy = 'up', path = '/slow', timeout = '100ms'".into(), "did not answer within 100ms"),
        (format!("url = 'tcp://{dead}'"), "cannot be reached"),
        ("proxy = 'db'".into(), "cannot be reached"),
        ("proxy = 'up', path = '/cut', timeout = '200ms'".into(), "did not answer within"),
    ];
    let checks: Vec<_> = cases.iter().map(|(keys, _)| format!("{{ {keys} }}")).collect();
    let finished = setup.run(&format!("check = [{}]", checks.join(",\n")), &[]).wait();
    let result = finished.expect(1, "check `up/gone` failed");
    assert!(finished.json()["kind"] == "checks" && !finished.stdout.contains("hunter2"));
    for (index, (keys, reason)) in cases.iter().enumerate() {
        let check = &result["checks"][index];
        let is_as_expected = check["reason"].as_str().unwrap_or_default().contains(reason)
            && (check["verdict"] == "pass") == reason.is_empty();
        assert!(is_as_expected, "{keys}: {check}");
    }
}

#[test]
fn checks_come_before_during_and_after_a_timeline() {
    let origin = service();
    let scenario = format!(
        "load = {{ proxy = 'up', path = '/health', rate = 50 }}
        fault = {{ proxy = 'up', kind = 'error', at = '300ms', ttl = '1s' }}
        invariant = {{ url = '{}/health', pointer = '/queue', equals = 3 }}
        check = [
            {{ proxy = 'up', path = '/health' }},
            {{ proxy = 'up', path = '/health', when = '300ms', status = 503 }},
            {{ proxy = 'up', path = '/health', when = '1600ms' }},
            {{ proxy = 'up', path = '/health', when = 'before' }},
        ]",
        origin.http()
    );
    let setup = Setup::to(&origin.http()).unbounded();
    let finished = setup.run(&scenario, &[]).wait();
    let result = finished.expect(0, "");
    assert!(
        finished.json()["kind"] == "scenario"
            && verdicts(&result) == ["pass"; 4]
            && result["invariants"][0]["state"] == "held"
    );

    let before = origin.requests();
    let result = setup
        .run(&scenario.replace("'before'", "'before', status = 204"), &[])
        .wait()
        .expect(3, "nothing was injected, because check");
    assert_eq!(verdicts(&result), ["inconclusive", "inconclusive", "inconclusive", "fail"]);
    assert!(
        result["faults"][0]["started_ms"].is_null()
            && result["load"]["due"] == 0
            && origin.requests() <= before + 2
    );
}

#[test]
fn a_check_before_holds_back_other_checks_and_the_command() {
    let origin = service();
    let setup = Setup::to(&origin.http());
    let scenario = "check = [{ proxy = 'up', when = '0s' }, { proxy = 'up' }, { proxy = 'up', path = '/slow', status = 204, when = 'before' }]";
    let result = setup.run(scenario, &["touch", "ran"]).wait().expect(1, "not 204");
    assert!(
        verdicts(&result) == ["inconclusive", "inconclusive", "fail"]
            && origin.requests() == 1
            && !setup.path("ran").exists()
    );
}

#[test]
fn keys_that_would_have_no_effect_are_refused() {
    let load = "[load]\nproxy = 'up'\nrate = 1";
    for (scenario, refusal) in [
        ("check = { url = 'tcp://127.0.0.1:1', status = 200 }".into(), "takes no status"),
        ("check = { url = 'http://127.0.0.1:1', service = 'a' }".into(), "takes no service"),
        (
            "check = { url = 'http://127.0.0.1:1', equals = 1 }".into(),
            "check.pointer: this key is required",
        ),
        ("check = { url = 'http://127.0.0.1:1', when = 5 }".into(), "needs a unit"),
        ("load = { url = 'tcp://127.0.0.1:1', rate = 1 }".into(), "starts with http"),
        (
            format!("{load}\nduration = '1s'\nstage = {{ rate = 1, duration = '1s' }}"),
            "does not go with `stage`",
        ),
        (format!("{load}\nbody = 'x'\nrequest = {{ path = '/' }}"), "does not go with `request`"),
        (format!("{load}\nstage = {{ rate = 0, duration = '1s' }}"), "a rate above 0"),
        (
            format!("{load}\nduration = '1s'\nbody = '{{{{seq}}}}{}'", "x".repeat(100_000)),
            "lower max_in_flight",
        ),
        ("check = { proxy = 'up', max_ms = '2h' }".into(), "scenario.toml:1"),
        (format!("{load}\nspeed = 2"), "goes with `replay`"),
        (format!("{load}\n[capacity]"), "and an [objective]"),
        (
            format!("{load}\nduration = '1s'\n[capacity]\n[objective]\np99_ms = 1"),
            "sets its own times",
        ),
        (
            format!("{load}\n[capacity]\nmax_rate = 60000\n[objective]\np99_ms = 1"),
            "policy's max_rate",
        ),
    ] {
        Setup::to("http://127.0.0.1:1").run(&scenario, &[]).wait().expect(2, refusal);
    }
}
