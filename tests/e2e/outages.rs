//! A full disk, a stalled stderr, and what a long-running agent leaves behind.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use rustix::process::{Pid, Resource, Rlimit, kill_process, prlimit};

use crate::support::*;

#[test]
fn init_on_a_full_disk_leaves_no_file_behind() {
    let setup = Setup::empty();
    setup.write(".env", "INVENTORY_URL=http://127.0.0.1:8081\n");
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 0; exec \"$0\" init"]).arg(binary());
    let finished = setup.spawn(&mut limited).wait();
    assert!(finished.code != 0 && finished.stderr.contains("cannot write"), "{}", finished.stderr);
    assert_eq!(std::fs::read_dir(setup.path("brownout")).unwrap().count(), 0);
    assert_eq!(setup.say("init").code, 0);
}

#[test]
fn a_run_whose_disk_fills_still_prints_its_report() {
    let origin = Origin::ok();
    let run = Setup::to(&origin.http()).faulted(&["kind = 'latency'\ndelay = '1ms'"]);
    assert_eq!(run.connect().ask(GET).status(), 200);
    prlimit(
        Pid::from_raw(run.pid().as_raw()),
        Resource::Fsize,
        Rlimit { current: Some(0), maximum: None },
    )
    .unwrap();
    let finished = run.wait();
    assert!(finished.stderr.contains("report is not stored"), "{}", finished.stderr);
    assert_eq!((finished.code, &finished.result()["faults"][0]["hits"]), (3, &1.into()));
}

#[test]
fn an_agent_stops_although_nobody_reads_its_stderr() {
    let setup = Setup::to(&Origin::ok().http());
    setup.save_policy();
    let (reader, writer) = std::io::pipe().unwrap();
    let mut agent = Command::new(binary())
        .args(["agent", "--policy"])
        .arg(setup.path("policy.toml"))
        .env("BROWNOUT_STATE", setup.path("state"))
        .stdout(Stdio::null())
        .stderr(writer.try_clone().unwrap())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(reader).lines();
    lines.find(|line| line.as_ref().unwrap().starts_with("ready")).unwrap().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while rustix::io::write(&writer, &[b'\n'; 4_096]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    // The reload has a line to write.
    for signal in [rustix::process::Signal::HUP, rustix::process::Signal::TERM] {
        kill_process(Pid::from_child(&agent), signal).unwrap();
    }
    eventually("the agent exits", || agent.try_wait().unwrap().is_some());
    assert!(agent.wait().unwrap().success());
}

#[test]
fn a_removed_proxy_leaves_the_metrics_with_its_last_connection() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).agent_lines("metrics = '127.0.0.1:0'");
    let second = format!("[[proxy]]\nname = 'gone'\nupstream = '{}'", origin.http());
    let agent = setup.clone().with(&second).agent();
    let mut open = Conn::to(agent.address_of("gone"));
    assert_eq!(open.ask(GET).status(), 200);
    let agent = agent.reloading(&setup, "reloaded");
    agent.await_metric("connections{proxy=\"gone\"} 1");
    assert_eq!(open.ask(GET).status(), 200);
    drop(open);
    eventually("its series go", || {
        !String::from_utf8_lossy(&agent.monitor("/metrics").body).contains("\"gone\"")
    });
    agent.signal(Signal::SIGTERM);
}

#[test]
fn the_units_pause_before_a_restart_and_the_workflow_needs_nothing_that_a_fork_lacks() {
    for unit in [
        include_str!("../../packaging/brownout-agent.service"),
        include_str!("../../packaging/brownout-platform.service"),
    ] {
        assert!(unit.contains("\nRestartSec="));
    }
    let workflow = include_str!("../../docs/examples/pull-request.yml");
    assert!(!workflow.contains("vars.") && !workflow.contains("secrets."));
}
