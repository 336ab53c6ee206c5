//! Checks HTTP/1.1 framing: hyper must split what we forward into the same messages, or refuse it.

use brownout_proxy::http1_harness::{ForwardedMessage, requests, responses};

use crate::second_opinion;

pub fn check(input: &[u8]) -> bool {
    let is_response = input.trim_ascii_start().starts_with(b"HTTP/");
    let split = if is_response { responses } else { requests };
    let ours = split(input, usize::MAX);
    assert_eq!(ours, split(input, 1 + input.len() % 7), "it depends on how the bytes arrive");
    let stream: Vec<u8> = ours.iter().flat_map(|message| message.bytes.clone()).collect();
    assert_eq!(ours, split(&stream, usize::MAX), "a second Brownout would read it otherwise");
    if is_response {
        let theirs = second_opinion::response_body(stream);
        theirs.iter().for_each(|body| assert_same_body(ours.last(), body));
        theirs.is_some()
    } else {
        let theirs = second_opinion::request_bodies(stream);
        theirs.iter().enumerate().for_each(|(index, body)| assert_same_body(ours.get(index), body));
        !theirs.is_empty()
    }
}

fn assert_same_body(ours: Option<&ForwardedMessage>, theirs: &[u8]) {
    let ours = ours.expect("hyper found a message that we did not");
    assert!(
        ours.is_whole && ours.body == theirs,
        "hyper read {} from {}",
        theirs.escape_ascii(),
        ours.bytes.escape_ascii()
    );
}
