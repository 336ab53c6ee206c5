//! Turns one peer's bytes into frames, and its header blocks into fields.

use h2::Reason;

use super::fields::HeaderBlock;
use super::frame::*;
use super::hpack::BlockDecoder;
use crate::memory::budget::{self, Pressure};

/// A block may always have this many CONTINUATION frames, however low the limit on its size.
const MIN_CONTINUATIONS: usize = 5;
const MIN_PIECE_BYTES: usize = 1 << 10;

pub(crate) enum Frame<'a> {
    /// A DATA frame, or a piece of one. `window_bytes` includes any padding.
    Data {
        id: u32,
        data: &'a [u8],
        window_bytes: usize,
        ends_stream: bool,
    },
    Headers {
        id: u32,
        block: &'a HeaderBlock,
        ends_stream: bool,
        depends_on_itself: bool,
    },
    Priority {
        id: u32,
        depends_on_itself: bool,
    },
    Reset {
        id: u32,
        reason: Reason,
    },
    Settings(&'a [u8]),
    SettingsAck,
    Ping(&'a [u8]),
    PingAck,
    GoAway {
        last_id: u32,
        reason: Reason,
    },
    WindowUpdate {
        id: u32,
        increment: u32,
    },
    /// Bytes that need no action, such as an unknown frame or the start of a header block.
    Nothing,
}

pub(crate) struct FrameReader {
    state: ReaderState,
    decoder: BlockDecoder,
    block: HeaderBlock,
    max_continuations: usize,
}

#[derive(Clone, Copy)]
enum ReaderState {
    BeforePreface,
    BeforeSettings,
    BetweenFrames,
    /// The header's length is what is left of the frame.
    InData(FrameHeader),
    InBlock(OpenBlock),
}

#[derive(Clone, Copy)]
struct OpenBlock {
    id: u32,
    ends_stream: bool,
    depends_on_itself: bool,
    continuations: usize,
}

type ReadResult<'a> = Result<Option<(Frame<'a>, usize)>, Reason>;

impl FrameReader {
    pub fn new(is_from_client: bool, max_head_bytes: usize) -> Self {
        Self {
            state: if is_from_client {
                ReaderState::BeforePreface
            } else {
                ReaderState::BeforeSettings
            },
            decoder: BlockDecoder::new(max_head_bytes),
            block: HeaderBlock::default(),
            max_continuations: MIN_CONTINUATIONS.max(2 * max_head_bytes / MAX_FRAME_BYTES),
        }
    }

    /// The frame at the front of `input` and its length, or `None` if more bytes are needed. An
    /// error ends the connection.
    #[inline]
    pub fn read<'a>(&'a mut self, input: &'a [u8]) -> ReadResult<'a> {
        match self.state {
            ReaderState::BeforePreface => return self.read_preface(input),
            ReaderState::InData(header) => return Ok(self.read_data(header, input, 0)),
            _ => {}
        }
        let Some((header, rest)) = input.split_first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let header = FrameHeader::parse(*header);
        self.check(header)?;
        if header.kind == DATA && !header.has(PADDED) {
            return Ok(self.read_data(header, rest, HEADER_BYTES));
        }
        let Some(payload) = rest.get(..header.length) else { return Ok(None) };
        Ok(Some((self.parse(header, payload)?, HEADER_BYTES + header.length)))
    }

    /// Frees the memory of the last block. Call it when the input has run out.
    pub fn trim(&mut self) {
        if !matches!(self.state, ReaderState::InBlock(_)) {
            self.block.clear();
        }
    }

    fn read_preface(&mut self, input: &[u8]) -> ReadResult<'static> {
        if input.starts_with(PREFACE) {
            self.state = ReaderState::BeforeSettings;
            return Ok(Some((Frame::Nothing, PREFACE.len())));
        }
        if PREFACE.starts_with(input) { Ok(None) } else { Err(Reason::PROTOCOL_ERROR) }
    }

    #[inline]
    fn check(&self, header: FrameHeader) -> Result<(), Reason> {
        let is_expected = match self.state {
            ReaderState::BeforeSettings => header.kind == SETTINGS && !header.has(ACK),
            ReaderState::InBlock(open) => {
                header.kind == CONTINUATION && header.stream_id == open.id
            }
            // Clients cannot push, and we tell the upstream not to.
            _ => !matches!(header.kind, CONTINUATION | PUSH_PROMISE),
        };
        if !is_expected {
            return Err(Reason::PROTOCOL_ERROR);
        }
        if header.length > MAX_FRAME_BYTES || !header.has_valid_length() {
            return Err(Reason::FRAME_SIZE_ERROR);
        }
        if header.has_valid_stream() { Ok(()) } else { Err(Reason::PROTOCOL_ERROR) }
    }

    /// While memory is short, a large frame is passed on in pieces so that reading can stop within
    /// it. No piece is small, since some peers take many small frames for a flood.
    #[inline]
    fn read_data<'a>(
        &mut self,
        header: FrameHeader,
        input: &'a [u8],
        header_bytes: usize,
    ) -> Option<(Frame<'a>, usize)> {
        let data = match input.get(..header.length) {
            Some(data) => data,
            None if budget::pressure() == Pressure::None => return None,
            None => {
                let length = input.len().min(header.length.saturating_sub(MIN_PIECE_BYTES));
                input.get(..length).filter(|piece| piece.len() >= MIN_PIECE_BYTES)?
            }
        };
        let left = header.length - data.len();
        self.state = match left {
            0 => ReaderState::BetweenFrames,
            length => ReaderState::InData(FrameHeader { length, ..header }),
        };
        let ends_stream = left == 0 && header.has(END_STREAM);
        let frame =
            Frame::Data { id: header.stream_id, data, window_bytes: data.len(), ends_stream };
        Some((frame, header_bytes + data.len()))
    }

    #[inline]
    fn parse<'a>(
        &'a mut self,
        header: FrameHeader,
        payload: &'a [u8],
    ) -> Result<Frame<'a>, Reason> {
        let (id, ends_stream) = (header.stream_id, header.has(END_STREAM));
        if let ReaderState::InBlock(mut open) = self.state {
            open.continuations += 1;
            if open.continuations > self.max_continuations {
                return Err(Reason::ENHANCE_YOUR_CALM);
            }
            return self.add_fragment(open, header, payload);
        }
        self.state = ReaderState::BetweenFrames;
        Ok(match header.kind {
            DATA => {
                let data = without_padding(header, payload)?;
                Frame::Data { id, data, window_bytes: payload.len(), ends_stream }
            }
            HEADERS => {
                let (mut fragment, mut depends_on_itself) =
                    (without_padding(header, payload)?, false);
                if header.has(HAS_PRIORITY) {
                    let priority = fragment.split_off(..5).ok_or(Reason::FRAME_SIZE_ERROR)?;
                    depends_on_itself = number(priority) & MAX_STREAM_ID == id;
                }
                self.block.clear();
                let open = OpenBlock { id, ends_stream, depends_on_itself, continuations: 0 };
                return self.add_fragment(open, header, fragment);
            }
            PRIORITY => {
                Frame::Priority { id, depends_on_itself: number(payload) & MAX_STREAM_ID == id }
            }
            RST_STREAM => Frame::Reset { id, reason: number(payload).into() },
            SETTINGS if header.has(ACK) => Frame::SettingsAck,
            SETTINGS => Frame::Settings(payload),
            PING if header.has(ACK) => Frame::PingAck,
            PING => Frame::Ping(payload),
            GOAWAY => Frame::GoAway {
                last_id: number(payload) & MAX_STREAM_ID,
                reason: number(&payload[4..]).into(),
            },
            WINDOW_UPDATE => Frame::WindowUpdate { id, increment: number(payload) & MAX_STREAM_ID },
            _ => Frame::Nothing,
        })
    }

    #[inline]
    fn add_fragment(
        &mut self,
        open: OpenBlock,
        header: FrameHeader,
        fragment: &[u8],
    ) -> Result<Frame<'_>, Reason> {
        self.block.add_fragment(fragment);
        if !header.has(END_HEADERS) {
            self.state = ReaderState::InBlock(open);
            return Ok(Frame::Nothing);
        }
        self.state = ReaderState::BetweenFrames;
        self.decoder.decode(&mut self.block).map_err(|_| Reason::COMPRESSION_ERROR)?;
        let OpenBlock { id, ends_stream, depends_on_itself, .. } = open;
        Ok(Frame::Headers { id, block: &self.block, ends_stream, depends_on_itself })
    }
}

#[inline]
fn without_padding(header: FrameHeader, payload: &[u8]) -> Result<&[u8], Reason> {
    if !header.has(PADDED) {
        return Ok(payload);
    }
    let (padding, rest) = payload.split_first().ok_or(Reason::FRAME_SIZE_ERROR)?;
    let length = rest.len().checked_sub(usize::from(*padding)).ok_or(Reason::PROTOCOL_ERROR)?;
    Ok(&rest[..length])
}

/// The 32-bit number at the front of a payload whose length has been checked.
#[inline]
fn number(payload: &[u8]) -> u32 {
    payload.first_chunk().copied().map_or(0, u32::from_be_bytes)
}
