//! Measures the CPU that Brownout, HAProxy and nginx spend on the same traffic.
//!
//! The proxy has one core; the client and origin share another. Machines drift, so contenders
//! take turns in short rounds, and the result is the median of the ratios within each round.

mod contender;
mod frames;
mod generator;
mod latency;
mod rows;
mod scale;
mod script;
mod stalled;
mod stats;
mod traffic;
mod turns;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brownout_policy::policy_file::DriverChoice;
use brownout_proxy::io::{Driver, block_on, raise_descriptor_limit, spawn, yield_now};
use clap::Parser;

#[derive(Parser)]
pub struct Options {
    /// Run only the rows whose names contain one of these words
    rows: Vec<String>,
    /// Turns for each contender in each row
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The length of a turn, in milliseconds
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u64).range(10..=10_000))]
    millis: u64,
    /// Brownout's driver
    #[arg(long, default_value = "io_uring", value_parser = ["io_uring", "epoll"])]
    driver: String,
}

pub struct Bench {
    rounds: usize,
    turn: Duration,
    driver: String,
    proxy_core: usize,
    /// For a second shard. With no third core it is `proxy_core`, since the client's is never idle.
    second_core: usize,
    /// A certificate and its key, in PEM.
    identity: Vec<u8>,
}

fn identity() -> Result<Vec<u8>> {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -addext subjectAltName=DNS:bench -keyout - -out -";
    let made = std::process::Command::new("openssl")
        .args(request.split(' '))
        .output()
        .context("cannot run openssl")?;
    ensure!(made.status.success(), "openssl: {}", String::from_utf8_lossy(&made.stderr));
    Ok(made.stdout)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let cores = core_affinity::get_core_ids().context("cannot list the cores")?;
    ensure!(cores.len() >= 2, "the bench needs two cores");
    core_affinity::set_for_current(cores[1]);
    raise_descriptor_limit();
    let turn = Duration::from_millis(options.millis);
    let bench = Bench {
        rounds: options.rounds as usize,
        turn,
        driver: options.driver,
        proxy_core: cores[0].id,
        second_core: cores.get(2).unwrap_or(&cores[0]).id,
        identity: identity()?,
    };
    let is_wanted =
        |name: &str| options.rows.is_empty() || options.rows.iter().any(|word| name.contains(word));
    let rows: Vec<_> = rows::ALL.iter().filter(|row| is_wanted(row.name)).collect();
    ensure!(
        !rows.is_empty(),
        "no such row; there are: {}",
        rows::ALL.map(|row| row.name).join(", ")
    );

    println!("| row | result | target | details |\n| --- | --- | --- | --- |");
    block_on(Driver::choose(DriverChoice::Auto)?.0, async {
        // This core never sleeps, so no contender pays for waking it, and no timing includes that.
        spawn(async {
            loop {
                yield_now().await;
            }
        });
        for row in rows {
            println!(
                "{}",
                row.measure(&bench).await.with_context(|| format!("in row {}", row.name))?
            );
        }
        Ok(())
    })?
}
