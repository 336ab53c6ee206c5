//! Following a run. `tests/interop` has gRPC, the WebSocket, webhooks and MQTT, with real clients.

use serde_json::{Value, json};

use super::support::*;

#[test]
fn every_viewer_gets_every_frame_wherever_it_joins() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, _agent, mut scenario) = (&acme.api, acme.agent("a", &origin), errors("10m"));
    scenario["invariant"] = json!({ "figure": "failures", "equals": 0 });
    let run = api.start("a", scenario);
    let path = format!("runs/{run}/events");
    let early = api.stream(&path, "");
    api.wait_for_frame(&run, "load");
    let (late, resumed) = (api.stream(&path, ""), api.stream(&path, "Last-Event-ID: 2\r\n"));
    api.post(&format!("runs/{run}/cancel"));
    let all: Vec<_> = early.collect();
    let mut events: Vec<_> = all.iter().map(|(_, frame)| text(&frame["event"])).collect();
    events.dedup();
    assert_eq!(
        events,
        ["started", "phase", "timeline", "load", "timeline", "phase", "check", "finished"]
    );
    assert!(all.iter().map(|(id, _)| *id).eq(1..=all.len() as u64));
    assert_eq!(
        (late.collect::<Vec<_>>(), resumed.collect::<Vec<_>>()),
        (all.clone(), all[2..].to_vec())
    );

    assert_eq!(api.stream(&path, "").collect::<Vec<_>>(), all[all.len() - 1..]);
    assert_eq!(all[all.len() - 1].1["run"], api.run(&run));
    api.expect(204, "GET", &format!("{path}?after={}", all.len()), Value::Null);
    assert_eq!(
        column(&api.items(&format!("runs/{run}/frames")), "data"),
        all.into_iter().map(|(_, frame)| frame).collect::<Vec<_>>()
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_viewer_that_reads_nothing_holds_up_nobody_and_misses_nothing() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "--max-budget 1000 --min-refill 1ms");
    acme.owner.expect(200, "PATCH", "budget", json!({ "capacity": 1000, "refill_every_ms": 1 }));
    platform.set_clock(1);
    let (api, _agent) = (&acme.api, acme.agent("a", &origin));
    // Each of these makes two frames of 8 KB, which is more than sockets hold for a reader that stands still.
    let fault = |at: u64| json!({ "proxy": "up", "kind": "slice", "bytes": 1, "at": format!("{}ms", 500 + 5 * at), "ttl": "5ms", "match": { "path": format!("/{}", "x".repeat(8_000)) } });
    let run = api.start("a", json!({ "fault": (0..256).map(fault).collect::<Value>() }));
    let stalled = api.stream(&format!("runs/{run}/events"), "");
    api.ends(&run, "error", "hit nothing");
    let frames: Vec<_> = stalled.collect();
    assert!(frames.len() > 400 && frames.iter().map(|(id, _)| *id).eq(1..=frames.len() as u64));
}

#[test]
fn a_revoked_tokens_stream_ends() {
    let platform = Platform::start("");
    let acme = platform.account("acme", "");
    let events = acme.api.stream("events", "");
    acme.owner.expect(204, "DELETE", "/v1/tokens/ci", Value::Null);
    assert_eq!(events.map(|(_, problem)| problem["status"].clone()).collect::<Vec<_>>(), [401]);
}

#[test]
fn a_command_that_follows_a_run_outlasts_a_restart() {
    let (mut platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let _agent = acme.agent("a", &origin);
    let viewer = acme
        .cli()
        .start(&["runs", "watch", &acme.api.start("a", errors("10m")), "--json"])
        .after("live for");
    platform.restart();
    viewer.wait().expect(3, "which ends every fault");
}
