//! Comparing runs, from files and from the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::*;

fn changes(comparison: &Value) -> Vec<String> {
    let lines =
        comparison["lines"].as_array().unwrap().iter().filter(|line| line["change"] != "unchanged");
    lines
        .map(|line| {
            format!("{} {}", line["subject"].as_str().unwrap(), line["change"].as_str().unwrap())
        })
        .collect()
}

/// Once broken, it is ten times as slow, fails `/b`, and says that it is not well.
fn service() -> (Origin, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(false));
    let is_broken = switch.clone();
    let origin = Origin::answering(move |request| {
        let is_broken = is_broken.load(SeqCst);
        std::thread::sleep(ms(if is_broken { 200 } else { 20 }));
        answer(
            if is_broken && request.request_line() == "GET /b" { 500 } else { 200 },
            &format!(r#"{{"well": {}}}"#, !is_broken),
        )
    });
    (origin, switch)
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_change_that_breaks_things_is_regressed_and_its_repair_is_improved() {
    let (origin, is_broken) = service();
    let (setup, url) = (Setup::to(&origin.http()), origin.http());
    let scenario = format!(
        "load = {{ proxy = 'up', rate = 40, duration = '5s', request = [{{ path = '/a' }}, {{ path = '/b' }}] }}
        check = {{ name = 'well | @all <b>', url = '{url}', pointer = '/well', equals = true }}
        invariant = {{ figure = 'failures', equals = 0 }}"
    );
    let before = setup.run(&scenario, &[]).wait();
    is_broken.store(true, SeqCst);
    let after = setup.run(&scenario, &[]).wait();
    // As PowerShell saves a redirect.
    let utf16: Vec<u8> = format!("\u{feff}{}", after.stdout.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let elsewhere = Setup::empty();
    let worse = elsewhere
        .write("before.json", &before.stdout)
        .write("after.json", utf16)
        .say("compare before.json after.json --json");
    assert!(
        worse.code == 1
            && worse.json()["verdict"] == "regressed"
            && !elsewhere.path("state").exists(),
        "{}",
        worse.stderr
    );
    let found = changes(&worse.json());
    assert_eq!(
        found[..5],
        ["verdict", "check", "invariant", "success_rate", "p50"]
            .map(|subject| format!("{subject} regressed"))
    );

    let [old, new] = [&before, &after].map(|run| run.json()["id"].as_str().unwrap().to_owned());
    assert_eq!(setup.say(&format!("compare {old} {new} --json")).json(), worse.json());
    let better =
        setup.write("before.json", &before.stdout).say(&format!("compare {new} before.json"));
    assert!(better.code == 0 && better.stdout.starts_with("IMPROVED"), "{}", better.stdout);
    let page = elsewhere.say("compare before.json after.json --format markdown").stdout;
    assert!(
        page.contains("| **regressed** | check well \\| @\u{2060}all \\<b\\> | pass | fail |")
            && page.lines().filter(|line| !line.contains(" at GET ")).count() < 16,
        "{page}"
    );
}

#[test]
fn repeats_are_the_batches_from_a_file_or_from_the_store() {
    let (origin, is_broken) = service();
    let setup = Setup::to(&origin.http());
    let _agent =
        setup.write("s.toml", "load = { proxy = 'up', rate = 40, duration = '300ms' }").agent();
    let before = setup.say("run s.toml --repeat 4 --change old --json");
    is_broken.store(true, SeqCst);
    let after = setup.say("run s.toml --repeat 4 --change new --json");
    assert_eq!(after.json()["status"], "passed");
    let compared = setup
        .write("a.json", &before.stdout)
        .write("b.json", &after.stdout)
        .say("compare a.json b.json --json")
        .json();
    assert!(
        changes(&compared)[0] == "p50 regressed"
            && compared["before"].as_array().unwrap().len() == 4
    );
    let [old, new] =
        [before, after].map(|runs| runs.json()["runs"][3]["id"].as_str().unwrap().to_owned());
    assert_eq!(setup.say(&format!("compare {old} {new} --repeat 4 --json")).json(), compared);
    setup.say(&format!("compare {old} {new} --repeat 5 --json")).expect(2, "only 4 of 5");
    let too_short = setup.say(&format!("compare {old} {new}")).stdout;
    assert!(too_short.contains("latency is not compared closely"), "{too_short}");
}

#[test]
fn each_kind_of_difference_is_told_and_unlike_runs_are_refused() {
    let (origin, setup) = (Origin::ok(), Setup::empty());
    let mut run =
        setup.say(&format!("load {} --rate 100 --duration 100ms --json", origin.http())).json();
    let interval =
        |low: f64, high: f64| json!({ "value": (low * high).sqrt(), "low": low, "high": high });
    let steady = interval(9.9, 10.1);
    run["result"]["latency"] =
        json!({ "seconds": 55, "p50": steady, "p99": steady, "whole_p99": steady });
    let compare = |before: &Value, edits: &[(&str, Value)]| {
        let mut after = before.clone();
        after["id"] = json!("run_after");
        edits
            .iter()
            .for_each(|(pointer, value)| *after.pointer_mut(pointer).unwrap() = value.clone());
        setup
            .write("a.json", before.to_string())
            .write("b.json", after.to_string())
            .say("compare a.json b.json")
    };
    let finding = json!([{
        "id": "fnd_1", "kind": "double_write", "signature": "1", "sureness": "sure", "proxy": "up", "method": "POST", "path": "/pay",
        "count": 1, "first_ms": 0, "last_ms": 0, "summary": "twice", "basis": "", "fix": "", "fails_run": false,
    }]);
    for (pointer, value, code, words) in [
        (
            "/result/latency/p50",
            interval(10.8, 11.0),
            0,
            "no measurable difference; these runs could have shown 10%",
        ),
        ("/result/latency/p50", interval(10.0, 22.5), 0, "could have shown 52%"),
        ("/result/latency/p99", interval(11.1, 11.3), 1, "+12%"),
        ("/result/latency/p99", interval(8.0, 9.0), 0, "IMPROVED"),
        ("/result/latency/whole_p99", interval(10.0, 900.0), 0, "rare pauses"),
        ("/result/latency/whole_p99", interval(300.0, 900.0), 1, "p99 of the whole run"),
        ("/result/measured/load/failures", json!(1), 0, "UNCHANGED"),
        ("/result/findings", finding, 1, "finding double_write on POST /pay"),
        ("/environment", json!("staging"), 2, "different environments"),
        ("/result/targets", json!(["other:80"]), 0, "different addresses"),
        ("/status", json!("cancelled"), 2, "no verdict to compare"),
        ("/status", json!("error"), 2, "was inconclusive"),
        ("/id", run["id"].clone(), 2, "given twice"),
        ("/result", json!(7), 2, "not what `brownout run --json` prints"),
    ] {
        let told = compare(&run, &[(pointer, value)]);
        assert!(
            told.code == code && (told.stdout.clone() + &told.stderr).contains(words),
            "{pointer}: {}{}",
            told.stdout,
            told.stderr
        );
    }
    let other_shape = ("/result/version_without_addresses", json!("0"));
    for (edit, words) in [
        (("/scenario/version", json!("0")), "different scenario versions"),
        (("/result/targets", json!(["other:80"])), "different targets"),
    ] {
        let told = compare(&run, &[edit, other_shape.clone()]);
        assert!(told.code == 2 && told.stderr.contains(words), "{}", told.stderr);
    }
    let repeats = |name: &str, failures: [u64; 5], last_status: &str| {
        let one = |(index, failures): (usize, u64)| {
            let mut one = run.clone();
            (one["id"], one["status"]) = (
                json!(format!("{name}{index}")),
                json!(if index == 4 { last_status } else { "passed" }),
            );
            (
                one["result"]["measured"]["load"]["requests"],
                one["result"]["measured"]["load"]["failures"],
            ) = (json!(1000), json!(failures));
            one.to_string()
        };
        setup.write(name, String::from_iter(failures.into_iter().enumerate().map(one)));
    };
    repeats("clean", [0; 5], "passed");
    for (failures, last_status, code) in [
        ([100, 150, 200, 400, 1000], "passed", 1),
        ([0, 0, 0, 0, 50], "passed", 0),
        ([0, 0, 0, 1000, 1000], "passed", 1),
        ([0; 5], "error", 0),
    ] {
        repeats("later", failures, last_status);
        assert_eq!(setup.say("compare clean later").code, code, "{failures:?}");
    }
    run["result"]["knee"] = json!({ "low": 1000, "high": 1040, "points": [] });
    for (low, high, first_word) in [
        (json!(800), json!(830), "REGRESSED"),
        (json!(950), json!(990), "UNCHANGED"),
        (json!(500), json!(null), "UNCHANGED"),
        (json!(1200), json!(null), "IMPROVED"),
        (json!(null), json!(6), "REGRESSED"),
    ] {
        let told = compare(&run, &[("/result/knee/low", low), ("/result/knee/high", high)]).stdout;
        assert!(told.starts_with(first_word), "{told}");
    }
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn quick_refusals_are_a_regression_and_no_gain_in_speed() {
    let status = Arc::new(AtomicU16::new(200));
    let of_private_paths = status.clone();
    let origin = Origin::answering(move |request| {
        let is_private = request.request_line().contains("private");
        let status = if is_private { of_private_paths.load(SeqCst) } else { 200 };
        std::thread::sleep(ms(if status == 200 { 300 } else { 0 }));
        answer(status, "")
    });
    let setup = Setup::to(&origin.http());
    let compare = |requests: &str, new_status| {
        let scenario = format!(
            "load = {{ proxy = 'up', rate = 50, duration = '1s', request = [{requests}] }}"
        );
        for (file, answered) in [("before.json", 200), ("after.json", new_status)] {
            status.store(answered, SeqCst);
            setup.write(file, setup.run(&scenario, &[]).wait().stdout);
        }
        setup.say("compare before.json after.json --json")
    };
    let mix = compare("{ path = '/' }, { path = '/private/a' }, { path = '/private/b' }", 401);
    assert_eq!((mix.code, changes(&mix.json())), (1, vec!["statuses regressed".into()]));
    assert!(mix.json()["lines"][0]["after_statuses"]["401"].as_u64() > Some(10));

    let all = compare("{ path = '/private' }", 404);
    assert_eq!((all.code, changes(&all.json())), (1, vec!["statuses regressed".into()]));
    assert!(setup.say("compare after.json before.json").stdout.starts_with("IMPROVED"));

    // A run that was saved before statuses were counted still serves as the one before.
    let mut old: Value =
        serde_json::from_slice(&std::fs::read(setup.path("before.json")).unwrap()).unwrap();
    old["result"].as_object_mut().unwrap().remove("objective_untested");
    for place in ["load", "proxy", "upstream"] {
        old["result"]["measured"][place].as_object_mut().unwrap().remove("statuses");
    }
    assert_eq!(setup.write("old.json", old.to_string()).say("compare old.json after.json").code, 1);
}

#[test]
fn short_runs_show_a_gross_change_and_errors_that_became_timeouts_are_no_gain() {
    let (origin, setup) = (Origin::ok(), Setup::empty());
    let run =
        setup.say(&format!("load {} --rate 100 --duration 100ms --json", origin.http())).json();
    let verdict = |sides: [(f64, f64, Value); 2]| {
        for (file, (p50, p99, statuses)) in ["a", "b"].into_iter().zip(sides) {
            let mut run = run.clone();
            run["id"] = json!(file);
            let load = &mut run["result"]["measured"]["load"];
            (load["p50_ms"], load["p99_ms"], load["requests"]) =
                (json!(p50), json!(p99), json!(200));
            (load["failures"], load["statuses"]) = (json!(100), statuses);
            setup.write(file, run.to_string());
        }
        setup.say("compare a b --json").json()["verdict"].take()
    };
    let errors = |p50, p99| (p50, p99, json!({ "200": 100, "500": 100 }));
    assert_eq!(verdict([errors(20.0, 30.0), errors(200.0, 250.0)]), "regressed");
    assert_eq!(verdict([errors(200.0, 250.0), errors(20.0, 30.0)]), "improved");
    assert_eq!(verdict([errors(0.2, 0.5), errors(3.0, 9.0)]), "unchanged");
    assert_eq!(verdict([errors(20.0, 30.0), (20.0, 30.0, json!({ "200": 100 }))]), "unchanged");
}
