//! HTTP/2 and gRPC: every pairing with HTTP/1.1, and the traffic that breaks proxies.

use serde_json::json;

use crate::support::*;

const GRPC_HEAD: &[(&str, &str)] = &[(":status", "200"), ("content-type", "application/grpc")];
const MESSAGE: &[u8] = b"\0\0\0\0\x02hi";

pub fn to_h2(origin: &Origin) -> Setup {
    Setup::to(&origin.http()).agent_lines("workers = 1").with("protocol = 'grpc'")
}

pub fn fields(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect()
}

fn upstream(origin: &Origin) -> H2 {
    H2::server(origin.accept(), &[])
}

#[test]
fn heads_interim_answers_bodies_and_trailers_pass_both_ways() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).agent();
    let (mut client, body) = (H2::client(proxy.connect()), numbered(100_000));
    let id = client.request(&[(":path", "/a?b"), ("cookie", "a=1"), ("cookie", "b=2")], false);
    let mut up = upstream(&origin);
    let sent = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", "/a?b"),
        (":authority", "test"),
        ("cookie", "a=1"),
        ("cookie", "b=2"),
    ];
    assert_eq!(up.on(1), Frame::Headers { fields: fields(&sent), ends: false });
    up.headers(1, &[(":status", "103"), ("link", "</a>")], false)
        .headers(1, &[(":status", "201")], false)
        .data(1, b"early", false);
    client.data(id, &body, false).headers(id, &[("sum", "1")], true);
    let request = up.whole(1);
    assert!(request.body() == body && request.field("sum") == Some("1"));
    up.headers(1, &[("sum", "2")], true);
    let answer = client.whole(id);
    assert_eq!(
        answer.heads,
        [
            fields(&[(":status", "103"), ("link", "</a>")]),
            fields(&[(":status", "201")]),
            fields(&[("sum", "2")])
        ]
    );
    assert_eq!(answer.body(), b"early");
}

#[test]
fn an_http_2_caller_reaches_an_http_1_upstream() {
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.http()).agent_lines("workers = 1").agent();
    let mut client = H2::client(proxy.connect());
    let id = client.request(&[(":path", "/a?b"), ("cookie", "a=1"), ("cookie", "b=2")], false);
    client.data(id, b"abc", false).headers(id, &[("sum", "1")], true);
    let mut up = origin.accept();
    up.expect("POST /a?b HTTP/1.1\r\nhost: test\r\ncookie: a=1; b=2\r\ntransfer-encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\nsum: 1\r\n\r\n");
    up.send("HTTP/1.1 200 OK\r\nConnection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSum: 2\r\n\r\n");
    let answer = client.whole(id);
    assert_eq!(
        (answer.body(), answer.heads),
        (b"ok".into(), vec![fields(&[(":status", "200")]), fields(&[("sum", "2")])])
    );

    let id = client.request(&[], true);
    up.expect("GET / HTTP/1.1\r\nhost: test\r\n\r\n")
        .send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort")
        .half_close();
    let answer = client.whole(id);
    assert!(answer.body() == b"short" && answer.reset.is_some_and(|code| code != 0), "{answer:?}");
}

#[test]
fn an_http_1_caller_reaches_an_http_2_upstream() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).agent();
    let mut client = proxy.connect();
    client.send("POST /a HTTP/1.1\r\nHost: shop\r\nConnection: X-Hop\r\nX-Hop: 1\r\nTE: trailers\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n");
    let mut up = upstream(&origin);
    let request = up.whole(1);
    let sent = [
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", "shop"),
        (":path", "/a"),
        ("te", "trailers"),
    ];
    assert_eq!((request.body(), request.heads), (b"x".into(), vec![fields(&sent)]));
    up.headers(1, &[(":status", "200")], false).data(1, b"ok", false).headers(
        1,
        &[("sum", "2")],
        true,
    );
    client.expect("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nconnection: keep-alive\r\n\r\n2\r\nok\r\n0\r\nsum: 2\r\n\r\n");

    client.send("GET / HTTP/1.0\r\n\r\n");
    assert_eq!(up.whole(3).field(":authority"), Some(&*origin.address.to_string()));
    up.ok(3, b"old");
    client.expect("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nold").expect_fin();
}

#[test]
fn announced_trailers_reach_an_http_1_caller_even_after_a_body_of_known_length() {
    let origin = Origin::answering_h2(|up, id, _| {
        let head = [(":status", "200"), ("content-length", "2"), ("trailer", "sum")];
        up.headers(id, &head, false).data(id, b"ok", false).headers(id, &[("sum", "2")], true);
    });
    let proxy = to_h2(&origin).agent();
    let mut client = proxy.connect();
    assert_eq!(client.send(GET).head().header("transfer-encoding"), Some("chunked"));
    client.expect("2\r\nok\r\n0\r\nsum: 2\r\n\r\n");
}

#[test]
fn a_caller_that_keeps_reading_gets_every_interim_answer() {
    const PROCESSING: &str = "HTTP/1.1 102 Processing\r\n\r\n";
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.http()).agent_lines("workers = 1").agent();
    let mut client = proxy.connect();
    client.send(GET);
    let mut up = origin.accept();
    up.expect(GET).send(PROCESSING.repeat(1_500) + OK);
    client.expect(PROCESSING.repeat(1_500) + OK);

    let mut client = H2::client(proxy.connect());
    let id = client.request(&[], true);
    up.head();
    for _ in 0..1_500 {
        up.send(PROCESSING);
        assert_eq!(
            client.on(id),
            Frame::Headers { fields: fields(&[(":status", "102")]), ends: false }
        );
    }
    up.send(OK);
    assert_eq!(client.whole(id).body(), b"ok");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn large_bodies_cross_every_pairing_in_bounded_memory() {
    let body = numbered(128 << 20);
    let h1 = Origin::answering(|request| {
        [
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", request.body.len()).as_bytes(),
            &request.body,
        ]
        .concat()
    });
    let h2 = Origin::answering_h2(|up, id, request| _ = up.ok(id, &request.body()));
    for setup in [Setup::to(&h1.http()), to_h2(&h2)] {
        let proxy = setup.agent();
        assert!(proxy.connect().ask(post(&body)).body == body);
        let mut client = H2::client(proxy.connect());
        let id = client.request(&[], false);
        let answer = client.data(id, &body, true).whole(id);
        assert!(
            answer.body() == body,
            "{} bytes, {:?}, {:?}",
            answer.body().len(),
            answer.heads,
            answer.reset
        );
        assert!(proxy.peak_resident_mib() < 110, "{} MiB", proxy.peak_resident_mib());
    }
}

#[test]
fn a_malformed_answer_to_a_post_is_a_502_and_the_post_is_not_repeated() {
    let origin = Origin::answering_h2(|up, id, request| {
        if request.reset.is_none() {
            up.headers(id, &[(":status", "200"), ("connection", "close")], true);
        }
    });
    let proxy = to_h2(&origin).agent();
    assert_eq!((proxy.connect().ask(post(b"x")).status(), origin.requests()), (502, 1));
    let mut client = H2::client(proxy.connect());
    let id = client.request(&[], false);
    assert_eq!(
        (client.data(id, b"x", true).whole(id).field(":status"), origin.requests()),
        (Some("502"), 2)
    );
}

#[test]
fn a_call_is_judged_by_its_grpc_status_and_trailers_only_stays_one_frame() {
    let origin = Origin::answering_h2(|up, id, request| match request.field(":path") {
        Some("/at-once") => {
            _ = up.headers(id, &[GRPC_HEAD, &[("grpc-status", "5")]].concat(), true)
        }
        Some("/none") => _ = up.headers(id, GRPC_HEAD, false).data(id, MESSAGE, true),
        path => {
            _ = up.headers(id, GRPC_HEAD, false).data(id, MESSAGE, false).headers(
                id,
                &[("grpc-status", &path.unwrap()[1..])],
                true,
            )
        }
    });
    for (ok_codes, failures) in [("[]", 3), ("['not_found', 13]", 1)] {
        let run = to_h2(&origin)
            .open_run(&format!("[objective]\nsuccess_rate = 0\nok_grpc_codes = {ok_codes}"))
            .after("running");
        let mut client = H2::client(run.connect());
        let answers = ["/at-once", "/none", "/0", "/13"].map(|path| {
            let id = client.call(&[(":path", path)]);
            client.data(id, MESSAGE, true).whole(id)
        });
        assert_eq!(
            (&answers[0].heads, answers[0].pieces.len()),
            (&vec![fields(&[GRPC_HEAD, &[("grpc-status", "5")]].concat())], 0)
        );
        let measured = &run.finish()["measured"]["proxy"];
        assert_eq!((&measured["requests"], &measured["failures"]), (&json!(4), &json!(failures)));
    }
}

#[test]
fn cancelling_reaches_the_upstream_from_a_silent_stream_and_from_a_held_one() {
    let origin = Origin::manual();
    let run = to_h2(&origin)
        .unbounded()
        .faulted(&["kind = 'latency'\ndelay = '2m'\nmatch.path = '/held'"]);
    let mut client = H2::client(run.connect());
    let silent = client.call(&[]);
    let mut up = upstream(&origin);
    up.on(1);
    let held = client.call(&[(":path", "/held")]);
    up.on(3);
    for (id, up_id) in [(silent, 1), (held, 3)] {
        up.headers(up_id, GRPC_HEAD, false);
        client.reset(id, CANCEL);
        assert_eq!(up.on(up_id), Frame::Reset(CANCEL));
    }
    assert_eq!(run.finish()["measured"]["proxy"]["failed_by"], json!({ "abandoned": 2 }));
}

#[test]
fn held_time_comes_off_the_deadline_and_a_call_without_one_outlasts_every_timeout() {
    let origin = Origin::manual();
    let held = |millis| {
        format!(
            "kind = 'latency'\ndelay = '{millis}ms'\ndirection = 'request'\nmatch.path = '/{millis}'"
        )
    };
    let timeouts = "idle_timeout = '500ms'\nhead_timeout = '500ms'\nconnect_timeout = '500ms'";
    let run = to_h2(&origin).unbounded().with(timeouts).faulted(&[&held(200), &held(5_000)]);
    let mut client = H2::client(run.connect());
    let endless = client.call(&[]);
    client.data(endless, MESSAGE, true);
    let mut up = upstream(&origin);
    up.on(1);

    let id = client.call(&[(":path", "/200"), ("grpc-timeout", "900m")]);
    client.data(id, MESSAGE, true);
    let left: u64 =
        up.whole(3).field("grpc-timeout").unwrap().trim_end_matches('u').parse().unwrap();
    assert!((100_000..=700_000).contains(&left), "{left}");
    up.reset(3, CANCEL);
    assert_eq!(client.whole(id).reset, Some(CANCEL));

    let (answer, took) = timed(|| {
        let id = client.call(&[(":path", "/5000"), ("grpc-timeout", "1200m")]);
        client.whole(id)
    });
    assert!(
        answer.field("grpc-status") == Some("4") && (ms(1_200)..ms(3_000)).contains(&took),
        "{answer:?} {took:?}"
    );
    up.headers(1, &[GRPC_HEAD, &[("grpc-status", "0")]].concat(), true);
    assert_eq!(client.whole(endless).field("grpc-status"), Some("0"));
    assert_eq!(client.on(0), Frame::GoAway { code: 0 }, "only now is the connection idle");
}

#[test]
fn an_upstream_that_dies_in_a_stream_gives_unavailable_and_never_a_clean_end() {
    let origin = Origin::manual();
    let run = to_h2(&origin).watched();
    let mut client = H2::client(run.connect());
    let (call, plain) = (client.call(&[]), client.request(&[], true));
    let mut up = upstream(&origin);
    for id in [1, 3] {
        up.on(id);
        up.headers(id, GRPC_HEAD, false).data(id, MESSAGE, false);
    }
    up.conn.half_close();
    let (call, plain) = (client.whole(call), client.whole(plain));
    assert_eq!((call.body(), call.field("grpc-status")), (MESSAGE.into(), Some("14")));
    assert_eq!((plain.body(), plain.reset), (MESSAGE.into(), Some(2)));
    assert_eq!(run.finish()["measured"]["proxy"]["failed_by"], json!({ "cut": 2 }));
}

#[test]
fn after_goaway_what_was_started_finishes_and_the_rest_runs_once_elsewhere() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).watched();
    let (mut client, mut old_caller) = (H2::client(proxy.connect()), proxy.connect());
    let started = client.request(&[], true);
    let mut up = upstream(&origin);
    up.whole(1);
    let with_body = client.request(&[], false);
    client.data(with_body, b"write", true);
    up.whole(3);
    up.go_away(1).ok(1, b"done");

    assert_eq!(
        (client.whole(started).body(), client.whole(with_body).reset),
        (b"done".into(), Some(REFUSED_STREAM))
    );
    let retry = client.request(&[("try", "2")], true);
    let mut successor = upstream(&origin);
    assert_eq!(successor.whole(1).field("try"), Some("2"));
    successor.ok(1, b"again");
    assert_eq!(client.whole(retry).body(), b"again");

    old_caller.send(post(b"order"));
    let mut up = upstream(&origin);
    up.whole(1);
    up.go_away(0);
    let mut successor = upstream(&origin);
    assert_eq!(successor.whole(1).body(), b"order");
    successor.ok(1, b"placed");
    assert_eq!(old_caller.message().text(), "placed");
    assert_eq!(proxy.finish()["measured"]["proxy"]["failures"], 0);
}

#[test]
fn an_early_answer_followed_by_a_harmless_reset_is_kept() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).agent();
    let (mut client, mut old_caller) = (H2::client(proxy.connect()), proxy.connect());
    let id = client.request(&[], false);
    let mut up = upstream(&origin);
    up.on(1);
    old_caller.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n");
    let mut pooled = upstream(&origin);
    pooled.on(1);
    for up in [&mut up, &mut pooled] {
        up.headers(1, &[(":status", "413")], false).data(1, b"big", true).reset(1, 0);
    }
    assert_eq!((client.whole(id).body(), client.on(id)), (b"big".into(), Frame::Reset(0)));
    assert_eq!(old_caller.message().text(), "big");
    old_caller.send("body").send(GET);
    assert_eq!(pooled.whole(3).field(":method"), Some("GET"));
}

#[test]
fn an_injected_code_is_trailers_only_with_pushback_and_code_0_is_refused() {
    let origin = Origin::manual();
    let fault = "kind = 'error'\ngrpc_code = 8\nretry_after = '250ms'\nbody = '100% full'\nmatch.path = '/shop.Cart/Add'";
    let run = to_h2(&origin).unbounded().faulted(&[fault]);
    let mut client = H2::client(run.connect());
    let id = client.call(&[(":path", "/shop.Cart/Add")]);
    let rest =
        [("grpc-status", "8"), ("grpc-message", "100%25 full"), ("grpc-retry-pushback-ms", "250")];
    assert_eq!(
        client.on(id),
        Frame::Headers { fields: fields(&[GRPC_HEAD, &rest].concat()), ends: true }
    );
    assert_eq!(origin.connections(), 0);
    for code in ["0", "'OK'"] {
        to_h2(&origin)
            .run(&Setup::faults(&[&format!("kind = 'error'\ngrpc_code = {code}")]), &[])
            .wait()
            .expect(2, "not an error");
    }
}

#[test]
fn an_upstream_that_is_down_or_speaks_only_http_1_is_named() {
    let (_port, address) = dead_port();
    let only_http_1 =
        Origin::serving(|mut up| _ = up.send("HTTP/1.1 400 Bad Request\r\n\r\n").rest());
    for (upstream, words) in [
        (format!("http://{address}"), "cannot be reached"),
        (only_http_1.http(), "does not speak HTTP/2"),
    ] {
        let proxy = Setup::to(&upstream).with("protocol = 'grpc'").agent();
        let mut client = H2::client(proxy.connect());
        let id = client.call(&[]);
        let answer = client.whole(id);
        assert!(
            answer.field("grpc-status") == Some("14")
                && answer.field("grpc-message").unwrap().contains(words),
            "{answer:?}"
        );
        assert_eq!(client.get().field(":status"), Some("502"));
        proxy.after(words);
    }
}

#[test]
fn a_stopping_proxy_sends_goaway_and_lets_open_streams_finish() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).agent();
    let mut client = H2::client(proxy.connect());
    let id = client.request(&[], true);
    let mut up = upstream(&origin);
    up.whole(1);
    proxy.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(client.on(0), Frame::GoAway { code: 0 });
    up.ok(1, b"finished");
    assert_eq!((client.whole(id).body(), proxy.wait().code), (b"finished".into(), 0));
}

#[test]
fn load_speaks_http_2_and_grpc_with_a_message_from_a_file() {
    let origin = Origin::answering_h2(|up, id, request| match request.field("content-type") {
        Some("application/grpc") => {
            assert_eq!(
                (request.body(), request.field(":path")),
                (b"\0\0\0\0\x03\x08\xff\x01".into(), Some("/shop.Cart/Add"))
            );
            up.headers(id, GRPC_HEAD, false).data(id, MESSAGE, false).headers(
                id,
                &[("grpc-status", if id % 4 == 1 { "0" } else { "8" })],
                true,
            );
        }
        _ => _ = up.ok(id, b"ok"),
    });
    let setup = to_h2(&origin);
    setup.write("add.bin", b"\x08\xff\x01");
    for (lines, failures) in [("protocol = 'http2'", 0), ("message_file = 'add.bin'", 25)] {
        let load = format!(
            "[load]\nproxy = 'up'\npath = '/shop.Cart/Add'\nrate = 100\nduration = '500ms'\n{lines}"
        );
        let measured = &setup.run(&load, &[]).wait().expect(0, "")["measured"];
        assert_eq!(
            [
                &measured["load"]["requests"],
                &measured["load"]["failures"],
                &measured["proxy"]["failures"]
            ],
            [50, failures, failures]
        );
    }
}

#[test]
fn an_authenticated_upstream_connection_is_never_shared() {
    let origin = Origin::ok();
    let run = Setup::to(&origin.http())
        .agent_lines("workers = 1")
        .faulted(&["kind = 'duplicate'\ncount = 1"]);
    let mut client = H2::client(run.connect());
    let id = client.request(&[("authorization", "Negotiate abc")], true);
    client.whole(id);
    eventually("the copy arrived", || origin.requests() == 2);
    assert_eq!((client.get().body(), origin.connections()), (b"ok".into(), 3));
}

#[test]
fn an_answer_to_head_gains_no_body_and_no_length() {
    let origin = Origin::answering_h2(|up, id, _| _ = up.ok(id, b""));
    let proxy = to_h2(&origin).agent();
    let head = "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n";
    proxy
        .connect()
        .send(head.repeat(2))
        .expect("HTTP/1.1 200 OK\r\nconnection: keep-alive\r\n\r\n".repeat(2));
}

#[test]
fn a_request_refused_in_the_middle_of_its_body_is_sent_again_whole() {
    let origin = Origin::manual();
    let proxy = to_h2(&origin).agent();
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nhalf");
    let mut up = upstream(&origin);
    up.on(1);
    up.reset(1, REFUSED_STREAM).on(3);
    client.send("more");
    assert_eq!(up.whole(3).body(), b"halfmore");
}

#[test]
fn malformed_leaves_a_call_that_fails_without_a_message_alone() {
    let origin = Origin::answering_h2(|up, id, _| {
        _ = up.headers(id, GRPC_HEAD, false).headers(id, &[("grpc-status", "5")], true)
    });
    let run = to_h2(&origin).faulted(&["kind = 'malformed'\ncount = 1"]);
    let mut client = H2::client(run.connect());
    let id = client.call(&[]);
    assert_eq!(client.data(id, MESSAGE, true).whole(id).field("grpc-status"), Some("5"));
    let result = run.finish();
    assert_eq!([&result["faults"][0]["hits"], &result["measured"]["proxy"]["failures"]], [0, 1]);
}

#[test]
fn an_upstream_that_stalls_or_breaks_off_after_its_head_has_failed() {
    let origin = Origin::manual();
    let run = to_h2(&origin).faulted(&["kind = 'drop_answer'\ncount = 1\nmatch.path = '/lost'"]);
    let mut client = H2::client(run.connect());
    let stalled = client.call(&[]);
    let mut up = upstream(&origin);
    up.on(1);
    let lost = client.call(&[(":path", "/lost")]);
    client.data(lost, MESSAGE, true);
    up.whole(3);
    up.headers(1, GRPC_HEAD, false).headers(3, GRPC_HEAD, false).reset(3, 2);
    client.on(stalled);
    client.reset(stalled, CANCEL).whole(lost);
    up.on(1);
    assert_eq!(
        run.finish()["measured"]["upstream"]["failed_by"],
        json!({ "abandoned": 1, "cut": 1 })
    );
}
