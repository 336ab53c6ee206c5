//! Reading the policy again at SIGHUP.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

#[test]
fn no_request_fails_through_reloads_and_an_open_connection_follows_the_new_upstream() {
    let (old, new) = (Origin::saying("old"), Origin::saying("new"));
    let before = Setup::to(&old.http());
    let (after, mut agent) = (before.clone().replacing(&old.http(), &new.http()), before.agent());
    let (mut client, address, is_done) = (agent.connect(), agent.address(), AtomicBool::new(false));
    client.ask(GET);
    let descriptors = agent.descriptors();
    let agent = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut kept = Conn::to(address);
            while !is_done.load(SeqCst) {
                assert_eq!(
                    [kept.ask(GET).status(), Conn::to(address).ask(GET).status()],
                    [200, 200]
                );
            }
        });
        let mut heard = Vec::new();
        for setup in [&after, &before].repeat(15) {
            agent = agent.reloading(setup, "reloaded");
            heard.push(client.ask(GET).text().to_owned());
        }
        is_done.store(true, SeqCst);
        assert_eq!(heard, ["new", "old"].repeat(15));
        agent
    });
    eventually("the earlier versions are gone", || agent.descriptors() <= descriptors + 12);
}

#[test]
fn proxies_come_and_go_and_their_open_connections_stay() {
    let (echo, address) = (Origin::echo(), own_address());
    let before = Setup::to(&echo.tcp()).agent_lines("metrics = '127.0.0.1:0'");
    let after = before.clone().replacing("'up'", "'next'").with(&format!("listen = '{address}'"));
    let agent = before.agent();
    let mut open = agent.connect();
    open.send("a").expect("a");
    let agent = agent.reloading(&after, "reloaded");
    Conn::to(address).send("b").expect("b");
    open.send("c").expect("c");
    agent.await_metric(r#"connections{proxy="up"} 1"#);
    eventually("the old port is closed", || Conn::try_to(agent.address()).is_err());
    eventually("the platform knows", || after.say("agents list").stdout.contains("next"));
    assert_eq!(after.say("faults add next latency --delay 1ms --ttl 1s").code, 0);
}

#[test]
fn a_smaller_budget_holds_once_the_run_that_had_reserved_more_is_over() {
    let before = Setup::to("http://127.0.0.1:1").agent_lines("metrics = '127.0.0.1:0'");
    let agent = before
        .write(
            "s.toml",
            Setup::faults(&["kind = 'latency'\ndelay = '1ms'\nat = '1m'\nttl = '10m'"]),
        )
        .agent();
    before.say("run s.toml --no-wait");
    let agent = agent.after("started");
    let pinned = before.with(&format!("listen = '{}'\n[budget]\ncapacity = 1", agent.address()));
    agent.reloading(&pinned, "reloaded").await_metric("budget_tokens 1");
}

#[test]
fn a_bad_policy_leaves_the_old_one_whole() {
    let (old, new, address) = (Origin::saying("old"), Origin::saying("new"), own_address());
    let good = Setup::to(&old.http()).unbounded().agent_lines("metrics = '127.0.0.1:0'");
    let mut agent = good.agent();
    good.say("faults add up error --ttl 1m --method POST");
    let changed = good.clone().replacing(&old.http(), &new.http());
    let proxy = |name, listen| {
        format!("[[proxy]]\nname = '{name}'\nupstream = '127.0.0.1:1'\nlisten = '{listen}'")
    };
    for (bad, why) in [
        (changed.clone().with("max_latncy = '1s'"), "did you mean `max_latency`"),
        (
            changed.clone().with(&proxy("free", address)).with(&proxy("taken", old.address)),
            "cannot listen",
        ),
        (good.clone().without_proxies(), "no [[proxy]] to serve"),
        (changed.clone().with("tls = { cert = 'none', key = 'none' }"), "none"),
        (
            changed.agent_lines("metrics = '127.0.0.1:0'\nworkers = 7"),
            "agent.workers takes a restart",
        ),
    ] {
        agent = agent.reloading(&bad, "the old policy stands");
        assert!(agent.stderr.lines().last().unwrap().contains(why), "{}", agent.stderr);
        assert_eq!(
            (agent.connect().ask(GET).text(), agent.connect().ask(post(b"")).status()),
            ("old", 503)
        );
        assert!(Conn::try_to(address).is_err());
    }
    agent.await_metric("policy_reload_failed 1");
}

#[test]
fn faults_outlast_a_harmless_change_and_end_with_new_bounds_or_another_environment() {
    let origin = Origin::ok();
    let first = Setup::to(&origin.http()).unbounded();
    let (agent, add) = (first.agent(), "faults add up error --ttl 1m --json");
    let mut open = agent.connect();
    first.say(add);
    let harmless = first
        .clone()
        .with("max_connections = 50")
        .replacing("[[proxy]]", "[[proxy]]\nname = 'other'\nupstream = '127.0.0.1:1'\n[[proxy]]");
    let agent = agent.reloading(&harmless, "reloaded");
    assert_eq!([open.ask(GET).status(), agent.connect().ask(GET).status()], [503, 503]);

    let tighter = harmless.with("max_fault_ttl = '2m'");
    let agent = agent.reloading(&tighter, "reloaded");
    assert_eq!(open.ask(GET).status(), 200);
    eventually("the run has ended", || {
        tighter.say("runs list --json").stdout.contains("policy was changed")
    });
    assert_eq!(
        tighter.say("runs list --json").json()["items"][0]["result"]["faults"][0]["hits"],
        2
    );
    assert!(tighter.say(add).code == 0 && open.ask(GET).status() == 503);

    let production = tighter.agent_lines("workers = 2\nenvironment = 'production'");
    let _agent = agent.reloading(&production, "reloaded");
    assert_eq!(open.ask(GET).status(), 200);
    eventually("the platform knows", || {
        production.say("agents list --json").json()["items"][0]["policy"]["production"] == true
    });
    production.say(add).expect(2, "production");
}

#[test]
fn a_connection_from_before_a_reload_is_held_to_the_new_bounds() {
    let echo = Origin::echo();
    let before = Setup::to(&echo.tcp()).unbounded();
    let (after, agent) = (before.clone().replacing("'5m'", "'300ms'"), before.agent());
    let mut open = agent.connect();
    open.send("a").expect("a");
    let _agent = agent.reloading(&after, "reloaded");
    assert_eq!(after.say("faults add up slice --bytes 1 --gap 200ms --ttl 1m").code, 0);
    let (_, took) = timed(|| _ = open.send(numbered(100)).expect(numbered(100)));
    assert!((ms(200)..ms(10_000)).contains(&took), "{took:?}");
}
