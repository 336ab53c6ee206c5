//! Measures the load generator: its requests per CPU second against `wrk`, and how well it keeps to
//! its schedule.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brownout_proxy::io::{now, sleep_until};
use serde_json::Value;

use crate::config::BenchConfig;
use crate::stats::{median, paired_ratio};
use crate::tools::wrk_requests;
use crate::traffic::origin;

const SECONDS: u32 = 3;
const STEADY_RATE: f64 = 50_000.0;
const STEADY_SECONDS: u32 = 20;

/// Both run at full speed over 64 connections. Brownout is asked for 1.5 times the rate that `wrk`
/// has just reached.
pub async fn against_wrk(bench: &BenchConfig) -> Result<(String, String)> {
    let (origin, mut ours, mut theirs) = (origin(100)?, Vec::new(), Vec::new());
    for _ in 0..bench.rounds.div_ceil(2) {
        let (duration, url) = (format!("-d{SECONDS}s"), format!("http://{origin}/"));
        let (output, cpu) = run_pinned(bench, &["wrk", "-t1", "-c64", &duration, &url]).await?;
        let sent = wrk_requests(&output)?;
        let rate = (sent / f64::from(SECONDS)).round();
        let (result, our_cpu) = load(bench, origin, (1.5 * rate).round(), SECONDS, 64).await?;

        theirs.push(sent / cpu);
        ours.push(number(&result["measured"]["load"]["requests"])? / our_cpu);
    }
    let details = format!(
        "Brownout {:.0} and wrk {:.0} requests a CPU second",
        median(&ours),
        median(&theirs)
    );
    Ok((paired_ratio(&ours, &theirs), details))
}

pub async fn schedule_accuracy(bench: &BenchConfig) -> Result<(String, String)> {
    let (result, cpu) = load(bench, origin(100)?, STEADY_RATE, STEADY_SECONDS, 2_000).await?;
    let planned = STEADY_RATE * f64::from(STEADY_SECONDS);
    let (load, measured) = (&result["load"], &result["measured"]["load"]);
    let off = planned - number(&measured["requests"])? + number(&load["late"])?;
    let details = format!(
        "of {planned} requests {} were unsent and {} late; from due to answered, p50 {} ms and p99 {} ms; {:.0}% busy",
        load["unsent"],
        load["late"],
        measured["p50_ms"],
        measured["p99_ms"],
        100.0 * cpu / f64::from(STEADY_SECONDS)
    );
    Ok((format!("{:.2}%", 100.0 * off / planned), details))
}

async fn load(
    bench: &BenchConfig,
    origin: SocketAddr,
    rate: f64,
    seconds: u32,
    max_in_flight: u32,
) -> Result<(Value, f64)> {
    let program = &bench.program;
    let flags = format!(
        "load http://{origin}/ --rate {rate} --duration {seconds}s --max-in-flight {max_in_flight} --driver {} --json",
        bench.driver
    );
    let arguments: Vec<_> = program.to_str().into_iter().chain(flags.split(' ')).collect();
    let (output, cpu) = run_pinned(bench, &arguments).await?;
    let result = serde_json::from_str::<Value>(&output)?["result"].take();
    ensure!(result["measured"]["load"]["failures"] == 0, "requests failed: {output}");
    Ok((result, cpu))
}

/// Runs a command on the proxy's core. Returns its output, and the seconds of CPU that it took.
pub async fn run_pinned(bench: &BenchConfig, arguments: &[&str]) -> Result<(String, f64)> {
    let (before, output) = (children_cpu()?, tempfile::NamedTempFile::new()?);
    let mut child = Command::new("taskset")
        .args(["-c", &bench.proxy_core.to_string()])
        .args(arguments)
        .stdout(output.reopen()?)
        .stderr(Stdio::null())
        .spawn()?;
    while child.try_wait()?.is_none() {
        sleep_until(now() + Duration::from_millis(20)).await;
    }
    Ok((std::fs::read_to_string(output)?, children_cpu()? - before))
}

fn children_cpu() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks = fields.skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

pub fn number(value: &Value) -> Result<f64> {
    value.as_f64().context("the run's result lacks a count")
}
