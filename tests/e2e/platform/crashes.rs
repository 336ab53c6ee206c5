//! Killing the platform at random moments.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::support::*;

#[test]
fn after_fifty_kills_every_acknowledged_run_is_there_and_the_books_add_up() {
    let (mut platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "--max-budget 1000");
    acme.owner.expect(200, "PATCH", "budget", json!({ "capacity": 1000 }));
    platform.set_clock(3_600);
    let (api, mut random) = (&acme.api, fastrand::Rng::with_seed(50));
    let (policies, is_over) =
        (["a", "b"].map(|name| acme.enrol(name, "staging", &origin)), AtomicBool::new(false));
    let acknowledged = std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut acknowledged = Vec::new();
            for (_, agent) in std::iter::repeat(())
                .take_while(|()| !is_over.load(SeqCst))
                .zip(["a", "b"].iter().cycle())
                .take(20_000)
            {
                let is_short = api
                    .try_call("GET", "runs?status=queued&limit=2", "", &json!(null))
                    .is_ok_and(|(_, page)| page["next"].is_null());
                if is_short
                    && let Ok((201, run)) = api.try_call(
                        "POST",
                        "runs",
                        "",
                        &json!({ "agent": agent, "scenario": errors("60ms") }),
                    )
                {
                    acknowledged.push(text(&run["id"]));
                }
                std::thread::sleep(ms(15));
            }
            acknowledged
        });
        for _ in 0..50 {
            // New agents link at once, where the last ones would be backing off.
            let _agents = policies.each_ref().map(linked);
            std::thread::sleep(ms(random.u64(0..300)));
            platform.restart();
        }
        is_over.store(true, SeqCst);
        client.join().unwrap()
    });
    let _agents = policies.each_ref().map(linked);
    eventually("no run is open", || {
        api.items("runs?status=queued").is_empty() && api.items("runs?status=running").is_empty()
    });
    acknowledged.iter().for_each(|run| _ = api.run(run));
    let runs = platform.sql("SELECT body FROM runs").unwrap();
    let runs: Vec<serde_json::Value> =
        runs.iter().map(|body| serde_json::from_str(body).unwrap()).collect();
    let sum = |pointer| runs.iter().filter_map(|run| run.pointer(pointer)?.as_u64()).sum::<u64>();
    assert!(
        runs.iter().filter(|run| run["reason"].as_str().unwrap().contains("link")).count() >= 10
            && sum("/result/tokens") > 20
    );
    let budget = api.get("budget");
    assert_eq!(
        [&budget["available"], &budget["reserved"], &budget["units"]],
        [1000 - sum("/result/tokens"), 0, 50_000 - sum("/units/spent")]
    );
    assert_eq!(platform.sql("SELECT id FROM events").unwrap().len(), runs.len());
    platform.expect_sound_books();
}
