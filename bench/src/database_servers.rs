//! Real database servers, which share our core.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::process::{ChildGuard, free_addresses};

const NOBODY: u32 = 65_534;

pub struct Postgres {
    pub address: SocketAddr,
    programs: PathBuf,
    folder: TempDir,
}

pub fn start_redis() -> Result<(ChildGuard, SocketAddr)> {
    let address = free_addresses(1)?[0];
    let flags = ["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""];
    let server = Command::new("redis-server").args(flags).stdout(Stdio::null()).spawn();
    let (server, started) =
        (ChildGuard(server.context("cannot run redis-server")?), Instant::now());
    while TcpStream::connect(address).is_err() {
        ensure!(started.elapsed() < Duration::from_secs(10), "Redis did not start");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok((server, address))
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let versions =
            std::fs::read_dir("/usr/lib/postgresql").context("PostgreSQL is not installed")?;
        let newest = versions
            .filter_map(|entry| Some(entry.ok()?.path()))
            .max()
            .context("PostgreSQL is not installed")?;
        let server = Self {
            address: free_addresses(1)?[0],
            programs: newest.join("bin"),
            folder: tempfile::tempdir()?,
        };
        if server.folder.path().metadata()?.uid() == 0 {
            chown(&server.folder, Some(NOBODY), None)?;
        }
        server.run("initdb", &["-D", "data", "-U", "postgres", "-A", "trust", "--no-sync"])?;
        let options = format!(
            "-p {} -h 127.0.0.1 -k {} -F",
            server.address.port(),
            server.folder.path().display()
        );
        server.run("pg_ctl", &["start", "-D", "data", "-l", "log", "-o", &options])?;
        Ok(server)
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    /// Runs as the folder's owner, since the server refuses to run as root.
    fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(self.program(program));
        command.args(arguments).current_dir(&self.folder).uid(self.folder.path().metadata()?.uid());
        ensure!(command.stdout(Stdio::null()).status()?.success(), "{program} failed");
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.run("pg_ctl", &["stop", "-D", "data", "-m", "immediate"]);
    }
}
