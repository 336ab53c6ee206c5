//! Faults on HTTP/1.1.

use std::thread;

use serde_json::json;

use crate::support::*;

#[test]
fn drop_never_reaches_the_upstream_and_drop_answer_always_does() {
    for (kind, reached) in [("drop", 0), ("drop_answer", 20)] {
        let origin = Origin::ok();
        let run = Setup::to(&origin.http()).unbounded().faulted(&[&format!("kind = '{kind}'")]);
        for request in [GET.into(), post(b"write")].iter().cycle().take(20) {
            run.connect().send(request).expect_reset();
        }
        let result = run.finish();
        assert_eq!(
            (origin.requests(), &result["faults"][0]["hits"]),
            (reached, &json!(20)),
            "{kind}"
        );
        assert_eq!(result["measured"]["proxy"]["failed_by"], json!({ "fault": 20 }));
        let upstream = &result["measured"]["upstream"];
        assert_eq!((&upstream["requests"], &upstream["failures"]), (&json!(reached), &json!(0)));
    }
}

#[test]
fn with_a_count_of_one_on_two_shards_exactly_one_answer_is_lost_and_the_retry_gets_through() {
    let origin = Origin::ok();
    let run = Setup::to(&origin.http()).faulted(&["kind = 'drop_answer'\ncount = 1"]);
    let (address, all_connected) = (run.address(), std::sync::Barrier::new(32));
    let attempts: usize = thread::scope(|scope| {
        let write = || {
            let mut first = Conn::to(address);
            all_connected.wait();
            if first.send(post(b"order")).try_message().is_ok() {
                return 1;
            }
            assert_eq!(Conn::to(address).ask(post(b"order")).status(), 200);
            2
        };
        let callers: Vec<_> = (0..32).map(|_| scope.spawn(write)).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).sum()
    });
    assert_eq!((attempts, origin.requests()), (33, 33));
    assert_eq!(run.after("ended by count").finish()["faults"][0]["hits"], 1);
}

#[test]
fn a_hit_is_not_spent_on_a_request_that_got_no_answer_to_lose() {
    let (port, address) = dead_port();
    let run = Setup::to(&format!("http://{address}")).faulted(&["kind = 'drop_answer'\ncount = 1"]);
    assert_eq!(run.connect().ask(GET).status(), 502);
    let _origin = Origin::on(port, |mut up| _ = up.expect(GET).send(OK));
    run.connect().send(GET).expect_reset();
}

#[test]
fn drop_answer_lets_the_body_through_and_cuts_an_endless_answer_within_max_latency() {
    let origin = Origin::by_hand();
    let run = Setup::to(&origin.http())
        .with("max_latency = '300ms'")
        .faulted(&["kind = 'drop_answer'\ncount = 5"]);
    let mut caller = run.connect();
    caller.send("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
    let mut up = origin.accept();
    up.head();
    up.send("HTTP/1.1 100 Continue\r\n\r\n");
    caller.expect("HTTP/1.1 100 Continue\r\n\r\n").send("work");
    up.expect("work").send("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\nand on and on");
    let (_, took) = timed(|| caller.expect_reset());
    assert!((ms(250)..ms(1_500)).contains(&took), "{took:?}");
}

#[test]
fn error_answers_as_it_is_told_and_keeps_the_connection() {
    let origin = Origin::ok();
    let fault = "kind = 'error'\nstatus = 429\nretry_after = '1500ms'\nbody = '{}'\nheaders.Content-Type = 'application/json'";
    let run = Setup::to(&origin.http()).unbounded().faulted(&[fault]);
    let mut caller = run.connect();
    assert_eq!(caller.send("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").head().status(), 429);
    // None of an upload that looks like requests is taken for one.
    for request in [post(GET.repeat(1_000_000).as_bytes()), GET.into()] {
        let answer = caller.ask(request);
        assert_eq!((answer.status(), answer.text()), (429, "{}"));
        assert_eq!(
            (answer.header("retry-after"), answer.header("content-type")),
            (Some("2"), Some("application/json"))
        );
    }
    let answer = caller
        .ask("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
    assert_eq!((answer.status(), answer.header("connection")), (429, Some("close")));
    caller.expect_fin();
    assert_eq!((&run.finish()["faults"][0]["hits"], origin.connections()), (&json!(4), 0));
}

#[test]
fn a_share_is_drawn_for_each_request_on_a_connection_that_was_already_open() {
    let origin = Origin::ok();
    let on = |path: &str, share| format!("kind = 'error'\nmatch.path = '/{path}'\nshare = {share}");
    let faults = Setup::faults(&[&on("none", 0.0), &on("quarter", 0.25), &on("half", 0.5)]);
    let run = Setup::to(&origin.http())
        .unbounded()
        .open_run(&format!("baseline = '1s'\nseed = 7\n{faults}"));
    let mut caller = run.connect();
    let _run = run.after("live for");
    for (path, expected) in [("none", 0..=0), ("quarter", 195..=305), ("half", 435..=565)] {
        let request = format!("GET /{path}?q HTTP/1.1\r\nHost: a\r\n\r\n");
        let hit = (0..1_000).filter(|_| caller.ask(&request).status() == 503).count();
        assert!(expected.contains(&hit), "{path}: {hit}");
    }
    caller.half_close().expect_fin();
}

#[test]
fn a_seed_repeats_its_draws_and_another_does_not() {
    let origin = Origin::ok();
    let draws = |seed| {
        let scenario =
            format!("seed = {seed}\n{}", Setup::faults(&["kind = 'error'\nshare = 0.5"]));
        let run = Setup::to(&origin.http())
            .agent_lines("workers = 1")
            .open_run(&scenario)
            .after("live for");
        let mut caller = run.connect();
        (0..64).map(|_| caller.ask(GET).status()).collect::<Vec<_>>()
    };
    assert_eq!(draws(1), draws(1));
    assert_ne!(draws(1), draws(2));
}

#[test]
fn only_requests_that_match_are_hit() {
    let origin = Origin::ok();
    let fault = "kind = 'error'\nmatch = { method = 'post', path_prefix = '/pay', header = { x-tenant = 'blue' } }";
    let run = Setup::to(&origin.http()).unbounded().faulted(&[fault]);
    for (start, tenant, status) in [
        ("POST /pay/1", "blue", 503),
        ("POST http://a/pay", "blue", 503),
        ("GET /pay", "blue", 200),
        ("POST /cart", "blue", 200),
        ("POST /pay", "red", 200),
    ] {
        assert_eq!(
            run.connect()
                .ask(format!("{start} HTTP/1.1\r\nHost: a\r\nX-Tenant:  {tenant}\r\n\r\n"))
                .status(),
            status,
            "{start}"
        );
    }
}

#[test]
fn latency_holds_the_side_it_is_told_to_and_delays_add() {
    let origin = Origin::by_hand();
    let faults = [
        "kind = 'latency'\ndelay = '300ms'\ndirection = 'request'",
        "kind = 'latency'\ndelay = '200ms'",
        "kind = 'latency'\ndelay = '400ms'\ncount = 1",
    ];
    let run = Setup::to(&origin.http()).faulted(&faults);
    let mut caller = run.connect();
    let (mut up, to_arrive) = timed(|| {
        caller.send(GET);
        origin.accept()
    });
    let (_, to_return) = timed(|| {
        up.expect(GET).send(OK);
        caller.expect(OK);
    });
    assert!(
        (ms(300)..ms(900)).contains(&to_arrive) && (ms(600)..ms(1_500)).contains(&to_return),
        "{to_arrive:?} {to_return:?}"
    );
    let measured = &run.finish()["measured"];
    assert!(
        measured["proxy"]["p50_ms"].as_f64().unwrap() >= 900.0
            && measured["upstream"]["p50_ms"].as_f64().unwrap() < 300.0
    );
}

#[test]
fn pipelined_requests_are_each_late_once() {
    let origin = Origin::ok();
    for direction in ["request", "answer"] {
        let run = Setup::to(&origin.http())
            .faulted(&[&format!("kind = 'latency'\ndelay = '300ms'\ndirection = '{direction}'")]);
        let mut caller = run.connect();
        for _ in 0..2 {
            let (_, took) = timed(|| _ = caller.send(GET.repeat(20)).expect(OK.repeat(20)));
            assert!((ms(300)..ms(2_000)).contains(&took), "{direction}: {took:?}");
        }
    }
}

#[test]
fn when_a_fault_expires_what_it_holds_is_released_and_every_connection_is_as_before() {
    let origin = Origin::ok();
    let faults = ["kind = 'latency'\ndelay = '2m'\nttl = '1s'", "kind = 'drop_answer'\nttl = '1s'"];
    let run = Setup::to(&origin.http()).unbounded().faulted(&faults);
    let mut old = run.connect();
    let (_, took) = timed(|| _ = old.send(GET).expect(OK));
    assert!(took < ms(2_000), "{took:?}");
    old.send(GET).expect(OK);
    run.connect().send(GET).expect(OK);
    let faults = &run.finish()["faults"];
    assert_eq!((&faults[0]["hits"], &faults[1]["hits"]), (&json!(1), &json!(0)));
}

#[test]
fn a_request_that_a_fault_touched_is_never_sent_again() {
    let origin = Origin::by_hand();
    let run = Setup::to(&origin.http())
        .faulted(&["kind = 'latency'\ndelay = '1ms'\ndirection = 'request'"]);
    let mut caller = run.connect();
    caller.send(GET);
    let mut up = origin.accept();
    up.expect(GET).send(OK);
    caller.expect(OK).send(GET);
    up.expect(GET).half_close();
    assert_eq!((caller.message().status(), origin.connections()), (502, 1));
}

#[test]
fn a_fault_stays_on_its_own_proxy() {
    let origin = Origin::ok();
    let second = format!("[[proxy]]\nname = 'other'\nupstream = '{}'", origin.http());
    let run = Setup::to(&origin.http()).unbounded().with(&second).faulted(&["kind = 'error'"]);
    assert_eq!(
        (run.connect().ask(GET).status(), Conn::to(run.address_of("other")).ask(GET).status()),
        (503, 200)
    );
}

#[test]
fn a_caller_that_gives_up_on_an_injected_delay_is_not_the_upstreams_failure() {
    let origin = Origin::by_hand();
    let run = Setup::to(&origin.http())
        .faulted(&["kind = 'latency'\ndelay = '100ms'\ndirection = 'request'"]);
    let mut caller = run.connect();
    caller.send(GET).half_close();
    origin.accept().expect(GET).expect_fin();
    assert_eq!(caller.message().status(), 502);
    let measured = &run.finish()["measured"];
    assert_eq!(
        (&measured["proxy"]["failures"], &measured["upstream"]["failures"]),
        (&json!(1), &json!(0))
    );
}

#[test]
fn a_counted_delay_has_ended_once_it_lets_go_of_a_stream() {
    let origin = Origin::by_hand();
    let run = Setup::to(&origin.http()).faulted(&["kind = 'latency'\ndelay = '10ms'\ncount = 1"]);
    let mut caller = run.connect();
    caller.send(GET);
    let mut up = origin.accept();
    up.expect(GET).send("HTTP/1.1 200 OK\r\n\r\nevents");
    let _run = run.after("ended by count");
    caller.expect("HTTP/1.1 200 OK\r\n\r\nevents");
}

#[test]
fn a_drop_spares_the_answer_before_it() {
    let body = numbered(1 << 20);
    let answer = [b"HTTP/1.1 200 OK\r\nContent-Length: 1048576\r\n\r\n", &body[..]].concat();
    let origin = Origin::answering(move |_| answer.clone());
    let run =
        Setup::to(&origin.http()).faulted(&["kind = 'drop'\ncount = 1\nmatch.method = 'POST'"]);
    let mut caller = run.connect();
    caller.send(GET).send(post(b"x"));
    // A slow reader leaves the first answer in the proxy's kernel buffer.
    thread::sleep(ms(200));
    assert!(caller.message().body == body);
    caller.expect_reset();
}
