//! Several replicas behind one proxy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::support::*;

const METRICS: &str = "workers = 2\nmetrics = '127.0.0.1:0'";

fn three() -> [Origin; 3] {
    ["a", "b", "c"].map(Origin::saying)
}

fn urls(origins: &[Origin]) -> Vec<String> {
    origins.iter().map(Origin::http).collect()
}

fn tally(client: &mut Conn, requests: usize) -> BTreeMap<String, usize> {
    let mut heard = BTreeMap::new();
    for _ in 0..requests {
        *heard.entry(client.ask(GET).text().to_owned()).or_default() += 1;
    }
    heard
}

#[test]
fn one_connections_requests_are_spread_and_counted_by_replica() {
    let origins = three();
    let setup = Setup::to_replicas(&urls(&origins)).agent_lines(METRICS);
    let agent = setup.agent();
    assert_eq!(Vec::from_iter(tally(&mut agent.connect(), 30).into_values()), [10; 3]);
    let labels = format!(r#"{{proxy="up",route="default",replica="{}"}}"#, origins[0].address);
    agent.await_metric(&format!("replica_up{labels} 1"));
    agent.await_metric(&format!("replica_requests_total{labels} 10"));
    drop(agent);
    let run = setup.watched();
    tally(&mut run.connect(), 30);
    let routes = run.finish()["proxies"]["up"]["routes"].take();
    let of = |origin: &Origin| {
        routes["default"]["replicas"][origin.address.to_string()]["requests"] == 10
    };
    assert!(routes["default"]["requests"] == 30 && origins.iter().all(of), "{routes}");
}

#[test]
fn the_streams_of_one_http2_connection_are_spread_and_go_round_a_closed_port() {
    let origins = ["a", "b"]
        .map(|word| Origin::answering_h2(move |up, id, _| _ = up.ok(id, word.as_bytes())));
    let (_held, dead) = dead_port();
    let agent =
        Setup::to_replicas(&[origins[0].http(), format!("http://{dead}"), origins[1].http()])
            .with("protocol = 'http2'")
            .agent();
    let mut client = H2::client(agent.connect());
    let ids = Vec::from_iter((0..30).map(|_| client.request(&[], true)));
    assert!(ids.into_iter().all(|id| client.whole(id).field(":status") == Some("200")));
    assert!(origins.iter().all(|origin| origin.requests() >= 10));
}

#[test]
fn a_closed_port_fails_nothing_and_gets_traffic_once_it_opens() {
    let (working, (socket, dead)) = (Origin::saying("a"), dead_port());
    let agent = Setup::to_replicas(&[format!("http://{dead}"), working.http()]).agent();
    let mut client = agent.connect();
    assert!((0..10).all(|_| client.ask(post(b"pay")).text() == "a"));
    let _returned = Origin::on(socket, |mut conn| {
        while conn.try_message().is_ok() {
            conn.send(answer(200, "b"));
        }
    });
    eventually("it is back", || client.ask(GET).text() == "b");
}

#[test]
fn a_request_that_may_have_been_sent_goes_to_no_other_replica() {
    let taken = Arc::new(AtomicUsize::new(0));
    let counter = taken.clone();
    let (dying, working) = (
        Origin::serving(move |mut conn| {
            _ = counter.fetch_add(conn.try_message().is_ok().into(), SeqCst)
        }),
        Origin::ok(),
    );
    let agent =
        Setup::to_replicas(&[dying.http(), working.http()]).agent_lines("workers = 1").agent();
    let failed = (0..10).filter(|_| agent.connect().ask(post(b"pay")).status() == 502).count();
    assert_eq!((failed, taken.load(SeqCst), working.requests()), (5, 5, 5));
}

#[test]
fn a_replica_that_fails_its_check_is_left_out_unless_all_do() {
    let well = [(); 2].map(|()| Arc::new(AtomicBool::new(true)));
    let origins = [("a", well[0].clone()), ("b", well[1].clone())].map(|(word, is_well)| {
        Origin::answering(move |request| {
            answer(
                if request.request_line() == "GET /health" && !is_well.load(SeqCst) {
                    503
                } else {
                    200
                },
                word,
            )
        })
    });
    let agent = Setup::to_replicas(&urls(&origins))
        .with("health = { path = '/health', every = '50ms', timeout = '10s' }")
        .agent_lines(METRICS)
        .agent();
    let (mut client, up) = (agent.connect(), |index: usize, value| {
        format!(
            r#"replica_up{{proxy="up",route="default",replica="{}"}} {value}"#,
            origins[index].address
        )
    });
    well[0].store(false, SeqCst);
    agent.await_metric(&up(0, 0));
    assert_eq!(tally(&mut client, 10)["b"], 10);
    well[1].store(false, SeqCst);
    agent.await_metric(&up(1, 0));
    assert_eq!(tally(&mut client, 10).len(), 2);
    well[0].store(true, SeqCst);
    agent.await_metric(&up(0, 1));
    assert_eq!(tally(&mut client, 10)["a"], 10);
}

#[test]
fn least_requests_avoids_a_replica_that_is_busy() {
    let (stuck, working) = (Origin::manual(), Origin::ok());
    let agent = Setup::to_replicas(&[stuck.http(), working.http()])
        .with("balance = 'least_requests'")
        .agent();
    // Once one of these is held, every other request finds the working replica idle.
    let mut held = Vec::new();
    while stuck.connections() == 0 {
        let (mut client, before) = (agent.connect(), working.requests());
        client.send(GET);
        eventually("it arrived", || stuck.connections() > 0 || working.requests() > before);
        held.push(client);
    }
    let mut client = agent.connect();
    assert!((0..20).all(|_| client.ask(GET).status() == 200));
}

#[test]
fn tcp_is_spread_by_connection() {
    let origins = ["a", "b"].map(|word| Origin::serving(move |mut conn| _ = conn.try_send(word)));
    let (_held, dead) = dead_port();
    let agent =
        Setup::to_replicas(&[origins[0].tcp(), format!("tcp://{dead}"), origins[1].tcp()]).agent();
    let heard = Vec::from_iter((0..20).flat_map(|_| agent.connect().rest().0));
    assert!(heard.len() == 20 && heard.contains(&b'a') && heard.contains(&b'b'), "{heard:?}");
}

#[test]
fn a_fault_can_hit_one_replica() {
    let origins = three();
    let setup = Setup::to_replicas(&urls(&origins)).unbounded();
    let run =
        setup.faulted(&[&format!("kind = 'error'\nmatch.upstream = '{}'", origins[1].address)]);
    let heard = tally(&mut run.connect(), 30);
    assert_eq!((heard["a"], heard.get("b"), heard["c"]), (10, None, 10));
    assert_eq!(run.finish()["faults"][0]["hits"], 10);
    let stranger = Setup::faults(&["kind = 'error'\nmatch.upstream = 'other.test:80'"]);
    setup.run(&stranger, &[]).wait().expect(2, "other.test");
}

#[test]
fn two_hundred_reloads_of_replicas_and_routes_under_load_fail_nothing() {
    let origins = three();
    let all = Setup::to_replicas(&urls(&origins));
    let fewer = all
        .clone()
        .replacing(&format!("{:?}, ", origins[0].http()), "")
        .with("balance = 'least_requests'\nhealth.path = '/'");
    let routed = all.clone().with(&format!(
        "forwarded = true\n[[proxy.route]]\npath_prefix = '/'\nupstream = '{}'",
        origins[0].http()
    ));
    let (mut agent, is_done, answered) = (all.agent(), AtomicBool::new(false), AtomicUsize::new(0));
    let address = agent.address();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut kept = Conn::to(address);
                while !is_done.load(SeqCst) {
                    assert_eq!(
                        [kept.ask(post(b"pay")).status(), Conn::to(address).ask(GET).status()],
                        [200; 2]
                    );
                    answered.fetch_add(2, SeqCst);
                    std::thread::sleep(ms(2));
                }
            });
        }
        for setup in [&fewer, &routed, &all].into_iter().cycle().take(200) {
            agent = agent.reloading(setup, "reloaded");
        }
        is_done.store(true, SeqCst);
        agent
    });
    assert!(answered.load(SeqCst) > 200);
}
