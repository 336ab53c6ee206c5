//! Whatever happens to the link, faults end and traffic flows.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::support::*;

fn under_fault(origin: &Origin) -> (Platform, Account, Brownout, String) {
    let platform = Platform::start("");
    let acme = platform.account("acme", "");
    let agent = acme.agent("a", origin);
    let run = acme.api.start_fault("a", errors("10m"));
    assert_eq!(status_through(&agent), 503);
    (platform, acme, agent, run)
}

/// The agent's own report arrives once it is linked again, and nothing resumes.
fn expect_error_with_what_was_measured(
    platform: &Platform,
    acme: &Account,
    agent: Brownout,
    run: &str,
) {
    let agent = agent.after("linked to the platform");
    acme.api.ends(run, "error", "link");
    eventually("the report arrived", || acme.api.run(run)["result"]["faults"][0]["hits"] == 1);
    let (result, budget) = (&acme.api.run(run)["result"], acme.api.get("budget"));
    assert_eq!(
        (&result["faults"][0]["ended_by"], &result["measured"]["proxy"]["failures"]),
        (&json!("link_lost"), &json!(1))
    );
    assert_eq!(
        (status_through(&agent), &budget["available"], &budget["reserved"]),
        (200, &json!(58), &json!(0))
    );
    acme.api.ends(&acme.api.start("a", load("100ms")), "passed", "");
    platform.expect_ledger_verifies();
}

#[test]
fn a_killed_platform_ends_the_fault() {
    let origin = Origin::ok();
    let (mut platform, acme, agent, run) = under_fault(&origin);
    platform.process = None;
    let agent = agent.after("ended by link_lost");
    assert_eq!(status_through(&agent), 200);
    platform.restart();
    expect_error_with_what_was_measured(&platform, &acme, agent, &run);
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_frozen_platform_ends_the_fault() {
    let origin = Origin::ok();
    let (platform, acme, agent, run) = under_fault(&origin);
    platform.signal(Signal::SIGSTOP);
    let agent = agent.after("ended by link_lost");
    assert_eq!(status_through(&agent), 200);
    platform.signal(Signal::SIGCONT);
    expect_error_with_what_was_measured(&platform, &acme, agent, &run);
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn commands_that_end_faults_wait_for_a_frozen_agent() {
    for command in ["faults stop", "faults end RUN", "runs cancel RUN"] {
        let origin = Origin::ok();
        let platform = Platform::start("");
        let acme = platform.account("acme", "");
        let (agent, cli) = (acme.agent("a", &origin), acme.cli());
        let run = text(&cli.say("faults add up error --ttl 1m --json").json()["id"]);
        acme.api.wait_for_frame(&run, "timeline");
        agent.signal(Signal::SIGSTOP);
        assert_eq!(cli.say(&command.replace("RUN", &run)).code, 0, "{command}");
        assert!(acme.api.items("faults").is_empty(), "{command}");
    }
}

fn expect_error_with_what_the_agent_had_sent(signal: Signal) {
    let origin = Origin::ok();
    let (platform, acme, agent, run) = under_fault(&origin);
    let seconds = acme
        .api
        .stream(&format!("runs/{run}/events"), "")
        .filter(|(_, frame)| frame["event"] == "load");
    // A second's tallies follow its frame, so the next second's frame shows that they are stored.
    let next_second = seconds.skip_while(|(_, frame)| frame["failures"] == 0).nth(1);
    assert!(next_second.is_some(), "the run ended early: {}", acme.api.run(&run)["reason"]);
    agent.signal(signal);
    let ended = acme.api.ends(&run, "error", "link to the agent was lost");
    let result = &ended["result"];
    assert_eq!(
        [
            &result["faults"][0]["ended_by"],
            &result["measured"]["proxy"]["failures"],
            &ended["units"]["spent"]
        ],
        [&json!("link_lost"), &json!(1), &json!(1)]
    );
    assert_eq!(
        (&acme.api.get("budget")["available"], &acme.api.items("agents")[0]["connected"]),
        (&json!(58), &json!(false))
    );
    acme.api.ends(&acme.api.start("a", errors("1s")), "refused", "not connected");
    platform.expect_ledger_verifies();
}

#[test]
fn a_killed_agents_run_is_an_error_with_what_it_had_sent() {
    expect_error_with_what_the_agent_had_sent(Signal::SIGKILL);
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_frozen_agents_run_is_an_error_with_what_it_had_sent() {
    expect_error_with_what_the_agent_had_sent(Signal::SIGSTOP);
}

#[test]
fn a_stopping_agent_reports_first() {
    let origin = Origin::ok();
    let (_platform, acme, agent, run) = under_fault(&origin);
    agent.signal(Signal::SIGTERM);
    assert_eq!(
        (agent.wait().code, &acme.api.ends(&run, "cancelled", "")["result"]["faults"][0]["hits"]),
        (0, &json!(1))
    );
}

#[test]
fn a_removed_agent_ends_its_faults_and_goes_on_passing_traffic() {
    let origin = Origin::ok();
    let (_platform, acme, agent, run) = under_fault(&origin);
    let queued = acme.api.start("a", errors("1s"));
    acme.owner.expect(204, "DELETE", "agents/a", Value::Null);
    let agent = agent.after("not the token of an enrolled agent");
    assert_eq!(status_through(&agent), 200);
    acme.api.ends(&run, "error", "the agent was removed");
    acme.api.ends(&queued, "cancelled", "its agent was removed");
}

#[test]
fn an_agent_announces_its_bounds_and_its_token_serves_one_process() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let setup = acme.enrol("a", "staging", &origin);
    let first = linked(&setup);
    let announced = &acme.api.items("agents")[0]["policy"];
    assert_eq!(
        [&announced["environment"], &announced["proxies"][0]["max_fault_ttl_ms"]],
        [&json!("staging"), &json!(600_000.0)]
    );
    // A campaign's fence needs it.
    assert_eq!(announced["proxies"][0]["upstream"], origin.address.to_string());
    assert!(!first.stderr.contains("api:"));
    acme.api.ends(&acme.api.start("a", errors("11m")), "refused", "over max_fault_ttl");
    // Only the agent can tell this one.
    let elsewhere = json!({ "load": { "url": origin.http(), "rate": 1, "duration": "1s" } });
    acme.api.ends(&acme.api.start("a", elsewhere), "refused", "does not allow load on");
    let second = setup.agent().after("already connected");
    drop(first);
    second.after("linked to the platform");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_full_disk_gives_a_clear_error_and_ends_faults() {
    let origin = Origin::ok();
    let (platform, acme, agent, run) = under_fault(&origin);
    let viewer = acme.cli().start(&["runs", "watch", &run, "--json"]).after("live for");
    platform.fill_disk(true);
    let agent = agent.after("ended by link_lost");
    assert_eq!(status_through(&agent), 200);
    acme.api.refuses(503, "POST", "runs", json!({ "scenario": errors("1s") }), "disk");
    viewer.wait().expect(3, "disk");
    platform.fill_disk(false);
    expect_error_with_what_was_measured(&platform, &acme, agent, &run);
}

#[test]
fn a_stop_that_comes_while_a_run_waits_for_its_probe_injects_nothing() {
    let (platform, origin, probed) = (Platform::start(""), Origin::ok(), Origin::manual());
    let acme = platform.account("acme", "");
    let work = format!("[work]\ntargets = ['{}']", probed.http());
    let (api, _agent, mut scenario) = (
        &acme.api,
        linked(&acme.enrol("a", "staging", &origin).replacing("[work]", &work)),
        errors("1m"),
    );
    scenario["invariant"] =
        json!({ "url": probed.http(), "pointer": "", "equals": 1, "timeout": "1s" });
    let (run, _unanswered) = (api.start("a", scenario), probed.accept());
    api.post("faults/stop");
    assert_eq!(
        (
            &api.ends(&run, "cancelled", "")["result"]["faults"][0]["started_ms"],
            &api.get("budget")["available"]
        ),
        (&Value::Null, &json!(60))
    );
}

#[test]
fn a_queued_fault_does_not_start_after_a_long_outage() {
    let origin = Origin::ok();
    let (mut platform, acme, agent, _) = under_fault(&origin);
    let queued = acme.api.start("a", errors("1m"));
    platform.process = None;
    platform.set_clock(3 * DAY);
    platform.restart();
    let _agent = agent.after("linked to the platform");
    acme.api.ends(&queued, "cancelled", "did not come back");
}
