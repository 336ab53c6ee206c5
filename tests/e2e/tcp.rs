//! TCP with no fault live.

use std::thread;

use serde_json::json;

use crate::support::*;

#[test]
fn a_half_close_is_passed_on_and_the_answer_still_arrives() {
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.tcp()).agent();
    let mut client = proxy.connect();
    client.send("abc").half_close();
    let mut up = origin.accept();
    up.expect("abc").expect_fin();
    up.send("late").half_close();
    client.expect("late").expect_fin();
}

#[test]
fn the_upstream_may_speak_and_close_first() {
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.tcp()).agent();
    let (mut client, mut up) = (proxy.connect(), origin.accept());
    up.send("hello").half_close();
    client.expect("hello").expect_fin();
    client.send("still here").half_close();
    up.expect("still here").expect_fin();
}

#[test]
fn a_reset_reaches_the_other_side_as_a_reset_after_the_bytes_before_it() {
    let origin = Origin::manual();
    let run = Setup::to(&origin.tcp()).watched();
    let (mut client, mut up) = (run.connect(), origin.accept());
    up.send("bye");
    up.reset();
    client.expect("bye").expect_reset();
    let (client, mut up) = (run.connect(), origin.accept());
    client.reset();
    up.expect_reset();
    assert_eq!(run.finish()["measured"]["proxy"]["failed_by"], json!({ "cut": 1, "abandoned": 1 }));
}

#[test]
fn bulk_crosses_both_ways_at_once_and_small_messages_follow() {
    let origin = Origin::echo();
    let proxy = Setup::to(&origin.tcp()).agent();
    let (mut client, bytes) = (proxy.connect(), numbered(64 << 20));
    for _ in 0..2 {
        thread::scope(|scope| {
            let (mut writer, bytes) = (client.second_handle(), &bytes);
            scope.spawn(move || _ = writer.send(bytes));
            client.expect(bytes);
        });
        for number in 0..100 {
            client.send(number.to_string()).expect(number.to_string());
        }
    }
    client.half_close().expect_fin();
}

#[test]
fn a_receiver_that_stops_pushes_back_on_the_sender_and_loses_nothing() {
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.tcp()).agent();
    let (mut client, mut up, bytes) = (proxy.connect(), origin.accept(), numbered(200 << 20));
    // A half-closed socket is always "ready" in one way, which must not pass for "writable".
    up.half_close();
    let sent = client.send_until_blocked(&bytes);
    assert!(sent < bytes.len() && proxy.peak_resident_mib() < 110, "{sent} bytes were taken");
    assert!(queued_towards(&origin) < 2 << 20, "the kernel's memory is everyone's");
    client.half_close();
    up.expect(&bytes[..sent]).expect_fin();
}

/// What the kernel holds unsent on the one connection to this origin.
fn queued_towards(origin: &Origin) -> usize {
    let (table, port) = (
        std::fs::read_to_string("/proc/net/tcp").unwrap(),
        format!(":{:04X}", origin.address.port()),
    );
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let queues = rows.filter(|row| row[2].ends_with(&port));
    queues.map(|row| usize::from_str_radix(&row[4][..8], 16).unwrap()).max().unwrap()
}

#[test]
fn a_dead_upstream_gives_a_reset_and_recovers_by_itself() {
    let (port, address) = dead_port();
    let proxy = Setup::to(&address.to_string()).agent();
    if let Ok(mut client) = Conn::try_to(proxy.address()) {
        client.expect_reset();
    }
    let _origin = Origin::on(port, Conn::echo);
    proxy.connect().send("back").expect("back");
}

#[test]
fn an_upstream_that_speaks_and_resets_before_the_proxy_has_looked_is_still_heard() {
    let origin = Origin::serving(|mut up| {
        up.send("too many clients");
        up.reset();
    });
    let proxy = Setup::to(&origin.tcp()).agent_lines("workers = 1").agent();
    // A crowd keeps the shard busy between starting each connection and looking at it.
    let clients: Vec<_> = (0..300).filter_map(|_| Conn::try_to(proxy.address()).ok()).collect();
    assert!(clients.len() > 200);
    clients.into_iter().for_each(|mut client| client.expect("too many clients").expect_reset());
}
