//! Building and running `brownout`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, LazyLock};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::Value;
use tempfile::TempDir;

use super::{Conn, WAIT_TIMEOUT};

pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(given) = std::env::var_os("BROWNOUT_TEST_BINARY") {
            return given.into();
        }
        let mut cargo = Command::new(env!("CARGO"));
        // With --tests the dependencies get the same features as for this test, and are not built again.
        cargo.args([
            "build",
            "--workspace",
            "--tests",
            "--bin",
            "brownout",
            "--message-format=json",
        ]);
        // Build scripts that watch these would run again, and rebuild everything above them.
        for (name, _) in std::env::vars().filter(|(name, _)| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
        let built = cargo.output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        let messages =
            built.stdout.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let mut programs = messages.filter(|message| {
            message["target"]["name"] == "brownout" && message["profile"]["test"] == false
        });
        programs.next().unwrap()["executable"].as_str().unwrap().into()
    });
    &BINARY
}

pub fn driver() -> String {
    std::env::var("BROWNOUT_TEST_DRIVER").unwrap_or("auto".into())
}

/// Runs a command that needs no files.
pub fn brownout(args: &[&str]) -> Finished {
    Setup::empty().start(args).wait()
}

/// A folder with a policy, whose one proxy is named `up`.
#[derive(Clone)]
pub struct Setup {
    folder: Arc<TempDir>,
    agent: String,
    rest: String,
    variables: Vec<(&'static str, String)>,
}

impl Setup {
    pub fn empty() -> Self {
        Self {
            folder: Arc::new(TempDir::new().unwrap()),
            agent: "workers = 2".into(),
            rest: String::new(),
            variables: Vec::new(),
        }
    }

    pub fn to_replicas(upstreams: &[String]) -> Self {
        Self::to("").replacing("''", &format!("{upstreams:?}"))
    }

    pub fn to(upstream: &str) -> Self {
        let rest = format!(
            "[work]\nfaults = true\nload = true\n[[proxy]]\nname = 'up'\nupstream = '{upstream}'\n"
        );
        Self { rest, ..Self::empty() }
    }

    /// Adds lines to the end of the policy, which is the proxy's table.
    pub fn with(mut self, lines: &str) -> Self {
        self.rest += &format!("{lines}\n");
        self
    }

    pub fn replacing(mut self, from: &str, to: &str) -> Self {
        assert!(self.rest.contains(from), "{from}");
        self.rest = self.rest.replace(from, to);
        self
    }

    pub fn without_proxies(self) -> Self {
        Self { rest: String::new(), ..self }
    }

    pub fn variable(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    pub fn agent_lines(mut self, lines: &str) -> Self {
        self.agent = lines.into();
        self
    }

    /// Lifts the bound on shares, and allows delays long enough that only a fault's end can explain a release.
    pub fn unbounded(self) -> Self {
        self.with("max_error_share = 1\nmax_latency = '5m'")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn agent(&self) -> Brownout {
        self.start(&["agent", "--policy", "policy.toml", "--json"]).ready()
    }

    pub fn run(&self, scenario: &str, command: &[&str]) -> Brownout {
        self.write("scenario.toml", scenario);
        self.start(
            &[&["run", "scenario.toml", "--policy", "policy.toml", "--json", "--"], command]
                .concat(),
        )
    }

    /// A run that lasts until `finish`, and has yet to start its faults if it has a baseline.
    pub fn open_run(&self, scenario: &str) -> Brownout {
        self.run(scenario, &["cat"]).ready()
    }

    /// An open run with no faults, for its report.
    pub fn watched(&self) -> Brownout {
        self.open_run("[objective]\nsuccess_rate = 0").after("running")
    }

    /// An open run whose faults are all live. Each lasts a minute unless it has a `ttl`.
    pub fn faulted(&self, faults: &[&str]) -> Brownout {
        let run = self.open_run(&format!("seed = 7\n{}", Self::faults(faults)));
        faults.iter().fold(run, |run, _| run.after("live for"))
    }

    pub fn faults(faults: &[&str]) -> String {
        let ttl = |fault: &str| if fault.contains("ttl =") { "" } else { "ttl = '1m'" };
        faults
            .iter()
            .map(|fault| format!("[[fault]]\nproxy = 'up'\n{}\n{fault}\n", ttl(fault)))
            .collect()
    }

    /// Runs a command whose words have no spaces in them.
    pub fn say(&self, words: &str) -> Finished {
        self.start(&words.split(' ').collect::<Vec<_>>()).wait()
    }

    pub fn start(&self, args: &[&str]) -> Brownout {
        self.spawn(Command::new(binary()).args(args))
    }

    /// Starts a command for which one system call fails, as a container's profile may make it.
    pub fn start_denying(&self, system_call: i64, args: &[&str]) -> Brownout {
        // A filter binds the thread that sets it, and that thread's children.
        let start = || {
            let filter = SeccompFilter::new(
                [(system_call, Vec::new())].into(),
                SeccompAction::Allow,
                SeccompAction::Errno(nix::libc::EPERM as u32),
                std::env::consts::ARCH.try_into().unwrap(),
            );
            let mut command = Command::new(binary());
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            self.spawn(command.args(args))
        };
        std::thread::scope(|scope| scope.spawn(start).join().unwrap())
    }

    pub fn spawn(&self, command: &mut Command) -> Brownout {
        self.save_policy();
        self.spawn_as_it_is(command)
    }

    pub fn save_policy(&self) {
        let driver = if self.agent.contains("driver") {
            String::new()
        } else {
            format!("driver = '{}'", driver())
        };
        let policy =
            format!("[agent]\napi = '127.0.0.1:0'\n{driver}\n{}\n{}", self.agent, self.rest);
        // Another process may be reading it.
        if std::fs::read_to_string(self.path("policy.toml")).ok().as_ref() != Some(&policy) {
            self.write("policy.toml", policy);
        }
    }

    fn spawn_as_it_is(&self, command: &mut Command) -> Brownout {
        for name in [
            "BROWNOUT_URL",
            "BROWNOUT_TOKEN",
            "BROWNOUT_CA",
            "BROWNOUT_CLOCK_FILE",
            "BROWNOUT_DATABASE",
        ] {
            command.env_remove(name);
        }
        let piped = command
            .env("BROWNOUT_STATE", self.path("state"))
            .envs(self.variables.iter().cloned())
            .current_dir(&*self.folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let (stderr, (sender, lines)) = (BufReader::new(child.stderr.take().unwrap()), channel());
        std::thread::spawn(move || {
            stderr.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let (mut output, (sender, stdout)) = (child.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            let mut text = String::new();
            output.read_to_string(&mut text).map(|_| sender.send(text))
        });
        Brownout { child, lines, stdout, stderr: String::new(), _folder: self.folder.clone() }
    }
}

/// A running process, which is killed if the test ends first.
pub struct Brownout {
    child: Child,
    lines: Receiver<String>,
    stdout: Receiver<String>,
    pub stderr: String,
    _folder: Arc<TempDir>,
}

pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Brownout {
    pub fn ready(self) -> Self {
        self.after("ready:")
    }

    /// Waits for the next line on stderr that holds these words.
    pub fn after(mut self, words: &str) -> Self {
        loop {
            let line = self
                .lines
                .recv_timeout(WAIT_TIMEOUT)
                .unwrap_or_else(|_| panic!("no {words:?} in:\n{}", self.stderr));
            self.stderr += &format!("{line}\n");
            if line.contains(words) {
                return self;
            }
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address_of("up")
    }

    pub fn address_of(&self, proxy: &str) -> SocketAddr {
        let line = self
            .stderr
            .lines()
            .find_map(|line| Some(line.split_once(&format!("proxy {proxy}: "))?.1))
            .unwrap();
        line.split(' ').next().unwrap().parse().unwrap()
    }

    pub fn connect(&self) -> Conn {
        Conn::to(self.address())
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// As a busy machine would. The length is the point, so there is no event to wait for.
    pub fn pause(&self, length: std::time::Duration) {
        self.signal(Signal::SIGSTOP);
        std::thread::sleep(length);
        self.signal(Signal::SIGCONT);
    }

    /// Saves the policy, and waits for these words about it.
    pub fn reloading(self, setup: &Setup, words: &str) -> Self {
        setup.save_policy();
        self.signal(Signal::SIGHUP);
        self.after(words)
    }

    /// A path on the address of the metrics.
    pub fn monitor(&self, path: &str) -> super::Message {
        let address =
            self.stderr.split("metrics: http://").nth(1).unwrap().split('/').next().unwrap();
        Conn::to(address.parse().unwrap()).ask(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    #[track_caller]
    pub fn await_metric(&self, line: &str) {
        super::eventually(line, || {
            self.monitor("/metrics")
                .text()
                .lines()
                .any(|found| found.strip_prefix("brownout_") == Some(line))
        });
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    pub fn peak_resident_mib(&self) -> u64 {
        self.mib("VmHWM:")
    }

    pub fn resident_mib(&self) -> u64 {
        self.mib("VmRSS:")
    }

    fn mib(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    }

    /// Ends an open run, and returns its result.
    pub fn finish(self) -> Value {
        self.close_input().wait().result()
    }

    pub fn typing(mut self, lines: &str) -> Self {
        let _ = self.child.stdin.as_mut().unwrap().write_all(lines.as_bytes());
        self.close_input()
    }

    pub fn close_input(mut self) -> Self {
        self.child.stdin = None;
        self
    }

    pub fn wait(mut self) -> Finished {
        let stdout = self.stdout.recv_timeout(WAIT_TIMEOUT);
        if stdout.is_err() {
            self.child.kill().unwrap();
        }
        let _input = self.child.stdin.take();
        let status = self.child.wait().unwrap();
        let rest: String = std::iter::from_fn(|| self.lines.recv_timeout(WAIT_TIMEOUT).ok())
            .map(|line| line + "\n")
            .collect();
        let stderr = self.stderr.clone() + &rest;
        assert!(stdout.is_ok() && !stderr.contains("panicked"), "it hung or panicked:\n{stderr}");
        Finished { code: status.code().unwrap(), stdout: stdout.unwrap(), stderr }
    }
}

impl Drop for Brownout {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let panic = self.lines.try_iter().find(|line| line.contains("panicked"));
        assert!(panic.is_none() || std::thread::panicking(), "{panic:?}");
    }
}

impl Finished {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }

    pub fn result(&self) -> Value {
        self.json()["result"].take()
    }

    #[track_caller]
    pub fn expect(&self, code: i32, reason: &str) -> Value {
        let json = self.json();
        let is_expected =
            self.code == code && json["reason"].as_str().unwrap_or_default().contains(reason);
        assert!(
            is_expected,
            "wanted {code} and {reason:?}, got {} and {}\n{}",
            self.code, json["reason"], self.stderr
        );
        json["result"].clone()
    }
}
