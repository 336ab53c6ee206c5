//! Faults on TCP, for new connections and open ones.

use std::thread;

use serde_json::json;

use crate::support::*;

fn after_a_baseline(faults: &[&str]) -> String {
    format!("baseline = '2s'\nseed = 7\n{}", Setup::faults(faults))
}

fn echoes(caller: &mut Conn) -> bool {
    caller.try_send("?").and_then(|()| caller.try_take(1)).is_ok()
}

#[test]
fn drop_resets_open_and_new_connections_and_the_upstream_sees_no_new_one() {
    let origin = Origin::echo();
    let run = Setup::to(&origin.tcp()).unbounded().open_run(&after_a_baseline(&["kind = 'drop'"]));
    let mut open = run.connect();
    open.send("before").expect("before");
    let run = run.after("live for");
    open.expect_reset();
    if let Ok(mut new) = Conn::try_to(run.address()) {
        new.expect_reset();
    }
    let result = run.finish();
    assert_eq!((origin.connections(), &result["faults"][0]["hits"]), (1, &json!(2)));
    assert_eq!(result["measured"]["proxy"]["failed_by"], json!({ "fault": 2 }));
    assert_eq!(result["measured"]["upstream"]["failures"], 0);
}

#[test]
fn the_draw_is_once_for_each_connection() {
    let origin = Origin::echo();
    let run = Setup::to(&origin.tcp()).faulted(&["kind = 'drop'\nshare = 0.5"]);
    let mut survivors: Vec<Conn> =
        (0..200).filter_map(|_| Conn::try_to(run.address()).ok()).collect();
    survivors.retain_mut(echoes);
    assert!((65..=135).contains(&survivors.len()), "{}", survivors.len());
    assert!((0..5).all(|_| survivors.iter_mut().all(echoes)));
}

#[test]
fn drop_answer_spares_a_greeting_and_cuts_at_the_first_answer() {
    let origin = Origin::by_hand();
    let run = Setup::to(&origin.tcp()).unbounded().faulted(&["kind = 'drop_answer'"]);
    let (mut caller, mut up) = (run.connect(), origin.accept());
    up.send("welcome");
    caller.expect("welcome").send("INCR");
    up.expect("INCR").send("1");
    caller.expect_reset();
    up.expect_fin();
}

#[test]
fn a_count_is_spent_on_a_connection_that_is_used_and_not_on_idle_ones() {
    let origin = Origin::echo();
    let run =
        Setup::to(&origin.tcp()).open_run(&after_a_baseline(&["kind = 'drop_answer'\ncount = 1"]));
    let mut pool: Vec<Conn> = (0..10).map(|_| run.connect()).collect();
    let run = run.after("live for");
    pool.pop().unwrap().send("write").expect_reset();
    assert!(pool.iter_mut().all(echoes));
    drop(pool);
    let fault = &run.after("ended by count").finish()["faults"][0];
    assert_eq!((&fault["hits"], &fault["ended_by"]), (&json!(1), &json!("count")));
}

#[test]
fn delays_overlap_so_a_megabyte_in_64_writes_is_late_only_once() {
    let origin = Origin::echo();
    let run = Setup::to(&origin.tcp()).faulted(&["kind = 'latency'\ndelay = '200ms'"]);
    let (mut caller, bytes) = (run.connect(), numbered(1 << 20));
    let (_, took) = timed(|| {
        bytes.chunks(16 << 10).for_each(|piece| _ = caller.send(piece));
        caller.expect(&bytes);
    });
    assert!((ms(200)..ms(1_500)).contains(&took), "{took:?}");
}

#[test]
fn under_latency_each_fin_follows_the_bytes_before_it() {
    let origin = Origin::by_hand();
    let jittery = "kind = 'latency'\ndelay = '100ms'\njitter = '50ms'";
    let run =
        Setup::to(&origin.tcp()).faulted(&[jittery, &format!("{jittery}\ndirection = 'request'")]);
    let (mut caller, mut up, bytes) = (run.connect(), origin.accept(), numbered(2_000));
    for (from, to) in [(&mut caller.twin(), &mut up.twin()), (&mut up, &mut caller)] {
        let (_, took) = timed(|| {
            bytes.chunks(10).for_each(|piece| _ = from.send(piece));
            from.half_close();
            to.expect(&bytes).expect_fin();
        });
        assert!(took >= ms(50), "{took:?}");
    }
}

#[test]
fn a_fault_ends_on_time_although_the_reader_has_stopped_and_no_byte_is_lost() {
    let origin = Origin::by_hand();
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
fn a_receiver_that_dies_under_latency_closes_the_stream() {
    let origin = Origin::by_hand();
    let run = Setup::to(&origin.tcp()).unbounded().faulted(&["kind = 'latency'\ndelay = '2m'"]);
    let (caller, mut up) = (run.connect(), origin.accept());
    up.send(numbered(100_000));
    caller.reset();
    up.expect_reset();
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
    let (mut writer, mut closer) = (bulk.twin(), bulk.twin());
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
