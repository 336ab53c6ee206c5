//! A service that the project calls. Only its scheme, host and port are kept, so that no credential
//! reaches a draft.

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Protocol;

use crate::secrets;
use crate::slug::slug;

/// Each URL scheme, with the protocol to proxy it as and its default port.
const SCHEMES: [(&str, Protocol, u16); 18] = [
    ("http", Protocol::Http, 80),
    ("https", Protocol::Http, 443),
    ("ws", Protocol::Http, 80),
    ("grpc", Protocol::Grpc, 50051),
    ("redis", Protocol::Redis, 6379),
    ("valkey", Protocol::Redis, 6379),
    ("rediss", Protocol::Tcp, 6379),
    ("postgres", Protocol::Postgres, 5432),
    ("postgresql", Protocol::Postgres, 5432),
    ("mysql", Protocol::Mysql, 3306),
    ("sqlserver", Protocol::Tcp, 1433),
    ("mongodb", Protocol::Mongodb, 27017),
    ("amqp", Protocol::Amqp, 5672),
    ("mqtt", Protocol::Tcp, 1883),
    ("nats", Protocol::Tcp, 4222),
    ("kafka", Protocol::Kafka, 9092),
    ("smtp", Protocol::Tcp, 25),
    ("tcp", Protocol::Tcp, 0),
];
/// These words say nothing about which dependency is meant, so they are left out of a proxy's name.
const GENERIC_WORDS: [&str; 11] =
    ["url", "uri", "dsn", "host", "hostname", "addr", "address", "endpoint", "base", "api", "www"];

#[derive(Clone, Debug)]
pub(super) struct Dependency {
    pub name: String,
    pub protocol: Protocol,
    /// Whether the proxy adds TLS towards the upstream.
    pub is_tls: bool,
    pub upstream: Endpoint,
    /// The environment variable that points the service at it.
    pub variable: Option<EnvVariable>,
    pub found_in: String,
}

#[derive(Clone, Debug)]
pub(super) struct EnvVariable {
    pub name: String,
    /// The parts of the value before and after the host and port. This is `None` if the value cannot
    /// be rewritten, such as when those parts could hold a credential.
    pub value_affixes: Option<(String, String)>,
}

/// The scheme that a word such as `REDIS_HOST` or `postgres:17` suggests.
pub(super) fn scheme_suggested_by(text: &str) -> Option<&'static str> {
    let aliases = [
        ("pg", "postgres"),
        ("pghost", "postgres"),
        ("postgis", "postgres"),
        ("pgvector", "postgres"),
        ("timescaledb", "postgres"),
        ("redismod", "redis"),
        ("mariadb", "mysql"),
        ("mongo", "mongodb"),
        ("rabbitmq", "amqp"),
        ("mosquitto", "mqtt"),
    ];
    for word in slug(text).split('-') {
        let alias = aliases.iter().find(|(alias, _)| *alias == word);
        let word = alias.map_or(word, |(_, scheme)| scheme);
        if let Some((scheme, ..)) = SCHEMES.iter().find(|(scheme, ..)| *scheme == word) {
            return Some(scheme);
        }
    }
    None
}

impl Dependency {
    pub fn from_url(url: &str, variable: Option<&str>, found_in: &str) -> Option<Self> {
        let (written_scheme, rest) = url
            .trim()
            .trim_start_matches("jdbc:")
            .trim_start_matches("r2dbc:")
            .split_once("://")?;
        let scheme =
            written_scheme.split('+').next()?.to_ascii_lowercase().replace("mariadb", "mysql");
        let (_, protocol, default_port) =
            SCHEMES.into_iter().find(|(known, ..)| *known == scheme)?;
        let (has_user, rest) = strip_userinfo(rest)?;
        let (authority, tail) =
            rest.split_at(rest.find(['/', '?', '#', ',', ';']).unwrap_or(rest.len()));
        let upstream = Endpoint::parse(authority)
            .or_else(|_| Endpoint::parse(&format!("{authority}:{default_port}")))
            .ok()?;
        let is_listen_address = ["0.0.0.0", "::", "+"].contains(&upstream.host.as_str());
        if !is_plain(&upstream.host) || !is_plain(written_scheme) || is_listen_address {
            return None;
        }
        let is_harmless = |part: &str| {
            part == "api"
                || (part.len() <= 3
                    && part.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit()))
        };
        let is_tls = scheme == "https";
        let can_copy_value = !has_user && !url.contains("dbc:") && tail.split('/').all(is_harmless);
        // The service speaks plain HTTP to its proxy, which adds the TLS.
        let proxy_scheme = if is_tls { "http" } else { written_scheme };
        let value_affixes = can_copy_value.then(|| (format!("{proxy_scheme}://"), tail.to_owned()));
        let name =
            [variable.unwrap_or_default(), &upstream.host].into_iter().find_map(proxy_name_from);
        Some(Self {
            name: name.unwrap_or(scheme),
            variable: variable.map(|name| EnvVariable { name: name.into(), value_affixes }),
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
        let is_internal = self.upstream.is_loopback()
            || !host.contains(['.', ':'])
            || secrets::find(host).next().is_some()
            || [".test", ".localhost"].iter().any(|end| host.ends_with(end));
        let is_production_word = |word| ["prod", "production", "prd", "live"].contains(&word);
        !is_internal || slug(host).split('-').any(is_production_word)
    }
}

pub(super) fn is_same_endpoint(a: &Endpoint, b: &Endpoint) -> bool {
    a == b || (a.port == b.port && a.is_loopback() && b.is_loopback())
}

/// Whether the text needs no quoting in a shell script or a TOML string.
pub(super) fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:+".contains(&byte))
}

/// Takes a URL after its `://`. Returns whether it has a user, and the rest from the host on. Returns
/// `None` if an unescaped password leaves in doubt where the host starts.
fn strip_userinfo(rest: &str) -> Option<(bool, &str)> {
    let (head, tail) = rest.split_at(rest.find(['/', '?', '#', ';']).unwrap_or(rest.len()));
    let host = head.rsplit('@').next().unwrap_or(head);
    let path = tail.split(['?', '#', ';']).next().unwrap_or_default();
    let looks_like_password =
        !head.contains('@') && head.contains(':') && Endpoint::parse(head).is_err();
    let has_at_sign_only_in_query = !path.is_empty() && !path.contains('@') && !looks_like_password;
    let is_host_in_head =
        !tail.contains('@') || has_at_sign_only_in_query || !head.contains([':', '@']);
    if is_host_in_head {
        return Some((host != head, &rest[head.len() - host.len()..]));
    }
    let (_, after_password) = rest.split_once('@')?;
    (looks_like_password && !after_password.contains('@')).then_some((true, after_password))
}

/// Returns `payments` for `PAYMENTS_API_URL` or `api.payments.test`.
pub(super) fn proxy_name_from(text: &str) -> Option<String> {
    let label = text.split('.').find(|label| !GENERIC_WORDS.contains(label))?;
    if !label.contains(|c: char| c.is_ascii_alphabetic()) {
        return None;
    }
    let label = slug(label);
    let words: Vec<_> = label
        .split('-')
        .filter(|word| !GENERIC_WORDS.contains(word) && *word != "localhost")
        .collect();
    (!words.is_empty()).then(|| words.join("-"))
}
