//! A fault in production needs a person, every time.

use serde_json::{Value, json};

use super::support::*;

/// A short scenario that production allows, and that passes.
pub fn production_scenario() -> Value {
    json!({
        "name": "guarded",
        "load": { "proxy": "up", "rate": 100 },
        "fault": { "proxy": "up", "kind": "latency", "delay": "1ms", "ttl": "300ms" },
        "objective": { "success_rate": 0.9, "window": "200ms", "min_requests": 10 },
    })
}

fn production(origin: &Origin) -> (Platform, Account, Brownout) {
    let platform = Platform::start("");
    let acme = platform.account("acme", "");
    let agent = linked(&acme.enrol("live", "production", origin));
    (platform, acme, agent)
}

#[test]
fn a_run_waits_for_an_admin_and_the_confirmation_works_once() {
    let origin = Origin::ok();
    let (platform, acme, _agent) = production(&origin);
    acme.add_person("ada", "admin");
    let (api, run) = (&acme.api, acme.api.start("live", production_scenario()));
    let (confirm, again) =
        (format!("runs/{run}/confirm"), api.start("live", production_scenario()));
    // A run with only load needs no confirmation, and overtakes the runs that wait for one.
    api.ends(&api.start("live", load("100ms")), "passed", "");
    assert_eq!(
        (&api.run(&run)["status"], &api.run(&run)["confirmation"]["tokens"]),
        (&json!("queued"), &json!(1))
    );
    acme.cli()
        .start(&["runs", "confirm", &run, "--json"])
        .wait()
        .expect(2, "signed in with a password");
    platform
        .run_cli(&format!("runs confirm {run} --json --operator acme"))
        .expect(2, "signed in with a password");
    acme.owner.refuses(409, "POST", &confirm, json!({ "version": "0" }), "another version");

    let confirmed =
        acme.cli().start(&["runs", "confirm", &run, "--as", "acme/ada"]).typing(PASSWORD).wait();
    assert!(
        confirmed.stdout.contains("latency 1ms on up"),
        "{}{}",
        confirmed.stdout,
        confirmed.stderr
    );
    assert_eq!(api.ends(&run, "passed", "")["confirmation"]["confirmed_by"], "ada");
    acme.owner.refuses(409, "POST", &confirm, Value::Null, "already confirmed by ada");
    assert_eq!(api.run(&again)["status"], "queued");
    let audit = api.items(&format!("audit?run={run}"));
    assert_eq!(
        [column(&audit, "who"), column(&audit, "outcome")],
        [["person ada", "token ci"], ["confirmed", "passed"]]
    );
}

#[test]
fn a_request_lapses_after_fifteen_minutes_unless_it_has_started() {
    let origin = Origin::ok();
    let (platform, acme, _agent) = production(&origin);
    let (api, mut long) = (&acme.api, production_scenario());
    long["fault"]["ttl"] = json!("5m");
    let [started, confirmed, unconfirmed] = [long, production_scenario(), production_scenario()]
        .map(|scenario| api.start("live", scenario));
    platform.set_clock(15 * 60 - 1);
    acme.owner.post(&format!("runs/{started}/confirm"));
    api.wait_for_frame(&started, "timeline");
    acme.owner.post(&format!("runs/{confirmed}/confirm"));
    platform.set_clock(15 * 60);
    acme.owner.refuses(409, "POST", &format!("runs/{unconfirmed}/confirm"), Value::Null, "lapsed");
    for run in [confirmed, unconfirmed] {
        assert_eq!(api.ends(&run, "cancelled", "lapsed")["units"]["spent"], 0);
    }
    assert_eq!(api.run(&started)["status"], "running");
}

#[test]
fn every_kind_of_run_with_a_fault_waits_and_needs_a_strict_objective() {
    let origin = Origin::ok();
    let (_platform, acme, agent) = production(&origin);
    let (api, mut with_invariant) = (&acme.api, production_scenario());
    with_invariant["invariant"] = json!({ "figure": "failures", "equals": 0 });
    let manual = json!({ "fault": errors("1m")["fault"], "objective": { "success_rate": 0.99 } });
    for run in
        [api.run(&api.start("live", with_invariant)), api.expect(201, "POST", "faults", manual)]
    {
        assert!(run["status"] == "queued" && run["confirmation"].is_object(), "{run}");
    }
    for (key, value) in [
        ("measure", json!("upstream")),
        ("stop_on_breach", json!(false)),
        ("ok_statuses", json!([503])),
    ] {
        let mut lax = production_scenario();
        lax["objective"][key] = value;
        api.ends(&api.start("live", lax), "refused", "need an [objective]");
    }
    assert_eq!(
        api.expect(201, "POST", "faults", json!({ "fault": errors("1m")["fault"] }))["status"],
        "refused"
    );
    assert_eq!(status_through(&agent), 200);
}

#[test]
fn a_key_that_blunts_the_breach_is_refused_by_the_platform_and_by_check() {
    let origin = Origin::ok();
    let (_platform, acme, _agent) = production(&origin);
    let setup = crate::support::Setup::to(&origin.http()).agent_lines("environment = 'production'");
    for (objective, key) in [
        (json!({ "success_rate": 0.99, "min_requests": 1_000_000 }), "`min_requests`"),
        (json!({ "success_rate": 0.99, "window": "1h" }), "`window`"),
        (json!({ "success_rate": 0.01 }), "`success_rate`"),
        (json!({ "p99_ms": 600_000 }), "`p99_ms`"),
    ] {
        let keys = objective.as_object().unwrap().iter();
        let lines =
            String::from_iter(keys.map(|(key, value)| format!("objective.{key} = {value}\n")));
        setup.write(
            "s.toml",
            lines + "fault = { proxy = 'up', kind = 'error', share = 0.1, ttl = '1m' }",
        );
        let checked = setup.say("check policy.toml s.toml");
        assert!(checked.code == 2 && checked.stderr.contains(key), "{}", checked.stderr);

        let mut blunt = production_scenario();
        blunt["objective"] = objective;
        acme.api.ends(&acme.api.start("live", blunt), "refused", key);
    }
}
