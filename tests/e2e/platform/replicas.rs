//! Several platforms on one PostgreSQL database.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::backups::{busy_account, readable_records};
use super::support::*;

fn two_replicas(settings: &str) -> (Platform, Platform) {
    let first = Platform::start(settings);
    let second =
        Platform::on(Some(first.database.clone().expect("set BROWNOUT_TEST_DATABASE")), settings);
    (first, second)
}

fn api_through(replica: &Platform, account: &Account) -> Api {
    Api { address: replica.address, ..account.api.clone() }
}

fn lose_a_replica(signal: Signal) {
    let ((failing, other), origin) = (two_replicas(""), Origin::ok());
    let acme = failing.account("acme", "");
    let (api, orders) = (
        api_through(&other, &acme),
        [[failing.address, other.address], [other.address, failing.address]],
    );
    let agents = [("a", 0), ("b", 0), ("c", 1)]
        .map(|(name, order)| acme.sidecar(name, "staging", &origin, &orders[order]));
    let live = ["a", "b", "c"].map(|name| api.start_fault(name, errors("1m")));
    let queued = acme.api.start("a", load("200ms"));
    assert!(agents.iter().all(|agent| status_through(agent) == 503));

    failing.signal(signal);
    let [a, b, c] = agents;
    let moved = [a, b].map(|agent| agent.after("ended by link_lost"));
    assert_eq!([&moved[0], &moved[1], &c].map(status_through), [200, 200, 503]);
    let _moved = moved.map(|agent| agent.after("linked to the platform"));
    for run in &live[..2] {
        api.ends(run, "error", "link");
        eventually("its agent's report has come", || {
            api.run(run)["result"]["faults"][0]["hits"] == 1
        });
    }
    api.ends(&queued, "passed", "");
    assert_eq!((api.items("runs").len(), &api.run(&live[2])["status"]), (4, &json!("running")));
    other.expect_ledger_verifies();
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_killed_replicas_agents_end_their_faults_and_move_to_the_other() {
    lose_a_replica(Signal::SIGKILL);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_frozen_replicas_agents_end_their_faults_and_move_to_the_other() {
    lose_a_replica(Signal::SIGSTOP);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_run_on_agents_of_both_replicas_names_those_that_were_lost() {
    let ((failing, other), origin) = (two_replicas(""), Origin::ok());
    let acme = failing.account("acme", "");
    let agents = [("a", &other), ("b", &failing), ("c", &other)]
        .map(|(name, replica)| acme.sidecar(name, "staging", &origin, &[replica.address]));
    let (api, run) = (api_through(&other, &acme), text(&acme.api.start_on_all(errors("1m"))["id"]));
    let agents = agents.map(|agent| agent.after("live for"));
    failing.signal(Signal::SIGKILL);
    api.ends(&run, "error", "agent `b`: ");
    assert_eq!(agents.each_ref().map(status_through), [200; 3]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn racing_replicas_start_each_run_once_and_overdraw_nothing() {
    let ((first, second), origin) = (two_replicas(""), Origin::ok());
    let acme = first.account("acme", "");
    acme.owner.expect(200, "PATCH", "budget", json!({ "capacity": 21 }));
    let _agents = [("a", &first), ("b", &second)]
        .map(|(name, replica)| acme.sidecar(name, "staging", &origin, &[replica.address]));
    let start_all = |api: Api| {
        let start = |key: usize| {
            let order = json!({ "agent": if key.is_multiple_of(2) { "a" } else { "b" }, "scenario": errors("20ms") });
            text(
                &api.try_call("POST", "runs", &format!("Idempotency-Key: {key}\r\n"), &order)
                    .unwrap()
                    .1["id"],
            )
        };
        (0..16).map(start).collect::<Vec<_>>()
    };
    let apis = [&first, &second].map(|replica| api_through(replica, &acme));
    let [ours, theirs] = std::thread::scope(|scope| {
        apis.map(|api| scope.spawn(move || start_all(api))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(ours, theirs);
    let frames = |replica, run: &String| {
        Vec::from_iter(
            api_through(replica, &acme).stream(&format!("runs/{run}/events?after=0"), ""),
        )
    };
    let starts = |run| {
        let seen = frames(&first, run);
        assert_eq!(seen, frames(&second, run));
        seen.iter().filter(|(_, frame)| frame["event"] == "started").count()
    };
    let starts: Vec<_> = ours.iter().map(starts).collect();
    assert_eq!((starts.iter().sum::<usize>(), starts.iter().max()), (10, Some(&1)));
    assert_eq!(acme.api.get("budget")["available"], 1);
    first.expect_ledger_verifies();
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_schedule_fires_once_and_one_replica_at_a_time_has_the_executor() {
    let origin = Origin::ok();
    let (first, second) = two_replicas(&format!("executor.targets = ['{}']", origin.http()));
    let acme = first.account("acme", "");
    let api = api_through(&second, &acme);
    let has_executor =
        || api.items("agents").first().is_some_and(|agent| agent["connected"] == true);
    eventually("there is an executor", has_executor);
    let check = json!({ "check": { "url": origin.http() } });
    let schedule =
        api.expect(201, "POST", "schedules", json!({ "scenario": check, "cron": "* * * * *" }));
    for minute in 1..=5 {
        [&first, &second].iter().for_each(|replica| replica.set_clock(minute * 60));
        eventually("it has run", || api.items("runs?status=passed").len() as u64 >= minute);
    }
    let schedule = api.get(&format!("schedules/{}", text(&schedule["id"])));
    assert_eq!(
        (api.items("runs").len(), &schedule["fired"], &schedule["skipped"]),
        (5, &json!(5), &json!(0))
    );
    first.signal(Signal::SIGKILL);
    let has_passed =
        |run: String| api.wait_for_frame(&run, "finished")["run"]["status"] == "passed";
    eventually("the other has an executor", || has_passed(api.start("platform", check.clone())));
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_replica_that_loses_its_database_ends_faults_and_comes_back() {
    let (platform, origin) = (Platform::start(""), Origin::ok());
    let acme = platform.account("acme", "");
    let agent = acme.agent("a", &origin);
    let run = acme.api.start_fault("a", errors("1m"));
    let others =
        "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    platform.sql(&format!("SELECT pg_terminate_backend(pid)::text {others}")).unwrap();
    let agent = agent.after("ended by link_lost").after("linked to the platform");
    assert_eq!(status_through(&agent), 200);
    acme.api.ends(&run, "error", "link");
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_sqlite_store_moves_to_postgres_whole() {
    let (mut old, new, origin) = (Platform::on(None, ""), Platform::start(""), Origin::ok());
    let (acme, _agent, [live, queued]) = busy_account(&old, &origin);
    let before = readable_records(&acme.api);
    let mover = old
        .setup
        .clone()
        .variable("BROWNOUT_DATABASE", new.database.as_ref().expect("set BROWNOUT_TEST_DATABASE"));
    mover.start(&["platform", "move", "--json"]).wait().expect(2, "stop it first");
    old.process = None;
    assert_eq!(mover.start(&["platform", "move"]).wait().code, 0);
    mover.start(&["platform", "move", "--json"]).wait().expect(2, "already has an account");
    old.run_cli("faults stop --operator acme --json").expect(2, "set BROWNOUT_DATABASE");

    let api = api_through(&new, &acme);
    assert_eq!(readable_records(&api), before);
    api.ends(&live, "error", "link");
    api.expect(200, "POST", &format!("runs/{queued}/cancel"), Value::Null);
    new.expect_ledger_verifies();
    let columns = |listing: Vec<String>| {
        std::collections::BTreeSet::from_iter(
            listing.into_iter().filter(|name| !name.contains("sql")),
        )
    };
    assert_eq!(
        columns(old.sql("SELECT t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c").unwrap()),
        columns(new.sql("SELECT table_name || '.' || column_name FROM information_schema.columns WHERE table_schema = 'public'").unwrap()),
    );
}
