//! The platform's settings: what its operator allows.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use brownout_policy::address::{Endpoint, HttpUrl};
use brownout_policy::file::{
    FilePath, Integer, KeyError, List, ListenAddress, Name, OptionalWrapper, ParsedFile, Problem,
    Rate, UnderKey, key_names,
};
use brownout_policy::tls::Identity;
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_URLS: usize = 256;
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
    /// The connection uses TLS if this is set.
    pub ca: Option<PathBuf>,
    pub topic_prefix: String,
    /// A user name, and the file that holds its password.
    pub login: Option<(String, PathBuf)>,
}

/// The agent that runs inside the platform, to send load and probes.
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
    /// Relative paths in the file start at `folder`.
    pub fn from_toml(bytes: &[u8], folder: &Path) -> Result<Self, Problem> {
        Self::from_file(&ParsedFile::from_toml(bytes)?, folder)
    }

    pub fn from_file(file: &ParsedFile, folder: &Path) -> Result<Self, Problem> {
        file.read(|raw: RawSettings| raw.validate(folder))
    }

    pub fn top_level_keys() -> &'static [&'static str] {
        key_names::<RawSettings>()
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
}

impl Executor {
    /// Returns the executor's policy, without a `[platform]`. It has no proxies, no secrets and no faults.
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
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSettings {
    /// Where the API and the console listen.
    listen: Option<ListenAddress>,
    /// The certificate that they are served with.
    tls: Option<RawIdentity>,
    /// Allows listening beyond loopback without TLS.
    allow_plain_http: bool,
    /// The names by which browsers reach the console.
    console_hosts: List<ConsoleHost, MAX_CONSOLE_HOSTS>,
    /// The URLs that webhooks may go to.
    webhook_targets: List<HttpUrl, MAX_URLS>,
    /// A broker that events are published to.
    mqtt: Option<RawMqtt>,
    /// Starts an agent inside the platform.
    executor: Option<RawExecutor>,
}

impl RawSettings {
    fn validate(self, folder: &Path) -> Result<Settings, KeyError> {
        let identity = |raw: RawIdentity| Identity {
            cert: folder.join(raw.cert.0),
            key: folder.join(raw.key.0),
        };
        let settings = Settings {
            listen: self.listen.inner_or(DEFAULT_API.into()),
            tls: self.tls.map(identity),
            allow_plain_http: self.allow_plain_http,
            console_hosts: self.console_hosts.0.into_iter().map(|host| host.0).collect(),
            webhook_targets: self.webhook_targets.0,
            mqtt: self.mqtt.map(|mqtt| mqtt.validate(folder)).transpose().under("mqtt")?,
            executor: self.executor.map(RawExecutor::validate).transpose().under("executor")?,
        };
        settings.check_exposure(settings.listen).under("listen")?;
        Ok(settings)
    }
}

#[derive(Deserialize)]
struct RawIdentity {
    /// The certificate chain.
    cert: FilePath,
    /// Its private key.
    key: FilePath,
}

/// A host name in lower case, with no scheme or port.
#[derive(Deserialize)]
#[serde(try_from = "Name")]
struct ConsoleHost(String);

impl TryFrom<Name> for ConsoleHost {
    type Error = &'static str;

    fn try_from(Name(name): Name) -> Result<Self, Self::Error> {
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            return Err(
                "write the name alone, as in \"brownout.internal\", with no scheme or port",
            );
        }
        Ok(Self(name.to_ascii_lowercase()))
    }
}

#[derive(Deserialize)]
struct RawMqtt {
    /// The broker's host and port.
    broker: Endpoint,
    /// Turns on TLS, and trusts this CA.
    ca: Option<FilePath>,
    /// The start of every topic.
    topic_prefix: Option<Name>,
    /// The user to sign in as.
    username: Option<Name>,
    /// The file that holds that user's password.
    password_file: Option<FilePath>,
}

impl RawMqtt {
    fn validate(self, folder: &Path) -> Result<Mqtt, KeyError> {
        let topic_prefix = self.topic_prefix.inner_or("brownout".into());
        if topic_prefix.contains(['+', '#']) {
            let message = "a topic that is published to has no `+` or `#`";
            return Err(KeyError::at("topic_prefix", message));
        }
        let login = match (self.username.inner(), self.password_file.inner()) {
            (Some(username), Some(path)) => Some((username, folder.join(path))),
            (Some(_), None) => return Err(KeyError::missing("password_file")),
            (None, Some(_)) => return Err(KeyError::missing("username")),
            (None, None) => None,
        };
        Ok(Mqtt {
            broker: self.broker,
            ca: self.ca.map(|ca| folder.join(ca.0)),
            topic_prefix: topic_prefix.trim_end_matches('/').into(),
            login,
        })
    }
}

#[derive(Deserialize)]
struct RawExecutor {
    /// The URLs that load and probes may go to.
    #[serde(default)]
    targets: List<HttpUrl, MAX_URLS>,
    /// The environment that the executor announces.
    environment: Option<Name>,
    /// The most requests a second.
    max_rate: Option<Rate>,
    /// The most runs at one time.
    max_concurrent_jobs: Option<Integer<u64, 1, 1024>>,
}

impl RawExecutor {
    fn validate(self) -> Result<Executor, KeyError> {
        if self.targets.0.is_empty() {
            let message = "list the URLs that the executor may send load and probes to";
            return Err(KeyError::at("targets", message));
        }
        Ok(Executor {
            environment: self.environment.inner_or("platform".into()),
            targets: self.targets.0,
            max_rate: self.max_rate.inner_or(1_000.0),
            max_concurrent_jobs: self.max_concurrent_jobs.inner_or(4),
        })
    }
}
