//! The settings that all rows of one benchmark run share.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

#[derive(Clone)]
pub struct BenchConfig {
    /// The `brownout` binary that is measured.
    pub program: PathBuf,
    pub rounds: usize,
    /// How long each contender is measured in each round.
    pub round_length: Duration,
    pub driver: String,
    pub proxy_core: usize,
    /// The core of a second shard. Without a third core this is `proxy_core`, because the client's
    /// core is never idle.
    pub second_core: usize,
    /// A certificate followed by its key.
    pub certificate_pem: Vec<u8>,
}

pub fn self_signed_certificate() -> Result<Vec<u8>> {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -addext subjectAltName=DNS:bench -keyout - -out -";
    let output =
        Command::new("openssl").args(request.split(' ')).output().context("cannot run openssl")?;
    ensure!(output.status.success(), "openssl: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
