//! Other people's load tools as clients: `wrk`, `h2load` and `iperf3`. They share our core.

use std::cell::Cell;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brownout_proxy::io::{now, sleep_until};
use serde_json::Value;

use crate::http2;
use crate::process::{ChildGuard, free_addresses};

/// `wrk` and `iperf3` take only whole seconds.
const SECONDS: &str = "1";
const TIMEOUT: Duration = Duration::from_secs(20);
const TARGET: &str = "/price?item=1042";

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub enum LoadTool {
    Wrk,
    H2load {
        is_grpc: bool,
    },
    /// The flags say how many streams there are, and which way they go.
    Iperf3(&'static [&'static str]),
}

/// Whether a tool needs our core, so that nothing should spin on it.
pub fn is_running() -> bool {
    IS_RUNNING.get()
}

/// Leaves our core to a server for as long as `work` takes.
pub async fn sharing_core<T>(work: impl Future<Output = T>) -> T {
    IS_RUNNING.set(true);
    let output = work.await;
    IS_RUNNING.set(false);
    output
}

pub fn start_iperf3_server() -> Result<(ChildGuard, SocketAddr)> {
    let address = free_addresses(1)?[0];
    let server = Command::new("iperf3")
        .args([
            "--server",
            "--forceflush",
            "--interval",
            "0",
            "--bind",
            "127.0.0.1",
            "--port",
            &address.port().to_string(),
        ])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot run iperf3")?;
    let mut server = ChildGuard(server);
    // It prints its first line once it listens. The rest is read and dropped.
    let mut output = server.0.stdout.take().context("iperf3 has no output")?;
    std::io::Read::read_exact(&mut output, &mut [0])?;
    std::thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
    Ok((server, address))
}

impl LoadTool {
    /// Runs for a second, and returns the requests that were answered, or for `iperf3` the bytes
    /// that arrived. Any failure is an error.
    pub async fn run(self, address: SocketAddr, connections: usize) -> Result<f64> {
        let connections = format!("-c{connections}");
        match self {
            Self::Wrk => {
                let url = format!("http://{address}{TARGET}");
                wrk_requests(&output_of("wrk", &["-t1", &connections, "-d", SECONDS, &url]).await?)
            }
            Self::H2load { is_grpc } => {
                let message = tempfile::NamedTempFile::new()?;
                std::fs::write(&message, http2::BODY)?;
                let url = format!(
                    "http://{address}{}",
                    if is_grpc { "/shop.Engine/Price" } else { TARGET }
                );
                let mut arguments = vec!["-t1", &connections, "-m16", "-D", SECONDS, &url];
                if is_grpc {
                    arguments.extend([
                        "-H",
                        "content-type: application/grpc",
                        "-H",
                        "te: trailers",
                        "-d",
                    ]);
                    arguments.extend(message.path().to_str());
                }
                h2load_requests(&output_of("h2load", &arguments).await?)
            }
            Self::Iperf3(flags) => {
                // The server closes its port for a moment after each client.
                sleep_until(now() + Duration::from_millis(50)).await;
                let port = address.port().to_string();
                let common =
                    ["--client", "127.0.0.1", "--port", &port, "--time", SECONDS, "--json"];
                iperf3_bytes(&output_of("iperf3", &[&common, flags].concat()).await?)
            }
        }
    }
}

pub fn wrk_requests(output: &str) -> Result<f64> {
    ensure!(!output.contains("errors") && !output.contains("Non-2xx"), "wrk: {output}");
    let count_line = output.lines().find_map(|line| line.split_once(" requests in "));
    Ok(count_line.with_context(|| format!("wrk: {output}"))?.0.trim().parse()?)
}

fn h2load_requests(output: &str) -> Result<f64> {
    let is_clean = output.contains(" 0 failed, 0 errored") && output.contains(" 0 4xx, 0 5xx");
    ensure!(is_clean, "h2load: {output}");
    let count = output.split_once(" succeeded").and_then(|(before, _)| before.rsplit(' ').next());
    Ok(count.with_context(|| format!("h2load: {output}"))?.parse()?)
}

fn iperf3_bytes(output: &str) -> Result<f64> {
    let report: Value = serde_json::from_str(output)?;
    ensure!(report["error"].is_null(), "iperf3: {}", report["error"]);
    let bytes = |sum: &str| report["end"][sum]["bytes"].as_f64().unwrap_or(0.0);
    Ok(bytes("sum_received") + bytes("sum_received_bidir_reverse"))
}

async fn output_of(program: &str, arguments: &[&str]) -> Result<String> {
    let (output, deadline) = (tempfile::NamedTempFile::new()?, now() + TIMEOUT);
    let child = Command::new(program)
        .args(arguments)
        .stdout(output.reopen()?)
        .stderr(Stdio::null())
        .spawn();
    let mut child = ChildGuard(child.with_context(|| format!("cannot run {program}"))?);
    IS_RUNNING.set(true);
    while child.0.try_wait()?.is_none() && now() < deadline {
        sleep_until(now() + Duration::from_millis(20)).await;
    }
    IS_RUNNING.set(false);
    ensure!(now() < deadline, "{program} hung");
    Ok(std::fs::read_to_string(output)?)
}
