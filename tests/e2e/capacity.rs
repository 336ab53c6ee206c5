//! The search for the knee.

use std::sync::Mutex;
use std::time::Instant;

use crate::support::*;

/// Turns away what is over `capacity` a second. It has room for a quarter of a second's worth in hand.
fn limited(capacity: f64) -> Origin {
    let bucket = Mutex::new((capacity / 4.0, Instant::now()));
    Origin::answering(move |_| {
        let (tokens, filled) = &mut *bucket.lock().unwrap();
        let elapsed = std::mem::replace(filled, Instant::now()).elapsed();
        *tokens = (*tokens + capacity * elapsed.as_secs_f64()).min(capacity / 4.0);
        let has_room = *tokens >= 1.0;
        *tokens -= f64::from(has_room);
        answer(if has_room { 200 } else { 503 }, "")
    })
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_knee_of_an_origin_with_a_known_capacity_falls_inside_the_bracket() {
    // A trial of 500 ms finds 100 places in hand and gains 200, so up to 600 a second all succeed.
    let (origin, setup) = (limited(400.0), Setup::empty());
    let search = format!(
        "capacity {} --rate 220 --success-rate 100% --window 500ms --rest 300ms --at-least 700 --json",
        origin.http()
    );
    let finished = setup
        .start(&search.split(' ').collect::<Vec<_>>())
        .after("trial at 880")
        .after("finishing")
        .wait();
    let knee = &finished.expect(1, "at_least is 700")["knee"];
    let (low, high) = (knee["low"].as_f64().unwrap(), knee["high"].as_f64().unwrap());
    assert!(
        low <= 600.0 && 600.0 <= high && high <= low * 1.25 && knee["limited_by"].is_null(),
        "{knee}"
    );
    let rates: Vec<_> = knee["points"]
        .as_array()
        .unwrap()
        .iter()
        .map(|point| point["rate"].as_f64().unwrap())
        .collect();
    assert!(
        rates.starts_with(&[220.0, 220.0, 440.0, 440.0, 880.0, 880.0])
            && finished.json()["kind"] == "capacity",
        "{rates:?}"
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_limit_of_ours_gives_at_least_and_a_dead_service_fails() {
    let (origin, slow) =
        (Origin::ok(), Origin::answering(|_| (std::thread::sleep(ms(50)), OK.into()).1));
    let search = |url: &str, load: &str, capacity: &str| {
        let objective = "p99_ms = 9000, window = '200ms', min_requests = 1";
        Setup::to(url).run(&format!("load = {{ proxy = 'up', {load} }}\ncapacity = {{ rest = '0s', {capacity} }}\nobjective = {{ {objective} }}"), &[]).wait()
    };
    let knee = search(&origin.http(), "rate = 100", "max_rate = 150").expect(0, "")["knee"].take();
    assert!(
        knee["low"] == 150.0 && knee["high"].is_null() && knee["limited_by"] == "max_rate",
        "{knee}"
    );
    let finished = search(&slow.http(), "rate = 20, max_in_flight = 2", "at_least = 500");
    assert!(finished.expect(3, "the generator gave out first")["knee"]["high"].is_null());
    search(&origin.http(), "rate = 10", "max_duration = '1s'").expect(3, "cut short");
    search(&format!("http://{}", dead_port().1), "rate = 160", "max_rate = 200")
        .expect(1, "below 10 requests");
}

/// Gives up on its dependency, which is behind `proxy`, after 200 ms.
fn impatient(proxy: std::net::SocketAddr) -> Origin {
    Origin::answering(move |_| {
        let mut stream = std::net::TcpStream::connect(proxy).unwrap();
        stream.set_read_timeout(Some(ms(200))).unwrap();
        std::io::Write::write_all(&mut stream, GET.as_bytes()).unwrap();
        let mut start = [0; 12];
        let is_ok =
            std::io::Read::read_exact(&mut stream, &mut start).is_ok() && start.ends_with(b"200");
        answer(if is_ok { 200 } else { 504 }, "")
    })
}

fn search_for(fault: &str, objective: &str, rate: u32) -> serde_json::Value {
    let (stock, proxy) = (Origin::ok(), own_address());
    let shop = impatient(proxy);
    let scenario = format!(
        "load = {{ url = '{}', rate = {rate} }}\ncapacity.rest = '0s'\nobjective = {{ {objective}, window = '500ms', min_requests = 1 }}\n{}",
        shop.http(),
        Setup::faults(&[fault])
    );
    let setup = Setup::to(&stock.http()).unbounded().with(&format!("listen = '{proxy}'"));
    setup.run(&scenario, &[]).after("finishing").wait().expect(0, "")["knee"].take()
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_least_delay_that_breaks_a_service_is_its_timeout() {
    let knee = search_for("kind = 'latency'\ndelay = '600ms'", "success_rate = 0.5", 20);
    let (low, high) = (knee["low"].as_f64().unwrap(), knee["high"].as_f64().unwrap());
    assert!(knee["unit"] == "delay_ms" && 180.0 <= low && low < high && high <= 220.0, "{knee}");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_least_share_of_errors_that_breaks_a_service_without_retries_is_its_error_budget() {
    let knee = search_for("kind = 'error'", "success_rate = 0.7", 200);
    let (low, high) = (knee["low"].as_f64().unwrap(), knee["high"].as_f64().unwrap());
    assert!(knee["unit"] == "share" && 0.15 <= low && low < high && high <= 0.5, "{knee}");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn a_rare_request_that_always_fails_holds_at_no_rate() {
    let origin = Origin::answering(|request| {
        answer(if request.request_line() == "GET /rare" { 500 } else { 200 }, "")
    });
    let scenario = "load = { proxy = 'up', rate = 400, request = [{ path = '/', weight = 19 }, { name = 'rare', path = '/rare' }] }
        capacity = { rest = '0s', max_rate = 400, max_duration = '8s' }
        objective = { step = 'rare', success_rate = 0.8, min_requests = 20, window = '100ms' }";
    let finished = Setup::to(&origin.http()).run(scenario, &[]).wait();
    assert!(
        finished.code != 0 && finished.result()["knee"]["low"].is_null(),
        "{}",
        finished.stdout
    );
}
