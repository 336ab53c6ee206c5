//! Every kind of fault on every protocol, as the caller and the upstream see it.

use std::time::Duration;

use serde_json::json;

use crate::support::*;

const BODY: [u8; 2_000] = [b'x'; 2_000];

/// What the caller speaks, and the proxy's `protocol`.
const PAIRINGS: [(&str, &str); 6] = [
    ("bytes", "tcp"),
    ("h1", "http"),
    ("h1", "http2"),
    ("h2", "http"),
    ("h2", "http2"),
    ("grpc", "grpc"),
];

#[derive(Debug, PartialEq)]
enum Seen {
    Whole,
    Error,
    /// After this many bytes of the body.
    Cut(usize),
    Garbage,
}

struct Case {
    fault: &'static str,
    seen: Seen,
    reaches_upstream: usize,
    at_least: Duration,
    works_on_tcp: bool,
}

fn case(fault: &'static str, seen: Seen, reaches_upstream: usize) -> Case {
    Case { fault, seen, reaches_upstream, at_least: Duration::ZERO, works_on_tcp: true }
}

fn slow(fault: &'static str) -> Case {
    Case { at_least: ms(190), ..case(fault, Seen::Whole, 1) }
}

fn origin(protocol: &str) -> Origin {
    match protocol {
        "tcp" => Origin::answering(|_| BODY.into()),
        "http" => Origin::answering(|request| {
            assert_eq!(request.body, BODY);
            [b"HTTP/1.1 200 OK\r\nContent-Length: 2000\r\n\r\n", &BODY[..]].concat()
        }),
        _ => Origin::answering_h2(|up, id, request| {
            if request.reset.is_none() {
                assert_eq!(request.body(), BODY);
                up.headers(id, &[(":status", "200"), ("content-length", "2000")], false)
                    .data(id, &BODY, false);
                up.headers(id, &[("grpc-status", "0")], true);
            }
        }),
    }
}

/// One exchange, and the header that names its faults.
fn exchange(run: &Brownout, speaks: &str, connection_survives: bool) -> (Seen, Option<String>) {
    let Ok(mut conn) = Conn::try_to(run.address()) else { return (Seen::Cut(0), None) };
    let by_body = |body: &[u8]| if body == BODY { Seen::Whole } else { Seen::Garbage };
    if speaks == "bytes" || speaks == "h1" {
        let request =
            String::from_utf8(post(&BODY)).unwrap().replace("Host:", "Connection: close\r\nHost:");
        if conn.try_send(request).is_err() {
            return (Seen::Cut(0), None);
        }
        if speaks == "bytes" {
            conn.try_half_close();
        }
        let (bytes, was_reset) = conn.rest();
        let start = bytes.windows(4).position(|four| four == b"\r\n\r\n").map_or(0, |end| end + 4);
        let head =
            Message { head: String::from_utf8_lossy(&bytes[..start]).into(), body: Vec::new() };
        let seen = match &bytes[start..] {
            body if was_reset || bytes.is_empty() => Seen::Cut(body.len()),
            _ if start > 0 && head.status() == 503 => Seen::Error,
            body => by_body(body),
        };
        return (seen, head.header("brownout-fault").map(Into::into));
    }
    let mut client = H2::client(conn);
    let id = if speaks == "grpc" { client.call(&[]) } else { client.request(&[], false) };
    let Some(answer) = client.data(id, &BODY, true).try_whole(id) else {
        assert!(!connection_survives, "a cut touches its own stream alone");
        return (Seen::Cut(0), None);
    };
    let is_error = answer.field("grpc-message") == Some("brownout: injected error")
        || answer.field(":status") == Some("503");
    let seen = match (speaks, answer.reset, answer.field("grpc-status")) {
        _ if is_error => Seen::Error,
        ("h2", Some(code), _) if code != 0 && code != REFUSED_STREAM => {
            Seen::Cut(answer.body().len())
        }
        ("grpc", None, Some("14")) if answer.heads.len() == 1 || !answer.pieces.is_empty() => {
            Seen::Cut(answer.body().len())
        }
        ("h2", None, _) | ("grpc", None, Some("0")) => by_body(&answer.body()),
        _ => panic!("{answer:?}"),
    };
    (seen, answer.field("brownout-fault").map(Into::into))
}

fn check(case: &Case) {
    let kind = case.fault.split('\'').nth(1).unwrap();
    for (speaks, protocol) in PAIRINGS {
        let (origin, place) =
            (origin(protocol), format!("{} from {speaks} on {protocol}", case.fault));
        let header = if protocol == "tcp" { "" } else { "fault_header = true" };
        let setup = Setup::to(&origin.http())
            .unbounded()
            .with(&format!("protocol = '{protocol}'\nallow_restart = true\n{header}"));
        if protocol == "tcp" && !case.works_on_tcp {
            setup.write("scenario.toml", Setup::faults(&[case.fault]));
            let checked = setup.start(&["check", "policy.toml", "scenario.toml"]).wait();
            assert!(checked.code == 2 && checked.stderr.contains("no meaning on tcp"), "{place}");
            continue;
        }
        let run = setup.faulted(&[case.fault]);
        let ((seen, named), took) = timed(|| exchange(&run, speaks, kind != "restart"));
        assert!(seen == case.seen && took >= case.at_least, "{place}: {seen:?} after {took:?}");
        let has_head = protocol != "tcp" && seen != Seen::Cut(0);
        assert_eq!(named.as_deref(), has_head.then_some(kind), "{place}");
        let result = run.finish();
        assert_eq!(
            (origin.requests(), &result["faults"][0]["hits"]),
            (case.reaches_upstream, &json!(1)),
            "{place}"
        );
        let (measured, failed) = (&result["measured"], matches!(seen, Seen::Cut(_) | Seen::Error));
        assert_eq!(
            [
                &measured["proxy"]["requests"],
                &measured["proxy"]["failures"],
                &measured["upstream"]["failures"]
            ],
            [1, u64::from(failed), 0],
            "{place}"
        );
        let upstream_ms = measured["upstream"]["max_ms"].as_f64().unwrap_or(0.0);
        assert!(
            case.at_least.is_zero() || upstream_ms < took.as_secs_f64() * 1e3 - 100.0,
            "{place}: the upstream took {upstream_ms} ms"
        );
    }
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_kinds_that_slow() {
    for fault in [
        "kind = 'latency'\ndelay = '200ms'",
        "kind = 'latency'\np50 = '250ms'\np99 = '260ms'\ndirection = 'request'",
        "kind = 'throttle'\nbytes_per_second = 10000",
        "kind = 'throttle'\nbytes_per_second = 10000\nper = 'proxy'\ndirection = 'request'",
        "kind = 'slice'\nbytes = 400\ngap = '50ms'",
    ] {
        check(&slow(fault));
    }
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_kinds_that_break() {
    for case in [
        Case { works_on_tcp: false, ..case("kind = 'error'", Seen::Error, 0) },
        case("kind = 'drop'", Seen::Cut(0), 0),
        case("kind = 'truncate'\nafter_bytes = 100", Seen::Cut(100), 1),
        Case { works_on_tcp: false, ..case("kind = 'malformed'", Seen::Garbage, 1) },
        case("kind = 'drop_answer'", Seen::Cut(0), 1),
        Case { works_on_tcp: false, ..case("kind = 'duplicate'", Seen::Whole, 2) },
        case("kind = 'restart'", Seen::Cut(0), 0),
    ] {
        check(&case);
    }
}

#[test]
fn slices_arrive_one_by_one() {
    let origin = origin("http2");
    let run = Setup::to(&origin.http())
        .with("protocol = 'http2'")
        .faulted(&["kind = 'slice'\nbytes = 300"]);
    let mut client = H2::client(run.connect());
    let id = client.request(&[], false);
    let sizes: Vec<usize> =
        client.data(id, &BODY, true).whole(id).pieces.iter().map(Vec::len).collect();
    assert_eq!(sizes, [300, 300, 300, 300, 300, 300, 200]);
}

#[test]
fn duplicate_skips_a_body_over_its_limit_and_says_so() {
    let origin = Origin::ok();
    let run = Setup::to(&origin.http()).faulted(&["kind = 'duplicate'\ncount = 5"]);
    for size in [(1 << 20) + 1, 1 << 20] {
        assert_eq!(run.connect().ask(post(&vec![0; size])).text(), "ok");
    }
    let result = run.finish();
    assert_eq!(
        [
            &result["faults"][0]["hits"],
            &result["faults"][0]["skipped"],
            &result["measured"]["upstream"]["requests"]
        ],
        [1, 1, 2]
    );
    assert_eq!(origin.requests(), 3);
}

#[test]
fn the_menu_lists_kinds_prices_and_a_policys_bounds() {
    let setup = Setup::to("db.invalid:5432").with("max_latency = '750ms'");
    let menu = setup.start(&["faults", "menu", "--policy", "policy.toml", "--json"]).wait().json();
    let prices: Vec<_> = menu["kinds"]
        .as_array()
        .unwrap()
        .iter()
        .map(|kind| format!("{} {}", kind["kind"].as_str().unwrap(), kind["price"]))
        .collect();
    // A new kind joins the end of the menu, so these are only its start.
    let released = "latency 1, throttle 1, slice 1, error 2, drop 2, truncate 2, malformed 2, drop_answer 3, \
                    duplicate 3, restart 3, slow_close 1, blackhole 2, packet_loss 3";
    assert!(prices.join(", ").starts_with(released), "{prices:?}");
    let on_tcp =
        "latency throttle slice drop truncate drop_answer slow_close blackhole packet_loss";
    let offered = menu["policy"]["proxies"][0]["kinds"].as_array().unwrap();
    assert!(
        offered.starts_with(&Vec::from_iter(on_tcp.split(' ').map(|kind| json!(kind)))),
        "{offered:?}"
    );
    assert!(
        setup.start(&["faults", "menu", "--policy", "policy.toml"]).wait().stdout.contains("750ms")
    );
}
