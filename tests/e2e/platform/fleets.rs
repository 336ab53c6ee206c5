//! One run on several agents.

use serde_json::{Value, json};

use super::support::*;

fn three_sidecars(environment: &str, origin: &Origin) -> (Platform, Account, [Brownout; 3]) {
    let platform = Platform::start("");
    let acme = platform.account("acme", "--concurrent-runs 1");
    let agents =
        ["a", "b", "c"].map(|name| acme.sidecar(name, environment, origin, &[platform.address]));
    (platform, acme, agents)
}

fn parts(run: &Value) -> Vec<Value> {
    run["parts"].as_array().unwrap().clone()
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_load_is_shared_and_what_each_agent_measured_is_merged() {
    let origin = Origin::ok();
    let (platform, acme, _agents) = three_sidecars("staging", &origin);
    let _unlabelled = acme.agent("d", &origin);
    let cli = acme.cli();
    // No agent alone has min_requests.
    cli.write(
        "s.toml",
        "baseline = '0s'\nrecovery = '0s'\nload = { proxy = 'up', rate = 90, duration = '2s' }\n\
         fault = { proxy = 'up', kind = 'latency', delay = '1ms', ttl = '2s' }\nobjective = { success_rate = 0.9, min_requests = 150 }",
    );
    let ran = cli.start(&["run", "s.toml", "--label", "Service=shop", "--json"]).wait();
    let run = ran.json();
    assert_eq!(ran.code, 0, "{run}");
    assert_eq!(column(&parts(&run), "agent"), ["a", "b", "c"]);
    let of_parts = |pointer| -> u64 {
        parts(&run)
            .iter()
            .map(|part| {
                acme.api.run(&text(&part["run"])).pointer(pointer).unwrap().as_u64().unwrap()
            })
            .sum()
    };
    for pointer in ["/result/measured/load/requests", "/result/faults/0/hits", "/result/tokens"] {
        assert_eq!(run.pointer(pointer).unwrap(), of_parts(pointer), "{pointer}");
    }
    assert!(
        (180..200).contains(&of_parts("/result/load/due")) && run["result"]["tokens"] == 3,
        "{run}"
    );
    assert_eq!((acme.api.items("runs").len(), acme.api.items("runs?agent=b").len()), (1, 1));
    assert_eq!(platform.sql("SELECT id FROM events").unwrap().len(), 1);
    platform.expect_ledger_verifies();
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn failures_on_one_agent_breach_only_for_all_and_then_stop_all() {
    let origin = Origin::ok();
    let (platform, acme, agents) = three_sidecars("staging", &origin);
    let mut scenario = errors("1m");
    (scenario["baseline"], scenario["recovery"]) = (json!("0s"), json!("100ms"));
    scenario["objective"] = json!({ "success_rate": 0.5, "min_requests": 10 });
    let run = acme.api.start_on_all(scenario);
    let agents = agents.map(|agent| agent.after("live for"));
    eventually("each agent's fault is listed once", || acme.api.items("faults").len() == 3);
    // Each is within the objective by itself.
    agents[..2]
        .iter()
        .for_each(|agent| (0..4).for_each(|_| assert_eq!(status_through(agent), 503)));
    agents
        .map(|agent| agent.after("ended by breach"))
        .iter()
        .for_each(|agent| assert_eq!(status_through(agent), 200));
    let run = acme.api.ends(
        &text(&run["id"]),
        "failed",
        "8 of 8 requests failed at proxy `up` on all agents",
    );
    assert_eq!(run["result"]["faults"][0]["hits"], 8);
    platform.expect_ledger_verifies();
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_lost_agent_stops_the_others_and_is_named() {
    let origin = Origin::ok();
    let (platform, acme, agents) = three_sidecars("staging", &origin);
    let id = text(&acme.api.start_on_all(errors("1m"))["id"]);
    let [a, b, _c] = agents.map(|agent| agent.after("live for"));
    drop(b);
    let run = acme.api.ends(&id, "error", "agent `b`: the link");
    assert_eq!(column(&parts(&run), "status"), ["cancelled", "error", "cancelled"]);
    assert_eq!(status_through(&a), 200);
    acme.cli()
        .start(&["runs", "show", &id, "--format", "markdown"])
        .wait()
        .stdout
        .lines()
        .find(|line| line.starts_with("| b |") && line.contains("link"))
        .unwrap();
    platform.expect_ledger_verifies();
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn all_parts_start_or_none_does() {
    let origin = Origin::ok();
    let (platform, acme, agents) = three_sidecars("staging", &origin);
    let (api, id) = (&acme.api, |run: Value| text(&run["id"]));
    api.refuses(
        409,
        "POST",
        "runs",
        json!({ "labels": { "service": "other" }, "scenario": errors("1s") }),
        "no connected agent",
    );
    api.ends(
        &id(api.start_on_all(
            json!({ "fault": { "proxy": "up", "kind": "duplicate", "ttl": "10m" } }),
        )),
        "refused",
        "90 tokens",
    );
    // It waits for the one agent that is busy, and can be cancelled meanwhile.
    let busy = api.start_fault("a", errors("10m"));
    let waiting = [(); 2].map(|()| id(api.start_on_all(errors("10m"))));
    assert_eq!(api.post(&format!("runs/{}/cancel", waiting[0]))["status"], "cancelled");
    api.post(&format!("runs/{busy}/cancel"));
    let short = api.ends(&waiting[1], "refused", "in the account's budget");
    assert!(short["result"].is_null() && agents.iter().all(|agent| status_through(agent) == 200));

    let live = id(api.start_on_all(errors("1m")));
    api.wait_for_frame(&live, "timeline");
    api.post("faults/stop");
    api.ends(&live, "cancelled", "cancelled by");
    let _elsewhere = acme.sidecar("d", "dev", &origin, &[platform.address]);
    api.refuses(
        409,
        "POST",
        "runs",
        json!({ "labels": { "service": "shop" }, "scenario": errors("1s") }),
        "different environments",
    );
    platform.expect_ledger_verifies();
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn in_production_one_confirmation_covers_all_and_each_agent_still_guards_its_callers() {
    let origin = Origin::ok();
    let (_platform, acme, agents) = three_sidecars("production", &origin);
    let mut scenario = errors("1m");
    (scenario["baseline"], scenario["recovery"]) = (json!("0s"), json!("100ms"));
    scenario["objective"] = json!({ "success_rate": 1 });
    let run = acme.api.start_on_all(scenario);
    assert_eq!(run["confirmation"]["tokens"], 6);
    acme.owner.refuses(
        409,
        "POST",
        &format!("runs/{}/confirm", text(&parts(&run)[0]["run"])),
        Value::Null,
        "needs no",
    );
    assert_eq!(status_through(&agents[0]), 200);
    acme.owner.post(&format!("runs/{}/confirm", text(&run["id"])));
    let agents = agents.map(|agent| agent.after("live for"));
    assert_eq!(status_through(&agents[1]), 503);
    let _agents = agents.map(|agent| agent.after("ended by breach"));
    acme.api.ends(&text(&run["id"]), "failed", "1 of 1 requests failed");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn no_agent_injects_until_every_one_has_passed_its_first_checks() {
    let (origin, down) = (Origin::ok(), Origin::manual());
    let platform = Platform::start("");
    let acme = platform.account("acme", "");
    let _agents = [("a", &origin), ("b", &down)]
        .map(|(name, origin)| acme.sidecar(name, "staging", origin, &[platform.address]));
    let check = json!({ "proxy": "up", "when": "before", "timeout": "300ms" });
    let mut scenario = errors("1m");
    scenario["check"] = check.clone();
    for (scenario, status) in
        [(scenario, "error"), (json!({ "check": check, "load": load("1s")["load"] }), "failed")]
    {
        let run = acme.api.ends(&text(&acme.api.start_on_all(scenario)["id"]), status, "agent `b`");
        assert!(acme.api.run(&text(&parts(&run)[0]["run"]))["result"].is_null());
    }
}
