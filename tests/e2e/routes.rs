//! Routes by host and path, forwarding headers, and the PROXY protocol.

use crate::support::*;

fn echo_of_head() -> Origin {
    Origin::answering(|request| answer(200, &request.head.to_lowercase()))
}

#[test]
fn the_first_route_that_matches_takes_each_request() {
    let [own, api, second] = ["own", "api", "second"].map(Origin::saying);
    let routes = format!(
        "[[proxy.route]]\nhost = 'api.test'\npath_prefix = '/v2'\nupstream = '{}'\n[[proxy.route]]\nhost = '*.test'\nupstream = '{}'",
        second.http(),
        api.http()
    );
    let agent = Setup::to(&own.http()).with(&routes).agent();
    let mut client = agent.connect();
    for (host, path, expected) in [
        ("api.test", "/v2/a", "second"),
        ("API.test:8080", "/v2?a", "second"),
        ("api.test", "/v1", "api"),
        ("other.test", "/v2", "api"),
        ("elsewhere", "/v2", "own"),
    ] {
        assert_eq!(
            client.ask(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).text(),
            expected,
            "{host}{path}"
        );
    }
    let mut client = H2::client(agent.connect());
    let id = client.request(&[(":authority", "api.test"), (":path", "/v2")], true);
    assert_eq!(client.whole(id).body(), b"second");
}

#[test]
fn forwarding_headers_are_added_only_when_asked_for() {
    let origin = echo_of_head();
    let request = get("/", "X-Forwarded-For: 10.0.0.1\r\n");
    let plain = Setup::to(&origin.http()).agent().connect().ask(&request);
    assert_eq!(plain.text().matches("x-forwarded").count(), 1);
    let agent = Setup::to(&origin.http()).with("forwarded = true").agent();
    let seen = agent.connect().ask(&request);
    for header in [
        "x-forwarded-for: 10.0.0.1, 127.0.0.1\r",
        "x-forwarded-proto: http\r",
        "x-forwarded-host: test\r",
    ] {
        assert!(seen.text().contains(header), "{}", seen.text());
    }
    assert_eq!(seen.text().matches("x-forwarded").count(), 3);
}

#[test]
fn a_proxy_header_names_the_caller_on_both_sides() {
    let origin = Origin::serving(|mut conn| {
        let Ok(header) = conn.line() else { return };
        while let Ok(request) = conn.try_message() {
            conn.send(answer(
                200,
                &format!(
                    "{} for {}",
                    header.trim(),
                    request.header("x-forwarded-for").unwrap_or_default()
                ),
            ));
        }
    });
    let setup = Setup::to(&origin.http())
        .unbounded()
        .with("accept_proxy_protocol = true\nsend_proxy_protocol = 'v1'\nforwarded = true");
    let run = setup.faulted(&["kind = 'error'\nmatch.from = '127.9.0.0/16'"]);
    let as_caller =
        |ip: &str| run.connect().ask(format!("PROXY TCP4 {ip} 127.0.0.2 5000 80\r\n{GET}"));
    for ip in ["127.1.0.1", "127.1.0.2"] {
        assert_eq!(as_caller(ip).text(), format!("PROXY TCP4 {ip} 127.0.0.2 5000 80 for {ip}"));
    }
    assert_eq!(as_caller("127.9.1.1").status(), 503);
    let version_2 = [
        &b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..],
        &[127, 1, 0, 3, 127, 0, 0, 2, 0, 7, 0, 80],
        GET.as_bytes(),
    ]
    .concat();
    assert!(run.connect().ask(version_2).text().starts_with("PROXY TCP4 127.1.0.3 127.0.0.2 7 80"));
    assert!(run.connect().send(GET).rest().0.is_empty());
}
