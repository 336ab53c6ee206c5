//! Refusing a browser that another site has sent, or has led here under that site's own name.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::{Authority, Uri};

use crate::error::{Error, Result};

/// Returns the authority that the request was sent to.
pub(super) fn check(request: &Parts, names: &[String]) -> Result<Authority> {
    let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_named = |at: &Authority| names.iter().any(|name| name.eq_ignore_ascii_case(at.host()));
    // A name of somebody else's can be pointed at this machine. An address cannot.
    let is_ours = |at: &Authority| {
        at.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || at.host().eq_ignore_ascii_case("localhost")
            || is_named(at)
    };
    let given = request.uri.authority().cloned().or_else(|| header(HOST)?.parse().ok());
    let host = given.filter(is_ours).ok_or_else(|| {
        Error::forbidden("the console is not served under this name; list it in `console_hosts` in the platform's settings")
    })?;
    let Some(origin) = header(ORIGIN) else { return Ok(host) };
    match origin.parse::<Uri>().ok().as_ref().and_then(Uri::authority) {
        // A proxy in front may have put its own idea of the host in the header.
        Some(origin) if *origin == host || (is_named(origin) && !is_named(&host)) => Ok(host),
        _ => Err(Error::forbidden("this request comes from another site")),
    }
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    fn passes(host: &str, origin: Option<&str>) -> bool {
        let request = Request::get("/").header(HOST, host);
        let request =
            origin.iter().fold(request, |request, origin| request.header(ORIGIN, *origin));
        check(&request.body(()).unwrap().into_parts().0, &["ops.test".into()]).is_ok()
    }

    #[test]
    fn only_addresses_localhost_and_listed_names_are_ours() {
        for host in ["127.0.0.1:7117", "[::1]:7117", "LocalHost", "Ops.test:443"] {
            assert!(passes(host, None), "{host}");
        }
        for host in ["other.test", "127.0.0.1.other.test", "ops.test.other.test", ""] {
            assert!(!passes(host, None), "{host}");
        }
    }

    #[test]
    fn an_origin_is_the_host_or_a_listed_name_behind_a_proxy() {
        assert!(passes("127.0.0.1:7117", Some("http://127.0.0.1:7117")));
        assert!(passes("127.0.0.1:7117", Some("https://ops.test")));
        for origin in ["http://127.0.0.1:8080", "https://other.test", "null", ""] {
            assert!(!passes("127.0.0.1:7117", Some(origin)), "{origin}");
        }
        assert!(!passes("ops.test:7117", Some("http://ops.test:8080")));
    }
}
