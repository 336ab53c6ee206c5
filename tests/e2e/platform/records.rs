//! Runs, scenarios and findings as stored data, and how long they stay.

use serde_json::{Value, json};

use super::support::*;

const MARKER: &str = "zq7marker";

/// A run in which a write, with the marker all over it, loses its answer and is repeated.
pub fn double_write(account: &Account, name: &str, agent: &Brownout) -> Value {
    let lose = json!({ "proxy": "up", "kind": "drop_answer", "count": 1, "ttl": "1m" });
    let run = text(&account.api.expect(201, "POST", "runs", json!({ "agent": name, "with_command": true, "scenario": { "name": "lose", "fault": lose } }))["id"]);
    account.api.wait_for_frame(&run, "timeline");
    let write = format!(
        "POST /pay/{MARKER}?{MARKER} HTTP/1.1\r\nHost: {MARKER}\r\nCookie: {MARKER}\r\nContent-Length: 9\r\n\r\n{MARKER}"
    );
    agent.connect().send(&write).expect_reset();
    agent.connect().ask(&write);
    account.api.wait_for_frame(&run, "load");
    account.api.expect(
        204,
        "POST",
        &format!("runs/{run}/command"),
        json!({ "exit": { "code": 0 } }),
    );
    account.api.ends(&run, "failed", "double_write")
}

#[test]
fn a_key_starts_one_run_and_lists_have_filters_and_pages() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, _agent) = (&acme.api, acme.agent("a", &origin));
    let start = |key: &str, change: &str| {
        api.try_call(
            "POST",
            "runs",
            &format!("Idempotency-Key: {key}\r\n"),
            &json!({ "scenario": load("100ms"), "change": change }),
        )
        .unwrap()
    };
    let mut racers = std::thread::scope(|scope| {
        ["k", "\"k\"", "k"]
            .map(|key| scope.spawn(move || start(key, "core#1")))
            .map(|racer| racer.join().unwrap())
    });
    racers.sort_by_key(|(status, _)| *status);
    let first = racers[0].1["id"].clone();
    assert_eq!(
        racers.map(|(status, run)| (status, run["id"] == first)),
        [(200, true), (200, true), (201, true)]
    );
    assert_eq!(start("k", "core#2").0, 422);
    let passed = api.ends(&text(&first), "passed", "");
    assert_eq!(
        (&passed["started_by"], &passed["executor"]),
        (&json!({ "kind": "token", "name": "ci", "change": "core#1" }), &json!("a"))
    );

    platform.set_clock(DAY);
    let mut later: Vec<_> = (0..4).map(|_| json!(api.start("a", errors("1h")))).collect();
    later.reverse();
    let ids = |query: &str| column(&api.items(&format!("runs?{query}")), "id");
    for only_first in [
        "status=passed",
        "kind=load",
        "scenario=load",
        "change=core%231",
        "until=2030-01-02",
        "agent=A&environment=Staging&kind=load",
    ] {
        assert_eq!(ids(only_first), std::slice::from_ref(&first), "{only_first}");
    }
    let page = api.get("runs?since=2030-01-02T00:00:00Z&limit=2");
    let rest = api.get(&format!("runs?status=refused&limit=2&cursor={}", page["next"]));
    assert_eq!(
        (
            [&page, &rest].map(|page| column(page["items"].as_array().unwrap(), "id")).concat(),
            &rest["next"]
        ),
        (later, &Value::Null)
    );
}

#[test]
fn a_stored_scenario_is_run_by_its_id_or_its_version() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (cli, _agent) = (acme.cli(), acme.agent("a", &origin));
    let store = |rate| {
        cli.write("s.toml", format!("name = 'a/b c'\nload = {{ proxy = 'up', rate = {rate}, duration = '100ms', body = '{MARKER}' }}"));
        cli.start(&["scenarios", "add", "s.toml"]).wait().stdout.trim().to_owned()
    };
    let (old, new) = (store(10), store(20));
    for (name, rate) in [(json!(old), 10.0), (json!(new), 20.0), (json!("a/b c"), 20.0)] {
        let run = acme.api.ends(&acme.api.start("a", name), "passed", "");
        assert!(run["result"]["load"]["rate"] == rate && !run.to_string().contains(MARKER));
    }
    assert_eq!(cli.start(&["scenarios", "show", &old]).wait().json()["load"]["body"], MARKER);
    // What a user wrote is in the scenario, and nowhere else.
    assert_eq!(cli.start(&["scenarios", "delete", "a/b c"]).wait().code, 0);
    for table in ["runs", "frames", "audit", "events", "scenarios"] {
        assert!(
            !platform
                .sql(&format!("SELECT COALESCE(body, '') FROM {table}"))
                .unwrap()
                .concat()
                .contains(MARKER),
            "{table}"
        );
    }
}

#[test]
fn a_finding_is_filed_once_reopened_when_seen_again_and_holds_nothing_of_the_traffic() {
    let (mut platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, agent) = (&acme.api, acme.agent("a", &origin));
    let first = double_write(&acme, "a", &agent);
    let path = format!("findings/{}", text(&first["findings"][0]));
    assert_eq!(
        (&api.post(&format!("{path}/close"))["closed_by"], api.items("findings?status=open").len()),
        (&json!("token ci"), 0)
    );
    let second = double_write(&acme, "a", &agent);
    let filed = api.items("findings");
    assert_eq!(
        [
            &filed[0]["status"],
            &filed[0]["runs_seen"],
            &filed[0]["times_reopened"],
            &filed[0]["last_run"],
            &json!(filed.len())
        ],
        [&json!("open"), &json!(2), &json!(1), &second["id"], &json!(1)]
    );
    let events: Vec<_> = api.stream("events?after=0", "").take(3).map(|(_, event)| event).collect();
    assert_eq!(
        column(&events, "type"),
        ["reliability.finding.created", "reliability.run.finished", "reliability.run.finished"]
    );
    assert_eq!(
        events[0]["data"],
        json!({ "finding_id": filed[0]["id"], "run_id": first["id"], "signature": filed[0]["signature"] })
    );
    assert_eq!(
        events[2]["data"],
        json!({ "run_id": second["id"], "kind": "faults", "status": "failed", "environment": "staging" })
    );

    let frames = api.get(&format!("runs/{}/frames", text(&first["id"]))).to_string();
    assert!(
        frames.contains("\"event\":\"finding\"")
            && platform.store_contains("/pay/{id}")
            && !platform.store_contains(MARKER)
    );
    let logs = [agent, platform.process.take().unwrap()].map(|process| {
        process.signal(nix::sys::signal::Signal::SIGTERM);
        process.wait().stderr
    });
    assert!(!(frames + &logs.concat()).contains(MARKER));
}

#[test]
fn each_record_stays_for_its_time() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, agent) = (&acme.api, acme.agent("a", &origin));
    let run = double_write(&acme, "a", &agent);
    let (frames, finding) = (
        format!("runs/{}/frames", text(&run["id"])),
        format!("findings/{}", text(&run["findings"][0])),
    );
    let kept = || {
        let has_seconds = api
            .try_call("GET", &frames, "", &Value::Null)
            .unwrap()
            .1
            .to_string()
            .contains("\"event\":\"load\"");
        [
            has_seconds,
            !api.items("runs").is_empty(),
            !api.items("findings").is_empty(),
            !api.items("audit?action=run.start").is_empty(),
        ]
    };
    platform.set_clock(10 * DAY);
    api.post(&format!("{finding}/close"));
    // What is due a day later is still there once the sweep for each of these days has been seen.
    for (day, expected) in [
        (30, [false, true, true, true]),
        (90, [false, false, true, true]),
        (100, [false, false, false, true]),
        (365, [false; 4]),
    ] {
        platform.set_clock((day - 1) * DAY);
        assert_ne!(kept(), expected);
        platform.set_clock(day * DAY);
        eventually(&format!("day {day} was swept"), || kept() == expected);
    }
    platform.expect_ledger_verifies();
}

#[test]
fn deleting_an_account_ends_its_faults_and_leaves_nothing() {
    let (platform, origin) =
        (Platform::start("webhook_targets = ['http://127.0.0.1:1']"), Origin::ok());
    let (doomed, other) = (platform.account("doomed", ""), platform.account("other", ""));
    let agent = doomed.agent("a", &origin);
    doomed.owner.expect(201, "POST", "webhooks", json!({ "url": "http://127.0.0.1:1" }));
    double_write(&doomed, "a", &agent);
    doomed.api.start_fault("a", errors("10m"));
    doomed.api.expect(201, "POST", "schedules", json!({ "scenario": "errors", "cron": "@daily" }));
    doomed.owner.expect(204, "DELETE", &format!("/v1/accounts/{}", doomed.name), Value::Null);
    assert_eq!(status_through(&agent.after("ended by link_lost")), 200);
    doomed.api.expect(401, "GET", "runs", Value::Null);
    assert_eq!(platform.sql("SELECT name FROM accounts").unwrap(), [other.name]);
    assert_eq!(platform.run_cli("platform accounts delete other --yes").code, 0);
    for table in platform.tables() {
        assert_eq!(
            platform.sql(&format!("SELECT 'a row' FROM {table}")).unwrap(),
            [""; 0],
            "{table}"
        );
    }
    assert!(!platform.store_contains("doomed"));
}
