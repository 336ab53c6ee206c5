//! Measures the time that capture adds to each connection.
//!
//! Only a child process can be captured, so the client is this program, started again.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use brownout_proxy::io::{now, sleep_until};

use crate::config::BenchConfig;
use crate::rounds::SMALL_BODY_BYTES;
use crate::stats::{median, paired_ratio};
use crate::traffic::{REQUEST, origin};

/// The first connection also pays for making the destination's proxy.
const WARM_UP_CONNECTIONS: u32 = 20;
const TIMED_CONNECTIONS: u32 = 500;
const TURN_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// This is the fault-free run of an exploration, in which every call is read.
const SCENARIO: &str = "findings.differential = true";
/// A differential run keeps its command's output to itself, so the client writes to a file.
const RESULT_FILE: &str = "result";

pub async fn connection_cost(bench: &BenchConfig) -> Result<(String, String)> {
    let (mut bare, mut captured) = (Vec::new(), Vec::new());
    for round in 0..bench.rounds {
        // The order alternates, so that drift favours neither side.
        for is_captured in [round % 2 == 0, round % 2 == 1] {
            let micros = take_turn(bench, is_captured).await?;
            if is_captured { captured.push(micros) } else { bare.push(micros) }
        }
    }
    let added = Vec::from_iter(captured.iter().zip(&bare).map(|(with, without)| with - without));
    let details = format!(
        "captured {:.0} µs, bare {:.0} µs; the ratio is {}",
        median(&captured),
        median(&bare),
        paired_ratio(&captured, &bare)
    );
    Ok((format!("{:.0} µs", median(&added)), details))
}

/// Returns the microseconds for each connection.
async fn take_turn(bench: &BenchConfig, is_captured: bool) -> Result<f64> {
    // A closed connection holds its port for a minute, but only towards the same origin.
    let origin = origin(SMALL_BODY_BYTES)?;
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("log");
    let mut command = Command::new("taskset");
    command.args(["-c", &bench.proxy_core.to_string()]);
    if is_captured {
        fs::write(folder.path().join("scenario.toml"), SCENARIO)?;
        command.arg(&bench.program).args(["run", "scenario.toml", "--capture", "--"]);
    }
    let mut child = command
        .arg(std::env::current_exe()?)
        .args(["--connect-to", &origin.to_string()])
        .current_dir(&folder)
        .env("BROWNOUT_STATE", folder.path().join("state"))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log)?)
        .spawn()?;
    // The origin runs on this thread, so the wait must not block.
    let deadline = Instant::now() + TURN_TIMEOUT;
    while child.try_wait()?.is_none() {
        if Instant::now() > deadline {
            child.kill()?;
        }
        sleep_until(now() + POLL_INTERVAL).await;
    }
    let (status, result) = (child.wait()?, folder.path().join(RESULT_FILE));
    if !status.success() || !result.exists() {
        bail!("the client did not finish ({status}): {}", fs::read_to_string(&log)?);
    }
    let (micros, was_redirected): (f64, bool) = serde_json::from_slice(&fs::read(result)?)?;
    ensure!(was_redirected == is_captured, "the connections took the wrong path");
    Ok(micros)
}

/// The client's `main`. It times itself, so that starting Brownout is not counted.
pub fn run_client(origin: SocketAddr) -> Result<()> {
    let mut was_redirected = false;
    for _ in 0..WARM_UP_CONNECTIONS {
        was_redirected = exchange(origin)?.peer_addr()? != origin;
    }
    let started_at = Instant::now();
    for _ in 0..TIMED_CONNECTIONS {
        exchange(origin)?;
    }
    let micros = started_at.elapsed().as_secs_f64() * 1e6 / f64::from(TIMED_CONNECTIONS);
    Ok(fs::write(RESULT_FILE, serde_json::to_vec(&(micros, was_redirected))?)?)
}

/// Connects, sends one request and reads its whole response.
fn exchange(origin: SocketAddr) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(origin).context("cannot connect to the origin")?;
    stream.write_all(REQUEST)?;
    let (mut response, mut filled) = ([0; 1024], 0);
    loop {
        let count = stream.read(&mut response[filled..])?;
        ensure!(count > 0, "the response was cut short");
        filled += count;
        if response[..filled.saturating_sub(SMALL_BODY_BYTES)].ends_with(b"\r\n\r\n") {
            ensure!(response.starts_with(b"HTTP/1.1 200"), "the answer was not a 200");
            return Ok(stream);
        }
    }
}
