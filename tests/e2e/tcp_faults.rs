//! Faults on TCP that depend on the kernel or on real load. The simulation in `proxy` has the others.

use std::thread;

use crate::support::*;

fn after_a_baseline(faults: &[&str]) -> String {
    format!("baseline = '2s'\nseed = 7\n{}", Setup::faults(faults))
}

fn echoes(client: &mut Conn) -> bool {
    client.try_send("?").and_then(|()| client.try_take(1)).is_ok()
}

#[test]
fn a_fault_ends_on_time_although_the_reader_has_stopped_and_no_byte_is_lost() {
    let origin = Origin::manual();
    let run = Setup::to(&origin.tcp())
        .unbounded()
        .faulted(&["kind = 'latency'\ndelay = '2m'\nttl = '3s'"]);
    let (mut stopped, mut up, bytes) = (run.connect(), origin.accept(), numbered(200 << 20));
    let sent = up.send_until_blocked(&bytes);
    assert!(sent < bytes.len() && run.peak_resident_mib() < 110, "{sent} bytes were taken");
    let run = run.after("ended by ttl");
    let (mut other, mut other_up) = (run.connect(), origin.accept());
    other_up.send("prompt");
    other.expect("prompt");
    up.half_close();
    stopped.expect(&bytes[..sent]).expect_fin();
    assert_eq!(run.finish()["faults"][0]["ended_ms"], 3_000);
}

#[test]
fn small_calls_and_expiry_are_on_time_beside_bulk_on_one_shard() {
    let origin = Origin::echo();
    let fault = "kind = 'latency'\ndelay = '2m'\nttl = '100ms'";
    let run = Setup::to(&origin.tcp())
        .agent_lines("workers = 1")
        .unbounded()
        .open_run(&after_a_baseline(&[fault]));
    let (mut bulk, mut small) = (run.connect(), run.connect());
    let (mut writer, mut closer) = (bulk.second_handle(), bulk.second_handle());
    thread::spawn(move || (0..100_000).try_for_each(|_| writer.try_send([0; 256 << 10])));
    let reader =
        thread::spawn(move || std::iter::from_fn(|| bulk.try_take(256 << 10).ok()).count());
    let started = std::time::Instant::now();
    let calls = std::iter::repeat_with(|| timed(|| assert!(echoes(&mut small))).1);
    let slowest = calls.take_while(|_| started.elapsed() < ms(3_000)).max().unwrap();
    closer.half_close();
    assert!(slowest < ms(900), "{slowest:?}");
    assert!(reader.join().unwrap() > 100);
    assert_eq!(run.finish()["faults"][0]["hits"], 2);
}
