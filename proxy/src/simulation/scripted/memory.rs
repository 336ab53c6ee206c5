//! The memory budget at its real size.

use super::*;
use crate::io::simulated::executor::peak_memory_bytes;
use crate::simulation::wire::{amqp, kafka, mongodb, mysql};

#[test]
fn held_bytes_stay_within_the_budget_and_all_arrive_when_the_fault_ends() {
    // Each connection may hold 8 MiB, so together these would be well past the budget of 160 MiB.
    const CONNECTIONS: usize = 30;
    let (bed, bytes) = (TestBed::new("tcp", LONG_MAX_LATENCY), Rc::new(vec![7; 9 << 20]));
    bed.fault_for(ms(3_000), "kind = 'latency'\ndelay = '2m'");
    let sent = bytes.clone();
    bed.serve(async move |mut peer| peer.write(&sent).await);
    let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| bed.connect()).collect();
    let took = time_of(|| {
        for client in &mut clients {
            client.expect(&*bytes);
        }
    });
    assert_eq!(took, ms(3_000));
    assert!((90 << 20..160 << 20).contains(&peak_memory_bytes()), "{}", peak_memory_bytes());
}

#[test]
fn a_message_of_100_megabytes_passes_in_little_memory_and_is_followed() {
    let body = vec![7; 100_000_000];
    let check = |protocol, opening, request: Vec<u8>, response: Vec<u8>, commands| {
        let bed = TestBed::new(protocol, "");
        // A live fault makes the codec look into each message.
        bed.fault("kind = 'error'\nmatch.target = 'other'");
        let (mut client, mut server) = bed.open(opening);
        client.call(&mut server, &request, &response);
        let report = bed.report();
        assert_eq!((report.client.counts.requests, report.unfollowed), (commands, 0), "{protocol}");
        assert!(peak_memory_bytes() < 4 << 20, "{protocol} took {}", peak_memory_bytes());
    };
    check("mysql", mysql::login(), mysql::query(&body), mysql::result(&body), 1);
    let ([requests, replies], [consume, agreed]) = (amqp::opening(), amqp::subscription());
    let delivered = [amqp::settle(amqp::ACK, 1, 0), amqp::delivery(1, false, &body)].concat();
    let opening = [Vec::new(), [requests, consume].concat(), [replies, agreed].concat()];
    check("amqp", opening, amqp::publish("ok", &body), delivered, 5);
    let requests = [kafka::produce(1, &body), kafka::fetch(2)].concat();
    check(
        "kafka",
        Default::default(),
        requests,
        [kafka::produced(1), kafka::fetched(2, &body)].concat(),
        2,
    );
    // A server takes at most 48 MB in one message, so a larger result comes in batches.
    let batch = mongodb::with_data("ok", &body[..body.len() / 4]);
    let batches =
        |encode: fn(usize, _) -> Vec<u8>| [1, 2, 3, 4].map(|id| encode(id, &batch)).concat();
    check("mongodb", Default::default(), batches(mongodb::request), batches(mongodb::reply), 4);
}
