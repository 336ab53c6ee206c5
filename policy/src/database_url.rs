//! The URL of a database that load can go to, such as `postgres://app@127.0.0.1:5432/shop`.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::address::Endpoint;
use crate::protocol::Protocol;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub ssl_mode: SslMode,
    written: String,
}

/// These mean what they do in PostgreSQL's `sslmode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyFull,
}

impl DatabaseUrl {
    /// `None` for any other scheme. Errors never repeat the text, which may hold a password.
    pub fn parse(text: &str) -> Option<Result<Self, String>> {
        let (scheme, rest) = text.split_once("://")?;
        let (protocol, port, ssl_mode) = match scheme.to_ascii_lowercase().as_str() {
            "redis" => (Protocol::Redis, 6379, SslMode::Disable),
            "rediss" => (Protocol::Redis, 6379, SslMode::VerifyFull),
            "postgres" | "postgresql" => (Protocol::Postgres, 5432, SslMode::Prefer),
            "mysql" | "mariadb" => (Protocol::Mysql, 3306, SslMode::Prefer),
            _ => return None,
        };
        let (userinfo, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (host, database) = rest.split_once('/').unwrap_or((rest, ""));
        let [user, password, database] = [user, password, database].map(|part| {
            (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned())
        });
        let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let endpoint =
            Endpoint::parse(&if has_port { host.into() } else { format!("{host}:{port}") });
        Some(endpoint.and_then(|endpoint| {
            let ssl_mode = parse_query(query, protocol)?.unwrap_or(ssl_mode);
            Ok(Self {
                protocol,
                endpoint,
                user,
                password,
                database,
                ssl_mode,
                written: text.into(),
            })
        }))
    }

    /// The URL as it was written, with any password.
    pub fn written(&self) -> &str {
        &self.written
    }

    /// The URL as it was written, less its password.
    pub fn without_password(&self) -> String {
        let Some((start, server)) = self.written.rsplit_once('@') else {
            return self.written.clone();
        };
        let (scheme, userinfo) = start.split_once("://").unwrap_or_default();
        format!("{scheme}://{}@{server}", userinfo.split(':').next().unwrap_or_default())
    }

    /// The server alone, as a policy's `targets` lists it.
    pub fn server(&self) -> String {
        format!("{}://{}", self.protocol.name(), self.endpoint)
    }
}

fn parse_query(query: &str, protocol: Protocol) -> Result<Option<SslMode>, String> {
    let query = query.to_ascii_lowercase().replace('_', "-");
    let mode = match query.split_once('=') {
        None if query.is_empty() => return Ok(None),
        Some(("sslmode" | "ssl-mode", mode)) if protocol.negotiates_tls() => mode,
        _ => "",
    };
    match mode {
        "disable" | "disabled" => Ok(Some(SslMode::Disable)),
        "allow" | "prefer" | "preferred" => Ok(Some(SslMode::Prefer)),
        "require" | "required" => Ok(Some(SslMode::Require)),
        "verify-ca" | "verify-full" | "verify-identity" => Ok(Some(SslMode::VerifyFull)),
        _ => Err("the only option is sslmode=disable, prefer, require or verify-full, for postgres and mysql".into()),
    }
}

/// It shows neither the user nor the password.
impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.server())?;
        self.database.as_ref().map_or(Ok(()), |database| write!(f, "/{database}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_parts_and_shows_no_password() {
        let url = DatabaseUrl::parse("postgresql://app:p@s%20s@[::1]/shop?sslmode=require")
            .unwrap()
            .unwrap();
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("app"), Some("p@s s")));
        assert_eq!(
            (url.to_string().as_str(), url.ssl_mode),
            ("postgres://[::1]:5432/shop", SslMode::Require)
        );
        assert_eq!(url.without_password(), "postgresql://app@[::1]/shop?sslmode=require");
        let url = DatabaseUrl::parse("redis://:secret@127.0.0.1:7000").unwrap().unwrap();
        assert_eq!((url.user, url.endpoint.port), (None, 7000));
        assert!(DatabaseUrl::parse("mysql://127.0.0.1/shop?charset=x").unwrap().is_err());
        assert!(DatabaseUrl::parse("http://127.0.0.1").is_none());
    }
}
