//! For each protocol, a server that gives a payload back, and a caller that checks every byte of it.

use std::net::SocketAddr;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speech {
    Http,
    Http2,
    Grpc,
    Tcp,
    Redis,
    Postgres,
}

pub struct Caller {
    speech: Speech,
    address: SocketAddr,
    /// Faults match only what a victim sends.
    is_victim: bool,
    link: Option<Link>,
}

enum Link {
    Plain(Conn),
    Framed(Box<H2>),
}

const READY: &[u8] = b"Z\0\0\0\x05I";

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn read_message(conn: &mut Conn) -> Option<(u8, Vec<u8>)> {
    let head = conn.try_take(5).ok()?;
    Some((
        head[0],
        conn.try_take(u32::from_be_bytes(head[1..].try_into().unwrap()) as usize - 4).ok()?,
    ))
}

fn bulk(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

fn read_bulk(conn: &mut Conn) -> Option<Vec<u8>> {
    let size: usize = conn.line().ok()?.strip_prefix('$')?.trim().parse().unwrap();
    Some(conn.try_take(size + 2).ok()?.strip_suffix(b"\r\n").unwrap().into())
}

/// A pooled connection lasts long enough to use up any window.
fn refill<'a>(up: &'a mut H2, request: &Reply) -> &'a mut H2 {
    up.grant(0, request.body().len().max(1) as u32)
}

impl Speech {
    pub const ALL: [Self; 6] =
        [Self::Http, Self::Http2, Self::Grpc, Self::Tcp, Self::Redis, Self::Postgres];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// A TCP fault matches everything, so there a bystander needs a proxy of its own.
    pub fn victims(self) -> &'static str {
        match self {
            Self::Http | Self::Http2 | Self::Grpc => "path_prefix = '/victim'",
            Self::Tcp => "",
            Self::Redis => "command = 'ECHO'",
            Self::Postgres => "command = 'UPDATE'",
        }
    }

    pub fn origin(self) -> Origin {
        match self {
            Self::Http => Origin::answering(|request| {
                [
                    format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", request.body.len())
                        .as_bytes(),
                    &request.body,
                ]
                .concat()
            }),
            Self::Http2 => Origin::answering_h2(|up, id, request| {
                _ = refill(up, request).ok(id, &request.body())
            }),
            Self::Grpc => Origin::answering_h2(|up, id, request| {
                refill(up, request)
                    .headers(id, &[(":status", "200"), ("content-type", "application/grpc")], false)
                    .data(id, &request.body(), false)
                    .headers(id, &[("grpc-status", "0")], true);
            }),
            Self::Tcp => Origin::echo(),
            Self::Redis => Origin::serving(|mut conn| {
                while let Some(payload) = conn
                    .line()
                    .ok()
                    .and_then(|_| read_bulk(&mut conn))
                    .and_then(|_| read_bulk(&mut conn))
                {
                    let _ = conn.try_send(bulk(&payload));
                }
            }),
            Self::Postgres => Origin::serving(|mut conn| {
                let _ = conn.try_take(8).and_then(|_| conn.try_send(READY));
                while let Some((_, query)) = read_message(&mut conn) {
                    let _ = conn.try_send(
                        [message(b'D', &query[7..]), message(b'C', b"SELECT 1\0"), READY.into()]
                            .concat(),
                    );
                }
            }),
        }
    }
}

impl Caller {
    pub fn new(speech: Speech, address: SocketAddr, is_victim: bool) -> Self {
        Self { speech, address, is_victim, link: None }
    }

    /// Says whether the whole answer came. Panics if what came for one was not the payload.
    pub fn call(&mut self, payload: &[u8]) -> bool {
        let echo = self.exchange(payload);
        assert!(
            echo.as_ref().is_none_or(|echo| echo == payload),
            "wrong bytes over {:?}",
            self.speech
        );
        self.link.take_if(|_| echo.is_none());
        echo.is_some()
    }

    pub fn hang_up(&mut self) {
        self.link = None;
    }

    fn exchange(&mut self, payload: &[u8]) -> Option<Vec<u8>> {
        if self.link.is_none() {
            let mut conn = Conn::try_to(self.address).ok()?;
            if self.speech == Speech::Postgres {
                conn.try_send(b"\0\0\0\x08\0\x03\0\0")
                    .ok()
                    .and_then(|()| read_message(&mut conn))?;
            }
            self.link = Some(if matches!(self.speech, Speech::Http2 | Speech::Grpc) {
                Link::Framed(H2::client(conn).into())
            } else {
                Link::Plain(conn)
            });
        }
        let [path, command, verb] = if self.is_victim {
            ["/victim", "ECHO", "UPDATE "]
        } else {
            ["/bystander", "PING", "SELECT "]
        };
        match (self.link.as_mut()?, self.speech) {
            (Link::Framed(h2), speech) => {
                let (id, prefix) = match speech {
                    Speech::Grpc => (
                        h2.call(&[(":path", path)]),
                        [&[0][..], &(payload.len() as u32).to_be_bytes()].concat(),
                    ),
                    _ => (h2.request(&[(":path", path)], false), Vec::new()),
                };
                let reply = h2.data(id, &[&prefix, payload].concat(), true).try_whole(id)?;
                let is_whole = reply.reset.is_none()
                    && reply.field(":status") == Some("200")
                    && reply.field("grpc-status").is_none_or(|code| code == "0");
                is_whole.then(|| reply.body().strip_prefix(&prefix[..]).unwrap().into())
            }
            (Link::Plain(conn), Speech::Http) => {
                conn.try_send(
                    [
                        format!(
                            "POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n",
                            payload.len()
                        )
                        .as_bytes(),
                        payload,
                    ]
                    .concat(),
                )
                .ok()?;
                conn.try_message()
                    .ok()
                    .filter(|answer| answer.status() == 200)
                    .map(|answer| answer.body)
            }
            (Link::Plain(conn), Speech::Redis) => {
                conn.try_send([b"*2\r\n".into(), bulk(command.as_bytes()), bulk(payload)].concat())
                    .ok()?;
                read_bulk(conn)
            }
            (Link::Plain(conn), Speech::Postgres) => {
                conn.try_send(message(b'Q', &[verb.as_bytes(), payload].concat())).ok()?;
                let (_, row) = read_message(conn).filter(|(kind, _)| *kind == b'D')?;
                read_message(conn).and_then(|_| read_message(conn)).map(|_| row)
            }
            (Link::Plain(conn), _) => {
                conn.try_send(payload).and_then(|()| conn.try_take(payload.len())).ok()
            }
        }
    }
}
