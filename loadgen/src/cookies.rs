//! The cookies of one journey. All of its requests go to one host, so domains play no part.

use cookie::Cookie;
use cookie::time::OffsetDateTime;
use itertools::Itertools;

/// Browsers keep about this many for a site, of at most this size. Further ones are ignored.
const MAX_COOKIES: usize = 50;
const MAX_COOKIE_BYTES: usize = 4_096;

#[derive(Default)]
pub(crate) struct CookieJar(Vec<StoredCookie>);

struct StoredCookie {
    name: String,
    value: String,
    path: String,
}

impl CookieJar {
    /// Takes a `Set-Cookie` from the response to a request for `target`.
    pub fn store(&mut self, header: &[u8], target: &str) {
        let text = str::from_utf8(header).ok().filter(|text| text.len() <= MAX_COOKIE_BYTES);
        let Some(Ok(cookie)) = text.map(Cookie::parse) else { return };
        let folder = path_of(target)
            .rsplit_once('/')
            .map(|(folder, _)| folder)
            .filter(|folder| !folder.is_empty());
        let path = cookie.path().filter(|path| path.starts_with('/')).or(folder).unwrap_or("/");
        self.0.retain(|stored| stored.name != cookie.name() || stored.path != path);
        let is_expired = match cookie.max_age() {
            Some(age) => !age.is_positive(),
            None => cookie.expires_datetime().is_some_and(|end| end <= OffsetDateTime::now_utc()),
        };
        if !is_expired && self.0.len() < MAX_COOKIES {
            self.0.push(StoredCookie {
                name: cookie.name().into(),
                value: cookie.value().into(),
                path: path.into(),
            });
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|stored| stored.name == name).map(|stored| stored.value.as_str())
    }

    /// The `Cookie` header for a request, which is empty if no cookie applies.
    pub fn header_for(&self, target: &str) -> String {
        let applies = |stored: &&StoredCookie| {
            let rest = path_of(target).strip_prefix(&stored.path);
            rest.is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('/') || stored.path.ends_with('/')
            })
        };
        self.0
            .iter()
            .filter(applies)
            .format_with("; ", |stored, write| {
                write(&format_args!("{}={}", stored.name, stored.value))
            })
            .to_string()
    }
}

fn path_of(target: &str) -> &str {
    target.split('?').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cookies_follow_their_paths_and_can_be_replaced_or_deleted() {
        let mut jar = CookieJar::default();
        for header in [
            "a=1; Path=/; HttpOnly; Secure",
            "b=2",
            "c=3; Path=/",
            "a=4; Path=/",
            "c=; Path=/; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
            "junk",
        ] {
            jar.store(header.as_bytes(), "/api/login?next=/x/y");
        }
        assert_eq!(jar.header_for("/api/orders"), "b=2; a=4");
        assert_eq!(jar.header_for("/apis"), "a=4");
        jar.store(b"a=; Max-Age=0", "/logout");
        assert_eq!((jar.header_for("/").as_str(), jar.get("b")), ("", Some("2")));
    }
}
