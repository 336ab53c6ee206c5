//! An HTTP/2 origin and an uploading client that write ready-made frames, so that they use less CPU than a
//! proxy.

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use brownout_proxy::io::Socket;

use crate::traffic::{fill, listen};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The body has 100 bytes, which in gRPC are one message with its length prefix.
pub const BODY: [u8; 100] = {
    let mut body = [b'x'; 100];
    (body[0], body[1], body[2], body[3], body[4]) = (0, 0, 0, 0, 95);
    body
};
const WINDOW_UPDATE_BYTES: usize = 1 << 20;
const DEFAULT_WINDOW: i64 = 65_535;
static CHUNK: [u8; 16 << 10] = [b'x'; 16 << 10];

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

struct H2Connection {
    socket: Socket,
    /// The fields in our HPACK table, oldest first.
    table: Vec<(&'static str, &'static str)>,
    unacknowledged_bytes: usize,
    windows: SendWindows,
}

/// How much the other side lets us send. Small requests and responses never come near the limit.
struct SendWindows {
    initial: i64,
    /// The bytes granted beyond the initial window, less those sent, by stream. Stream 0 is the
    /// connection.
    granted: HashMap<u32, i64>,
}

pub fn origin(is_grpc: bool) -> Result<SocketAddr> {
    listen(move |mut socket| async move {
        while socket.input().len() < PREFACE.len() {
            fill(&mut socket).await?;
        }
        socket.consume(PREFACE.len());
        let mut peer = H2Connection::new(socket);
        loop {
            for id in peer.ended_streams().await? {
                let head = [
                    (":status", "200"),
                    ("server", "bench"),
                    ("date", "Fri, 25 Dec 2026 00:00:00 GMT"),
                ];
                if is_grpc {
                    peer.headers(id, &[&head, &[("content-type", "application/grpc")]], 0);
                    peer.frame(DATA, 0, id, &BODY);
                    peer.headers(id, &[&[("grpc-status", "0")]], END_STREAM);
                } else {
                    peer.headers(
                        id,
                        &[&head, &[("content-type", "text/plain"), ("content-length", "100")]],
                        0,
                    );
                    peer.frame(DATA, END_STREAM, id, &BODY);
                }
            }
        }
    })
}

/// Opens `streams` uploads of `body_bytes`, and sends whatever flow control allows for as long as the
/// connection lasts. `on_sent` is told the size of each piece.
pub async fn upload(
    mut socket: Socket,
    (streams, body_bytes): (u32, i64),
    on_sent: impl Fn(usize),
) -> Result<()> {
    socket.write(PREFACE);
    let mut peer = H2Connection::new(socket);
    let head =
        [(":method", "POST"), (":path", "/upload"), (":scheme", "http"), (":authority", "bench")];
    let mut uploads = Vec::from_iter((0..streams).map(|index| (2 * index + 1, 0)));
    for (id, _) in &uploads {
        peer.headers(*id, &[&head], 0);
    }
    loop {
        let mut is_blocked = true;
        for (id, sent) in &mut uploads {
            let length = peer.windows.take(*id, (body_bytes - *sent).min(CHUNK.len() as i64));
            if length > 0 {
                (*sent, is_blocked) = (*sent + length, false);
                let flags = if *sent == body_bytes { END_STREAM } else { 0 };
                peer.frame(DATA, flags, *id, &CHUNK[..length as usize]);
                poll_fn(|cx| peer.socket.poll_flush(cx)).await?;
                on_sent(length as usize);
            }
        }
        if is_blocked {
            peer.ended_streams().await?;
        }
    }
}

impl SendWindows {
    /// Uses up at most `wanted` bytes of a stream's window, and says how many.
    fn take(&mut self, id: u32, wanted: i64) -> i64 {
        let mut granted = |id| *self.granted.entry(id).or_default();
        let bytes = wanted.min(DEFAULT_WINDOW + granted(0)).min(self.initial + granted(id)).max(0);
        for id in [0, id] {
            *self.granted.entry(id).or_default() -= bytes;
        }
        bytes
    }

    fn apply_frame(&mut self, kind: u8, id: u32, payload: &[u8]) {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte));
        match kind {
            SETTINGS => {
                let window = payload.chunks_exact(6).rfind(|setting| setting[..2] == [0, 4]);
                self.initial = window.map_or(self.initial, |setting| number(&setting[2..]));
            }
            // Only the streams of uploads have their windows tracked.
            WINDOW_UPDATE if id == 0 || self.granted.contains_key(&id) => {
                *self.granted.entry(id).or_default() += number(payload)
            }
            _ => {}
        }
    }
}

impl H2Connection {
    fn new(socket: Socket) -> Self {
        let windows = SendWindows { initial: DEFAULT_WINDOW, granted: HashMap::new() };
        let mut peer = Self { socket, table: Vec::new(), unacknowledged_bytes: 0, windows };
        peer.frame(SETTINGS, 0, 0, &[]);
        peer.frame(WINDOW_UPDATE, 0, 0, &(1u32 << 30).to_be_bytes());
        peer
    }

    /// Sends each field in full once and by its index afterwards, as real peers do.
    fn headers(&mut self, id: u32, fields: &[&[(&'static str, &'static str)]], flags: u8) {
        let mut block = Vec::with_capacity(16);
        for field in fields.iter().copied().flatten() {
            if let Some(age) = self.table.iter().rev().position(|known| known == field) {
                block.push(0x80 | (62 + age as u8));
            } else {
                let (name, value) = field;
                block.extend([0x40, name.len() as u8]);
                block.extend(name.as_bytes());
                block.push(value.len() as u8);
                block.extend(value.as_bytes());
                self.table.push(*field);
            }
        }
        self.frame(HEADERS, flags | END_HEADERS, id, &block);
    }

    fn frame(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) {
        let ([_, a, b, c], [d, e, f, g]) = ((payload.len() as u32).to_be_bytes(), id.to_be_bytes());
        self.socket.write(&[a, b, c, kind, flags, d, e, f, g]);
        self.socket.write(payload);
    }

    /// Flushes, reads once, and returns the streams that the other side has finished.
    async fn ended_streams(&mut self) -> Result<Vec<u32>> {
        poll_fn(|cx| self.socket.poll_flush(cx)).await?;
        fill(&mut self.socket).await?;
        let mut ended = Vec::new();
        while let Some(&[a, b, c, kind, flags, id @ ..]) = self.socket.input().first_chunk::<9>() {
            let length = u32::from_be_bytes([0, a, b, c]) as usize;
            if self.socket.input().len() < 9 + length {
                break;
            }
            self.windows.apply_frame(
                kind,
                u32::from_be_bytes(id),
                &self.socket.input()[9..9 + length],
            );
            self.socket.consume(9 + length);
            match kind {
                DATA | HEADERS if flags & END_STREAM != 0 => ended.push(u32::from_be_bytes(id)),
                RST_STREAM | GOAWAY => bail!("a stream or the connection was ended early"),
                SETTINGS if flags == 0 => self.frame(SETTINGS, 1, 0, &[]),
                _ => {}
            }
            if kind == DATA {
                self.unacknowledged_bytes += length;
            }
        }
        if self.unacknowledged_bytes >= WINDOW_UPDATE_BYTES {
            let grant = std::mem::take(&mut self.unacknowledged_bytes) as u32;
            self.frame(WINDOW_UPDATE, 0, 0, &grant.to_be_bytes());
        }
        Ok(ended)
    }
}
