//! How an account's tokens and units are reserved, charged and refunded.

use serde_json::{Value, json};

use super::support::*;

fn balance(api: &Api) -> [i64; 3] {
    let budget = api.get("budget");
    ["available", "reserved", "units"].map(|key| budget[key].as_i64().unwrap())
}

#[test]
fn tokens_are_reserved_taken_and_refunded_once_and_survive_a_restart() {
    let (mut platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "--units 100");
    let (api, agent) = (&acme.api, acme.agent("a", &origin));
    let fault = |at: &str| json!({ "proxy": "up", "kind": "error", "at": at, "ttl": "10m" });
    let run = api.start_fault("a", json!({ "fault": [fault("0s"), fault("10m")] }));
    assert_eq!(balance(api), [20, 20, 79]);
    (0..2).for_each(|_| _ = api.post(&format!("runs/{run}/cancel")));
    assert_eq!(
        api.ends(&run, "cancelled", "by token ci")["units"],
        json!({ "reserved": 21, "spent": 1 })
    );
    assert_eq!(balance(api), [58, 0, 99]);
    platform.restart();
    platform.set_clock(3);
    assert_eq!(balance(api), [59, 0, 99]);
    platform.set_clock(31 * DAY);
    assert_eq!(balance(api), [60, 0, 100]);
    drop(agent);
    platform.expect_ledger_verifies();
}

#[test]
fn two_agents_that_race_for_the_budget_cannot_overdraw_it() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "--max-budget 30");
    let (api, _agents) = (&acme.api, ["a", "b"].map(|name| acme.agent(name, &origin)));
    for round in 1..=5 {
        let runs = std::thread::scope(|scope| {
            ["a", "b"]
                .map(|agent| scope.spawn(move || api.start(agent, errors("10m"))))
                .map(|racer| racer.join().unwrap())
        });
        let is_refused = |run: &String| {
            api.stream(&format!("runs/{run}/events"), "")
                .find(|(_, frame)| frame["event"] != "started" && frame["event"] != "phase")
                .unwrap()
                .1["event"]
                == "finished"
        };
        let (losers, winners): (Vec<_>, Vec<_>) = runs.into_iter().partition(is_refused);
        assert_eq!((losers.len(), balance(api)[0]), (1, 10));
        api.ends(&losers[0], "refused", "there will be enough");
        api.post("faults/stop");
        api.ends(&winners[0], "cancelled", "");
        platform.set_clock(round * 60);
    }
    platform.expect_ledger_verifies();
}

#[test]
fn the_budget_is_set_within_the_plan_and_units_run_out() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "--units 2");
    let (api, _agent) = (&acme.api, acme.agent("a", &origin));
    acme.owner.refuses(400, "PATCH", "budget", json!({ "capacity": 601 }), "from 0 to 600");
    acme.owner.refuses(400, "PATCH", "budget", json!({ "refill_every_ms": 999 }), "from 1000");
    acme.owner.expect(200, "PATCH", "budget", json!({ "capacity": 1 }));
    api.ends(&api.start("a", errors("1s")), "refused", "never fits the account's budget of 1");
    api.ends(
        &api.start("a", load("2m")),
        "refused",
        "may take 3 units, and the account has 2 left",
    );
    (0..2).for_each(|_| _ = api.ends(&api.start("a", load("100ms")), "passed", ""));
    api.ends(&api.start("a", load("100ms")), "refused", "has 0 left");
    assert_eq!(platform.run_cli("platform accounts plan acme --units 5 --max-budget 0").code, 0);
    assert_eq!(balance(api), [0, 0, 3]);
    platform.expect_ledger_verifies();
}

#[test]
fn the_ledger_cannot_be_changed_and_verify_names_a_difference() {
    let platform = Platform::start("");
    platform.account("acme", "").owner.expect(200, "PATCH", "budget", json!({ "capacity": 50 }));
    for statement in ["UPDATE ledger SET tokens = 0", "DELETE FROM ledger"] {
        assert!(platform.sql(statement).unwrap_err().to_string().contains("append-only"));
    }
    platform.sql("UPDATE accounts SET tokens = 57").unwrap();
    let verified = platform.run_cli("platform verify --json");
    assert_eq!(
        (verified.code, &verified.json()["differences"]),
        (1, &Value::from(["account `acme`: has 57 tokens, and the ledger gives 50"].as_slice()))
    );
}
