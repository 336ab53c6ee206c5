//! AMQP's confirms, deliveries and heartbeats, against a scripted broker.

use super::*;
use crate::simulation::wire::amqp::*;

const CUMULATIVE: u8 = 1;
const REQUEUE: u8 = 1;

fn open_channel(bed: &TestBed) -> (Connection, Connection) {
    let [requests, replies] = opening();
    bed.open([Vec::new(), requests, replies])
}

fn subscribe(bed: &TestBed) -> (Connection, Connection) {
    let ((mut client, mut broker), [consume, agreed]) = (open_channel(bed), subscription());
    client.call(&mut broker, &consume, &agreed);
    (client, broker)
}

#[test]
fn a_cumulative_confirm_never_covers_a_publish_that_was_refused() {
    for seed in 0..30 {
        let bed = TestBed::with("amqp", "", seed, SPLIT_ANYWHERE);
        bed.fault("kind = 'error'\nmatch.target = 'no'");
        let (mut client, mut broker) = open_channel(&bed);
        let (stored, refused) = (publish("ok", b"a"), publish("no", b"b"));
        client.send([&stored[..], &refused, &stored].concat()).expect(settle(NACK, 2, 0));
        broker.expect(stored.repeat(2)).send(settle(ACK, 2, CUMULATIVE));
        client.expect([settle(ACK, 1, 0), settle(ACK, 3, 0)].concat());
    }
}

#[test]
fn the_confirms_before_a_lost_one_still_arrive() {
    let bed = TestBed::new("amqp", "");
    bed.fault("kind = 'drop_answer'\nmatch.target = 'no'");
    let (mut client, mut broker) = open_channel(&bed);
    let publishes = [publish("ok", b"a"), publish("no", b"b")].concat();
    client.send(&publishes);
    broker.expect(publishes).send(settle(ACK, 2, CUMULATIVE));
    assert_eq!(client.rest(), (settle(ACK, 1, 0), End::Reset));
}

#[test]
fn a_duplicate_asks_the_broker_to_deliver_a_message_once_more() {
    let bed = TestBed::new("amqp", "");
    bed.fault("kind = 'duplicate'\nmatch = { command = 'basic.deliver', target = 'orders' }");
    let (mut client, mut broker) = subscribe(&bed);
    for (tag, is_redelivered, forwarded) in
        [(1, false, settle(REJECT, 1, REQUEUE)), (2, true, settle(ACK, 2, 0))]
    {
        broker.send(delivery(tag, is_redelivered, b"a"));
        client.expect(delivery(tag, is_redelivered, b"a")).send(settle(ACK, tag, 0));
        broker.expect(forwarded);
    }
    assert_eq!(hits(&bed.report()), [1]);
}

#[test]
fn a_stream_queue_is_never_asked_to_requeue() {
    let bed = TestBed::new("amqp", "");
    bed.fault("kind = 'duplicate'");
    let ((mut client, mut broker), [_, agreed]) = (open_channel(&bed), subscription());
    let consume = method(60, 20, b"\0\0\x06orders\x01c\0\0\0\0\x12\x0fx-stream-offsetb\0");
    client.call(&mut broker, &consume, &agreed);
    broker.send(delivery(1, false, b"a"));
    client.expect(delivery(1, false, b"a")).send(settle(ACK, 1, 0));
    broker.expect(settle(ACK, 1, 0));
}

#[test]
fn a_lost_acknowledgement_never_reaches_the_broker() {
    let bed = TestBed::new("amqp", "");
    bed.fault("kind = 'drop_answer'\nmatch.command = 'basic.ack'");
    let (mut client, mut broker) = subscribe(&bed);
    broker.send(delivery(1, false, b"a"));
    client.expect(delivery(1, false, b"a")).send(settle(ACK, 1, 0)).expect_end(End::Reset);
    assert_eq!(broker.rest().0, b"");
}

#[test]
fn a_peer_gets_heartbeats_while_its_messages_are_delayed() {
    let bed = TestBed::new("amqp", LONG_MAX_LATENCY);
    let (mut client, mut broker) = subscribe(&bed);
    bed.fault("kind = 'latency'\ndelay = '100s'\nmatch.command = 'basic.deliver'");
    broker.send(delivery(1, false, b"a"));
    let took = time_of(|| client.expect(HEARTBEAT.repeat(4)).expect(delivery(1, false, b"a")));
    assert_eq!(took, ms(100_000));
}

#[test]
fn a_closed_channel_fails_its_unconfirmed_publishes() {
    let bed = TestBed::new("amqp", "");
    let (mut client, mut broker) = open_channel(&bed);
    client.call(
        &mut broker,
        &publish("no", b"a").repeat(2),
        &method(20, 40, b"\x01\x94\0\0\x3c\0\x28"),
    );
    assert_eq!(bed.report().client.counts.failures, 2);
}
