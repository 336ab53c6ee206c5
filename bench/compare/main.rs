//! Measures how often `brownout compare` is right about real runs of 60 s, with and without a change.
//!
//! Ten pairs of runs go at a time. Each has a service of its own, and they add noise to one another.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

const PARALLEL_PAIRS: usize = 10;
const MEDIAN_WAIT: Duration = Duration::from_micros(4_500);
/// This is about half a millisecond of computing, so that drift in the machine's speed shows.
const MEDIAN_STEPS: f64 = 500_000.0;
/// The standard deviation of the logarithm of a request's time.
const SPREAD: f64 = 0.4;
/// The 90th percentile of a normal distribution, in standard deviations.
const NINETIETH_PERCENTILE: f64 = 1.2816;

#[derive(Clone, Copy, PartialEq)]
enum Shift {
    None,
    /// Every request takes 20 % longer.
    Median,
    /// The slowest tenth take 50 % longer.
    Tail,
}

fn main() -> Result<()> {
    let rows = [
        ("identical", Shift::None, 20, ""),
        ("p50 +20%", Shift::Median, 5, "p50"),
        ("p99 +50%", Shift::Tail, 5, "p99"),
    ];
    let pairs: Vec<Shift> =
        rows.iter().flat_map(|(_, shift, count, _)| vec![*shift; *count]).collect();
    let mut comparisons = Vec::new();
    for round in pairs.chunks(PARALLEL_PAIRS) {
        let threads: Vec<_> = round
            .iter()
            .copied()
            .map(|shift| std::thread::spawn(move || compare_two_runs(shift)))
            .collect();
        for thread in threads {
            comparisons.push(thread.join().map_err(|_| anyhow!("a lane panicked"))??);
        }
    }
    println!(
        "| pairs | right | warned of pauses | smallest change that could show (median) |\n| --- | --- | --- | --- |"
    );
    for (name, shift, count, subject) in rows {
        let mut ours: Vec<&Value> = Vec::new();
        for (pair_shift, comparison) in pairs.iter().zip(&comparisons) {
            if *pair_shift == shift {
                ours.push(comparison);
            }
        }
        let is_right = |comparison: &Value| match shift {
            Shift::None => comparison["verdict"] == "unchanged",
            _ => line(comparison, subject)["change"] == "regressed",
        };
        let smallest = |subject| {
            let mut all: Vec<f64> = ours
                .iter()
                .filter_map(|comparison| line(comparison, subject)["smallest_change"].as_f64())
                .collect();
            all.sort_by(f64::total_cmp);
            100.0 * all.get(all.len() / 2).unwrap_or(&f64::NAN)
        };
        let right = ours.iter().filter(|each| is_right(each)).count();
        let warned = ours.iter().filter(|each| !each["warnings"][0].is_null()).count();
        println!(
            "| {name} | {right} of {count} | {warned} | p50 {:.0}%, p99 {:.0}% |",
            smallest("p50"),
            smallest("p99")
        );
    }
    Ok(())
}

fn line<'a>(comparison: &'a Value, subject: &str) -> &'a Value {
    let mut lines = comparison["lines"].as_array().into_iter().flatten();
    lines.find(|line| line["subject"] == subject).unwrap_or(&Value::Null)
}

fn compare_two_runs(shift: Shift) -> Result<Value> {
    let (folder, current) = (tempfile::tempdir()?, Arc::new(Mutex::new(Shift::None)));
    let brownout = |arguments: &str| {
        let done = Command::new(std::env::current_exe()?.with_file_name("brownout"))
            .args(arguments.split(' '))
            .current_dir(&folder)
            .output()?;
        ensure!(
            matches!(done.status.code(), Some(0 | 1)),
            "{arguments}: {}",
            String::from_utf8_lossy(&done.stdout)
        );
        Ok(done.stdout)
    };
    let load = format!(
        "load http://{} --rate 100 --duration 60s --arrivals poisson --json",
        start_service(current.clone())?
    );
    std::fs::write(folder.path().join("before.json"), brownout(&load)?)?;
    *current.lock().ok().context("the service panicked")? = shift;
    std::fs::write(folder.path().join("after.json"), brownout(&load)?)?;
    Ok(serde_json::from_slice(&brownout("compare before.json after.json --json")?)?)
}

fn start_service(shift: Arc<Mutex<Shift>>) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let shift = shift.lock().map_or(Shift::None, |shift| *shift);
            std::thread::spawn(move || respond(&stream, shift));
        }
    });
    Ok(address)
}

fn respond(mut stream: &TcpStream, shift: Shift) -> std::io::Result<()> {
    for _ in BufReader::new(stream).lines().map_while(Result::ok).filter(String::is_empty) {
        let normal = (-2.0 * (1.0 - fastrand::f64()).ln()).sqrt()
            * (std::f64::consts::TAU * fastrand::f64()).cos();
        let factor = (SPREAD * normal).exp()
            * match shift {
                Shift::Median => 1.2,
                Shift::Tail if normal > NINETIETH_PERCENTILE => 1.5,
                _ => 1.0,
            };
        let steps = 0..(MEDIAN_STEPS * factor) as u64;
        steps.fold(1_u64, |state, step| std::hint::black_box(state.wrapping_mul(31) ^ step));
        std::thread::sleep(MEDIAN_WAIT.mul_f64(factor));
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")?;
    }
    Ok(())
}
