//! HTTP/1.1 with no fault live.

use std::thread;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::json;

use crate::support::*;

fn pair() -> (Origin, Brownout) {
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.http()).agent_lines("workers = 1").watched();
    (origin, proxy)
}

/// Sends `request` and answers it with `answer`, checking that both arrive byte for byte.
fn pass(origin: &Origin, proxy: &Brownout, request: &str, answer: &str) -> (Conn, Conn) {
    let mut client = proxy.connect();
    client.send(request);
    let mut up = origin.accept();
    up.expect(request).send(answer);
    client.expect(answer);
    (client, up)
}

#[test]
fn messages_pass_byte_for_byte_however_they_are_split() {
    let (origin, proxy) = pair();
    let conns = std::cell::RefCell::new(pass(&origin, &proxy, GET, OK));
    let body = || {
        let sized =
            ".{0,200}".prop_map(|body| format!("content-LENGTH: {}\r\n\r\n{body}", body.len()));
        let chunks = prop::collection::vec((".{1,50}", "(;x=y)?"), 0..4);
        let chunked = (chunks, "(Sum: [0-9]{3}\r\n)?").prop_map(|(chunks, trailers)| {
            let chunks: String = chunks
                .iter()
                .map(|(data, ext)| format!("{:x}{ext}\r\n{data}\r\n", data.len()))
                .collect();
            format!("Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n{trailers}\r\n")
        });
        ("(X-[a-zA-Z]{1,8}: {0,2}[ -~]{0,20}\r\n){0,4}", prop_oneof![sized, chunked])
            .prop_map(|(fields, body)| fields + &body)
    };
    let cases = (
        "/[a-z%/.]{0,12}(\\?[a-z=&]{1,8})?",
        body(),
        body(),
        prop::collection::vec(1..40usize, 1..6),
    );
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 150,
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Default::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |(target, request, answer, sizes)| {
        let (client, up) = &mut *conns.borrow_mut();
        let relay = |from: &mut Conn, to: &mut Conn, message: String| {
            let (mut rest, mut sizes) = (message.as_bytes(), sizes.iter().cycle());
            while let Some(piece) = rest
                .split_off(..rest.len().min(*sizes.next().unwrap()))
                .filter(|piece| !piece.is_empty())
            {
                from.send(piece);
                thread::yield_now();
            }
            to.expect(&message);
        };
        relay(client, up, format!("PUT {target} HTTP/1.1\r\nHost: Shop.Example\r\n{request}"));
        relay(up, client, format!("HTTP/1.1 201 Made It\r\n{answer}"));
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(origin.connections(), 1);
}

#[test]
fn callers_share_pooled_connections_unless_they_authenticate_them() {
    let origin = Origin::ok();
    let proxy = Setup::to(&origin.http()).agent_lines("workers = 1").agent();
    (0..5).for_each(|_| assert_eq!(proxy.connect().ask(GET).text(), "ok"));
    assert_eq!(origin.connections(), 1);
    let mut owner = proxy.connect();
    owner.ask("GET / HTTP/1.1\r\nHost: a\r\nAuthorization: NTLM abc\r\n\r\n");
    owner.ask(GET);
    assert_eq!(origin.connections(), 1);
    proxy.connect().ask(GET);
    assert_eq!(origin.connections(), 2);
}

#[test]
fn pipelined_requests_are_answered_in_order_even_after_a_half_close() {
    let origin = Origin::answering(|request| {
        [b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n", &request.body[..]].concat()
    });
    let run = Setup::to(&origin.http()).watched();
    let mut client = run.connect();
    client
        .send(
            (100..300).flat_map(|number| post(number.to_string().as_bytes())).collect::<Vec<u8>>(),
        )
        .half_close();
    (100..300).for_each(|number| assert_eq!(client.message().text(), number.to_string()));
    client.expect_fin();
}

#[test]
fn a_half_close_is_passed_on_and_is_no_failure() {
    let (origin, proxy) = pair();
    let mut client = proxy.connect();
    client.send(GET).half_close();
    let mut up = origin.accept();
    up.expect(GET).expect_fin();
    up.send(OK);
    client.expect(OK).expect_fin();
    let measured = &proxy.finish()["measured"]["proxy"];
    assert_eq!((&measured["requests"], &measured["failures"]), (&json!(1), &json!(0)));
}

#[test]
fn a_caller_that_leaves_has_abandoned_its_request_whether_or_not_an_answer_comes() {
    let (origin, proxy) = pair();
    _ = proxy.connect().send(GET);
    let mut answering = origin.accept();
    answering.expect(GET).expect_fin();
    answering.send(OK);

    let mut impatient = proxy.connect();
    impatient.send(GET);
    let mut hung = origin.accept();
    thread::sleep(ms(200));
    drop(impatient);
    hung.expect(GET).expect_fin();
    assert_eq!(proxy.finish()["measured"]["proxy"]["failed_by"], json!({ "abandoned": 2 }));
}

#[test]
fn bodies_of_any_size_stream_both_ways_at_once() {
    let (origin, proxy) = pair();
    let (mut client, bytes) = (proxy.connect(), numbered(128 << 20));
    let (mut writer, request) = (client.second_handle(), post(&bytes));
    thread::spawn(move || _ = writer.send(request).send(GET));
    let mut up = origin.accept();
    up.head();
    up.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    thread::spawn(move || {
        for _ in 0..128 {
            let piece = up.try_take(1 << 20).unwrap();
            up.send("100000\r\n").send(piece).send("\r\n");
        }
        up.send("0\r\n\r\n").expect(GET).send(OK);
    });
    assert!(client.message().body == bytes && proxy.peak_resident_mib() < 110);
    client.expect(OK);
}

#[test]
fn answers_without_a_body_end_at_their_head() {
    let (origin, proxy) = pair();
    let (mut client, mut up) = pass(
        &origin,
        &proxy,
        "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n",
    );
    let hints = format!("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n{OK}");
    for answer in [
        "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
        "HTTP/1.1 204 No Content\r\n\r\n",
        &hints,
        OK,
    ] {
        client.send(GET);
        up.expect(GET).send(answer);
        client.expect(answer);
    }
}

#[test]
fn a_connection_that_either_side_wants_closed_is_closed() {
    let (origin, proxy) = pair();
    pass(&origin, &proxy, "GET / HTTP/1.0\r\n\r\n", OK).0.expect_fin();
    pass(&origin, &proxy, "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n", OK)
        .0
        .expect_fin();
    pass(&origin, &proxy, GET, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        .0
        .expect_fin();
    let (mut client, up) = pass(&origin, &proxy, GET, "HTTP/1.1 200 OK\r\n\r\nuntil the end");
    drop(up);
    client.expect_fin();
    assert_eq!(proxy.finish()["measured"]["proxy"]["failures"], 0);
}

#[test]
fn an_answer_that_is_cut_never_looks_whole() {
    let (origin, proxy) = pair();
    for start in ["Content-Length: 9\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"]
    {
        let (mut client, up) = pass(&origin, &proxy, GET, &format!("HTTP/1.1 200 OK\r\n{start}"));
        drop(up);
        client.expect_fin();
    }
    let (mut client, up) = pass(&origin, &proxy, GET, "HTTP/1.1 200 OK\r\n\r\nabc");
    up.reset();
    client.expect_reset();
    let measured = &proxy.finish()["measured"]["proxy"];
    assert_eq!((&measured["requests"], &measured["failed_by"]), (&json!(3), &json!({ "cut": 3 })));
}

#[test]
fn a_head_that_expects_100_is_forwarded_without_its_body() {
    let (origin, proxy) = pair();
    let head = "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    pass(&origin, &proxy, head, "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
        .0
        .expect_fin();

    let (mut client, up) = pass(&origin, &proxy, head, "HTTP/1.1 100 Continue\r\n\r\n");
    drop(up);
    assert_eq!(client.message().status(), 502);

    let (mut client, mut up) = pass(&origin, &proxy, head, "HTTP/1.1 100 Continue\r\n\r\n");
    client.send("body");
    up.expect("body").send(OK);
    client.expect(OK);
}

#[test]
fn an_early_refusal_of_a_large_upload_arrives_and_the_rest_is_never_a_request() {
    let origin = Origin::serving(|mut up| {
        up.head();
        up.send("HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig");
    });
    let proxy = Setup::to(&origin.http()).agent();
    let mut client = proxy.connect();
    let answer = client.ask(post(GET.repeat(1_000_000).as_bytes()));
    assert_eq!((answer.status(), answer.text()), (413, "big"));
    client.expect_fin();
    assert_eq!(origin.connections(), 1);
}

#[test]
fn an_upstream_that_answers_early_still_gets_the_whole_body() {
    let (origin, proxy) = pair();
    let (mut client, mut up) =
        pass(&origin, &proxy, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nhalf", OK);
    client.send("more").send(GET);
    up.expect("more");
    origin.accept().expect(GET).send(OK);
    client.expect(OK);
}

#[test]
fn a_pooled_connection_that_closed_or_spoke_while_idle_is_not_used() {
    let (origin, proxy) = pair();
    let (mut client, mut up) = pass(&origin, &proxy, GET, OK);
    for (request, last_words) in
        [(GET.into(), ""), (post(b"x"), ""), (GET.into(), "HTTP/1.1 200 Extra\r\n\r\n")]
    {
        up.send(last_words).half_close();
        // The pool notices by itself, and closes its side.
        up.rest();
        client.send(&request);
        up = origin.accept();
        up.expect(&request).send(OK);
        client.expect(OK);
    }
    assert_eq!(proxy.finish()["proxies"]["up"]["resends"], 0);
}

#[test]
fn when_a_pooled_connection_closes_on_a_request_only_a_get_is_sent_again_and_only_once() {
    let (origin, proxy) = pair();
    let (mut client, mut up) = pass(&origin, &proxy, GET, OK);
    client.send(GET);
    up.expect(GET).half_close();
    up = origin.accept();
    up.expect(GET).send(OK);
    client.expect(OK).send(post(b"x"));
    up.expect(post(b"x")).half_close();
    assert_eq!((client.message().status(), origin.connections()), (502, 2));

    let (mut client, mut up) = pass(&origin, &proxy, GET, OK);
    client.send(GET);
    up.expect(GET).half_close();
    origin.accept().expect(GET);
    assert_eq!((client.message().status(), origin.connections()), (502, 4));
    assert_eq!(proxy.finish()["proxies"]["up"]["resends"], 2);
}

#[test]
fn a_tunnel_starts_only_after_a_101() {
    let (origin, proxy) = pair();
    let upgrade = |protocol| {
        format!("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n")
    };
    let (mut client, mut up) = pass(&origin, &proxy, &upgrade("SPDY/3.1"), OK);
    client.send(upgrade("websocket"));
    up.expect(upgrade("websocket")).send(OK);
    client.expect(OK).send(upgrade("websocket") + "\0early");
    up.expect(upgrade("websocket"))
        .send("HTTP/1.1 101 Switching Protocols\r\n\r\n\0hello")
        .expect("\0early");
    client.expect("HTTP/1.1 101 Switching Protocols\r\n\r\n\0hello").send("\0more").half_close();
    up.expect("\0more").expect_fin();
    assert_eq!(proxy.finish()["measured"]["proxy"]["requests"], 3);
}

#[test]
fn an_offer_to_go_on_in_another_http_is_withheld_so_every_request_is_faulted_and_counted() {
    let origin = Origin::answering(|request| match request.header("upgrade") {
        Some(offer) => {
            format!("HTTP/1.1 101 Switching Protocols\r\nUpgrade: {offer}\r\n\r\n").into()
        }
        None => answer(200, &request.head),
    });
    let run = Setup::to(&origin.http()).unbounded().faulted(&["kind = 'error'\nmatch.path = '/b'"]);
    let mut client = run.connect();
    for offer in [
        "Connection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAEAAEAA\r\nUpgrade: h2c",
        "Connection: Upgrade\r\nUpgrade: TLS/1.2",
    ] {
        let head = |path| format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n");
        let mut ask = |path| client.ask(format!("{}{offer}\r\n\r\nx", head(path)));
        assert_eq!(ask("/a").text(), head("/a") + "\r\n");
        assert_eq!(ask("/b").status(), 503);
    }
    let measured = &run.finish()["measured"]["proxy"];
    assert_eq!((&measured["requests"], &measured["failures"]), (&4.into(), &2.into()));
}

#[test]
fn ambiguous_requests_are_refused_and_never_forwarded() {
    let origin = Origin::ok();
    let proxy = Setup::to(&origin.http()).agent();
    for (version, fields, status) in [
        ("1.1", "Host: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked", 400),
        ("1.1", "Host: a\r\nContent-Length: 5\r\nContent-Length: 6", 400),
        ("1.1", "Host: a\r\nContent-Length: +5", 400),
        ("1.1", "Host: a\r\nContent-Length: 99999999999999999999", 400),
        ("1.1", "Host: a\r\nContent-Length : 5", 400),
        ("1.1", "Host: a\r\nContent-Length: 5\r\nConnection: content-length", 400),
        ("1.1", "Host: a\r\nTransfer-Encoding: chunked, gzip", 400),
        ("1.1", "Host: a\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked", 400),
        ("1.1", "Host: a\r\nTransfer-Encoding: rot13, chunked", 501),
        ("1.0", "Transfer-Encoding: chunked", 400),
        ("1.1", "Host: a\r\nX: 1\r\n folded", 400),
        ("1.1", "Host: a\r\nX: 1\r2", 400),
        ("1.1", "Host: a\r\nHost: b", 400),
        ("1.1", "Host: a b", 400),
        ("1.1", "X: no host", 400),
        ("3.0", "Host: a", 505),
    ] {
        let mut client = proxy.connect();
        assert_eq!(
            client.ask(format!("POST / HTTP/{version}\r\n{fields}\r\n\r\n0\r\n\r\n{GET}")).status(),
            status,
            "{fields}"
        );
        client.expect_fin();
    }
    assert_eq!(origin.connections(), 0);
    let mut client = proxy.connect();
    assert_eq!(
        client
            .ask(
                "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\nx\r\n0\r\n\r\n"
            )
            .status(),
        400
    );
    client.expect_fin();
    assert_eq!(origin.requests(), 0);
}

#[test]
fn an_ambiguous_answer_becomes_a_502_and_its_connection_is_dropped() {
    let (origin, proxy) = pair();
    let mut client = proxy.connect();
    for bad in [
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\n\r\n",
        "+PONG\r\n",
    ] {
        client.send(post(b"x"));
        origin.accept().expect(post(b"x")).send(bad).rest();
        let answer = client.message();
        assert!(
            answer.status() == 502 && answer.text().starts_with("brownout: the upstream sent"),
            "{}",
            answer.text()
        );
    }
}

#[test]
fn a_dead_upstream_gives_502_and_recovers_by_itself() {
    let (port, address) = dead_port();
    let proxy = Setup::to(&format!("http://localhost:{}", address.port())).agent();
    let mut client = proxy.connect();
    let answer = client.ask(post(b"x"));
    assert!(answer.status() == 502 && answer.text().contains("refused"), "{}", answer.text());
    let _origin = Origin::on(port, |mut up| _ = up.expect(GET).send(OK));
    client.send(GET).expect(OK);
}

#[test]
fn rewrite_host_names_the_upstream() {
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.http()).with("rewrite_host = true").agent();
    let mut client = proxy.connect();
    client.send("GET /a HTTP/1.1\r\nX: 1\r\nhost: outside\r\n\r\n");
    origin.accept().expect(format!("GET /a HTTP/1.1\r\nHost: {}\r\nX: 1\r\n\r\n", origin.address));
}

#[test]
fn a_resend_keeps_the_requests_pipelined_behind_it() {
    let (origin, proxy) = pair();
    let (mut client, mut up) = pass(&origin, &proxy, GET, OK);
    for _ in 0..50 {
        up.reset();
        client.send([GET.as_bytes(), &post(b"kept")].concat());
        up = origin.accept();
        up.expect(GET).send(OK).expect(post(b"kept")).send(OK);
        client.expect(OK.repeat(2));
    }
}

#[test]
fn an_authenticated_connection_stays_with_its_caller_after_an_early_challenge() {
    let (origin, proxy) = pair();
    let start = "POST / HTTP/1.1\r\nHost: a\r\nAuthorization: NTLM a\r\nContent-Length: 4\r\n\r\n";
    let (mut client, mut up) =
        pass(&origin, &proxy, start, "HTTP/1.1 401 Who\r\nContent-Length: 0\r\n\r\n");
    client.send("body").send(GET);
    up.expect("body").expect(GET);
}

#[test]
fn a_caller_that_resets_while_it_is_pushed_back_is_noticed() {
    for scheme in ["http", "tcp"] {
        let origin = Origin::manual();
        let run = Setup::to(&format!("{scheme}://{}", origin.address))
            .with("max_latency = '1ms'")
            .watched();
        let (before, mut client) = (run.descriptors(), run.connect());
        client.send_until_blocked(&post(&vec![0; 100 << 20]));
        let _never_reads = origin.accept();
        client.reset();
        eventually("both sockets were closed", || run.descriptors() <= before);
        assert_eq!(run.finish()["measured"]["proxy"]["failed_by"], json!({ "abandoned": 1 }));
    }
}
