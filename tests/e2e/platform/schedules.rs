//! Schedules, on a clock that the test moves.

use serde_json::{Value, json};

use super::support::*;

const HOUR: u64 = 3_600;

fn add(api: &Api, cron: &str, scenario: Value) -> String {
    format!(
        "schedules/{}",
        text(
            &api.expect(201, "POST", "schedules", json!({ "cron": cron, "scenario": scenario }))["id"]
        )
    )
}

/// Waits until it has fired, skipped and missed this often, and returns its last run.
fn counts(api: &Api, schedule: &str, expected: [u64; 3]) -> String {
    eventually(&format!("the counts were {expected:?}"), || {
        let schedule = api.get(schedule);
        ["fired", "skipped", "missed"].map(|key| schedule[key].as_u64().unwrap()) == expected
    });
    text(&api.get(schedule)["last_run"])
}

#[test]
fn a_scheduled_production_run_is_queued_confirmed_judged_and_paid_for() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "--units 10");
    let (api, _agent) = (&acme.api, linked(&acme.enrol("live", "production", &origin)));
    let schedule = add(api, "0 * * * *", super::production::production_scenario());
    for hour in 1..=2 {
        platform.set_clock(hour * HOUR);
        let run = counts(api, &schedule, [hour, 0, 0]);
        assert_eq!(
            [&api.run(&run)["status"], &api.run(&run)["started_by"]["kind"]],
            ["queued", "schedule"]
        );
        acme.owner.post(&format!("runs/{run}/confirm"));
        assert_eq!(api.ends(&run, "passed", "")["result"]["verdict"], "pass");
        assert_eq!(api.get("budget")["units"], 10 - hour);
    }
}

#[test]
fn a_fire_is_skipped_behind_its_last_run_and_missed_while_the_platform_is_down() {
    let (mut platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, agent) = (&acme.api, acme.agent("a", &origin));
    let schedule = add(api, "@hourly", load("10m"));
    // A later version of the same name does not change what the schedule runs.
    api.expect(201, "POST", "scenarios", load("1s"));
    platform.set_clock(HOUR);
    let first = counts(api, &schedule, [1, 0, 0]);
    assert_eq!(api.run(&first)["units"]["reserved"], 11);
    platform.set_clock(2 * HOUR + 30);
    assert_eq!(counts(api, &schedule, [1, 1, 0]), first);
    platform.process = None;
    platform.set_clock(5 * HOUR + 1);
    platform.restart();
    counts(api, &schedule, [1, 1, 3]);
    let _agent = agent.after("linked to the platform");
    platform.set_clock(6 * HOUR);
    api.wait_for_frame(&counts(api, &schedule, [2, 1, 3]), "started");
}

#[test]
fn each_kind_has_its_floor_and_every_change_is_audited() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "--faults-floor 30m");
    let (api, _agent) = (&acme.api, acme.agent("a", &origin));
    for (cron, scenario, why) in [
        ("*/30 * * * *", load("1s"), "is 1h"),
        ("*/15 * * * *", errors("1s"), "is 30m"),
        ("@daily", errors("1h"), "would be refused"),
        ("every day", errors("1s"), "five fields"),
    ] {
        api.refuses(400, "POST", "schedules", json!({ "cron": cron, "scenario": scenario }), why);
    }
    platform.run_cli("platform accounts plan acme --load-floor 59m --json").expect(2, "from 3600");
    let schedule = add(api, "*/30 * * * *", errors("1s"));
    api.refuses(400, "PATCH", &schedule, json!({ "scenario": load("1s") }), "is 1h");
    assert_eq!(
        api.expect(200, "PATCH", &schedule, json!({ "cron": "0 9 * * sat" }))["next_at"],
        "2030-01-05T09:00:00.000Z"
    );
    api.refuses(409, "DELETE", "scenarios/errors", Value::Null, "a schedule");
    api.expect(204, "DELETE", &schedule, Value::Null);
    assert_eq!(
        column(&api.items("audit?limit=3"), "action"),
        ["schedule.delete", "schedule.change", "schedule.add"]
    );
    api.expect(204, "DELETE", "scenarios/errors", Value::Null);
}
