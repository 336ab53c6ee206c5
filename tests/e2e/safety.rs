//! Faults end whatever else goes wrong, and stopping harms nobody.

use std::process::Command;

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::*;

const HOLD: &str = "kind = 'latency'\ndelay = '2m'";

/// Freezes one thread alone, as a debugger would, until it is dropped.
struct Stall(Pid);

impl Stall {
    fn control_thread_of(run: &Brownout) -> Self {
        Self::thread_of(run, "control")
    }

    fn thread_of(run: &Brownout, name: &str) -> Self {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", run.pid())).unwrap().map(Result::unwrap);
        let mut named = threads.filter(|thread| {
            std::fs::read_to_string(thread.path().join("comm")).unwrap().trim_end() == name
        });
        let thread =
            Pid::from_raw(named.next().unwrap().file_name().to_str().unwrap().parse().unwrap());
        ptrace::seize(thread, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(thread).unwrap();
        waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
        Self(thread)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        ptrace::detach(self.0, None).unwrap();
    }
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_shard_that_stops_answering_ends_the_agent_loudly() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).agent_lines("workers = 2");
    let agent = setup.agent();
    let stall = Stall::thread_of(&agent, "shard-1");
    let agent = agent.after("a shard has stopped");
    // The process cannot be reaped before its traced thread.
    waitpid(stall.0, Some(WaitPidFlag::__WALL)).unwrap();
    std::mem::forget(stall);
    assert_eq!(agent.wait().code, 3);
}

#[test]
fn with_the_control_thread_stalled_a_fault_ends_at_its_deadline() {
    let origin = Origin::ok();
    let run = Setup::to(&origin.http()).unbounded().faulted(&[&format!("{HOLD}\nttl = '1s'")]);
    let (stall, took) = timed(|| {
        let stall = Stall::control_thread_of(&run);
        run.connect().send(GET).expect(OK).send(GET).expect(OK);
        stall
    });
    assert!((ms(500)..ms(2_000)).contains(&took), "{took:?}");
    drop(stall);
    let fault = &run.finish()["faults"][0];
    assert_eq!(
        (&fault["hits"], &fault["ended_ms"], &fault["ended_by"]),
        (&json!(1), &json!(1_000), &json!("ttl"))
    );
}

#[test]
fn with_the_control_thread_stalled_a_long_fault_ends_with_its_lease_and_the_run_says_so() {
    let origin = Origin::echo();
    let run = Setup::to(&origin.tcp()).unbounded().faulted(&[HOLD]);
    let stall = Stall::control_thread_of(&run);
    let (_, took) = timed(|| _ = run.connect().send("held").expect("held"));
    assert!((ms(2_300)..ms(4_500)).contains(&took), "{took:?}");
    drop(stall);
    assert_eq!(run.wait().expect(3, "control thread stalled")["faults"][0]["ended_by"], "abort");
}

#[test]
fn a_signal_ends_every_fault_first_then_drains_and_still_reports() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let origin = Origin::manual();
        let run = Setup::to(&origin.http())
            .unbounded()
            .run(&Setup::faults(&[HOLD]), &[])
            .after("live for");
        let (mut held, mut slow, mut idle) = (run.connect(), run.connect(), run.connect());
        slow.send(GET);
        let mut slow_up = origin.accept();
        held.send(GET);
        let mut up = origin.accept();
        up.expect(GET).send(OK);
        run.signal(signal);
        held.expect(OK);
        idle.expect_fin();
        slow_up.expect(GET).send(OK);
        slow.expect(OK).expect_fin();
        let finished = run.wait();
        assert_eq!(finished.expect(3, "cancelled")["faults"][0]["ended_by"], "cancel");
        assert_eq!(finished.json()["status"], "cancelled");
    }
}

#[test]
fn a_stopping_agent_lets_a_tcp_call_finish_and_closes_idle_connections_cleanly() {
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.tcp()).agent();
    let (mut idle, _idle_up) = (proxy.connect(), origin.accept());
    let (mut busy, mut up) = (proxy.connect(), origin.accept());
    busy.send("query");
    up.expect("query");
    proxy.signal(Signal::SIGTERM);
    idle.expect_fin();
    assert!(Conn::try_to(proxy.address()).is_err());
    up.send("rows");
    busy.expect("rows").expect_fin();
    assert_eq!(proxy.wait().code, 0);
}

#[test]
fn a_cancelled_run_ends_its_command() {
    let origin = Origin::ok();
    let script = "trap 'echo tidied; exit' TERM; echo waiting; while :; do sleep 0.05; done";
    let run = Setup::to(&origin.http())
        .run(&Setup::faults(&["kind = 'drop'\ncount = 1"]), &["sh", "-c", script])
        .after("waiting");
    run.signal(Signal::SIGTERM);
    let finished = run.wait();
    assert!(finished.code == 3 && finished.stderr.contains("tidied"));
}

/// Starts an agent as a container's default profile would: with `io_uring_setup` denied.
fn agent_without_io_uring(setup: Setup) -> Brownout {
    setup.start_denying(
        nix::libc::SYS_io_uring_setup,
        &["agent", "--policy", "policy.toml", "--json"],
    )
}

#[test]
fn where_io_uring_is_denied_auto_runs_on_epoll_and_says_so() {
    let origin = Origin::ok();
    let proxy =
        agent_without_io_uring(Setup::to(&origin.http()).agent_lines("driver = 'auto'")).ready();
    assert!(
        proxy.stderr.contains("using epoll, because io_uring is not available")
            && proxy.stderr.contains("on epoll")
    );
    assert_eq!(proxy.connect().ask(GET).status(), 200);
    agent_without_io_uring(Setup::to(&origin.http()).agent_lines("driver = 'io_uring'"))
        .wait()
        .expect(2, "seccomp");
}

#[test]
fn nothing_of_the_traffic_or_a_secret_is_in_a_report_or_on_stderr() {
    let origin = Origin::answering(|request| {
        assert_eq!(
            (request.header("authorization"), request.text()),
            (Some("MARKER-secret"), "MARKER-body")
        );
        OK.into()
    });
    let setup = Setup::to(&origin.http()).replacing("[work]", "[work]\nsecrets = ['TOKEN']");
    let fault = "kind = 'error'\nttl = '500ms'\ncount = 2\nbody = 'MARKER-error'\nmatch.header.x-key = 'MARKER-value'";
    let load = "[load]\nproxy = 'up'\npath = '/p?MARKER-query'\nrate = 50\nduration = '500ms'\nbody = 'MARKER-body'\n\
                headers = { x-key = 'MARKER-value', authorization = { env = 'TOKEN' } }";
    setup.write("scenario.toml", Setup::faults(&[fault]) + load);
    for format in ["json", "text"] {
        let args = ["run", "scenario.toml", "--policy", "policy.toml", "--format", format];
        let finished =
            setup.spawn(Command::new(binary()).args(args).env("TOKEN", "MARKER-secret")).wait();
        assert!(finished.code == 0 && !(finished.stdout + &finished.stderr).contains("MARKER"));
    }
    assert_eq!(origin.requests(), 2 * 23);
}

#[test]
fn a_signal_ends_the_faults_even_while_stderr_is_blocked() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).unbounded();
    // Nobody reads the log after the faults' lines. The command fills it, and the delay's end blocks on it.
    setup
        .write("scenario.toml", Setup::faults(&["kind = 'error'", &format!("{HOLD}\nttl = '1s'")]));
    let script = "mkfifo log; exec 3<&0; (exec 4<&0; sed '/latency.*live for/q' >&2; cat <&3) <log >/dev/null &\n\
                  exec \"$0\" run scenario.toml --policy policy.toml -- sh -c 'sleep 0.2; exec yes >&2' 2>log";
    let run = setup.spawn(Command::new("sh").args(["-c", script]).arg(binary())).after("live for");
    let mut client = run.connect();
    assert_eq!(client.ask(GET).status(), 503);
    run.signal(Signal::SIGTERM);
    eventually("the fault ended", || client.ask(GET).status() == 200);
}

#[test]
fn a_command_keeps_the_descriptor_limit_that_it_would_have_had() {
    let setup = Setup::to("127.0.0.1:1");
    setup.write("scenario.toml", Setup::faults(&["kind = 'drop'\ncount = 1\nttl = '1s'"]));
    let script = "ulimit -Sn 200; exec \"$0\" run scenario.toml --policy policy.toml -- sh -c 'read -r go; ulimit -Sn'";
    let run =
        setup.spawn(Command::new("sh").args(["-c", script]).arg(binary())).after("ended by ttl");
    assert!(run.close_input().wait().stdout.starts_with("200\n"));
}
