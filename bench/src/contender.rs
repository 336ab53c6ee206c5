//! Starts a proxy under test on its own core, and reads its use of CPU and memory from the kernel.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::config::BenchConfig;
use crate::process::{ChildGuard, free_addresses};

/// The kind of traffic. Each proxy is given its best settings for that kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrafficKind {
    Tcp,
    TcpBulk,
    Http,
    HttpBulk,
    /// The client uses TLS, and the origin does not.
    Https,
    Http2,
    Grpc,
    /// Each request is a `POST` with a body of its own.
    HttpWrites,
    /// Each request comes on a connection of its own.
    HttpFresh,
    Redis,
    Postgres,
    Mysql,
    Amqp,
    Kafka,
    Mongodb,
}

/// The size of the Brownout agent under test, and of its traffic.
#[derive(Clone, Copy)]
pub struct Deployment {
    /// This is one or two.
    pub shards: usize,
    pub proxies: usize,
    /// The usual number of connections is multiplied by this.
    pub connection_multiplier: usize,
}

impl Deployment {
    pub const PLAIN: Self = Self { shards: 1, proxies: 1, connection_multiplier: 1 };
}

/// A running proxy that is being measured: Brownout, HAProxy, nginx or the floor.
pub struct Contender {
    pub name: &'static str,
    pub address: SocketAddr,
    pub connection_multiplier: usize,
    /// The addresses of all its proxies.
    addresses: Vec<SocketAddr>,
    process: ChildGuard,
    _folder: TempDir,
}

impl Contender {
    /// If there is a `fault`, this returns once the fault is live.
    pub fn brownout(
        bench: &BenchConfig,
        mode: TrafficKind,
        origin: SocketAddr,
        fault: Option<&str>,
    ) -> Result<Self> {
        Self::brownout_in(Deployment::PLAIN, bench, mode, origin, fault)
    }

    pub fn brownout_in(
        deployment: Deployment,
        bench: &BenchConfig,
        mode: TrafficKind,
        origin: SocketAddr,
        fault: Option<&str>,
    ) -> Result<Self> {
        let (addresses, driver) = (free_addresses(deployment.proxies)?, &bench.driver);
        let settings = match mode {
            TrafficKind::Tcp | TrafficKind::TcpBulk => "protocol = 'tcp'",
            TrafficKind::Http
            | TrafficKind::HttpBulk
            | TrafficKind::HttpWrites
            | TrafficKind::HttpFresh => "protocol = 'http'",
            TrafficKind::Redis => "protocol = 'redis'",
            TrafficKind::Postgres => "protocol = 'postgres'",
            TrafficKind::Mysql => "protocol = 'mysql'",
            TrafficKind::Amqp => "protocol = 'amqp'",
            TrafficKind::Kafka => "protocol = 'kafka'",
            TrafficKind::Mongodb => "protocol = 'mongodb'",
            TrafficKind::Https => {
                "protocol = 'http'\ntls = { cert = 'identity', key = 'identity' }"
            }
            TrafficKind::Http2 => "protocol = 'http2'",
            TrafficKind::Grpc => "protocol = 'grpc'",
        };
        let proxies = addresses.iter().enumerate().map(|(index, listen)| {
            format!("[[proxy]]\nname = 'p{index}'\nlisten = '{listen}'\nupstream = '{origin}'\n{settings}\n")
        });
        let policy = format!(
            "agent = {{ driver = '{driver}', workers = {}, api = '127.0.0.1:0', metrics = '127.0.0.1:0' }}\nwork.faults = true\n{}",
            deployment.shards,
            String::from_iter(proxies)
        );
        let scenario =
            format!("[[fault]]\nproxy = 'p0'\nttl = '10m'\n{}", fault.unwrap_or_default());
        let mut arguments =
            vec![bench.program.to_str().context("the path to brownout is not UTF-8")?];
        // `cat` keeps the run going until its input closes.
        arguments.extend(if fault.is_some() {
            &["run", "scenario", "--policy", "policy", "--", "cat"][..]
        } else {
            &["agent", "--policy", "policy"]
        });
        let name = if fault.is_some() { "Brownout with the fault" } else { "Brownout" };
        let mut contender = Self::start(
            (bench, deployment.shards),
            name,
            addresses[0],
            &[("policy", policy), ("scenario", scenario)],
            &arguments,
            fault.map(|_| "live for"),
        )?;
        contender.addresses = addresses;
        contender.connection_multiplier = deployment.connection_multiplier;
        Ok(contender)
    }

    pub fn haproxy(bench: &BenchConfig, mode: TrafficKind, origin: SocketAddr) -> Result<Self> {
        Self::haproxy_with("", bench, mode, origin)
    }

    /// `rules` holds extra lines for HAProxy's `listen` section.
    pub fn haproxy_with(
        rules: &str,
        bench: &BenchConfig,
        mode: TrafficKind,
        origin: SocketAddr,
    ) -> Result<Self> {
        let options = match mode {
            TrafficKind::Tcp
            | TrafficKind::Redis
            | TrafficKind::Postgres
            | TrafficKind::Mysql
            | TrafficKind::Amqp
            | TrafficKind::Kafka
            | TrafficKind::Mongodb => "mode tcp",
            TrafficKind::TcpBulk => "mode tcp\noption splice-request\noption splice-response",
            TrafficKind::Http
            | TrafficKind::HttpWrites
            | TrafficKind::HttpFresh
            | TrafficKind::Https
            | TrafficKind::Http2
            | TrafficKind::Grpc => "mode http\nhttp-reuse always",
            TrafficKind::HttpBulk => {
                "mode http\nhttp-reuse always\noption splice-request\noption splice-response"
            }
        };
        let (front, back) = match mode {
            TrafficKind::Https => ("ssl crt identity", ""),
            TrafficKind::Http2 | TrafficKind::Grpc => ("proto h2", "proto h2"),
            _ => ("", ""),
        };
        let listen = free_addresses(1)?[0];
        let config = (include_str!("../peers/haproxy.cfg")
            .replace("{options}", &format!("{options}\n{rules}")))
        .replace("{listen}", &format!("{listen} {front}"))
        .replace("{origin}", &format!("{origin} {back}"));
        Self::start(
            (bench, 1),
            "HAProxy",
            listen,
            &[("config", config)],
            &["haproxy", "-db", "-f", "config"],
            None,
        )
    }

    pub fn nginx(bench: &BenchConfig, mode: TrafficKind, origin: SocketAddr) -> Result<Self> {
        let listen = free_addresses(1)?[0];
        let tuning = match mode {
            TrafficKind::Tcp | TrafficKind::Http | TrafficKind::HttpFresh => "",
            TrafficKind::TcpBulk => "proxy_buffer_size 256k;",
            TrafficKind::HttpBulk => {
                "proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;"
            }
            _ => bail!("this row is against HAProxy alone"),
        };
        let service = match mode {
            TrafficKind::Tcp | TrafficKind::TcpBulk => {
                format!("stream {{ server {{ listen {listen} backlog=4096; {tuning} proxy_pass {origin}; }} }}")
            }
            _ => format!(
                "http {{ access_log off; keepalive_requests 1000000000; {}
                   upstream origin {{ server {origin}; keepalive 256; keepalive_requests 1000000000; }}
                   server {{ listen {listen} backlog=4096; location / {{ {tuning}
                     proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ''; }} }} }}",
                ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat()
            ),
        };
        let config = include_str!("../peers/nginx.conf").replace("{service}", &service);
        let arguments = ["nginx", "-p", ".", "-e", "stderr", "-c", "config"];
        Self::start((bench, 1), "nginx", listen, &[("config", config)], &arguments, None)
    }

    /// The barest relay that io_uring allows. It suits only small messages.
    pub fn floor(bench: &BenchConfig, origin: SocketAddr) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("brownout-bench-floor");
        let (listen, origin) = (free_addresses(1)?[0], origin.to_string());
        let arguments = [&*program.to_string_lossy(), &listen.to_string(), &origin];
        Self::start((bench, 1), "the floor", listen, &[], &arguments, None)
    }

    pub fn named(mut self, name: &'static str) -> Self {
        self.name = name;
        self
    }

    pub fn any_address(&self) -> SocketAddr {
        self.addresses[fastrand::usize(..self.addresses.len())]
    }

    /// The user and kernel time of all its threads.
    pub fn cpu(&self) -> Result<Duration> {
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.0.id()))? {
            let stat = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += stat.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanos))
    }

    pub fn resident_kib(&self) -> Result<f64> {
        let memory = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.process.0.id()))?;
        let line =
            memory.lines().find_map(|line| line.strip_prefix("Rss:")).context("no Rss line")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    }

    pub fn peak_resident_kib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM line")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    }

    /// Writes `files` into a new folder, and runs the command there.
    pub fn start(
        (bench, shards): (&BenchConfig, usize),
        name: &'static str,
        address: SocketAddr,
        files: &[(&str, String)],
        arguments: &[&str],
        ready_line: Option<&str>,
    ) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        files.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        fs::write(folder.path().join("identity"), &bench.certificate_pem)?;
        let log = folder.path().join("log");
        let cores = [bench.proxy_core, bench.second_core].map(|core| core.to_string());
        let process =
            (Command::new("taskset").args(["-c", &cores[..shards].join(",")]).args(arguments))
                .current_dir(&folder)
                .env("BROWNOUT_STATE", folder.path().join("state"))
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(fs::File::create(&log)?)
                .spawn()?;
        let mut contender = Self {
            name,
            address,
            connection_multiplier: 1,
            addresses: vec![address],
            process: ChildGuard(process),
            _folder: folder,
        };
        let started = Instant::now();
        let log_contains =
            |arguments: &str| fs::read_to_string(&log).is_ok_and(|log| log.contains(arguments));
        while !ready_line.map_or_else(|| TcpStream::connect(address).is_ok(), log_contains) {
            if contender.process.0.try_wait()?.is_some() {
                bail!("{name} did not start: {}", fs::read_to_string(&log)?);
            }
            ensure!(started.elapsed() < Duration::from_secs(10), "{name} did not become ready");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(contender)
    }
}
