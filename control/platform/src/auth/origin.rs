//! Refuses a browser's request that another site has sent, or that reached us by DNS rebinding.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::{Authority, Uri};

use crate::error::{Error, Result};

/// Returns the authority that the request was sent to. `console_hosts` comes from the settings.
pub(crate) fn check_host_and_origin(
    request: &Parts,
    console_hosts: &[String],
) -> Result<Authority> {
    let is_listed = |authority: &Authority| {
        console_hosts.iter().any(|name| name.eq_ignore_ascii_case(authority.host()))
    };
    let host = match requested_host(request) {
        Some(host) if is_address_or_localhost(&host) || is_listed(&host) => host,
        _ => {
            return Err(Error::forbidden(
                "the console is not served under this name; list it in `console_hosts` in the platform's settings",
            ));
        }
    };
    let Some(origin) = request.headers.get(ORIGIN) else { return Ok(host) };
    if let Ok(origin) = origin.to_str().unwrap_or_default().parse::<Uri>()
        && let Some(origin) = origin.authority()
    {
        // A reverse proxy may have replaced the listed name in `Host` with our address.
        let is_behind_proxy = is_listed(origin) && !is_listed(&host);
        if *origin == host || is_behind_proxy {
            return Ok(host);
        }
    }
    Err(Error::forbidden("this request comes from another site"))
}

fn requested_host(request: &Parts) -> Option<Authority> {
    match request.uri.authority() {
        Some(authority) => Some(authority.clone()),
        None => request.headers.get(HOST)?.to_str().ok()?.parse().ok(),
    }
}

/// Anyone can point a DNS name of their own at this machine, but not an address or `localhost`.
fn is_address_or_localhost(authority: &Authority) -> bool {
    let host = authority.host();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.eq_ignore_ascii_case("localhost")
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    fn passes(host: &str, origin: Option<&str>) -> bool {
        let mut request = Request::get("/").header(HOST, host);
        if let Some(origin) = origin {
            request = request.header(ORIGIN, origin);
        }
        let (parts, ()) = request.body(()).unwrap().into_parts();
        check_host_and_origin(&parts, &["ops.test".into()]).is_ok()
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
