//! The platform's own executor: an ordinary agent in a process of its own. Its policy comes on
//! stdin, and it stops when that closes, so it never outlives the platform.

use std::io::{BufRead, stdin};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use brownout_platform::settings::Executor;
use brownout_platform::{Platform, write_private};
use brownout_policy::policy_file::Policy;
use rustix::process::{Signal, getpid, kill_process};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::commands::agent;
use crate::exit::{Error, Exit};
use crate::output::{Notes, Output};

const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// Among replicas, the one that leads has it.
pub async fn start(
    platform: &Platform,
    executor: Option<&Executor>,
    folder: &Path,
    notes: &Notes,
) -> Result<(), Error> {
    let (token_file, mut policy) = (folder.join("executor.token"), executor.map(Executor::policy));
    if let Some(policy) = &mut policy {
        policy["platform"] = json!({ "url": platform.listen_for_executor().await?, "token_file": token_file.to_string_lossy() });
    }
    let (platform, notes, mut leadership) =
        (platform.clone(), notes.clone(), platform.leadership());
    let is_wanted = policy.is_some();
    let mut enrol = Enrolment {
        platform,
        token_file,
        is_wanted,
        unstarted: policy.map(|policy| format!("{policy}\n")),
        notes,
    };
    if leadership.leads() {
        leadership.gained().await;
        enrol.renew().await?;
    }
    tokio::spawn(async move {
        loop {
            leadership.gained().await;
            if let Err(error) = enrol.renew().await {
                enrol.notes.add(format!("warning: there is no executor: {}", error.message));
            }
        }
    });
    Ok(())
}

struct Enrolment {
    platform: Platform,
    token_file: PathBuf,
    is_wanted: bool,
    /// Its policy, until its process has been started.
    unstarted: Option<String>,
    notes: Notes,
}

impl Enrolment {
    /// The executor of an earlier leader loses its token.
    async fn renew(&mut self) -> Result<(), Error> {
        let token = self.platform.enrol_executor(self.is_wanted).await?;
        if self.is_wanted {
            write_private(&self.token_file, &token).map_err(|error| {
                Error::broken(format!("cannot write {}: {error}", self.token_file.display()))
            })?;
        }
        let (Some(policy), notes) = (self.unstarted.take(), self.notes.clone()) else {
            return Ok(());
        };
        tokio::spawn(async move {
            loop {
                let how = run_once(&policy).await.unwrap_or_else(|error| error.to_string());
                notes.add(format!(
                    "warning: the executor has stopped ({how}), and is started again"
                ));
                tokio::time::sleep(RESTART_PAUSE).await;
            }
        });
        Ok(())
    }
}

async fn run_once(policy: &str) -> std::io::Result<String> {
    // This still names the program if its file has been replaced since.
    let mut child = tokio::process::Command::new("/proc/self/exe")
        .arg0("brownout")
        .args(["platform", "executor"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()?;
    let mut input = child.stdin.take().ok_or(std::io::ErrorKind::BrokenPipe)?;
    let written = input.write_all(policy.as_bytes()).await;
    let status = child.wait().await?;
    written.map(|()| status.to_string())
}

pub fn serve(output: &Output) -> Result<Exit, Error> {
    let mut line = String::new();
    stdin().read_line(&mut line).map_err(Error::refused)?;
    let policy = Policy::from_json(&serde_json::from_str(&line).map_err(Error::refused)?)
        .map_err(Error::refused)?;
    let stop_with_platform = || {
        let _ = stdin().lock().skip_until(0);
        kill_process(getpid(), Signal::TERM)
    };
    std::thread::Builder::new()
        .name("parent".into())
        .spawn(stop_with_platform)
        .map_err(Error::broken)?;
    agent::serve(policy, None, output)
}
