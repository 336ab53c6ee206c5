//! HTTP/2 frame by frame, for either side of a test.

use std::collections::{HashMap, VecDeque};

use loona_hpack::{Decoder, Encoder};

use super::Conn;

pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;
const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const MAX_FRAME: usize = 16_384;
const INITIAL_WINDOW_SIZE: u16 = 4;
const WIDE_OPEN: u32 = 1 << 30;

type Fields = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Headers {
        fields: Fields,
        ends: bool,
    },
    Data {
        bytes: Vec<u8>,
        ends: bool,
    },
    Reset(u32),
    /// On stream 0.
    GoAway {
        code: u32,
    },
}

/// All that came on one stream: a request or an answer.
#[derive(Debug, Default)]
pub struct Reply {
    /// Interim heads, the head, then any trailers.
    pub heads: Vec<Fields>,
    pub pieces: Vec<Vec<u8>>,
    pub reset: Option<u32>,
}

pub struct H2 {
    pub conn: Conn,
    encoder: Encoder<'static>,
    decoder: Decoder<'static>,
    unread: VecDeque<(u32, Frame)>,
    next_id: u32,
    /// What the peer has granted beyond `initial_window`, less what was sent. 0 is the connection.
    windows: HashMap<u32, i64>,
    initial_window: i64,
    awaits_pong: bool,
}

impl Reply {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.heads
            .iter()
            .rev()
            .flatten()
            .find(|(found, _)| found == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn body(&self) -> Vec<u8> {
        self.pieces.concat()
    }

    fn add(&mut self, frame: Frame) {
        match frame {
            Frame::Headers { fields, .. } => self.heads.push(fields),
            Frame::Data { bytes, .. } => {
                self.pieces.extend(Some(bytes).filter(|bytes| !bytes.is_empty()))
            }
            Frame::Reset(code) => self.reset = Some(code),
            Frame::GoAway { .. } => {}
        }
    }
}

impl Frame {
    fn is_last(&self) -> bool {
        matches!(
            self,
            Self::Headers { ends: true, .. } | Self::Data { ends: true, .. } | Self::Reset(_)
        )
    }
}

impl H2 {
    pub fn client(conn: Conn) -> Self {
        Self::client_with_window(conn, WIDE_OPEN)
    }

    pub fn client_with_window(mut conn: Conn, window: u32) -> Self {
        let _ = conn.try_send(PREFACE);
        Self::new(conn, &[(INITIAL_WINDOW_SIZE, window)])
    }

    pub fn server(mut conn: Conn, settings: &[(u16, u32)]) -> Self {
        let _ = conn.try_take(PREFACE.len());
        Self::new(conn, &[&[(INITIAL_WINDOW_SIZE, WIDE_OPEN)], settings].concat())
    }

    fn new(conn: Conn, settings: &[(u16, u32)]) -> Self {
        let (encoder, decoder) = (Encoder::new(), Decoder::new());
        let mut peer = Self {
            conn,
            encoder,
            decoder,
            unread: VecDeque::new(),
            next_id: 1,
            windows: HashMap::new(),
            initial_window: 65_535,
            awaits_pong: false,
        };
        let settings: Vec<u8> = settings
            .iter()
            .flat_map(|(id, value)| [&id.to_be_bytes()[..], &value.to_be_bytes()].concat())
            .collect();
        peer.frame(4, 0, 0, &settings).grant(0, WIDE_OPEN);
        peer
    }

    /// Opens a stream. Fields replace the defaults of the same name.
    pub fn request(&mut self, fields: &[(&str, &str)], ends: bool) -> u32 {
        let defaults = [
            (":method", if ends { "GET" } else { "POST" }),
            (":scheme", "http"),
            (":path", "/"),
            (":authority", "test"),
        ];
        let pseudo = defaults
            .map(|default| *fields.iter().find(|field| field.0 == default.0).unwrap_or(&default));
        let all: Vec<_> = pseudo
            .into_iter()
            .chain(fields.iter().copied().filter(|field| !field.0.starts_with(':')))
            .collect();
        self.next_id += 2;
        self.headers(self.next_id - 2, &all, ends);
        self.next_id - 2
    }

    /// Opens a gRPC call.
    pub fn call(&mut self, fields: &[(&str, &str)]) -> u32 {
        self.request(
            &[&[("content-type", "application/grpc"), ("te", "trailers")], fields].concat(),
            false,
        )
    }

    pub fn get(&mut self) -> Reply {
        let id = self.request(&[], true);
        self.whole(id)
    }

    pub fn ok(&mut self, id: u32, body: &[u8]) -> &mut Self {
        self.headers(id, &[(":status", "200")], false).data(id, body, true)
    }

    pub fn headers(&mut self, id: u32, fields: &[(&str, &str)], ends: bool) -> &mut Self {
        let block = self
            .encoder
            .encode(fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        let last = (block.len() - 1) / MAX_FRAME;
        for (index, part) in block.chunks(MAX_FRAME).enumerate() {
            let (kind, flags) = if index == 0 { (1, u8::from(ends)) } else { (9, 0) };
            self.frame(kind, flags | if index == last { 4 } else { 0 }, id, part);
        }
        self
    }

    /// Keeps to the peer's windows, and gives up on a stream that is reset meanwhile.
    pub fn data(&mut self, id: u32, mut bytes: &[u8], ends: bool) -> &mut Self {
        loop {
            let part = bytes.split_off(..bytes.len().min(MAX_FRAME).min(self.window(id))).unwrap();
            if !part.is_empty() || bytes.is_empty() {
                [0, id]
                    .into_iter()
                    .for_each(|id| *self.windows.entry(id).or_default() -= part.len() as i64);
                self.frame(0, u8::from(ends && bytes.is_empty()), id, part);
            } else if self.read_frame().is_none()
                || self
                    .unread
                    .iter()
                    .any(|(on, frame)| *on == id && matches!(frame, Frame::Reset(_)))
            {
                return self;
            }
            if bytes.is_empty() {
                return self;
            }
        }
    }

    pub fn window(&self, id: u32) -> usize {
        let extra = |id| self.windows.get(&id).copied().unwrap_or(0);
        (65_535 + extra(0)).min(self.initial_window + extra(id)).max(0) as usize
    }

    pub fn grant(&mut self, id: u32, bytes: u32) -> &mut Self {
        self.frame(8, 0, id, &bytes.to_be_bytes())
    }

    /// Takes in all that the peer sends before its answer to a ping.
    pub fn ping(&mut self) {
        self.frame(6, 0, 0, &[0; 8]).awaits_pong = true;
        while self.awaits_pong {
            self.read_frame().expect("an answer to the ping");
        }
    }

    pub fn reset(&mut self, id: u32, code: u32) -> &mut Self {
        self.frame(3, 0, id, &code.to_be_bytes())
    }

    pub fn go_away(&mut self, last_id: u32) -> &mut Self {
        self.frame(7, 0, 0, &[last_id.to_be_bytes(), [0; 4]].concat())
    }

    /// A failed write shows in what is read next.
    pub fn frame(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) -> &mut Self {
        let _ = self.conn.try_send(
            [
                &(payload.len() as u32).to_be_bytes()[1..],
                &[kind, flags],
                &id.to_be_bytes(),
                payload,
            ]
            .concat(),
        );
        self
    }

    #[track_caller]
    pub fn on(&mut self, id: u32) -> Frame {
        self.try_on(id).unwrap_or_else(|| {
            panic!("nothing came on stream {id}; unread: {:.300}", format!("{:?}", self.unread))
        })
    }

    /// The rest of a stream. `None` if the connection ends first.
    pub fn try_whole(&mut self, id: u32) -> Option<Reply> {
        let mut reply = Reply::default();
        loop {
            let frame = self.try_on(id)?;
            let is_last = frame.is_last();
            reply.add(frame);
            if is_last {
                return Some(reply);
            }
        }
    }

    #[track_caller]
    pub fn whole(&mut self, id: u32) -> Reply {
        self.try_whole(id).unwrap_or_else(|| {
            panic!("stream {id} never ended; unread: {:.300}", format!("{:?}", self.unread))
        })
    }

    /// The first stream to end, whatever others are open.
    pub fn next_whole(&mut self) -> Option<(u32, Reply)> {
        loop {
            if let Some((id, _)) = self.unread.iter().find(|(_, frame)| frame.is_last()) {
                let id = *id;
                return Some((id, self.try_whole(id)?));
            }
            self.read_frame()?;
        }
    }

    fn try_on(&mut self, id: u32) -> Option<Frame> {
        loop {
            if let Some(index) = self.unread.iter().position(|(on, _)| *on == id) {
                return self.unread.remove(index).map(|(_, frame)| frame);
            }
            self.read_frame()?;
        }
    }

    fn read_raw(&mut self) -> Option<(u8, u8, u32, Vec<u8>)> {
        let head = self.conn.try_take(9).ok()?;
        Some((
            head[3],
            head[4],
            number(&head[5..]),
            self.conn.try_take(number(&head[..3]) as usize).ok()?,
        ))
    }

    fn read_frame(&mut self) -> Option<()> {
        let (kind, mut flags, id, mut payload) = self.read_raw()?;
        let ends = flags & 1 == 1;
        match kind {
            0 => self.unread.push_back((id, Frame::Data { bytes: payload, ends })),
            1 => {
                while flags & 4 == 0 {
                    let more = self.read_raw()?;
                    flags = more.1;
                    payload.extend(more.3);
                }
                let text = |bytes| String::from_utf8(bytes).unwrap();
                let fields = self
                    .decoder
                    .decode(&payload)
                    .unwrap()
                    .into_iter()
                    .map(|(name, value)| (text(name), text(value)));
                self.unread.push_back((id, Frame::Headers { fields: fields.collect(), ends }));
            }
            3 => self.unread.push_back((id, Frame::Reset(number(&payload)))),
            4 if !ends => {
                let window = payload
                    .chunks(6)
                    .rfind(|setting| number(&setting[..2]) == u32::from(INITIAL_WINDOW_SIZE));
                self.initial_window =
                    window.map_or(self.initial_window, |setting| number(&setting[2..]).into());
                self.frame(4, 1, 0, &[]);
            }
            6 if !ends => _ = self.frame(6, 1, 0, &payload),
            6 => self.awaits_pong = false,
            7 => self.unread.push_back((0, Frame::GoAway { code: number(&payload[4..8]) })),
            8 => *self.windows.entry(id).or_default() += i64::from(number(&payload)),
            _ => {}
        }
        Some(())
    }
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, byte| number << 8 | u32::from(*byte))
}
