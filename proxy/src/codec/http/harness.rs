//! What the proxy would forward of a stream of HTTP/1 messages, worked out with no socket.

use super::body::{BodyDecoder, BodyPiece};
use super::head::{Framing, RequestHead, ResponseHead};

const MAX_TRAILER_BYTES: usize = 1 << 16;

#[derive(Debug, Default, PartialEq)]
pub struct Forwarded {
    pub bytes: Vec<u8>,
    /// Without its framing.
    pub body: Vec<u8>,
    pub is_whole: bool,
}

/// Bodies arrive `step` bytes at a time.
pub fn requests(mut input: &[u8], step: usize) -> Vec<Forwarded> {
    let mut all = Vec::new();
    while let Ok(Some((head, length))) = RequestHead::parse(skip_blank_lines(&mut input)) {
        input = &input[length..];
        all.push(message(head.bytes(), head.framing, &mut input, step));
        if !head.persists || all.last().is_some_and(|last| !last.is_whole) {
            break;
        }
    }
    all
}

/// The answers to one GET, up to the final one. The stream ends with the input.
pub fn responses(mut input: &[u8], step: usize) -> Vec<Forwarded> {
    let Ok(Some((request, _))) = RequestHead::parse(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n") else {
        return Vec::new();
    };
    let mut all = Vec::new();
    while let Ok(Some((head, length))) = ResponseHead::parse(skip_blank_lines(&mut input), &request)
    {
        input = &input[length..];
        all.push(message(head.bytes(), head.framing, &mut input, step));
        if head.status >= 200 {
            break;
        }
    }
    all
}

fn skip_blank_lines<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    *input = &input[input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()..];
    input
}

fn message(head: &[u8], framing: Framing, input: &mut &[u8], step: usize) -> Forwarded {
    let (mut body, mut arrived) = (BodyDecoder::new(framing, MAX_TRAILER_BYTES), 0);
    let mut forwarded = Forwarded { bytes: head.into(), ..Forwarded::default() };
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
            Ok(_) => return Forwarded { is_whole: body.close(), ..forwarded },
            Err(_) => return forwarded,
        };
        forwarded.bytes.extend(&input[..length]);
        (*input, arrived) = (&input[length..], arrived - length);
    }
}
