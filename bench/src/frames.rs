//! An HTTP/2 client and origin that write ready-made frames, so that they cost less than a proxy.

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use brownout_proxy::io::Socket;

use crate::traffic::{Crowd, fill, listen};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const STREAMS_PER_CONNECTION: usize = 16;
/// 100 bytes, which for gRPC are one message behind its length.
const BODY: [u8; 100] = {
    let mut body = [b'x'; 100];
    (body[0], body[1], body[2], body[3], body[4]) = (0, 0, 0, 0, 95);
    body
};
const GRANT_EVERY: usize = 1 << 20;
const FIRST_WINDOW: i64 = 65_535;
static PIECE: [u8; 16 << 10] = [b'x'; 16 << 10];

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

struct Peer {
    socket: Socket,
    /// The fields in our HPACK table, oldest first.
    table: Vec<(&'static str, &'static str)>,
    ungranted: usize,
    body_bytes: usize,
    windows: Windows,
}

/// What the other side lets us send. Small requests and answers never come near it.
struct Windows {
    initial: i64,
    /// Beyond the initial window, less what was sent. 0 is the connection.
    granted: HashMap<u32, i64>,
}

pub fn origin(is_grpc: bool) -> Result<SocketAddr> {
    listen(move |mut socket| async move {
        while socket.input().len() < PREFACE.len() {
            fill(&mut socket).await?;
        }
        socket.consume(PREFACE.len());
        let mut peer = Peer::new(socket);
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

/// One connection that keeps its streams busy. Every answer must bring the origin's body.
pub async fn call(crowd: Rc<Crowd>, address: SocketAddr, is_grpc: bool) -> Result<()> {
    let mut socket = Socket::connect(address).await?;
    socket.write(PREFACE);
    let (mut peer, mut sent, mut answered) = (Peer::new(socket), 0, 0);
    loop {
        while crowd.is_wanted() && sent - answered < STREAMS_PER_CONNECTION {
            let (id, common) = (
                2 * sent as u32 + 1,
                [(":scheme", "http"), (":authority", "bench"), ("user-agent", "bench/1")],
            );
            if is_grpc {
                let grpc = [("content-type", "application/grpc"), ("te", "trailers")];
                peer.headers(
                    id,
                    &[&[(":method", "POST"), (":path", "/shop.Engine/Price")], &common, &grpc],
                    0,
                );
                peer.frame(DATA, END_STREAM, id, &BODY);
            } else {
                peer.headers(
                    id,
                    &[
                        &[(":method", "GET"), (":path", "/price?item=1042")],
                        &common,
                        &[("accept", "*/*")],
                    ],
                    END_STREAM,
                );
            }
            sent += 1;
        }
        if sent == answered {
            ensure!(peer.body_bytes == sent * BODY.len(), "some answers were not the origin's");
            return Ok(());
        }
        let ended = peer.ended_streams().await?.len();
        answered += ended;
        crowd.requests.update(|requests| requests + ended as u64);
    }
}

/// Opens `streams` uploads of `body_bytes`, and sends whatever flow control allows for as long as the
/// connection lasts. `on_sent` is told the size of each piece.
pub async fn upload(
    mut socket: Socket,
    (streams, body_bytes): (u32, i64),
    on_sent: impl Fn(usize),
) -> Result<()> {
    socket.write(PREFACE);
    let mut peer = Peer::new(socket);
    let head =
        [(":method", "POST"), (":path", "/upload"), (":scheme", "http"), (":authority", "bench")];
    let mut uploads = Vec::from_iter((0..streams).map(|index| (2 * index + 1, 0)));
    uploads.iter().for_each(|(id, _)| peer.headers(*id, &[&head], 0));
    loop {
        let mut is_blocked = true;
        for (id, sent) in &mut uploads {
            let length = peer.windows.take(*id, (body_bytes - *sent).min(PIECE.len() as i64));
            if length > 0 {
                (*sent, is_blocked) = (*sent + length, false);
                let flags = if *sent == body_bytes { END_STREAM } else { 0 };
                peer.frame(DATA, flags, *id, &PIECE[..length as usize]);
                poll_fn(|cx| peer.socket.poll_flush(cx)).await?;
                on_sent(length as usize);
            }
        }
        if is_blocked {
            peer.ended_streams().await?;
        }
    }
}

impl Windows {
    /// Uses up at most `wanted` bytes of a stream's window, and says how many.
    fn take(&mut self, id: u32, wanted: i64) -> i64 {
        let mut granted = |id| *self.granted.entry(id).or_default();
        let bytes = wanted.min(FIRST_WINDOW + granted(0)).min(self.initial + granted(id)).max(0);
        [0, id].into_iter().for_each(|id| *self.granted.entry(id).or_default() -= bytes);
        bytes
    }

    fn note(&mut self, kind: u8, id: u32, payload: &[u8]) {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte));
        match kind {
            SETTINGS => {
                let window = payload.chunks_exact(6).rfind(|setting| setting[..2] == [0, 4]);
                self.initial = window.map_or(self.initial, |setting| number(&setting[2..]));
            }
            // Only uploads keep count of their streams.
            WINDOW_UPDATE if id == 0 || self.granted.contains_key(&id) => {
                *self.granted.entry(id).or_default() += number(payload)
            }
            _ => {}
        }
    }
}

impl Peer {
    fn new(socket: Socket) -> Self {
        let windows = Windows { initial: FIRST_WINDOW, granted: HashMap::new() };
        let mut peer = Self { socket, table: Vec::new(), ungranted: 0, body_bytes: 0, windows };
        peer.frame(SETTINGS, 0, 0, &[]);
        peer.frame(WINDOW_UPDATE, 0, 0, &(1u32 << 30).to_be_bytes());
        peer
    }

    /// As real peers do, spells a field out once and then sends its index.
    fn headers(&mut self, id: u32, fields: &[&[(&'static str, &'static str)]], flags: u8) {
        let mut block = Vec::with_capacity(16);
        for field in fields.iter().copied().flatten() {
            if let Some(age) = self.table.iter().rev().position(|known| known == field) {
                block.push(0x80 | (62 + age as u8));
            } else {
                block.extend(
                    [
                        &[0x40, field.0.len() as u8],
                        field.0.as_bytes(),
                        &[field.1.len() as u8],
                        field.1.as_bytes(),
                    ]
                    .concat(),
                );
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
            self.windows.note(kind, u32::from_be_bytes(id), &self.socket.input()[9..9 + length]);
            self.socket.consume(9 + length);
            match kind {
                DATA | HEADERS if flags & END_STREAM != 0 => ended.push(u32::from_be_bytes(id)),
                3 | 7 => bail!("a stream or the connection was ended early"),
                SETTINGS if flags == 0 => self.frame(SETTINGS, 1, 0, &[]),
                _ => {}
            }
            if kind == DATA {
                self.body_bytes += length;
                self.ungranted += length;
            }
        }
        if self.ungranted >= GRANT_EVERY {
            let grant = std::mem::take(&mut self.ungranted) as u32;
            self.frame(WINDOW_UPDATE, 0, 0, &grant.to_be_bytes());
        }
        Ok(ended)
    }
}
