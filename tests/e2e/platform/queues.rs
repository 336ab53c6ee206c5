//! The order in which runs start, manual faults, and stopping everything.

use serde_json::{Value, json};

use super::support::*;

/// A scenario that only reads a probe, after a baseline of this length.
fn check(url: &str, baseline: &str) -> Value {
    json!({ "name": "check", "baseline": baseline, "invariant": { "url": url, "pointer": "", "equals": 1 } })
}

fn origin_answering_one() -> Origin {
    Origin::answering(|_| b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n1".into())
}

#[test]
fn an_account_waits_for_its_own_plan_and_never_for_another_account() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let (acme, other) =
        (platform.account("acme", "--concurrent-runs 1"), platform.account("other", ""));
    let _agents = [acme.agent("a", &origin), acme.agent("b", &origin), other.agent("a", &origin)];
    let (long, waiting) =
        (acme.api.start_fault("a", errors("10m")), acme.api.start("b", load("100ms")));
    other.api.ends(&other.api.start("a", load("100ms")), "passed", "");
    assert_eq!(acme.api.run(&waiting)["status"], "queued");
    acme.api.refuses(
        400,
        "POST",
        "runs",
        json!({ "scenario": load("1s") }),
        "say which agent is to run this: a, b",
    );
    acme.api.post(&format!("runs/{long}/cancel"));
    acme.api.ends(&waiting, "passed", "");
}

#[test]
fn load_and_faults_have_an_agent_to_themselves_and_checks_go_beside_them() {
    let (platform, origin) = (Platform::start(""), origin_answering_one());
    let acme = platform.account("acme", "");
    let work = format!("[work]\nmax_concurrent_jobs = 2\ntargets = ['{}']", origin.http());
    let (api, agent) =
        (&acme.api, linked(&acme.enrol("a", "staging", &origin).replacing("[work]", &work)));
    let (faults, second) = (api.start_fault("a", errors("10m")), api.start("a", load("100ms")));
    assert_eq!(
        api.ends(&api.start("a", check(&origin.http(), "0s")), "passed", "")["kind"],
        "checks"
    );
    let (slow, third) =
        (api.start("a", check(&origin.http(), "10m")), api.start("a", check(&origin.http(), "0s")));
    api.wait_for_frame(&slow, "started");
    assert_eq!(
        (status_through(&agent), column(&api.items("runs?status=queued"), "id")),
        (503, vec![json!(third), json!(second)])
    );
    api.post(&format!("runs/{faults}/cancel"));
    assert_eq!(api.ends(&faults, "cancelled", "")["result"]["measured"]["proxy"]["failures"], 1);
    for run in [second, third] {
        api.ends(&run, "passed", "");
    }
}

#[test]
fn a_queued_run_does_not_wait_for_ever_for_an_agent_that_is_gone() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, agent) = (&acme.api, acme.agent("a", &origin));
    let (first, queued) = (api.start_fault("a", errors("10m")), api.start("a", errors("1m")));
    drop(agent);
    api.ends(&first, "error", "");
    platform.set_clock(301);
    api.ends(&queued, "cancelled", "did not come back");
}

#[test]
fn the_executor_takes_accounts_in_turn_and_never_runs_faults() {
    let (origin, elsewhere) = (origin_answering_one(), origin_answering_one());
    let platform = Platform::start(&format!("executor.targets = ['{}']", origin.http()));
    let (acme, other) = (platform.account("acme", "").api, platform.account("other", "").api);
    eventually("the executor is linked", || column(&acme.items("agents"), "connected") == [true]);
    let at = |origin: &Origin, duration: &str| json!({ "load": { "url": origin.http(), "rate": 10, "duration": duration } });
    let firsts = [0; 3].map(|_| acme.start("platform", at(&origin, "10m")));
    let theirs = other.expect(201, "POST", "runs", json!({ "scenario": at(&origin, "100ms") }));
    acme.wait_for_frame(&firsts[0], "started");
    acme.post(&format!("runs/{}/cancel", firsts[0]));
    other.ends(&text(&theirs["id"]), "passed", "");
    acme.wait_for_frame(&firsts[1], "started");
    acme.ends(&acme.start("platform", at(&origin, "15m")), "refused", "at most 15 minutes");
    acme.ends(&acme.start("platform", errors("1s")), "refused", "never runs faults");

    let next = other.start("platform", at(&origin, "100ms"));
    assert_eq!(platform.run_cli("platform accounts delete acme --yes").code, 0);
    other.ends(&next, "passed", "");
    other.ends(&other.start("platform", at(&elsewhere, "1s")), "refused", "does not allow load on");
    assert_eq!(elsewhere.connections(), 0);
    // The executor shares the platform's stderr, so this returns only once both have exited.
    platform.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(platform.process.unwrap().wait().stderr.contains("stopping"));
}

#[test]
fn faults_by_hand_join_one_run_within_the_bounds_and_a_hold_needs_a_person() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let second_proxy =
        format!("[[proxy]]\nname = 'second'\nupstream = '{}'\n[budget]", origin.http());
    let (api, agent) = (
        &acme.api,
        linked(&acme.enrol("a", "staging", &origin).replacing("[budget]", &second_proxy)),
    );
    let cli = |words: &str| {
        acme.cli()
            .start(&[&["--json"], &words.split(' ').collect::<Vec<_>>()[..]].concat())
            .typing(PASSWORD)
            .wait()
    };
    let first = cli("faults add up error --status 429 --ttl 5m --path /a").json();
    let second = cli("faults add second error --count 2 --ttl 2m").json();
    assert_eq!((&first["id"], &second["status"]), (&second["id"], &json!("running")));
    assert_eq!(
        [
            agent.connect().ask(GET.replace(" / ", " /a ")),
            agent.connect().ask(GET),
            Conn::to(agent.address_of("second")).ask(GET)
        ]
        .map(|answer| answer.status()),
        [429, 200, 503]
    );
    cli("faults add up drop --share 10% --ttl 1m").expect(2, "over max_error_share");
    cli("faults add up latency --delay 5 --ttl 1m").expect(2, "--delay: a duration needs a unit");
    assert_eq!(
        column(cli("faults list").json()["items"].as_array().unwrap(), "remaining_ms"),
        [300_000, 120_000]
    );
    assert_eq!([&api.get("budget")["available"], &api.get("budget")["reserved"]], [46, 0]);

    let queued = api.start("a", load("1s"));
    cli("faults stop --hold");
    let ended = api.ends(&text(&first["id"]), "cancelled", "");
    assert_eq!(
        (
            column(ended["result"]["faults"].as_array().unwrap(), "hits"),
            &ended["result"]["proxies"]["second"]["proxy"]["failures"]
        ),
        (vec![json!(1); 2], &json!(1))
    );
    api.ends(&queued, "cancelled", "");
    cli("faults add up drop --ttl 1m").expect(2, "on hold, as token ci asked");
    api.ends(&api.start("a", load("100ms")), "passed", "");
    cli("faults release").expect(2, "an owner or an admin");
    assert_eq!(
        [cli("faults release --as acme/olive").code, cli("faults add up drop --ttl 1m").code],
        [0, 0]
    );
    platform.expect_ledger_verifies();
}

#[test]
fn faults_added_at_the_same_moment_all_join_the_one_run() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (api, _agent) = (&acme.api, acme.agent("a", &origin));
    let add = || {
        api.expect(
            201,
            "POST",
            "faults",
            json!({ "fault": { "proxy": "up", "kind": "latency", "delay": "1ms", "ttl": "1m" } }),
        )
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(add))));
    eventually("all are live", || api.items("faults").len() == 8);
    assert_eq!((api.items("runs").len(), &api.get("budget")["available"]), (1, &json!(52)));
}

#[test]
fn a_command_runs_under_a_remote_agents_faults_and_its_run_ends_without_it() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let (cli, agent) = (acme.cli(), acme.agent("a", &origin));
    cli.write("s.toml", Setup::faults(&["kind = 'error'"]));
    let start = || {
        cli.start(&[
            "run",
            "s.toml",
            "--json",
            "--",
            "sh",
            "-c",
            "echo at $BROWNOUT_PROXY_UP; exec cat",
        ])
        .after(&format!("at http://{}", agent.address()))
    };
    let run = start();
    assert_eq!((status_through(&agent), run.close_input().wait().code), (503, 0));
    let run = start();
    run.signal(nix::sys::signal::Signal::SIGINT);
    run.wait().expect(3, "cancelled by token ci");
    drop(start());
    platform.set_clock(16);
    acme.api.ends(
        &text(&acme.api.items("runs")[0]["id"]),
        "cancelled",
        "the command that it waited for is gone",
    );
}
