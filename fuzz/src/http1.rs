//! HTTP/1.1 framing: what we forward, hyper splits as we did or refuses.

use brownout_proxy::http1_harness::{Forwarded, requests, responses};

use crate::second_opinion;

pub fn check(input: &[u8]) -> bool {
    let is_answer = input.trim_ascii_start().starts_with(b"HTTP/");
    let split = if is_answer { responses } else { requests };
    let ours = split(input, usize::MAX);
    assert_eq!(ours, split(input, 1 + input.len() % 7), "it depends on how the bytes arrive");
    let stream: Vec<u8> = ours.iter().flat_map(|message| message.bytes.clone()).collect();
    assert_eq!(ours, split(&stream, usize::MAX), "a second Brownout would read it otherwise");
    if is_answer {
        let theirs = second_opinion::answer(stream);
        theirs.iter().for_each(|body| agree(ours.last(), body));
        theirs.is_some()
    } else {
        let theirs = second_opinion::requests(stream);
        theirs.iter().enumerate().for_each(|(index, body)| agree(ours.get(index), body));
        !theirs.is_empty()
    }
}

fn agree(ours: Option<&Forwarded>, theirs: &[u8]) {
    let ours = ours.expect("hyper found a message that we did not");
    assert!(
        ours.is_whole && ours.body == theirs,
        "hyper read {} from {}",
        theirs.escape_ascii(),
        ours.bytes.escape_ascii()
    );
}
