//! Works out, without sockets, what the proxy would forward of HTTP/1 messages. It is for fuzzing.

use super::body::{BodyDecoder, BodyPiece};
use super::head::{Framing, RequestHead, ResponseHead};

const MAX_TRAILER_BYTES: usize = 1 << 16;

#[derive(Debug, Default, PartialEq)]
pub struct ForwardedMessage {
    pub bytes: Vec<u8>,
    /// The body's data, without its framing.
    pub body: Vec<u8>,
    pub is_whole: bool,
}

/// The requests that would be forwarded. Their bodies arrive `step` bytes at a time.
pub fn requests(mut input: &[u8], step: usize) -> Vec<ForwardedMessage> {
    let mut messages = Vec::new();
    while let Ok(Some((head, length))) = RequestHead::parse(skip_blank_lines(&mut input)) {
        input = &input[length..];
        messages.push(forward_message(head.bytes(), head.framing, &mut input, step));
        if !head.persists || messages.last().is_some_and(|last| !last.is_whole) {
            break;
        }
    }
    messages
}

/// The responses to one GET, up to the final one. The connection closes where the input ends.
pub fn responses(mut input: &[u8], step: usize) -> Vec<ForwardedMessage> {
    let Ok(Some((request, _))) = RequestHead::parse(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n") else {
        return Vec::new();
    };
    let mut messages = Vec::new();
    while let Ok(Some((head, length))) = ResponseHead::parse(skip_blank_lines(&mut input), &request)
    {
        input = &input[length..];
        messages.push(forward_message(head.bytes(), head.framing, &mut input, step));
        if head.status >= 200 {
            break;
        }
    }
    messages
}

fn skip_blank_lines<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    *input = &input[input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()..];
    input
}

fn forward_message(
    head: &[u8],
    framing: Framing,
    input: &mut &[u8],
    step: usize,
) -> ForwardedMessage {
    let (mut body, mut arrived) = (BodyDecoder::new(framing, MAX_TRAILER_BYTES), 0);
    let mut forwarded = ForwardedMessage { bytes: head.into(), ..ForwardedMessage::default() };
    loop {
        let length = match body.next(&input[..arrived]) {
            Ok(Some(BodyPiece::Data(length))) => {
                forwarded.body.extend(&input[..length]);
                length
            }
            Ok(Some(BodyPiece::Framing(length) | BodyPiece::Trailers(length))) => length,
            Ok(None) if arrived < input.len() => {
                arrived = input.len().min(arrived.saturating_add(step));
                continue;
            }
            Ok(_) => return ForwardedMessage { is_whole: body.close(), ..forwarded },
            Err(_) => return forwarded,
        };
        forwarded.bytes.extend(&input[..length]);
        (*input, arrived) = (&input[length..], arrived - length);
    }
}
