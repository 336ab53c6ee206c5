//! Faults on HTTP/1.1 that need the real binary. The simulation in `proxy` has the others.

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
        let clients: Vec<_> = (0..32).map(|_| scope.spawn(write)).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    assert_eq!((attempts, origin.requests()), (33, 33));
    assert_eq!(run.after("ended by count").finish()["faults"][0]["hits"], 1);
}

#[test]
fn error_answers_as_it_is_told_and_keeps_the_connection() {
    let origin = Origin::ok();
    let fault = "kind = 'error'\nstatus = 429\nretry_after = '1500ms'\nbody = '{}'\nheaders.Content-Type = 'application/json'";
    let run = Setup::to(&origin.http()).unbounded().faulted(&[fault]);
    let mut client = run.connect();
    assert_eq!(client.send("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").head().status(), 429);
    // None of an upload that looks like requests is taken for one.
    for request in [post(GET.repeat(1_000_000).as_bytes()), GET.into()] {
        let answer = client.ask(request);
        assert_eq!((answer.status(), answer.text()), (429, "{}"));
        assert_eq!(
            (answer.header("retry-after"), answer.header("content-type")),
            (Some("2"), Some("application/json"))
        );
    }
    let answer = client
        .ask("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
    assert_eq!((answer.status(), answer.header("connection")), (429, Some("close")));
    client.expect_fin();
    assert_eq!((&run.finish()["faults"][0]["hits"], origin.connections()), (&json!(4), 0));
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
        let mut client = run.connect();
        (0..64).map(|_| client.ask(GET).status()).collect::<Vec<_>>()
    };
    assert_eq!(draws(1), draws(1));
    assert_ne!(draws(1), draws(2));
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
fn a_drop_spares_the_answer_before_it() {
    let body = numbered(1 << 20);
    let answer = [b"HTTP/1.1 200 OK\r\nContent-Length: 1048576\r\n\r\n", &body[..]].concat();
    let origin = Origin::answering(move |_| answer.clone());
    let run =
        Setup::to(&origin.http()).faulted(&["kind = 'drop'\ncount = 1\nmatch.method = 'POST'"]);
    let mut client = run.connect();
    client.send(GET).send(post(b"x"));
    // A slow reader leaves the first answer in the proxy's kernel buffer.
    thread::sleep(ms(200));
    assert!(client.message().body == body);
    client.expect_reset();
}
