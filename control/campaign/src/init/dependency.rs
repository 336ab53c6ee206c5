//! One thing that a project calls. Only its scheme, host and port are ever kept.

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Protocol;

use crate::evidence::slug;
use crate::scan;

/// Each with its usual port.
const SCHEMES: [(&str, Protocol, u16); 17] = [
    ("http", Protocol::Http, 80),
    ("https", Protocol::Http, 443),
    ("ws", Protocol::Http, 80),
    ("grpc", Protocol::Grpc, 50051),
    ("redis", Protocol::Redis, 6379),
    ("valkey", Protocol::Redis, 6379),
    ("rediss", Protocol::Tcp, 6379),
    ("postgres", Protocol::Postgres, 5432),
    ("postgresql", Protocol::Postgres, 5432),
    ("mysql", Protocol::Tcp, 3306),
    ("mongodb", Protocol::Tcp, 27017),
    ("amqp", Protocol::Tcp, 5672),
    ("mqtt", Protocol::Tcp, 1883),
    ("nats", Protocol::Tcp, 4222),
    ("kafka", Protocol::Tcp, 9092),
    ("smtp", Protocol::Tcp, 25),
    ("tcp", Protocol::Tcp, 0),
];
const ROLE_WORDS: [&str; 11] =
    ["url", "uri", "dsn", "host", "hostname", "addr", "address", "endpoint", "base", "api", "www"];

#[derive(Clone, Debug)]
pub(super) struct Dependency {
    pub name: String,
    pub protocol: Protocol,
    pub is_tls: bool,
    pub upstream: Endpoint,
    pub variable: Option<Variable>,
    pub found_in: String,
}

#[derive(Clone, Debug)]
pub(super) struct Variable {
    pub name: String,
    /// What stands before and after the host and port. `None` where that could hold a credential.
    pub frame: Option<(String, String)>,
}

/// The scheme that a word such as `REDIS_HOST` or `postgres:17` suggests, with its usual port.
pub(super) fn scheme_suggested_by(text: &str) -> Option<(&'static str, u16)> {
    let aliases = [
        ("pg", "postgres"),
        ("pghost", "postgres"),
        ("mariadb", "mysql"),
        ("mongo", "mongodb"),
        ("rabbitmq", "amqp"),
        ("mosquitto", "mqtt"),
    ];
    let words = slug(text);
    let mut words = words.split('-').map(|word| {
        aliases.iter().find(|(alias, _)| *alias == word).map_or(word, |(_, scheme)| scheme)
    });
    words
        .find_map(|word| SCHEMES.iter().find(|(scheme, ..)| *scheme == word))
        .map(|(scheme, _, port)| (*scheme, *port))
}

impl Dependency {
    pub fn from_url(url: &str, variable: Option<&str>, found_in: &str) -> Option<Self> {
        let (written, rest) = url.trim().trim_start_matches("jdbc:").split_once("://")?;
        let scheme = written.split('+').next()?.to_ascii_lowercase();
        let (_, protocol, usual_port) = SCHEMES.into_iter().find(|(known, ..)| *known == scheme)?;
        let (has_user, rest) = past_user(rest)?;
        let (authority, tail) =
            rest.split_at(rest.find(['/', '?', '#', ',', ';']).unwrap_or(rest.len()));
        let upstream = Endpoint::parse(authority)
            .or_else(|_| Endpoint::parse(&format!("{authority}:{usual_port}")))
            .ok()?;
        let is_plain = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:+".contains(&byte))
        };
        if !is_plain(&upstream.host) || !is_plain(written) || upstream.host == "0.0.0.0" {
            return None;
        }
        let is_harmless = |part: &str| {
            part == "api"
                || (part.len() <= 3
                    && part.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit()))
        };
        let is_tls = scheme == "https";
        let frame = (!has_user && !url.contains("jdbc:") && tail.split('/').all(is_harmless))
            .then(|| (format!("{}://", if is_tls { "http" } else { written }), tail.to_owned()));
        let name = [variable.unwrap_or_default(), &upstream.host].into_iter().find_map(name_in);
        Some(Self {
            name: name.unwrap_or(scheme),
            variable: variable.map(|name| Variable { name: name.into(), frame }),
            found_in: found_in.into(),
            protocol,
            is_tls,
            upstream,
        })
    }

    pub fn upstream_url(&self) -> String {
        let scheme = match (self.protocol.is_http(), self.is_tls) {
            (true, true) => "https",
            (true, false) => "http",
            (false, _) => "tcp",
        };
        format!("{scheme}://{}", self.upstream)
    }

    /// Whether it is on the internet, or named like production.
    pub fn may_be_live(&self) -> bool {
        let host = &self.upstream.host;
        let is_ours = self.upstream.is_loopback()
            || !host.contains(['.', ':'])
            || scan::find(host).next().is_some()
            || [".test", ".localhost"].iter().any(|end| host.ends_with(end));
        !is_ours
            || slug(host)
                .split('-')
                .any(|word| ["prod", "production", "prd", "live"].contains(&word))
    }
}

/// Whether a URL has a user, and what follows that. `None` where a password that is not escaped leaves it in doubt.
fn past_user(rest: &str) -> Option<(bool, &str)> {
    let (head, tail) = rest.split_at(rest.find(['/', '?', '#', ';']).unwrap_or(rest.len()));
    let host = head.rsplit('@').next().unwrap_or(head);
    let path = tail.split(['?', '#', ';']).next().unwrap_or_default();
    let looks_like_password =
        !head.contains('@') && head.contains(':') && Endpoint::parse(head).is_err();
    if !tail.contains('@')
        || (!path.is_empty() && !path.contains('@') && !looks_like_password)
        || !head.contains([':', '@'])
    {
        Some((host != head, &rest[head.len() - host.len()..]))
    } else {
        let (_, after) = rest
            .split_once('@')
            .filter(|(_, after)| looks_like_password && !after.contains('@'))?;
        Some((true, after))
    }
}

/// `payments` from `PAYMENTS_API_URL` or `api.payments.test`.
fn name_in(text: &str) -> Option<String> {
    let own = text
        .split('.')
        .find(|label| !ROLE_WORDS.contains(label))
        .filter(|label| label.contains(|c: char| c.is_ascii_alphabetic()))?;
    let own = slug(own);
    let words: Vec<_> =
        own.split('-').filter(|word| !ROLE_WORDS.contains(word) && *word != "localhost").collect();
    (!words.is_empty()).then(|| words.join("-"))
}
