//! Runs `brownout explore` as a child process, and collects its progress and its report.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use brownout_model::{Exploration, Status};
use brownout_runner::Error;
use serde::Deserialize;

/// This has room for what a failing command printed last. Older lines are dropped.
const MAX_LOG_LINES: usize = 40;
const MAX_LINE_CHARS: usize = 400;

pub struct ExploreProcess {
    arguments: Vec<String>,
    started_at: Instant,
    /// The child gets SIGTERM when this closes. The kernel closes it however this process ends,
    /// even by SIGKILL.
    stdin: Mutex<Option<ChildStdin>>,
    state: Arc<Mutex<ProcessState>>,
}

#[derive(Default)]
pub struct ProcessState {
    /// The last lines on stderr.
    pub log: VecDeque<String>,
    /// This is set once the process has exited.
    pub outcome: Option<Result<Exploration, Error>>,
}

/// What a command prints under `--json` when it has no result.
#[derive(Deserialize)]
struct ErrorDocument {
    status: Status,
    reason: String,
}

impl ExploreProcess {
    /// `arguments` follow `explore`. No shell reads them.
    pub fn start(program: &Path, arguments: Vec<String>) -> io::Result<Self> {
        let mut child = Command::new(program)
            .args(["explore", "--json", "--stop-when-stdin-closes"])
            .args(&arguments)
            // The exploration has no use for the token, and the user's command would inherit it.
            .env_remove("BROWNOUT_TOKEN")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let stdin = Mutex::new(child.stdin.take());
        let state = Arc::<Mutex<ProcessState>>::default();
        let shared = state.clone();
        std::thread::Builder::new().name("explore".into()).spawn(move || {
            let outcome = follow(child, &shared);
            lock(&shared).outcome = Some(outcome);
        })?;
        Ok(Self { arguments, started_at: Instant::now(), stdin, state })
    }

    pub fn arguments(&self) -> &[String] {
        &self.arguments
    }

    pub fn elapsed(&self) -> Duration {
        self.started_at.elapsed()
    }

    pub fn state(&self) -> MutexGuard<'_, ProcessState> {
        lock(&self.state)
    }

    pub fn has_exited(&self) -> bool {
        self.state().outcome.is_some()
    }

    /// The child ends what it has started, and reports what it has found so far.
    pub fn request_stop(&self) {
        lock(&self.stdin).take();
    }
}

fn follow(mut child: Child, state: &Mutex<ProcessState>) -> Result<Exploration, Error> {
    let stderr = child.stderr.take().ok_or_else(|| Error::internal("explore has no stderr"))?;
    // Both pipes are read at once, so that the child never blocks on a full one.
    let output = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("explore-log".into());
        thread.spawn_scoped(scope, || keep_last_lines(stderr, state))?;
        child.wait_with_output()
    });
    let output = output.map_err(Error::internal)?;
    if let Ok(exploration) = serde_json::from_slice(&output.stdout) {
        return Ok(exploration);
    }
    if let Ok(ErrorDocument { status, reason }) = serde_json::from_slice(&output.stdout) {
        return Err(Error { status, message: reason });
    }
    // A flag that cannot be parsed is reported only on stderr.
    match lock(state).log.front().and_then(|line| line.strip_prefix("error: ")) {
        Some(usage_error) if output.status.code() == Some(2) => Err(Error::refused(usage_error)),
        _ => Err(Error::internal(format!("explore ended with no report ({})", output.status))),
    }
}

fn keep_last_lines(stderr: impl Read, state: &Mutex<ProcessState>) {
    for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).chars().take(MAX_LINE_CHARS).collect();
        let log = &mut lock(state).log;
        if log.len() == MAX_LOG_LINES {
            log.pop_front();
        }
        log.push_back(line);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
