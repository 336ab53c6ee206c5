//! The platform's own executor: an ordinary agent in a process of its own. Its policy comes on
//! stdin, and it stops when that closes, so it never outlives the platform.

use std::io::{BufRead, stdin};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use brownout_platform::{Platform, write_private};
use brownout_policy::operator::Executor;
use brownout_policy::owner::Policy;
use rustix::process::{Signal, getpid, kill_process};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::commands::agent;
use crate::exit::{Error, Exit};
use crate::output::{Notes, Output};

const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub async fn start(
    platform: &Platform,
    executor: Option<&Executor>,
    folder: &Path,
    notes: &Notes,
) -> Result<(), Error> {
    let (token, token_file) =
        (platform.enrol_executor(executor.is_some()).await?, folder.join("executor.token"));
    let Some(mut policy) = executor.map(Executor::policy) else { return Ok(()) };
    write_private(&token_file, &token).map_err(|error| {
        Error::broken(format!("cannot write {}: {error}", token_file.display()))
    })?;
    policy["platform"] = json!({ "url": platform.listen_for_executor().await?, "token_file": token_file.to_string_lossy() });
    let (line, notes) = (format!("{policy}\n"), notes.clone());
    tokio::spawn(async move {
        loop {
            let how = run_once(&line).await.unwrap_or_else(|error| error.to_string());
            notes.add(format!("warning: the executor has stopped ({how}), and is started again"));
            tokio::time::sleep(RESTART_PAUSE).await;
        }
    });
    Ok(())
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
