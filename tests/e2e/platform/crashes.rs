//! Killing the platform at random moments loses no run, and charges nothing twice.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use serde_json::{Value, json};

use super::support::*;

/// Keeps a few short runs queued until `stop` closes, and returns those that the platform acknowledged.
fn keep_starting_runs(api: &Api, stop: Receiver<()>) -> Vec<String> {
    let mut acknowledged = Vec::new();
    for agent in ["a", "b"].iter().cycle() {
        if stop.recv_timeout(ms(25)) != Err(RecvTimeoutError::Timeout) {
            break;
        }
        let queued = api.try_call("GET", "runs?status=queued&limit=2", "", &Value::Null);
        if !queued.is_ok_and(|(_, page)| page["next"].is_null()) {
            continue;
        }
        let request = json!({ "agent": agent, "scenario": errors("60ms") });
        if let Ok((201, run)) = api.try_call("POST", "runs", "", &request) {
            acknowledged.push(text(&run["id"]));
        }
    }
    acknowledged
}

fn unspent_tokens(api: &Api) -> u64 {
    let budget = api.get("budget");
    budget["available"].as_u64().unwrap() + budget["reserved"].as_u64().unwrap()
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn after_fifty_kills_every_acknowledged_run_is_there_and_the_ledger_adds_up() {
    let (mut platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "--max-budget 1000");
    acme.owner.expect(200, "PATCH", "budget", json!({ "capacity": 1000 }));
    platform.set_clock(3_600);
    let (api, mut random) = (&acme.api, fastrand::Rng::with_seed(50));
    let policies = ["a", "b"].map(|name| acme.enrol(name, "staging", &origin));
    let acknowledged = std::thread::scope(|scope| {
        let (stop_client, stop) = channel();
        let client = scope.spawn(|| keep_starting_runs(api, stop));
        for round in 0..50 {
            // New agents connect at once, whereas the previous ones would be backing off.
            let _agents = linked_together(&policies);
            // On a busy machine, a pause alone might always end before any fault has been charged.
            if round % 2 == 0 {
                let before = unspent_tokens(api);
                eventually("a fault was charged", || unspent_tokens(api) < before);
            }
            std::thread::sleep(ms(random.u64(0..100)));
            platform.restart();
        }
        drop(stop_client);
        client.join().unwrap()
    });
    let _agents = linked_together(&policies);
    eventually("no run is open", || {
        api.items("runs?status=queued").is_empty() && api.items("runs?status=running").is_empty()
    });

    let bodies = platform.sql("SELECT body FROM runs").unwrap();
    let runs: Vec<Value> = bodies.iter().map(|body| serde_json::from_str(body).unwrap()).collect();
    for id in &acknowledged {
        api.run(id);
    }
    let sum = |pointer| runs.iter().filter_map(|run| run.pointer(pointer)?.as_u64()).sum::<u64>();
    let interrupted = runs.iter().filter(|run| text(&run["reason"]).contains("link")).count();
    let tokens = sum("/result/tokens");
    assert!(interrupted >= 10 && tokens > 20, "{interrupted} runs interrupted, {tokens} tokens");
    let budget = api.get("budget");
    assert_eq!(
        [&budget["available"], &budget["reserved"], &budget["units"]],
        [1000 - tokens, 0, 50_000 - sum("/units/spent")]
    );
    assert_eq!(platform.sql("SELECT id FROM events").unwrap().len(), runs.len());
    platform.expect_ledger_verifies();
}
