//! An HTTP/2 peer that works frame by frame, keeps to the windows that it is given, and checks that
//! the proxy does too.

use std::collections::{BTreeMap, VecDeque};

use loona_hpack::{Decoder, Encoder};

use crate::codec::http2::frame::*;
use crate::memory::buffer::Buffer;

pub type Fields = BTreeMap<String, String>;

pub enum Received {
    Headers { fields: Fields, ends_stream: bool },
    Data { bytes: Vec<u8>, ends_stream: bool },
    Reset,
    GoAway,
}

#[derive(Default)]
pub struct FramePeer {
    pub output: Buffer,
    encoder: Encoder<'static>,
    decoder: Decoder<'static>,
    sending: Windows,
    receiving: Windows,
    /// The stream windows in those of our SETTINGS that the proxy has not acknowledged.
    offered_windows: VecDeque<i64>,
}

#[derive(Default)]
struct Windows {
    /// The streams' initial window, less the protocol's default.
    initial_change: i64,
    /// What has been granted less what has been sent, by stream. Stream 0 is the connection.
    credit: BTreeMap<u32, i64>,
}

impl Windows {
    fn room(&self, id: u32) -> usize {
        let credit = |id| self.credit.get(&id).copied().unwrap_or(0);
        (DEFAULT_WINDOW as i64 + credit(0).min(self.initial_change + credit(id))).max(0) as usize
    }

    fn add(&mut self, ids: &[u32], bytes: i64) {
        ids.iter().for_each(|id| *self.credit.entry(*id).or_default() += bytes);
    }
}

impl FramePeer {
    pub fn settings(&mut self, stream_window: u32, others: &[(u16, u32)]) {
        write_settings(
            &mut self.output,
            &[&[(INITIAL_WINDOW_SIZE, stream_window)], others].concat(),
        );
        self.offered_windows.push_back(stream_window.into());
    }

    pub fn headers(&mut self, id: u32, fields: &[(&str, &str)], ends_stream: bool) {
        let block = self
            .encoder
            .encode(fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        write_headers(&mut self.output, id, &block, ends_stream);
    }

    /// Sends one frame with as much of `bytes` as the windows allow, and returns how much that was.
    pub fn data(&mut self, id: u32, bytes: &[u8], padding: u8) -> usize {
        let overhead = if padding > 0 { 1 + usize::from(padding) } else { 0 };
        let count =
            bytes.len().min(self.sending.room(id).min(MAX_FRAME_BYTES).saturating_sub(overhead));
        match (count, padding) {
            (0, _) => return 0,
            (_, 0) => write_frame(&mut self.output, DATA, 0, id, &bytes[..count]),
            _ => {
                let payload = [&[padding], &bytes[..count], &vec![0; padding.into()]].concat();
                write_frame(&mut self.output, DATA, PADDED, id, &payload);
            }
        }
        self.sending.add(&[0, id], -((count + overhead) as i64));
        count
    }

    pub fn grant(&mut self, id: u32, bytes: u32) {
        write_frame(&mut self.output, WINDOW_UPDATE, 0, id, &bytes.to_be_bytes());
        self.receiving.add(&[id], bytes.into());
    }

    /// Takes frames from the front of `input` until one concerns a stream. No block here needs
    /// CONTINUATION.
    pub fn receive(&mut self, input: &mut Vec<u8>) -> Option<(u32, Received)> {
        loop {
            let header = FrameHeader::parse(*input.first_chunk()?);
            let payload = input.get(HEADER_BYTES..HEADER_BYTES + header.length)?.to_vec();
            input.drain(..HEADER_BYTES + header.length);
            assert!(
                header.has_valid_length()
                    && header.has_valid_stream()
                    && header.length <= MAX_FRAME_BYTES
            );
            if let Some(received) = self.apply(header, payload) {
                return Some((header.stream_id, received));
            }
        }
    }

    fn apply(&mut self, header: FrameHeader, payload: Vec<u8>) -> Option<Received> {
        let (id, ends_stream) = (header.stream_id, header.has(END_STREAM));
        match header.kind {
            DATA => {
                assert!(payload.len() <= self.receiving.room(id), "stream {id} overran its window");
                self.receiving.add(&[0, id], -(payload.len() as i64));
                return Some(Received::Data { bytes: payload, ends_stream });
            }
            HEADERS => {
                let text = |bytes| String::from_utf8(bytes).unwrap();
                let fields = self.decoder.decode(&payload).unwrap().into_iter();
                let fields = fields.map(|(name, value)| (text(name), text(value))).collect();
                return Some(Received::Headers { fields, ends_stream });
            }
            RST_STREAM => return Some(Received::Reset),
            GOAWAY => return Some(Received::GoAway),
            SETTINGS if header.has(ACK) => {
                self.receiving.initial_change =
                    self.offered_windows.pop_front().unwrap() - DEFAULT_WINDOW as i64;
            }
            SETTINGS => {
                for (_, window) in settings(&payload).filter(|(id, _)| *id == INITIAL_WINDOW_SIZE) {
                    self.sending.initial_change = i64::from(window) - DEFAULT_WINDOW as i64;
                }
                write_frame(&mut self.output, SETTINGS, ACK, 0, &[]);
            }
            WINDOW_UPDATE => {
                self.sending.add(&[id], u32::from_be_bytes(*payload.first_chunk()?).into())
            }
            _ => {}
        }
        None
    }
}
