//! The layout of HTTP/2 frames, from RFC 9113.

use crate::memory::buffer::Buffer;

pub(crate) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(crate) const HEADER_BYTES: usize = 9;
/// The largest payload that we accept or send, which is also the protocol's default.
pub(crate) const MAX_FRAME_BYTES: usize = 16 << 10;
pub(crate) const MAX_STREAM_ID: u32 = u32::MAX >> 1;
/// The window of a new connection, and of its streams until SETTINGS say otherwise.
pub(crate) const DEFAULT_WINDOW: usize = 65_535;
pub(crate) const MAX_WINDOW: i64 = (1 << 31) - 1;
pub(crate) const SETTING_BYTES: usize = 6;

pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const PRIORITY: u8 = 2;
pub(crate) const RST_STREAM: u8 = 3;
pub(crate) const SETTINGS: u8 = 4;
pub(crate) const PUSH_PROMISE: u8 = 5;
pub(crate) const PING: u8 = 6;
pub(crate) const GOAWAY: u8 = 7;
pub(crate) const WINDOW_UPDATE: u8 = 8;
pub(crate) const CONTINUATION: u8 = 9;

pub(crate) const END_STREAM: u8 = 1;
pub(crate) const ACK: u8 = 1;
pub(crate) const END_HEADERS: u8 = 4;
pub(crate) const PADDED: u8 = 8;
pub(crate) const HAS_PRIORITY: u8 = 0x20;

pub(crate) const HEADER_TABLE_SIZE: u16 = 1;
pub(crate) const ENABLE_PUSH: u16 = 2;
pub(crate) const MAX_CONCURRENT_STREAMS: u16 = 3;
pub(crate) const INITIAL_WINDOW_SIZE: u16 = 4;
pub(crate) const MAX_FRAME_SIZE: u16 = 5;
pub(crate) const MAX_HEADER_LIST_SIZE: u16 = 6;

#[derive(Clone, Copy)]
pub(crate) struct FrameHeader {
    /// The length of the payload.
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream_id: u32,
}

impl FrameHeader {
    #[inline]
    pub fn parse([high, middle, low, kind, flags, id @ ..]: [u8; HEADER_BYTES]) -> Self {
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        Self { length, kind, flags, stream_id: u32::from_be_bytes(id) & MAX_STREAM_ID }
    }

    #[inline]
    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether the length suits a kind of frame whose size is fixed.
    #[inline]
    pub fn has_valid_length(self) -> bool {
        match self.kind {
            PRIORITY => self.length == 5,
            RST_STREAM | WINDOW_UPDATE => self.length == 4,
            PING => self.length == 8,
            GOAWAY => self.length >= 8,
            SETTINGS if self.has(ACK) => self.length == 0,
            SETTINGS => self.length.is_multiple_of(SETTING_BYTES) && self.length <= MAX_FRAME_BYTES,
            _ => true,
        }
    }

    /// Whether the frame names a stream, or the connection, as its kind must.
    #[inline]
    pub fn has_valid_stream(self) -> bool {
        match self.kind {
            DATA | HEADERS | PRIORITY | RST_STREAM | CONTINUATION => self.stream_id != 0,
            SETTINGS | PING | GOAWAY => self.stream_id == 0,
            _ => true,
        }
    }
}

/// The identifiers and values in the payload of a SETTINGS frame.
pub(crate) fn settings(payload: &[u8]) -> impl Iterator<Item = (u16, u32)> {
    let (settings, _) = payload.as_chunks::<SETTING_BYTES>();
    settings.iter().map(|&[high, low, value @ ..]| {
        (u16::from_be_bytes([high, low]), u32::from_be_bytes(value))
    })
}

/// The payload is at most [`MAX_FRAME_BYTES`] long.
#[inline]
pub(crate) fn write_frame(output: &mut Buffer, kind: u8, flags: u8, id: u32, payload: &[u8]) {
    let [_, high, middle, low] = (payload.len() as u32).to_be_bytes();
    let [a, b, c, d] = id.to_be_bytes();
    let bytes = output.with_room(HEADER_BYTES + payload.len());
    bytes.extend_from_slice(&[high, middle, low, kind, flags, a, b, c, d]);
    bytes.extend_from_slice(payload);
}

pub(crate) fn write_settings(output: &mut Buffer, settings: &[(u16, u32)]) {
    let mut payload = Vec::new();
    for (id, value) in settings {
        payload.extend(id.to_be_bytes());
        payload.extend(value.to_be_bytes());
    }
    write_frame(output, SETTINGS, 0, 0, &payload);
}

/// Writes as many DATA frames as `data` needs, and at least one.
#[inline]
pub(crate) fn write_data(output: &mut Buffer, id: u32, mut data: &[u8], ends_stream: bool) {
    while data.len() > MAX_FRAME_BYTES {
        write_frame(output, DATA, 0, id, &data[..MAX_FRAME_BYTES]);
        data = &data[MAX_FRAME_BYTES..];
    }
    write_frame(output, DATA, if ends_stream { END_STREAM } else { 0 }, id, data);
}

/// Writes an encoded header block as HEADERS, and as many CONTINUATION frames as it needs.
#[inline]
pub(crate) fn write_headers(output: &mut Buffer, id: u32, mut block: &[u8], ends_stream: bool) {
    let (mut kind, mut flags) = (HEADERS, if ends_stream { END_STREAM } else { 0 });
    while block.len() > MAX_FRAME_BYTES {
        write_frame(output, kind, flags, id, &block[..MAX_FRAME_BYTES]);
        (kind, flags, block) = (CONTINUATION, 0, &block[MAX_FRAME_BYTES..]);
    }
    write_frame(output, kind, flags | END_HEADERS, id, block);
}
