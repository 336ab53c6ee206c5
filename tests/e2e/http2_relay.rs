//! What is particular to relaying frames between an HTTP/2 client and an HTTP/2 upstream.

use crate::http2::to_h2;
use crate::support::*;

const HEADER_TABLE_SIZE: u16 = 1;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;

fn echo_of_x() -> Origin {
    Origin::answering_h2(|up, id, request| {
        up.headers(id, &[(":status", "200"), ("x", request.field("x").unwrap_or(""))], true);
    })
}

#[test]
fn each_client_has_one_upstream_connection_which_closes_with_it() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).agent();
    let mut pairs = Vec::new();
    for _ in 0..2 {
        let mut client = H2::client(proxy.connect());
        let id = client.request(&[], true);
        let mut up = H2::server(origin.accept(), &[]);
        up.whole(1);
        up.ok(1, b"ok");
        assert_eq!(client.whole(id).body(), b"ok");
        pairs.push((client, up));
    }
    for (mut client, mut up) in pairs {
        client.request(&[], true);
        up.whole(3);
        drop(client);
        assert_eq!((up.on(3), up.on(0)), (Frame::Reset(CANCEL), Frame::GoAway { code: 0 }));
    }
}

#[test]
fn a_fault_starts_and_ends_on_an_open_connection_and_later_heads_still_decode() {
    let origin = echo_of_x();
    let setup = to_h2(&origin).unbounded();
    let agent = setup.agent();
    let mut client = H2::client(agent.connect());
    let mut ask = |x: &str| {
        let id = client.request(&[("x", x)], true);
        client.whole(id)
    };
    assert_eq!(ask("before").field("x"), Some("before"));
    setup.write("error.toml", Setup::faults(&["kind = 'error'\ncount = 1"]));
    let mut count = 0;
    std::thread::scope(|scope| {
        scope.spawn(|| setup.say("run error.toml"));
        // Each of these adds to the client's table, so the one that fails leaves the upstream's behind.
        eventually("the fault hit", || {
            count += 1;
            ask(&count.to_string()).field(":status") == Some("503")
        });
    });
    for x in [&count.to_string(), "before", "after", "after"] {
        assert_eq!(ask(x).field("x"), Some(x));
    }
    assert_eq!(origin.connections(), 1);
}

#[test]
fn an_upstream_without_a_header_table_still_decodes_every_head() {
    let origin = Origin::serving(|conn| {
        let mut up = H2::server(conn, &[(HEADER_TABLE_SIZE, 0)]);
        while let Some((id, request)) = up.next_whole() {
            up.ok(id, request.field("x").unwrap().as_bytes());
        }
    });
    let proxy = to_h2(&origin).agent();
    let mut client = H2::client(proxy.connect());
    for x in ["a", "a", "b", "a"] {
        let id = client.request(&[("x", x)], true);
        assert_eq!(client.whole(id).body(), x.as_bytes());
    }
}

#[test]
fn a_request_that_crosses_the_goaway_of_a_closing_upstream_may_be_retried() {
    let origin = Origin::manual();
    let run = to_h2(&origin).watched();
    let mut client = H2::client(run.connect());
    let id = client.request(&[], true);
    let mut up = H2::server(origin.accept(), &[]);
    up.whole(1);
    // Both the frame and the end of the connection then arrive in one read.
    run.signal(nix::sys::signal::Signal::SIGSTOP);
    up.go_away(0).conn.half_close();
    run.signal(nix::sys::signal::Signal::SIGCONT);
    assert_eq!(client.whole(id).reset, Some(REFUSED_STREAM));
    assert_eq!(run.finish()["measured"]["proxy"]["failures"], 0);
}

#[test]
fn a_request_whose_end_is_still_queued_counts_towards_the_upstreams_limit() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).agent();
    let mut client = H2::client(proxy.connect());
    let id = client.request(&[], false);
    client.data(id, b"body", true);
    let mut up =
        H2::server(origin.accept(), &[(MAX_CONCURRENT_STREAMS, 1), (INITIAL_WINDOW_SIZE, 0)]);
    up.on(1);
    up.ok(1, b"early");
    assert_eq!(client.whole(id).body(), b"early");
    client.request(&[], true);
    H2::server(origin.accept(), &[]).whole(1);
    assert_eq!(up.grant(1, 4).whole(1).body(), b"body");
}

#[test]
fn a_request_that_waits_for_a_connection_follows_a_reload_to_the_new_upstream() {
    let (silent, new) = (Origin::manual(), echo_of_x());
    let before = to_h2(&silent).with("connect_timeout = '30s'");
    let (after, agent) = (before.clone().replacing(&silent.http(), &new.http()), before.agent());
    let mut client = H2::client(agent.connect());
    let waiting = client.request(&[("x", "waiting")], true);
    let _never_greeted = silent.accept();
    let _agent = agent.reloading(&after, "reloaded");
    let later = client.request(&[("x", "later")], true);
    assert_eq!(client.whole(waiting).field("x"), Some("waiting"));
    assert_eq!(client.whole(later).field("x"), Some("later"));
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn each_waiting_request_gets_a_whole_connect_timeout_of_its_own() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).with("connect_timeout = '4s'").agent();
    let mut client = H2::client(proxy.connect());
    let first = client.request(&[], true);
    let _never_greeted = origin.accept();
    std::thread::sleep(ms(2_000));
    let second = client.request(&[], true);
    assert_eq!(client.whole(first).field(":status"), Some("502"));
    let mut up = H2::server(origin.accept(), &[]);
    up.whole(1);
    up.ok(1, b"ok");
    assert_eq!(client.whole(second).body(), b"ok");
}
