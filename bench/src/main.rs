//! Measures the CPU that Brownout, HAProxy and nginx spend on the same traffic.
//!
//! The proxy has one core; the client and origin share another. Machines drift, so contenders
//! take turns in short rounds, and the result is the median of the ratios within each round.

mod capture;
mod closed_loop;
mod config;
mod contender;
mod database_servers;
mod delay_error;
mod dialogues;
mod fixed_exchange;
mod generator;
mod http2;
mod latency;
mod process;
mod rounds;
mod routed;
mod rows;
mod scale;
mod stalled;
mod stats;
mod tools;
mod traffic;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brownout_policy::policy_file::DriverChoice;
use brownout_proxy::io::{
    Driver, block_on, now, raise_descriptor_limit, sleep_until, spawn, yield_now,
};
use clap::Parser;
use config::{BenchConfig, self_signed_certificate};

#[derive(Parser)]
pub struct Options {
    /// Run only the rows whose names contain one of these words
    rows: Vec<String>,
    /// Turns for each contender in each row. A row with a load tool has half as many, of a second each
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of a turn, in milliseconds
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u64).range(10..=10_000))]
    millis: u64,
    /// Brownout's driver
    #[arg(long, default_value = "io_uring", value_parser = ["io_uring", "epoll"])]
    driver: String,
    /// Compare with this other `brownout` binary, rather than with the peers
    #[arg(long, value_name = "BINARY")]
    baseline: Option<PathBuf>,
    /// Measure this `brownout` binary, rather than the one beside this program
    #[arg(long, value_name = "BINARY")]
    program: Option<PathBuf>,
    /// Be the client of the capture row
    #[arg(long, hide = true)]
    connect_to: Option<SocketAddr>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(origin) = options.connect_to {
        return capture::run_client(origin);
    }
    let cores = core_affinity::get_core_ids().context("cannot list the cores")?;
    ensure!(cores.len() >= 2, "the bench needs two cores");
    core_affinity::set_for_current(cores[1]);
    raise_descriptor_limit();
    let round_length = Duration::from_millis(options.millis);
    let program = match &options.program {
        Some(path) => find_binary(path)?,
        None => std::env::current_exe()?.with_file_name("brownout"),
    };
    let bench = BenchConfig {
        program,
        rounds: options.rounds as usize,
        round_length,
        driver: options.driver,
        proxy_core: cores[0].id,
        second_core: cores.get(2).unwrap_or(&cores[0]).id,
        certificate_pem: self_signed_certificate()?,
    };
    let baseline = match &options.baseline {
        Some(path) => Some(BenchConfig { program: find_binary(path)?, ..bench.clone() }),
        None => None,
    };
    let is_selected =
        |name: &str| options.rows.is_empty() || options.rows.iter().any(|word| name.contains(word));
    let rows: Vec<_> = rows::ALL.iter().filter(|row| is_selected(row.name)).collect();
    ensure!(
        !rows.is_empty(),
        "no such row; there are: {}",
        rows::ALL.map(|row| row.name).join(", ")
    );

    println!("| row | result | target | details |\n| --- | --- | --- | --- |");
    block_on(Driver::choose(DriverChoice::Auto)?.0, async {
        // This task keeps the core awake, so that no contender pays for waking it and no timing
        // includes that.
        spawn(async {
            loop {
                if tools::is_running() {
                    sleep_until(now() + Duration::from_millis(20)).await;
                }
                yield_now().await;
            }
        });
        for row in rows {
            let measured = match &baseline {
                Some(baseline) => row.compare_builds(&bench, baseline).await,
                None => row.measure(&bench).await,
            };
            let (result, details) = measured.with_context(|| format!("in row {}", row.name))?;
            let target = if baseline.is_some() { "" } else { row.target };
            println!("| {} | {result} | {target} | {details} |", row.name);
        }
        Ok(())
    })?
}

/// Contenders run in folders of their own, where a relative path would not lead to the binary.
fn find_binary(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}
