//! Faults on TCP, for new connections and open ones.

use brownout_policy::measure::Failure;

use super::*;

fn echoes(client: &mut Connection) -> bool {
    run(async { client.0.write(b"?").await.is_ok() && client.0.read_exact(1).await.is_ok() })
}

#[test]
fn drop_resets_open_and_new_connections_and_the_upstream_sees_no_new_one() {
    let bed = TestBed::new("tcp", "");
    let (mut open, mut upstream) = (bed.connect(), bed.accept());
    bed.fault("kind = 'drop'");
    open.expect_end(End::Reset);
    upstream.expect_end(End::Reset);
    bed.connect().expect_end(End::Reset);
    assert!(!bed.has_connection_waiting());
    let report = bed.report();
    assert_eq!((hits(&report), report.upstream.counts.failures), (vec![2], 0));
    assert_eq!(report.client.failures, [(Failure::Fault, 2)].into());
}

#[test]
fn the_draw_is_once_for_each_connection() {
    let bed = TestBed::new("tcp", "");
    bed.echo().fault("kind = 'drop'\nshare = 0.5");
    let mut survivors: Vec<_> = (0..200).map(|_| bed.connect()).collect();
    survivors.retain_mut(echoes);
    assert!((65..=135).contains(&survivors.len()), "{}", survivors.len());
    assert!((0..5).all(|_| survivors.iter_mut().all(echoes)));
}

#[test]
fn drop_answer_spares_a_greeting_and_cuts_at_the_first_response() {
    let bed = TestBed::new("tcp", "");
    bed.fault("kind = 'drop_answer'");
    let (mut client, mut upstream) = (bed.connect(), bed.accept());
    upstream.send("welcome");
    client.expect("welcome").send("INCR");
    upstream.expect("INCR").send("1");
    client.expect_end(End::Reset);
    upstream.expect_end(End::Fin);
}

#[test]
fn a_count_is_spent_on_a_connection_that_is_used_and_not_on_idle_ones() {
    let bed = TestBed::new("tcp", "");
    bed.echo();
    let mut pool: Vec<_> = (0..10).map(|_| bed.connect()).collect();
    bed.fault("kind = 'drop_answer'\ncount = 1");
    assert!(!bed.is_spent(0));
    pool.pop().unwrap().send("write").expect_end(End::Reset);
    assert!(pool.iter_mut().all(echoes));
    assert!(bed.is_spent(0));
    assert_eq!(hits(&bed.report()), [1]);
}

#[test]
fn delays_overlap_so_a_megabyte_is_late_only_once() {
    let bed = TestBed::new("tcp", "");
    bed.echo().fault("kind = 'latency'\ndelay = '200ms'");
    let (mut client, bytes) = (bed.connect(), numbered(1 << 20));
    assert_eq!(time_of(|| client.send_in_background(bytes.clone()).expect(&bytes)), ms(200));
}

#[test]
fn under_latency_each_fin_follows_the_bytes_before_it() {
    let (bed, jittery) =
        (TestBed::new("tcp", ""), "kind = 'latency'\ndelay = '100ms'\njitter = '50ms'");
    bed.fault(jittery).fault(&format!("{jittery}\ndirection = 'request'"));
    let (mut peers, bytes) = ([bed.connect(), bed.accept()], numbered(2_000));
    for _ in 0..2 {
        let [from, to] = &mut peers;
        for piece in bytes.chunks(10) {
            from.send(piece);
            pause(Duration::from_micros(1));
        }
        from.half_close();
        let took = time_of(|| to.expect(&bytes).expect_end(End::Fin));
        assert!((ms(140)..=ms(150)).contains(&took), "{took:?}");
        peers.reverse();
    }
}

#[test]
fn a_receiver_that_dies_under_latency_closes_the_stream() {
    let bed = TestBed::new("tcp", LONG_MAX_LATENCY);
    bed.fault("kind = 'latency'\ndelay = '2m'");
    let (client, mut upstream) = (bed.connect(), bed.accept());
    upstream.send(numbered(100_000));
    client.reset();
    assert_eq!(time_of(|| upstream.expect_end(End::Reset)), ms(0));
}

#[test]
fn with_no_fault_live_a_reset_clients_last_bytes_do_not_wait_for_max_latency() {
    let bed = TestBed::new("tcp", LONG_MAX_LATENCY);
    let (mut client, _unread) = (bed.connect(), bed.accept());
    assert!(run(until(now() + ms(1), client.0.write(&numbered(1 << 20)))).is_none());
    client.reset();
    pause(ms(4_999));
    assert_eq!(bed.report().client.open_connections, 1);
    pause(ms(2));
    assert_eq!(bed.report().client.open_connections, 0);
}

#[test]
fn an_idle_connection_outlasts_every_timeout() {
    let bed = TestBed::new("tcp", "connect_timeout = '500ms'");
    let mut client = bed.echo().connect();
    pause(Duration::from_secs(1_800));
    assert!(echoes(&mut client));
}
