//! Keeps the platform's own executor running. The executor is an ordinary agent in a child process.
//! It reads its policy from stdin and stops when stdin closes, so it never outlives the platform.

use std::io::{self, BufRead, stdin};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use brownout_platform::settings::Executor;
use brownout_platform::{Platform, write_private};
use brownout_policy::policy_file::Policy;
use rustix::process::{Signal, getpid, kill_process};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::error::Error;
use crate::reporter::LogQueue;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Starts the executor once this replica is the leader. Without `settings` it only revokes the
/// token of an earlier executor.
pub async fn start(
    platform: &Platform,
    settings: Option<&Executor>,
    state_folder: &Path,
    log_queue: &LogQueue,
) -> Result<(), Error> {
    let token_file = state_folder.join("executor.token");
    let mut policy = settings.map(Executor::policy);
    if let Some(policy) = &mut policy {
        let url = platform.listen_for_executor().await?;
        policy["platform"] = json!({ "url": url, "token_file": token_file.to_string_lossy() });
    }
    let mut launcher = ExecutorLauncher {
        platform: platform.clone(),
        token_file,
        is_enabled: policy.is_some(),
        pending_policy: policy,
        log_queue: log_queue.clone(),
    };
    let mut leadership = platform.leadership();
    if leadership.leads() {
        leadership.gained().await;
        launcher.enrol().await?;
    }
    tokio::spawn(async move {
        loop {
            leadership.gained().await;
            if let Err(error) = launcher.enrol().await {
                launcher
                    .log_queue
                    .push(format!("warning: there is no executor: {}", error.message));
            }
        }
    });
    Ok(())
}

/// This is the child's side. It reads the policy, and arranges for a SIGTERM when stdin closes.
pub fn receive_policy() -> Result<Policy, Error> {
    let mut line = String::new();
    stdin().read_line(&mut line).map_err(Error::refused)?;
    let json = serde_json::from_str(&line).map_err(Error::refused)?;
    let policy = Policy::from_json(&json).map_err(Error::refused)?;
    let stop_with_parent = || {
        let _ = stdin().lock().skip_until(0);
        kill_process(getpid(), Signal::TERM)
    };
    let thread = std::thread::Builder::new().name("parent".into());
    thread.spawn(stop_with_parent).map_err(Error::internal)?;
    Ok(policy)
}

struct ExecutorLauncher {
    platform: Platform,
    token_file: PathBuf,
    is_enabled: bool,
    /// The executor's policy, until its process has been started.
    pending_policy: Option<Value>,
    log_queue: LogQueue,
}

impl ExecutorLauncher {
    /// Issues a new token, which shuts out the executor of an earlier leader.
    async fn enrol(&mut self) -> Result<(), Error> {
        let token = self.platform.enrol_executor(self.is_enabled).await?;
        if self.is_enabled {
            write_private(&self.token_file, &token).map_err(|error| {
                Error::internal(format!("cannot write {}: {error}", self.token_file.display()))
            })?;
        }
        if let Some(policy) = self.pending_policy.take() {
            tokio::spawn(keep_running(policy, self.log_queue.clone()));
        }
        Ok(())
    }
}

async fn keep_running(policy: Value, log_queue: LogQueue) {
    loop {
        let cause = match run_process(&policy).await {
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        log_queue
            .push(format!("warning: the executor has stopped ({cause}), and is started again"));
        tokio::time::sleep(RESTART_DELAY).await;
    }
}

async fn run_process(policy: &Value) -> io::Result<ExitStatus> {
    // This path still names the running program if its file has been replaced.
    let mut child = tokio::process::Command::new("/proc/self/exe")
        .arg0("brownout")
        .args(["platform", "executor"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()?;
    let mut child_stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let written = child_stdin.write_all(format!("{policy}\n").as_bytes()).await;
    let status = child.wait().await?;
    written.map(|()| status)
}
