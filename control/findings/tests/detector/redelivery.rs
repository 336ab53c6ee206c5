//! Tests the verdict on a consumer that gets a message again, and writes to an HTTP dependency.

use brownout_findings::LoadTarget;
use brownout_policy::findings::{
    Attempt, Connection, ItemTag, Protocol, UpstreamProgress, item_flags,
};

use crate::traffic::Verdict::{self, *};
use crate::traffic::{attempt, detect_at_proxies, items, lose_response};

const MESSAGES: i64 = 5;
/// This message's first acknowledgement is lost.
const REDELIVERED: i64 = 3;

/// Given a message's number and whether it came before, returns the bodies that the consumer posts.
type Handler = fn(i64, bool) -> Vec<String>;

#[derive(Default)]
struct Consumer {
    broker: Vec<Attempt>,
    dependency: Vec<Attempt>,
    now: u64,
    channel: i64,
    last_tag: i64,
}

impl Consumer {
    fn handle(&mut self, number: i64, is_redelivered: bool, handler: Handler) {
        let body = format!(r#"{{"order":"ord-100{number}","line":{number}}}"#);
        let header = [&[0, 60, 0, 0][..], &body.len().to_be_bytes(), &[0, 0]].concat();
        let flags =
            item_flags::NEEDS_ACK | (item_flags::IS_REDELIVERED * i64::from(is_redelivered));
        self.last_tag += 1;
        let response = items(&[
            (ItemTag::Position, &self.last_tag.to_le_bytes()),
            (ItemTag::Flags, &flags.to_le_bytes()),
            (ItemTag::Content, &[frame(2, &header), frame(3, body.as_bytes())].concat()),
        ]);
        let delivery = self.method("basic.deliver", response);
        self.broker.push(delivery);
        for body in handler(number, is_redelivered) {
            self.post(&body);
        }
    }

    fn post(&mut self, body: &str) {
        self.now += 5;
        let request = format!("POST /points HTTP/1.1\r\nHost: up\r\n\r\n{body}");
        let response = format!("HTTP/1.1 201\r\n\r\n{{\"id\":{}}}", 7_000 + self.now);
        self.dependency.push(attempt(Protocol::Http, request, response, self.now));
    }

    fn acknowledge(&mut self) {
        let ack = self.method("basic.ack", Vec::new());
        self.broker.push(ack);
    }

    fn lose_acknowledgement(&mut self) {
        let mut ack = lose_response(self.method("basic.ack", Vec::new()));
        ack.history.upstream_progress = UpstreamProgress::Nothing;
        self.broker.push(ack);
        (self.channel, self.last_tag) = (self.channel + 1, 0);
    }

    fn method(&mut self, name: &str, response: Vec<u8>) -> Attempt {
        self.now += 5;
        let request = items(&[
            (ItemTag::Command, name.as_bytes()),
            (ItemTag::Owner, &self.channel.to_le_bytes()),
            (ItemTag::Target, b"orders"),
            (ItemTag::Flags, &item_flags::IS_CUMULATIVE.to_le_bytes()),
            (ItemTag::Position, &self.last_tag.to_le_bytes()),
        ]);
        attempt(Protocol::Amqp(Connection::default()), request, response, self.now)
    }

    fn verdict(self) -> Verdict {
        Verdict::of(detect_at_proxies(vec![self.broker, self.dependency], LoadTarget::None, &[], 0))
    }
}

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, 1][..], &(payload.len() as u32).to_be_bytes(), payload, b"\xce"].concat()
}

fn verdict(handler: Handler) -> Verdict {
    let mut consumer = Consumer::default();
    for number in 1..=MESSAGES {
        consumer.handle(number, false, handler);
        if number == REDELIVERED {
            consumer.lose_acknowledgement();
            consumer.handle(number, true, handler);
        }
        consumer.acknowledge();
    }
    consumer.verdict()
}

fn for_order(number: i64) -> String {
    format!(r#"{{"order":"ord-100{number}","points":5}}"#)
}

fn for_no_order() -> String {
    r#"{"kind":"visit"}"#.into()
}

#[test]
fn a_write_that_is_made_for_each_delivery_is_a_double_write() {
    assert_eq!(verdict(|number, _| vec![for_order(number)]), Fail);
    assert_eq!(verdict(|number, _| vec![for_order(number); 2]), Fail);
    assert_eq!(verdict(|_, _| vec![for_no_order()]), Fail);
    // These amounts equal the `line` of two other messages.
    assert_eq!(verdict(|number, _| vec![format!(r#"{{"add":{}}}"#, 1 + number % 2)]), Fail);
}

#[test]
fn a_consumer_that_skips_a_message_that_it_has_handled_passes() {
    assert_eq!(verdict(|number, is_again| vec![for_order(number); usize::from(!is_again)]), Pass);
    assert_eq!(
        verdict(|number, is_again| vec![for_order(number); 2 * usize::from(!is_again)]),
        Pass
    );
    assert_eq!(verdict(|_, is_again| vec![for_no_order(); usize::from(!is_again)]), Pass);
}

#[test]
fn a_consumer_whose_writes_are_not_seen_is_no_pass() {
    assert_eq!(verdict(|_, _| Vec::new()), Undetermined);
}

#[test]
fn a_message_that_never_comes_again_is_no_pass() {
    let mut consumer = Consumer::default();
    consumer.handle(1, false, |number, _| vec![for_order(number)]);
    consumer.lose_acknowledgement();
    assert_eq!(consumer.verdict(), Undetermined);
}

#[test]
fn two_messages_with_the_same_content_are_not_one_that_came_again() {
    let mut consumer = Consumer::default();
    for _ in 0..2 {
        consumer.handle(1, false, |number, _| vec![for_order(number)]);
        consumer.acknowledge();
    }
    assert_eq!(consumer.verdict(), Pass);
}

/// Posts messages 1 to 3 as one batch, whose acknowledgement is lost, and then `later` as another.
fn verdict_on_batches(later: &[i64], body: fn(&[i64]) -> String) -> Verdict {
    let mut consumer = Consumer::default();
    (1..=3).for_each(|number| consumer.handle(number, false, |_, _| Vec::new()));
    consumer.post(&body(&[1, 2, 3]));
    consumer.lose_acknowledgement();
    (1..=MESSAGES).for_each(|number| consumer.handle(number, number <= 3, |_, _| Vec::new()));
    consumer.post(&body(later));
    consumer.acknowledge();
    consumer.verdict()
}

#[test]
fn a_batch_passes_only_if_it_shows_that_no_message_is_in_it_again() {
    let list = |numbers: &[i64]| {
        format!("[{}]", Vec::from_iter(numbers.iter().copied().map(for_order)).join(","))
    };
    let sum = |numbers: &[i64]| format!(r#"{{"add":{}}}"#, 100 * numbers.len());
    assert_eq!(verdict_on_batches(&[4, 5], list), Pass);
    assert_eq!(verdict_on_batches(&[1, 2, 3, 4, 5], list), Undetermined);
    assert_eq!(verdict_on_batches(&[1, 2, 3, 4, 5], sum), Undetermined);
}

#[test]
fn a_varying_number_of_writes_whose_total_is_even_is_no_pass() {
    let writes = |number: i64, _| vec![for_no_order(); [2, 2, 1, 2, 2][number as usize - 1]];
    assert_eq!(verdict(writes), Undetermined);
}

#[test]
fn a_counter_that_is_read_and_then_set_counts_a_message_twice() {
    let mut consumer = Consumer::default();
    for (count, number) in [1, 2, 2, 3, 4, 5].into_iter().enumerate() {
        consumer.handle(number, count == 2, |_, _| Vec::new());
        let get = "*2\r\n$3\r\nGET\r\n$1\r\nn\r\n".to_owned();
        let set = format!("*3\r\n$3\r\nSET\r\n$1\r\nn\r\n$1\r\n{}\r\n", count + 1);
        for (command, has_done_work) in [(get, count > 0), (set, true)] {
            consumer.now += 5;
            let mut call =
                attempt(Protocol::Redis(Connection::default()), command, "", consumer.now);
            if !has_done_work {
                call.history.upstream_progress = UpstreamProgress::Nothing;
            }
            consumer.dependency.push(call);
        }
        if count == 1 { consumer.lose_acknowledgement() } else { consumer.acknowledge() }
    }
    assert_eq!(consumer.verdict(), Fail);
}
