//! A client and an origin for exchanges of a fixed size, in which every request is a different
//! operation.

use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use brownout_proxy::io::Socket;

use crate::contender::TrafficKind;
use crate::traffic::{ClientGroup, fill, listen};

/// The placeholder for a request's serial number.
const SERIAL_PLACEHOLDER: &str = "############";

thread_local!(static SENT: Cell<u64> = const { Cell::new(0) });

pub struct FixedExchange {
    /// The request and the response that open a connection.
    handshake: (Vec<u8>, Vec<u8>),
    request: Vec<u8>,
    response: Vec<u8>,
}

impl FixedExchange {
    pub fn of(mode: TrafficKind) -> Option<Rc<Self>> {
        let value = "x".repeat(100);
        let (handshake, request, response) = match mode {
            TrafficKind::Redis => (
                Default::default(),
                format!("*2\r\n$3\r\nGET\r\n$17\r\nitem:{SERIAL_PLACEHOLDER}\r\n").into(),
                format!("$100\r\n{value}\r\n").into(),
            ),
            TrafficKind::Postgres => (
                (b"\0\0\0\x10\0\x03\0\0user\0a\0\0".into(), postgres_messages(&[('R', "\0\0\0\0"), ('Z', "I")])),
                postgres_messages(&[
                    ('P', "\0SELECT name FROM items WHERE id = $1\0\0\0"),
                    ('B', &format!("\0\0\0\0\0\x01\0\0\0\x0c{SERIAL_PLACEHOLDER}\0\0")),
                    ('D', "P\0"),
                    ('E', "\0\0\0\0\0"),
                    ('S', ""),
                ]),
                postgres_messages(&[
                    ('1', ""),
                    ('2', ""),
                    ('T', &format!("\0\x01name\0{}", "\0".repeat(18))),
                    ('D', &format!("\0\x01\0\0\0\x64{value}")),
                    ('C', "SELECT 1\0"),
                    ('Z', "I"),
                ]),
            ),
            TrafficKind::HttpWrites => (
                Default::default(),
                format!("POST /orders/1042/items HTTP/1.1\r\nHost: bench\r\nIdempotency-Key: 1042\r\nContent-Length: 112\r\n\r\n{SERIAL_PLACEHOLDER}{value}").into(),
                format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 100\r\n\r\n{value}").into(),
            ),
            _ => return None,
        };
        Some(Rc::new(Self { handshake, request, response }))
    }

    pub fn origin(self: Rc<Self>) -> Result<SocketAddr> {
        listen(move |socket| self.clone().respond(socket))
    }

    pub async fn call(self: Rc<Self>, clients: Rc<ClientGroup>, address: SocketAddr) -> Result<()> {
        let (mut socket, mut request) = (Socket::connect(address).await?, self.request.clone());
        let serial = request.iter().position(|byte| *byte == b'#').context("no serial number")?;
        send(&mut socket, &self.handshake.0).await?;
        expect(&mut socket, &self.handshake.1).await?;
        while clients.should_continue() {
            let mut number = SENT.replace(SENT.get() + 1);
            for digit in &mut request[serial..serial + SERIAL_PLACEHOLDER.len()] {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
            send(&mut socket, &request).await?;
            expect(&mut socket, &self.response).await?;
            clients.requests.update(|requests| requests + 1);
        }
        Ok(())
    }

    async fn respond(self: Rc<Self>, mut socket: Socket) -> Result<()> {
        expect(&mut socket, &self.handshake.0).await?;
        send(&mut socket, &self.handshake.1).await?;
        loop {
            await_bytes(&mut socket, self.request.len()).await?;
            socket.consume(self.request.len());
            send(&mut socket, &self.response).await?;
        }
    }
}

fn postgres_messages(all: &[(char, &str)]) -> Vec<u8> {
    let message = |(kind, body): &(char, &str)| {
        [&[*kind as u8][..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
    };
    all.iter().flat_map(message).collect()
}

async fn send(socket: &mut Socket, bytes: &[u8]) -> Result<()> {
    socket.write(bytes);
    Ok(poll_fn(|cx| socket.poll_flush(cx)).await?)
}

async fn await_bytes(socket: &mut Socket, count: usize) -> Result<()> {
    while socket.input().len() < count {
        fill(socket).await?;
    }
    Ok(())
}

async fn expect(socket: &mut Socket, bytes: &[u8]) -> Result<()> {
    await_bytes(socket, bytes.len()).await?;
    ensure!(socket.input().starts_with(bytes), "a message was changed on its way");
    socket.consume(bytes.len());
    Ok(())
}
