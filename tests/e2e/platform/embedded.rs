//! The platform that is embedded in an agent or a command, for one user on one machine.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::support::*;

fn cli(setup: &Setup, words: &str) -> Finished {
    setup.start(&[&["--json"], &words.split(' ').collect::<Vec<_>>()[..]].concat()).wait()
}

fn runs(setup: &Setup) -> Vec<Value> {
    cli(setup, "runs list").json()["items"].as_array().unwrap().clone()
}

#[test]
fn an_agent_takes_runs_and_faults_with_no_setup() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).unbounded();
    setup.write("s.toml", "load = { proxy = 'up', rate = 20, duration = '100ms' }");
    cli(&setup, "run s.toml").expect(2, "brownout agent --policy");
    let agent = setup.agent();
    for file in ["token", "brownout.db"] {
        assert_eq!(
            std::fs::metadata(setup.path("state").join(file)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    assert_eq!(
        [
            cli(&setup, "run s.toml").code,
            cli(&setup, "faults add up error --ttl 1m").code,
            status_through(&agent).into()
        ],
        [0, 0, 503]
    );
    assert_eq!(cli(&setup, "run s --no-wait").json()["status"], "queued");
    cli(&setup, "faults stop --hold");
    let agent = agent.after("ended by cancel");
    cli(&setup, "faults release").expect(2, "signed in");
    assert_eq!(
        [status_through(&agent).into(), cli(&setup, "faults release --operator local").code],
        [200, 0]
    );

    let token = std::fs::read(setup.path("state/token")).unwrap();
    agent.signal(Signal::SIGTERM);
    agent.wait();
    assert_eq!(column(&runs(&setup), "status"), ["cancelled", "cancelled", "passed"]);
    let (_first, _second) = (setup.agent(), setup.agent());
    assert_eq!(std::fs::read(setup.path("state/token")).unwrap(), token);
    cli(&setup, "run s.toml").expect(2, "say which agent");
}

#[test]
fn several_runs_at_once_on_one_state_folder_all_succeed_and_are_listed() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).agent_lines("workers = 1");
    setup.write("s.toml", "load = { proxy = 'up', rate = 10, duration = '300ms' }");
    let all = [0; 8]
        .map(|_| setup.start(&["run", "s.toml", "--policy", "policy.toml", "--json"]))
        .map(Brownout::wait);
    assert!(
        all.iter().all(|run| run.code == 0 && !run.stderr.contains("api:")),
        "{:?}",
        all.map(|run| run.stdout + &run.stderr)
    );
    let listed = runs(&setup);
    assert!(listed.len() == 8 && all.iter().all(|run| listed.contains(&run.json())));
    assert_eq!(cli(&setup, &format!("runs show {}", text(&listed[0]["id"]))).json(), listed[0]);
}

#[test]
fn only_a_run_whose_process_died_is_recovered_and_stop_reaches_the_living() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).unbounded();
    let [dead, alive] = [0; 2].map(|_| setup.faulted(&["kind = 'error'"]));
    drop(dead);
    let listed = runs(&setup);
    assert_eq!(
        (column(&listed, "status"), status_through(&alive)),
        (vec!["running".into(), "error".into()], 503)
    );
    assert_eq!(listed[1]["result"]["faults"][0]["ended_by"], "link_lost");
    cli(&setup, &format!("run scenario.toml --agent {}", text(&listed[0]["executor"])))
        .expect(2, "only the command that started it");
    let viewer =
        setup.start(&["runs", "watch", &text(&listed[0]["id"]), "--json"]).after("live for");
    cli(&setup, "faults stop");
    alive.wait().expect(3, "cancelled by local user");
    viewer.wait().expect(3, "cancelled by local user");
    assert_eq!(cli(&setup, "platform verify").code, 0);
}

#[test]
fn a_state_folder_that_cannot_be_used_is_named() {
    let setup = Setup::empty();
    setup.write("state", "a file");
    cli(&setup, "runs list").expect(3, "cannot use the state folder");
    std::fs::remove_file(setup.path("state")).unwrap();
    std::fs::create_dir(setup.path("state")).unwrap();
    setup.write("state/brownout.db", "not a database ".repeat(100));
    cli(&setup, "runs list").expect(3, "brownout.db");
    assert!(is_stored(&setup, "not a database"));
}
