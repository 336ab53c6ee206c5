//! The policy: what the machine's owner allows.

mod callers;
mod proxy;
mod toxiproxy;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use callers::AllowedCallers;
pub use proxy::{Bounds, Limits, Protocol, ProxyPolicy};
pub use toxiproxy::Toxiproxy;

use crate::address::{Endpoint, HttpUrl, parse_listen};
use crate::file::{Node, Problem, Table, Unit};
use crate::scenario::Scenario;

const MAX_PROXIES: usize = 256;
const MAX_REPLICAS: usize = 16;
const MAX_LABELS: usize = 32;
const NOT_PRODUCTION: [&str; 6] = ["development", "dev", "local", "test", "ci", "staging"];

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    pub agent: AgentPolicy,
    pub work: Work,
    pub budget: BudgetPolicy,
    pub platform: Option<Platform>,
    pub toxiproxy: Option<Toxiproxy>,
    pub proxies: Vec<ProxyPolicy>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AgentPolicy {
    /// `None` stands for the host name.
    pub name: Option<String>,
    pub environment: String,
    pub production: bool,
    /// By which a run selects several agents.
    pub labels: BTreeMap<String, String>,
    /// `None` stands for one shard per usable core.
    pub workers: Option<usize>,
    pub driver: DriverChoice,
    /// `None` stands for the address in the platform's settings.
    pub api: Option<SocketAddr>,
    /// Where metrics, health and readiness are served.
    pub metrics: Option<SocketAddr>,
    pub access_log: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverChoice {
    Auto,
    IoUring,
    Epoll,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Work {
    pub faults: bool,
    pub load: bool,
    pub targets: Vec<HttpUrl>,
    /// Only for TCP checks.
    pub tcp_targets: Vec<Endpoint>,
    pub secrets: Vec<String>,
    pub max_rate: f64,
    pub max_concurrent_jobs: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BudgetPolicy {
    pub capacity: u64,
    pub refill_every: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Platform {
    /// Its replicas, which are dialled in turn. There is at least one.
    pub urls: Vec<HttpUrl>,
    pub token_file: PathBuf,
    /// `None` stands for the system's roots.
    pub ca: Option<PathBuf>,
}

impl Policy {
    pub const KEYS: &[&str] = &["agent", "work", "budget", "platform", "proxy", "toxiproxy"];

    pub fn from_toml(bytes: &[u8]) -> Result<Self, Problem> {
        let root = Node::from_toml(bytes)?;
        if root.resemblance(Scenario::KEYS) > root.resemblance(Self::KEYS) {
            return Err(root.problem("this looks like a scenario, and a policy is needed here"));
        }
        Self::read(&root)
    }

    pub fn from_json(json: &serde_json::Value) -> Result<Self, Problem> {
        Self::read(&Node::from_json(json, ""))
    }

    /// Makes the paths in the policy start at `folder`, which is where its file is.
    pub fn anchor(&mut self, folder: &Path) {
        self.agent.access_log.iter_mut().for_each(|path| *path = folder.join(&*path));
        if let Some(platform) = &mut self.platform {
            std::iter::once(&mut platform.token_file)
                .chain(&mut platform.ca)
                .for_each(|path| *path = folder.join(&*path));
        }
        for proxy in &mut self.proxies {
            proxy.tls.iter_mut().for_each(|tls| tls.anchor(folder));
            proxy.upstream_tls.iter_mut().for_each(|tls| tls.anchor(folder));
        }
    }

    /// A key that differs in `next`, and that a running agent cannot change.
    pub fn needs_restart_for(&self, next: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.agent, &next.agent);
        let keys = [
            ("agent.name", ours.name != theirs.name),
            ("agent.workers", ours.workers != theirs.workers),
            ("agent.driver", ours.driver != theirs.driver),
            ("agent.api", ours.api != theirs.api),
            ("agent.metrics", ours.metrics != theirs.metrics),
            ("[platform]", self.platform != next.platform),
            ("[toxiproxy]", self.toxiproxy != next.toxiproxy),
        ];
        keys.into_iter().find(|(_, differs)| *differs).map(|(key, _)| key)
    }

    /// Whether a run that this policy admitted would be the same run under `next`.
    pub fn grants_the_same_as(&self, next: &Self) -> bool {
        let terms = |proxy: &ProxyPolicy| {
            (proxy.name.clone(), proxy.listen, proxy.upstream.clone(), proxy.protocol, proxy.bounds)
        };
        (&self.agent.environment, self.agent.production, &self.work, self.budget)
            == (&next.agent.environment, next.agent.production, &next.work, next.budget)
            && self
                .proxies
                .iter()
                .all(|proxy| next.proxies.iter().any(|other| terms(other) == terms(proxy)))
    }

    /// The position of the proxy with this name, in any letter case.
    pub fn proxy_index(&self, name: &str) -> Option<usize> {
        self.proxies.iter().position(|proxy| proxy.name.eq_ignore_ascii_case(name))
    }

    pub fn read(root: &Node) -> Result<Self, Problem> {
        let table = root.table(Self::KEYS)?;
        let mut proxies = Vec::new();
        table.optional("proxy", |node| {
            node.list(MAX_PROXIES, |node| {
                ProxyPolicy::read(node, &proxies).map(|proxy| proxies.push(proxy))
            })
        })?;
        let platform = table.optional("platform", Platform::read)?;
        let toxiproxy = table.optional("toxiproxy", Toxiproxy::read)?;
        let exposed = proxies.iter().find(|proxy| !proxy.listen.ip().is_loopback());
        let must_name_environment = match exposed {
            Some(proxy) => Some(format!("proxy `{}` listens beyond loopback", proxy.name)),
            None if toxiproxy.as_ref().is_some_and(Toxiproxy::is_exposed) => {
                Some("[toxiproxy] listens beyond loopback".into())
            }
            None => platform.as_ref().map(|_| "the policy has a [platform]".to_owned()),
        };
        let agent = AgentPolicy::read(&table, must_name_environment)?;
        // Production's encryption is opened only where its owner says so.
        for proxy in proxies.iter_mut().filter(|_| agent.production) {
            proxy.tls_passthrough.get_or_insert(true);
        }
        let policy = Self {
            agent,
            work: Work::read(&table)?,
            budget: BudgetPolicy::read(&table)?,
            platform,
            toxiproxy,
            proxies,
        };
        let misfit = match &policy.toxiproxy {
            Some(_) if policy.agent.production => {
                format!(
                    "the environment `{}` counts as production, where nobody could confirm a toxic",
                    policy.agent.environment
                )
            }
            Some(_) if policy.platform.is_some() => {
                "toxics go through the embedded platform, so this does not go with [platform]"
                    .into()
            }
            Some(_) if !policy.work.faults => {
                "toxics are faults, so this needs faults = true under [work]".into()
            }
            _ => return Ok(policy),
        };
        Err(table.problem("toxiproxy", misfit))
    }
}

impl AgentPolicy {
    fn read(root: &Table<'_>, must_name_environment: Option<String>) -> Result<Self, Problem> {
        let table = root.section(
            "agent",
            &[
                "name",
                "environment",
                "production",
                "labels",
                "workers",
                "driver",
                "api",
                "metrics",
                "access_log",
            ],
        )?;
        let environment = match (table.optional("environment", Node::name)?, must_name_environment)
        {
            (Some(name), _) => name.to_lowercase(),
            (None, None) => "development".to_owned(),
            (None, Some(why)) => {
                let message =
                    format!("{why}, so say where this is, as in environment = \"staging\"");
                return Err(Problem {
                    key: "agent.environment".into(),
                    ..root.problem("agent", message)
                });
            }
        };
        let production = table.optional("production", Node::flag)?;
        if production == Some(false) && environment.starts_with("prod") {
            let message =
                format!("an environment named `{environment}` cannot say production = false");
            return Err(table.problem("production", message));
        }
        let drivers = [
            ("auto", DriverChoice::Auto),
            ("io_uring", DriverChoice::IoUring),
            ("epoll", DriverChoice::Epoll),
        ];
        Ok(Self {
            name: table.optional("name", Node::name)?,
            production: production.unwrap_or(!NOT_PRODUCTION.contains(&environment.as_str())),
            environment,
            labels: table.optional("labels", read_labels)?.unwrap_or_default(),
            workers: table.optional("workers", |node| node.integer(1..=256))?,
            driver: table
                .optional("driver", |node| node.choice(&drivers))?
                .unwrap_or(DriverChoice::Auto),
            api: table.optional("api", |node| node.parsed(parse_listen))?,
            metrics: table.optional("metrics", |node| node.parsed(parse_listen))?,
            access_log: table.optional("access_log", Node::path)?,
        })
    }
}

fn read_labels(node: &Node) -> Result<BTreeMap<String, String>, Problem> {
    let entries = node.entries()?;
    let is_plain = |key: &str| {
        (1..=64).contains(&key.len())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._/-".contains(&byte))
    };
    if entries.len() > MAX_LABELS || !entries.iter().all(|(key, _)| is_plain(key)) {
        return Err(node.problem(format!(
            "there are at most {MAX_LABELS}, each named by 1 to 64 letters, digits and `._/-`"
        )));
    }
    entries.iter().map(|(key, value)| Ok((key.clone(), value.name()?))).collect()
}

impl Work {
    fn read(root: &Table<'_>) -> Result<Self, Problem> {
        let table = root.section(
            "work",
            &["faults", "load", "targets", "secrets", "max_rate", "max_concurrent_jobs"],
        )?;
        let (mut targets, mut tcp_targets) = (Vec::new(), Vec::new());
        let mut add = |text: &str| match Endpoint::parse_tcp(text) {
            Some(endpoint) => endpoint.map(|endpoint| tcp_targets.push(endpoint)),
            None => HttpUrl::parse(text).map(|url| targets.push(url)),
        };
        table.optional("targets", |node| node.list(256, |target| target.parsed(&mut add)))?;
        Ok(Self {
            faults: table.optional("faults", Node::flag)?.unwrap_or(false),
            load: table.optional("load", Node::flag)?.unwrap_or(false),
            targets,
            tcp_targets,
            secrets: table
                .optional("secrets", |node| node.list(256, Node::name))?
                .unwrap_or_default(),
            max_rate: table
                .optional("max_rate", |node| node.number(crate::scenario::RATES))?
                .unwrap_or(50_000.0),
            max_concurrent_jobs: table
                .optional("max_concurrent_jobs", |node| node.integer(1..=1024))?
                .unwrap_or(4),
        })
    }
}

impl BudgetPolicy {
    fn read(root: &Table<'_>) -> Result<Self, Problem> {
        let table = root.section("budget", &["capacity", "refill_every"])?;
        Ok(Self {
            capacity: table.optional("capacity", |node| node.integer(0..=1_000_000))?.unwrap_or(60),
            refill_every: table
                .optional("refill_every", |node| node.positive_duration(Unit::Seconds))?
                .unwrap_or(Duration::from_secs(3)),
        })
    }
}

impl Platform {
    fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["url", "token_file", "ca", "allow_plain_http"])?;
        let url = |node: &Node| node.parsed(HttpUrl::parse);
        let urls = table.required("url", |node| node.list(MAX_REPLICAS, url))?;
        if urls.is_empty() {
            return Err(table.problem("url", "this needs at least one URL"));
        }
        if table.optional("allow_plain_http", Node::flag)? != Some(true)
            && urls.iter().any(HttpUrl::is_exposed)
        {
            return Err(table.problem(
                "url",
                "beyond loopback the link needs https://, or allow_plain_http = true",
            ));
        }
        Ok(Self {
            urls,
            token_file: table.required("token_file", Node::path)?,
            ca: table.optional("ca", Node::path)?,
        })
    }
}
