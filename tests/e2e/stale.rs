//! The `stale` fault.

use crate::support::*;

/// Each answer has a higher number than the last.
fn counting() -> Origin {
    let count = std::sync::atomic::AtomicUsize::new(1);
    Origin::answering(move |request| {
        let number = count.fetch_add(1, std::sync::atomic::Ordering::SeqCst).to_string();
        match request.request_line() {
            "GET /session" => format!(
                "HTTP/1.1 200 OK\r\nSet-Cookie: s={number}\r\nContent-Length: {}\r\n\r\n{number}",
                number.len()
            )
            .into(),
            "GET /large" => answer(200, &(number + &" ".repeat(2 << 20))),
            _ => answer(200, &number),
        }
    })
}

#[test]
fn a_read_gets_its_own_callers_earlier_answer_until_the_fault_ends() {
    let origin = counting();
    let setup = Setup::to(&origin.http()).unbounded();
    let agent = setup.agent();
    assert_eq!(setup.say("faults add up stale --ttl 1m").code, 0);
    let ask = |path, headers| agent.connect().ask(get(path, headers)).text().trim().to_owned();
    let callers = [
        "",
        "Authorization: Bearer a\r\n",
        "Authorization: Bearer b\r\n",
        "Cookie: s=a\r\n",
        "X-Request-Identity: a\r\n",
    ];
    for _ in 0..4 {
        assert_eq!(callers.map(|headers| ask("/", headers)), ["1", "2", "3", "4", "5"]);
    }
    assert_ne!(ask("/?other", ""), "1");
    for path in ["/session", "/large"] {
        assert_ne!(ask(path, ""), ask(path, ""));
    }
    assert_ne!(agent.connect().ask(post(b"")).text(), agent.connect().ask(post(b"")).text());
    setup.say("faults stop");
    assert_ne!(ask("/", ""), "1");
    setup.say("faults add up stale --ttl 1m");
    assert_ne!(ask("/", ""), "1");
}

#[test]
fn an_answer_is_given_only_up_to_its_age() {
    let origin = counting();
    let run = Setup::to(&origin.http()).unbounded().faulted(&["kind = 'stale'\nage = '500ms'"]);
    let mut client = H2::client(run.connect());
    let (_, took) = timed(|| eventually("the answer is renewed", || client.get().body() != b"1"));
    assert!(took >= ms(500), "{took:?}");
    assert!(run.finish()["faults"][0]["hits"].as_u64() > Some(0));
}
