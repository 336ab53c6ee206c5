//! Versions of scenarios, paused schedules, the audit log and filters.

use serde_json::{Value, json};

use super::support::*;

fn ping(path: &str) -> Value {
    json!({ "name": "Ping-100%", "check": { "proxy": "up", "path": path } })
}

#[test]
fn only_storing_a_scenario_makes_it_current_and_is_audited() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, _agent) = (&acme.api, acme.agent("one", &origin));
    let [_, second] =
        ["/1", "/2"].map(|path| api.expect(201, "POST", "scenarios", ping(path))["version"].take());
    for draft in ["/draft", "/1"] {
        api.ends(&api.start("one", ping(draft)), "passed", "");
        assert_eq!(api.get("scenarios/Ping-100%25")["version"], second);
    }
    assert_eq!(column(&api.items("scenarios"), "current"), [false, true, false]);
    assert_eq!(column(&api.items("audit?action=scenario.store"), "who"), ["token ci"; 2]);

    for (query, count) in [
        ("scenario=ping", 0),
        ("scenario=pIng&partial=true", 2),
        ("scenario=g%251&partial=true", 0),
        ("agent=n&partial=true", 2),
    ] {
        assert_eq!(api.items(&format!("runs?{query}")).len(), count, "{query}");
    }
    assert_eq!(api.items("audit?action=STORE&partial=true").len(), 2);
}

#[test]
fn a_paused_schedule_neither_fires_nor_misses_and_an_edit_leaves_it_paused() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, _agent) = (&acme.api, acme.agent("one", &origin));
    let id = text(
        &api.expect(
            201,
            "POST",
            "schedules",
            json!({ "cron": "* * * * *", "scenario": ping("/") }),
        )["id"],
    );
    let path = format!("schedules/{id}");
    assert_eq!(acme.cli().say(&format!("schedules pause {id}")).code, 0);
    platform.set_clock(600);
    assert!(api.expect(200, "PATCH", &path, json!({ "cron": "*/2 * * * *" }))["next_at"].is_null());
    assert_eq!(acme.cli().say(&format!("schedules resume {id}")).code, 0);
    platform.set_clock(720);
    eventually("it fires", || api.get(&path)["fired"] == 1);
    assert_eq!(api.get(&path)["missed"], 0);
}

#[test]
fn a_unique_fault_is_refused_while_the_same_one_is_live() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, _agent) = (&acme.api, acme.agent("one", &origin));
    let fault = |delay| json!({ "unique": true, "fault": { "proxy": "up", "kind": "latency", "delay": delay, "ttl": "1m" } });
    let run = text(&api.expect(201, "POST", "faults", fault("1ms"))["id"]);
    api.refuses(409, "POST", "faults", fault("1ms"), "already live or waiting");
    api.wait_for_frame(&run, "timeline");
    api.expect(201, "POST", "faults", fault("2ms"));
    api.refuses(409, "POST", "faults", fault("2ms"), "already live or waiting");
    api.expect(204, "DELETE", &format!("runs/{run}/faults/0"), Value::Null);
    eventually("it ends", || api.items("faults").len() == 1);
    api.expect(201, "POST", "faults", fault("1ms"));
}
