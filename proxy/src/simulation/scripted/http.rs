//! Faults and timeouts on HTTP/1.1.

use brownout_policy::measure::Failure;

use super::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const HEAD_END: &str = "\r\n\r\n";

#[test]
fn latency_holds_the_side_it_is_told_to_and_delays_add() {
    let bed = TestBed::new("http", "");
    bed.fault("kind = 'latency'\ndelay = '300ms'\ndirection = 'request'");
    bed.fault("kind = 'latency'\ndelay = '200ms'");
    bed.fault("kind = 'latency'\ndelay = '400ms'\ncount = 1");
    let (mut client, began) = (bed.connect(), now());
    client.send(GET);
    let mut upstream = bed.accept();
    assert_eq!(now().since(began), ms(300));
    upstream.expect(GET).send(OK);
    assert_eq!(time_of(|| client.expect(OK)), ms(600));
    let report = bed.report();
    assert_eq!(report.records[0].took, ms(900));
    assert_eq!(report.upstream.latencies.count_above(ms(1)), 0);
}

#[test]
fn pipelined_requests_are_each_late_once() {
    for direction in ["request", "answer"] {
        let bed = TestBed::new("http", "");
        bed.respond_to(HEAD_END, OK);
        bed.fault(&format!("kind = 'latency'\ndelay = '300ms'\ndirection = '{direction}'"));
        let mut client = bed.connect();
        for _ in 0..2 {
            assert_eq!(time_of(|| client.send(GET.repeat(20)).expect(OK.repeat(20))), ms(300));
        }
    }
}

#[test]
fn when_a_fault_expires_what_it_holds_is_released_and_every_connection_is_as_before() {
    let bed = TestBed::new("http", LONG_MAX_LATENCY);
    bed.respond_to(HEAD_END, OK);
    bed.fault_for(ms(1_000), "kind = 'latency'\ndelay = '2m'");
    bed.fault_for(ms(1_000), "kind = 'drop_answer'");
    let mut old = bed.connect();
    assert_eq!(time_of(|| old.send(GET).expect(OK)), ms(1_000));
    assert_eq!(time_of(|| old.send(GET).expect(OK)), ms(0));
    bed.connect().send(GET).expect(OK);
    assert_eq!(hits(&bed.report()), [1, 0]);
}

#[test]
fn faults_together_add_no_more_than_max_latency_and_then_the_rest_passes() {
    let (bed, body) = (TestBed::new("http", "max_latency = '500ms'"), "x".repeat(2_000));
    bed.respond_to(HEAD_END, format!("HTTP/1.1 200 OK\r\nContent-Length: 2000\r\n\r\n{body}"));
    bed.fault("kind = 'latency'\np50 = '250ms'\np99 = '300ms'");
    bed.fault("kind = 'throttle'\nbytes_per_second = 1");
    bed.fault("kind = 'slice'\nbytes = 1\ngap = '100ms'");
    let took = time_of(|| assert_eq!(bed.connect().send(GET).response(), (200, body)));
    assert_eq!(took, ms(500));
}

#[test]
fn drop_answer_lets_the_body_through_and_cuts_an_endless_response_at_max_latency() {
    let bed = TestBed::new("http", "max_latency = '300ms'");
    bed.fault("kind = 'drop_answer'");
    let head = "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    let mut client = bed.connect();
    client.send(head);
    let mut upstream = bed.accept();
    upstream.expect(head).send("HTTP/1.1 100 Continue\r\n\r\n");
    client.expect("HTTP/1.1 100 Continue\r\n\r\n").send("work");
    upstream
        .expect("work")
        .send("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\nand on and on");
    assert_eq!(time_of(|| client.expect_end(End::Reset)), ms(300));
}

#[test]
fn a_hit_is_not_spent_on_a_request_that_got_no_response_to_lose() {
    let bed = TestBed::new("http", "");
    bed.fault("kind = 'drop_answer'\ncount = 1");
    drop(bed.listener.take());
    assert_eq!(bed.connect().send(GET).response().0, 502);
    bed.listener.replace(Some(Listener::on(UPSTREAM)));
    bed.respond_to(HEAD_END, OK);
    bed.connect().send(GET).expect_end(End::Reset);
}

#[test]
fn a_share_is_drawn_for_each_request_on_a_connection_that_was_already_open() {
    let bed = TestBed::new("http", "");
    bed.respond_to(HEAD_END, OK);
    let mut client = bed.connect();
    client.send(GET).expect(OK);
    for (path, share, expected) in
        [("none", 0.0, 0..=0), ("quarter", 0.25, 195..=305), ("half", 0.5, 435..=565)]
    {
        bed.fault(&format!("kind = 'error'\nmatch.path = '/{path}'\nshare = {share}"));
        let request = format!("GET /{path}?q HTTP/1.1\r\nHost: a\r\n\r\n");
        let errors = (0..1_000).filter(|_| client.send(&request).response().0 == 503).count();
        assert!(expected.contains(&errors), "{path}: {errors}");
    }
    client.half_close().expect_end(End::Fin);
}

#[test]
fn only_requests_that_match_are_hit() {
    let bed = TestBed::new("http", "");
    bed.respond_to(HEAD_END, OK);
    bed.fault("kind = 'error'\nmatch = { method = 'post', path_prefix = '/pay', header = { x-tenant = 'blue' } }");
    for (start, tenant, status) in [
        ("POST /pay/1", "blue", 503),
        ("POST http://a/pay", "blue", 503),
        ("GET /pay", "blue", 200),
        ("POST /cart", "blue", 200),
        ("POST /pay", "red", 200),
    ] {
        let request = format!("{start} HTTP/1.1\r\nHost: a\r\nX-Tenant:  {tenant}\r\n\r\n");
        assert_eq!(bed.connect().send(request).response().0, status, "{start}");
    }
}

#[test]
fn a_request_that_a_fault_touched_is_never_sent_again() {
    let bed = TestBed::new("http", "");
    bed.fault("kind = 'latency'\ndelay = '1ms'\ndirection = 'request'");
    let mut client = bed.connect();
    client.send(GET);
    let mut upstream = bed.accept();
    upstream.expect(GET).send(OK);
    client.expect(OK).send(GET);
    upstream.expect(GET).half_close();
    assert_eq!(client.response().0, 502);
    assert!(!bed.has_connection_waiting());
}

#[test]
fn a_client_that_gives_up_on_an_injected_delay_is_not_the_upstreams_failure() {
    let bed = TestBed::new("http", "");
    bed.fault("kind = 'latency'\ndelay = '100ms'\ndirection = 'request'");
    let mut client = bed.connect();
    client.send(GET).half_close();
    bed.accept().expect(GET).expect_end(End::Fin);
    assert_eq!(client.response().0, 502);
    let report = bed.report();
    assert_eq!(
        (report.records[0].failure, report.upstream.counts.failures),
        (Some(Failure::Abandoned), 0)
    );
}

#[test]
fn a_counted_delay_has_ended_once_it_lets_go_of_a_stream() {
    let bed = TestBed::new("http", "");
    bed.fault("kind = 'latency'\ndelay = '10ms'\ncount = 1");
    let mut client = bed.connect();
    client.send(GET);
    let mut upstream = bed.accept();
    upstream.expect(GET).send("HTTP/1.1 200 OK\r\n\r\nevents");
    assert!(!bed.is_spent(0));
    client.expect("HTTP/1.1 200 OK\r\n\r\nevents");
    assert!(bed.is_spent(0));
}

#[test]
fn a_response_with_nothing_to_cut_or_corrupt_passes_and_is_no_hit() {
    for (fault, response) in [
        ("kind = 'truncate'\nafter_bytes = 2", OK),
        ("kind = 'malformed'", "HTTP/1.1 204 No Content\r\n\r\n"),
    ] {
        let bed = TestBed::new("http", "");
        bed.respond_to(HEAD_END, response).fault(fault);
        bed.connect().send(GET).expect(response);
        assert_eq!(hits(&bed.report()), [0]);
    }
}

#[test]
fn timeouts_end_slow_heads_and_idle_clients_and_leave_quiet_streams_alone() {
    let bed = TestBed::new("http", "head_timeout = '500ms'\nidle_timeout = '1s'");
    let mut streaming = bed.connect();
    streaming.send(GET);
    let mut upstream = bed.accept();
    upstream.expect(GET).send("HTTP/1.1 200 OK\r\n\r\nfirst");

    assert_eq!(time_of(|| assert_eq!(bed.connect().send("GET / HT").response().0, 408)), ms(500));
    assert_eq!(time_of(|| bed.connect().expect_end(End::Fin)), ms(1_000));
    upstream.send(" second");
    streaming.expect("HTTP/1.1 200 OK\r\n\r\nfirst second");
}

#[test]
fn restart_resets_open_connections_and_the_listener_serves_again_when_it_ends() {
    let bed = TestBed::new("http", "");
    bed.respond_to(HEAD_END, OK);
    let mut open = bed.connect();
    open.send(GET).expect(OK);
    bed.fault_for(ms(100), "kind = 'restart'");
    open.expect_end(End::Reset);
    pause(ms(99));
    bed.connect().expect_end(End::Reset);
    pause(ms(2));
    bed.connect().send(GET).expect(OK);
    assert_eq!((hits(&bed.report()), bed.requests.get()), (vec![2], 2));
}
