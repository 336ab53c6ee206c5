//! The platform's settings: what its operator allows.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use brownout_policy::address::{Endpoint, HttpUrl, parse_listen};
use brownout_policy::file::{Node, Problem, Table};
use brownout_policy::tls::Identity;

const DEFAULT_API: ([u8; 4], u16) = ([127, 0, 0, 1], 7117);
const MAX_CONSOLE_HOSTS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    pub listen: SocketAddr,
    pub tls: Option<Identity>,
    /// Whether to listen beyond loopback without TLS.
    pub allow_plain_http: bool,
    /// The names by which browsers reach the console, beside `localhost` and IP addresses.
    pub console_hosts: Vec<String>,
    pub webhook_targets: Vec<HttpUrl>,
    pub mqtt: Option<Mqtt>,
    pub executor: Option<Executor>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mqtt {
    pub broker: Endpoint,
    /// TLS is used if there is one.
    pub ca: Option<PathBuf>,
    pub topic_prefix: String,
    /// A user name, and the file that holds its password.
    pub login: Option<(String, PathBuf)>,
}

/// The platform's own agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Executor {
    environment: String,
    targets: Vec<HttpUrl>,
    max_rate: f64,
    max_concurrent_jobs: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: DEFAULT_API.into(),
            tls: None,
            allow_plain_http: false,
            console_hosts: Vec::new(),
            webhook_targets: Vec::new(),
            mqtt: None,
            executor: None,
        }
    }
}

impl Settings {
    pub const KEYS: &[&str] = &[
        "listen",
        "tls",
        "allow_plain_http",
        "console_hosts",
        "webhook_targets",
        "mqtt",
        "executor",
    ];

    /// Its paths start at `folder`.
    pub fn from_toml(bytes: &[u8], folder: &Path) -> Result<Self, Problem> {
        Self::read(&Node::from_toml(bytes)?, folder)
    }

    /// Tokens and passwords must not cross a network in the clear unless the operator says so.
    pub fn check_exposure(&self, listen: SocketAddr) -> Result<(), String> {
        if listen.ip().is_loopback() || self.tls.is_some() || self.allow_plain_http {
            return Ok(());
        }
        Err(format!(
            "{listen} is beyond loopback, so the platform's settings need tls = {{ cert, key }}, or \
             allow_plain_http = true behind a proxy that ends TLS"
        ))
    }

    pub fn allows_webhook(&self, url: &HttpUrl) -> bool {
        self.webhook_targets.iter().any(|target| target.covers(url))
    }

    pub fn read(root: &Node, folder: &Path) -> Result<Self, Problem> {
        let table = root.table(Self::KEYS)?;
        let identity = |node: &Node| {
            let Identity { cert, key } = Identity::read(&node.table(&["cert", "key"])?)?;
            Ok(Identity { cert: folder.join(cert), key: folder.join(key) })
        };
        let settings = Self {
            listen: table
                .optional("listen", |node| node.parsed(parse_listen))?
                .unwrap_or(DEFAULT_API.into()),
            tls: table.optional("tls", identity)?,
            allow_plain_http: table.optional("allow_plain_http", Node::flag)?.unwrap_or(false),
            console_hosts: table
                .optional("console_hosts", |node| node.list(MAX_CONSOLE_HOSTS, host_name))?
                .unwrap_or_default(),
            webhook_targets: urls(&table, "webhook_targets")?,
            mqtt: table.optional("mqtt", |node| Mqtt::read(node, folder))?,
            executor: table.optional("executor", Executor::read)?,
        };
        settings.check_exposure(settings.listen).map_err(|why| table.problem("listen", why))?;
        Ok(settings)
    }
}

fn host_name(node: &Node) -> Result<String, Problem> {
    let name = node.name()?.to_ascii_lowercase();
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        Ok(name)
    } else {
        Err(node
            .problem("write the name alone, as in \"brownout.internal\", with no scheme or port"))
    }
}

impl Mqtt {
    fn read(node: &Node, folder: &Path) -> Result<Self, Problem> {
        let table = node.table(&["broker", "ca", "topic_prefix", "username", "password_file"])?;
        let path = |node: &Node| node.path().map(|path| folder.join(path));
        let topic_prefix = table.optional("topic_prefix", Node::name)?.unwrap_or("brownout".into());
        if topic_prefix.contains(['+', '#']) {
            return Err(
                table.problem("topic_prefix", "a topic that is published to has no `+` or `#`")
            );
        }
        let login = || {
            Ok((table.required("username", Node::name)?, table.required("password_file", path)?))
        };
        Ok(Self {
            broker: table.required("broker", |node| node.parsed(Endpoint::parse))?,
            ca: table.optional("ca", path)?,
            topic_prefix: topic_prefix.trim_end_matches('/').into(),
            login: table
                .get("username")
                .or(table.get("password_file"))
                .map(|_| login())
                .transpose()?,
        })
    }
}

impl Executor {
    /// Its policy, but for the `[platform]`. It has no proxies, no secrets and no faults.
    pub fn policy(&self) -> Value {
        json!({
            "agent": { "environment": self.environment },
            "work": {
                "load": true,
                "targets": self.targets.iter().map(HttpUrl::to_string).collect::<Value>(),
                "max_rate": self.max_rate,
                "max_concurrent_jobs": self.max_concurrent_jobs,
            },
        })
    }

    fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["targets", "environment", "max_rate", "max_concurrent_jobs"])?;
        let targets = urls(&table, "targets")?;
        if targets.is_empty() {
            return Err(table.problem(
                "targets",
                "list the URLs that the executor may send load and probes to",
            ));
        }
        Ok(Self {
            environment: table.optional("environment", Node::name)?.unwrap_or("platform".into()),
            targets,
            max_rate: table
                .optional("max_rate", |node| node.number(brownout_policy::scenario::RATES))?
                .unwrap_or(1_000.0),
            max_concurrent_jobs: table
                .optional("max_concurrent_jobs", |node| node.integer(1..=1024))?
                .unwrap_or(4),
        })
    }
}

fn urls(table: &Table<'_>, key: &str) -> Result<Vec<HttpUrl>, Problem> {
    Ok(table
        .optional(key, |node| node.list(256, |url| url.parsed(HttpUrl::parse)))?
        .unwrap_or_default())
}
