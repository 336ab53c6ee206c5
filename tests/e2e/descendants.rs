//! All that a run's command starts ends with the run.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};

use crate::support::*;

/// Starts a child, an orphan and one in a session of its own. Each writes its id to `pids`.
const FAMILY: &str = "sleep 100 & echo $! >> pids; (sleep 100 & echo $! >> pids); \
    setsid sh -c 'echo $$ >> pids; exec sleep 100' &";

fn run_family(setup: &Setup, script: &str) -> (Brownout, Vec<String>) {
    setup.write("scenario.toml", Setup::faults(&["kind = 'latency'\ndelay = '1ms'"]));
    let mut command = Command::new(binary());
    command.args("run scenario.toml --policy policy.toml --json -- sh -c".split(' ')).arg(script);
    let run = setup.spawn(command.process_group(0)).after("live for");
    let pids = || std::fs::read_to_string(setup.path("pids")).unwrap_or_default();
    eventually("all three have started", || pids().lines().count() == 3);
    let pids: Vec<String> = pids().lines().map(Into::into).collect();
    assert!(pids.iter().all(|pid| is_alive(pid)));
    (run, pids)
}

fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn sigterm_ends_them_before_the_run_is_reported() {
    let origin = Origin::ok();
    let (run, pids) = run_family(&Setup::to(&origin.http()), &format!("{FAMILY} wait"));
    run.signal(Signal::SIGTERM);
    assert_eq!(run.wait().json()["status"], "cancelled");
    assert!(!pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn sigkill_ends_them_too_even_if_they_ignore_sigterm() {
    let origin = Origin::ok();
    let script = format!("trap '' TERM; {FAMILY} wait");
    let (run, pids) = run_family(&Setup::to(&origin.http()), &script);
    run.signal(Signal::SIGKILL);
    eventually("all have ended", || !pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn a_signal_to_the_whole_process_group_ends_those_that_left_it() {
    for signal in [Signal::SIGINT, Signal::SIGHUP, Signal::SIGKILL] {
        let origin = Origin::ok();
        let (run, pids) = run_family(&Setup::to(&origin.http()), &format!("{FAMILY} wait"));
        killpg(run.pid(), signal).unwrap();
        eventually("all have ended", || !pids.iter().any(|pid| is_alive(pid)));
    }
}

#[test]
fn what_a_command_leaves_behind_ends_and_its_exit_code_still_counts() {
    let origin = Origin::ok();
    let script = format!("{FAMILY} read code; exit $code");
    let (run, pids) = run_family(&Setup::to(&origin.http()), &script);
    assert_eq!(run.typing("7\n").wait().result()["command"]["code"], 7);
    assert!(!pids.iter().any(|pid| is_alive(pid)));
}
