//! Reads and writes the frames of AMQP 0-9-1, and follows a message through its content frames.

use brownout_policy::wire::amqp::{
    BODY_FRAME, FRAME_HEADER_BYTES, FrameHeader, HEADER_FRAME, HEARTBEAT_FRAME, METHOD_FRAME,
    MethodId,
};

use crate::codec::framed::MAX_BUFFERED_COMMAND_BYTES;

pub(super) const NOT_AMQP: &str = "it does not read as AMQP 0-9-1";
const FRAME_END: u8 = 0xce;
pub(super) const HEARTBEAT: &[u8] = &[HEARTBEAT_FRAME, 0, 0, 0, 0, 0, 0, FRAME_END];

pub(super) enum Frame<'a> {
    Incomplete,
    Malformed,
    Method(MethodFrame<'a>),
    /// A heartbeat, or content. Only its header need have arrived.
    Other(FrameHeader),
}

#[derive(Clone, Copy)]
pub(super) struct MethodFrame<'a> {
    pub channel: u16,
    pub id: MethodId,
    pub arguments: &'a [u8],
    pub length: usize,
}

/// The header frame and the body frames that follow a method such as `basic.publish`.
pub(super) struct Content {
    pub channel: u16,
    /// How much of the body is in frames that have not begun. `None` before the header frame.
    body_bytes_left: Option<u64>,
    frame_bytes_left: usize,
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn parse(input: &'a [u8]) -> Self {
        let Some(header) = FrameHeader::parse(input) else { return Self::Incomplete };
        match header.kind {
            HEADER_FRAME | BODY_FRAME | HEARTBEAT_FRAME => return Self::Other(header),
            METHOD_FRAME if header.frame_bytes() <= MAX_BUFFERED_COMMAND_BYTES => {}
            _ => return Self::Malformed,
        }
        let length = header.frame_bytes();
        match input.get(FRAME_HEADER_BYTES..length) {
            None => Self::Incomplete,
            Some([a, b, c, d, arguments @ .., FRAME_END]) => {
                let id = (u16::from_be_bytes([*a, *b]), u16::from_be_bytes([*c, *d]));
                Self::Method(MethodFrame { channel: header.channel, id, arguments, length })
            }
            Some(_) => Self::Malformed,
        }
    }
}

impl Content {
    #[inline]
    pub fn on(channel: u16) -> Self {
        Self { channel, body_bytes_left: None, frame_bytes_left: 0 }
    }

    /// Returns how much of `input` belongs to the content, and whether that ends it. Another frame
    /// in its midst ends it too, and what is left then passes frame by frame.
    #[inline]
    pub fn advance(&mut self, input: &[u8]) -> (usize, bool) {
        let mut scanned = 0;
        loop {
            let skipped = self.frame_bytes_left.min(input.len() - scanned);
            self.frame_bytes_left -= skipped;
            scanned += skipped;
            if self.frame_bytes_left == 0 && self.body_bytes_left == Some(0) {
                return (scanned, true);
            }
            let rest = &input[scanned..];
            let Some(header) = FrameHeader::parse(rest) else { return (scanned, false) };
            self.body_bytes_left = match (header.kind, self.body_bytes_left) {
                _ if header.channel != self.channel => return (scanned, true),
                // The body's size follows the class and the weight.
                (HEADER_FRAME, None) if header.payload_bytes >= 12 => {
                    match rest.get(FRAME_HEADER_BYTES + 4..).and_then(<[u8]>::first_chunk) {
                        Some(size) => Some(u64::from_be_bytes(*size)),
                        None => return (scanned, false),
                    }
                }
                (BODY_FRAME, Some(left)) => Some(left.saturating_sub(header.payload_bytes as u64)),
                _ => return (scanned, true),
            };
            self.frame_bytes_left = header.frame_bytes();
        }
    }
}

pub(super) fn encode_method(
    channel: u16,
    (class, method): MethodId,
    arguments: &[&[u8]],
) -> Vec<u8> {
    let payload = [&class.to_be_bytes()[..], &method.to_be_bytes(), &arguments.concat()].concat();
    let size = (payload.len() as u32).to_be_bytes();
    [&[METHOD_FRAME][..], &channel.to_be_bytes(), &size, &payload, &[FRAME_END]].concat()
}

/// Text beyond 255 bytes is cut off.
pub(super) fn encode_short_string(text: &str) -> Vec<u8> {
    let text = &text[..text.floor_char_boundary(u8::MAX.into())];
    [&[text.len() as u8], text.as_bytes()].concat()
}
