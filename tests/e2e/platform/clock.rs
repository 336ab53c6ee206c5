//! The wall clock is set back.

use serde_json::json;

use super::support::*;

#[test]
fn schedules_and_the_budget_go_on_and_a_small_step_repeats_no_fire() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    platform.set_clock(400 * DAY);
    let acme = platform.account("acme", "");
    let _agent = acme.agent("one", &origin);
    let run = acme.api.start_fault("one", errors("200ms"));
    acme.api.wait_for_frame(&run, "finished");
    let spent = acme.api.get("budget")["available"].as_i64().unwrap();
    let scenario = json!({ "name": "ping", "check": { "proxy": "up" } });
    let added = acme.api.expect(
        201,
        "POST",
        "schedules",
        json!({ "cron": "0 * * * *", "scenario": scenario }),
    );
    let schedule = || acme.api.get(&format!("schedules/{}", text(&added["id"])));

    platform.set_clock(DAY);
    eventually("the next fire comes nearer", || {
        text(&schedule()["next_at"]).starts_with("2030-01-02T01:00")
    });
    assert_eq!(acme.api.get("budget")["available"], spent, "the change itself earns nothing");
    platform.set_clock(DAY + 3_600);
    eventually("it fires", || schedule()["fired"] == 1);
    assert!(acme.api.get("budget")["available"].as_i64().unwrap() > spent);
    acme.api.ends(&text(&schedule()["last_run"]), "passed", "");

    platform.set_clock(DAY + 3_000);
    let refilled = || {
        platform.sql("SELECT CAST(refilled_at AS TEXT) FROM accounts WHERE name = 'acme'").unwrap()
    };
    eventually("the step is noticed", || refilled() == ["1893545400000"]);
    assert!(text(&schedule()["next_at"]).starts_with("2030-01-02T02:00"));
    platform.expect_ledger_verifies();
}
