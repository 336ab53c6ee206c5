//! The shape of load: its timetable, its mix, and what a stall does to its figures.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, RwLock};

use crate::support::*;

fn lines(seen: &Seen) -> Vec<String> {
    seen.lock().unwrap().drain(..).map(|(_, request)| request.request_line().to_owned()).collect()
}

#[test]
fn a_stall_of_one_second_shows_in_the_percentiles_as_arithmetic_says() {
    let (gate, count, stalled) = (RwLock::new(()), AtomicUsize::new(0), Arc::new(OnceLock::new()));
    let measured = stalled.clone();
    let origin = Origin::answering(move |_| {
        if count.fetch_add(1, SeqCst) == 100 {
            let _closed = gate.write().unwrap();
            measured.set(timed(|| std::thread::sleep(ms(1_000))).1).unwrap();
        }
        drop(gate.read().unwrap());
        OK.into()
    });
    let result = brownout(&[
        "load",
        &origin.http(),
        "--rate",
        "100",
        "--duration",
        "4s",
        "--p99-ms",
        "500",
        "--json",
    ])
    .expect(1, "took over 500 ms");
    // 100 requests fall due in the stall and wait 1000, 990, ... 10 ms. A closed loop would have sent one.
    let (load, stall) = (&result["measured"]["load"], stalled.get().unwrap().as_secs_f64() * 1e3);
    let (requests, figure) =
        (load["requests"].as_f64().unwrap(), |name: &str| load[name].as_f64().unwrap());
    let wanted_p99 = stall - 10.0 * (requests / 100.0).floor();
    assert!(
        (-15.0..150.0).contains(&(figure("p99_ms") - wanted_p99))
            && (-5.0..150.0).contains(&(figure("max_ms") - stall)),
        "{load}"
    );
    assert!(figure("slow") >= 49.0, "{load}");

    let (gate, count) = (RwLock::new(()), AtomicUsize::new(0));
    let origin = Origin::answering(move |_| {
        if count.fetch_add(1, SeqCst) == 25 {
            let _closed = gate.write().unwrap();
            std::thread::sleep(ms(1_000));
        }
        drop(gate.read().unwrap());
        OK.into()
    });
    // Of 150 requests 50 wait for nothing, so the 75th waits 250 ms.
    let result =
        brownout(&["load", &origin.http(), "--rate", "100", "--duration", "1500ms", "--json"])
            .expect(0, "");
    assert!(
        (235.0..400.0).contains(&result["measured"]["load"]["p50_ms"].as_f64().unwrap()),
        "{}",
        result["measured"]
    );
}

#[test]
fn stages_and_ramps_send_the_area_under_their_rates() {
    let (origin, seen) = Origin::recording();
    let stages = "[{ rate = 200, duration = '1s', ramp = true }, { rate = 0, duration = '1s' }, { rate = 60, duration = '500ms' }]";
    let result = Setup::to(&origin.http())
        .run(&format!("[load]\nproxy = 'up'\nstage = {stages}"), &[])
        .wait()
        .expect(0, "");
    assert!(result["load"]["due"] == 130 && result["load"]["rate"] == 200.0, "{}", result["load"]);
    let times: Vec<_> = seen.lock().unwrap().iter().map(|(at, _)| *at).collect();
    assert!(
        times.len() == 130
            && times[100] - times[99] > ms(700)
            && times[25] - times[0] > times[99] - times[74]
    );
    let over = "[load]\nproxy = 'up'\nstage = [{ rate = 1, duration = '1s' }, { rate = 50001, duration = '1s' }]";
    Setup::to(&origin.http()).run(over, &[]).wait().expect(2, "max_rate");
}

#[test]
fn a_mix_follows_its_weights_and_each_request_has_values_of_its_own() {
    let (origin, seen) = Origin::recording();
    let setup = Setup::to(&origin.http())
        .replacing("load = true", "load = true\nsecrets = ['KEY']")
        .variable("KEY", "{{seq}}");
    let scenario = r#"seed = 1
        [load]
        proxy = "up"
        rate = 400
        duration = "1s"
        headers = { x-secret = { env = "KEY" }, x-kind = "read" }
        [[load.request]]
        path = "/items/{{seq}}"
        weight = 3
        [[load.request]]
        path = "/orders"
        headers = { idempotency-key = "{{uuid}}", x-kind = "write" }
        body = '{"order":{"id":"{{uuid}}"}}'"#;
    let mut keys = BTreeSet::new();
    for _ in 0..2 {
        setup.run(scenario, &[]).wait().expect(0, "");
        let requests: Vec<_> = seen.lock().unwrap().drain(..).map(|(_, request)| request).collect();
        assert!(requests.iter().all(|request| request.header("x-secret") == Some("{{seq}}")));
        let (writes, reads): (Vec<_>, Vec<_>) =
            requests.iter().partition(|request| request.request_line() == "POST /orders");
        assert!(
            (75..125).contains(&writes.len())
                && reads.iter().all(|read| read.header("x-kind") == Some("read"))
        );
        assert_eq!(
            BTreeSet::from_iter(reads.iter().map(|read| read.request_line())).len(),
            400 - writes.len()
        );
        for write in writes {
            let key = write.header("idempotency-key").unwrap();
            assert_eq!(
                (write.text(), write.header("x-kind")),
                (&*format!(r#"{{"order":{{"id":"{key}"}}}}"#), Some("write"))
            );
            assert!(
                key.len() == 36 && keys.insert(key.to_owned()),
                "a key came again, though only the seed is the same"
            );
        }
    }
}

#[test]
fn a_replay_has_the_earlier_runs_version_and_draws() {
    let (origin, seen) = Origin::recording();
    let setup = Setup::to(&origin.http());
    let scenario = "[load]\nproxy = 'up'\nrate = 200\nduration = '500ms'\narrivals = 'Poisson'\nrequest = [{ path = '/a/{{seq}}' }, { path = '/b/{{seq}}' }]";
    let first = setup.run(scenario, &[]).wait().json();
    let (id, sent) = (first["id"].as_str().unwrap(), BTreeSet::from_iter(lines(&seen)));
    setup.run(&scenario.replace("200", "100"), &[]).wait().expect(0, "");
    assert_ne!(BTreeSet::from_iter(lines(&seen)), sent);

    setup.say(&format!("replay {id} --json")).expect(2, "agent is gone");
    let again = setup.say(&format!("replay {id} --policy policy.toml --json")).json();
    assert_eq!(BTreeSet::from_iter(lines(&seen)), sent);
    assert!(
        again["kind"] == "replay"
            && again["replay_of"]["run"] == id
            && again["scenario"] == first["scenario"]
    );
    assert_eq!(again["result"]["seed"], first["result"]["seed"]);

    let with_command = setup.run(scenario, &["true"]).wait().json();
    setup
        .say(&format!(
            "replay {} --policy policy.toml --json",
            with_command["id"].as_str().unwrap()
        ))
        .expect(2, "never stored");
}

#[test]
fn no_path_of_a_mix_leaves_the_policys_targets() {
    let setup = Setup::to("127.0.0.1:1").replacing(
        "load = true",
        "load = true\ntargets = ['http://shop.invalid/api', 'tcp://db.invalid:5432']",
    );
    for (scenario, refusal) in [
        (
            "load = { url = 'http://shop.invalid/api', rate = 1, duration = '1s', request = [{ path = '/api/a' }, { path = '/admin' }] }",
            "load on http://shop.invalid/admin",
        ),
        (
            "load = { url = 'http://db.invalid:5432', rate = 1, duration = '1s' }",
            "does not allow load",
        ),
        ("check = { url = 'http://shop.invalid/admin' }", "does not allow a check"),
        ("check = { url = 'tcp://db.invalid:22' }", "does not allow a check"),
        ("check = [{ url = 'tcp://db.invalid:5432' }, { url = 'tcp://shop.invalid:80' }]", ""),
    ] {
        let checked = setup.write("s.toml", scenario).say("check policy.toml s.toml");
        assert!(
            checked.stderr.contains(refusal) && (checked.code == 0) == refusal.is_empty(),
            "{}",
            checked.stderr
        );
    }
}
