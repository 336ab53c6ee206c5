//! A client and an origin for exchanges of a fixed size, in which every request is a different
//! operation.

use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use brownout_proxy::io::Socket;

use crate::contender::TrafficKind;
use crate::dialogues::{Dialogue, SERIAL_PLACEHOLDER};
use crate::traffic::{ClientGroup, fill, listen};

thread_local!(static SENT: Cell<u64> = const { Cell::new(0) });

pub struct FixedExchange(Dialogue);

impl FixedExchange {
    pub fn of(mode: TrafficKind) -> Option<Rc<Self>> {
        Dialogue::of(mode).map(|dialogue| Rc::new(Self(dialogue)))
    }

    pub fn origin(self: Rc<Self>) -> Result<SocketAddr> {
        listen(move |socket| self.clone().respond(socket))
    }

    pub async fn call(self: Rc<Self>, clients: Rc<ClientGroup>, address: SocketAddr) -> Result<()> {
        let (mut request, mut response) = (self.0.request.clone(), self.0.response.clone());
        let is_serial = |bytes: &[u8]| bytes == SERIAL_PLACEHOLDER.as_bytes();
        let serial = request
            .windows(SERIAL_PLACEHOLDER.len())
            .position(is_serial)
            .context("no serial number")?;
        let (mut socket, [greeting, login, welcome]) =
            (Socket::connect(address).await?, &self.0.opening);
        expect(&mut socket, greeting).await?;
        send(&mut socket, login).await?;
        expect(&mut socket, welcome).await?;
        while clients.should_continue() {
            let mut number = SENT.replace(SENT.get() + 1);
            for digit in &mut request[serial..serial + SERIAL_PLACEHOLDER.len()] {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
            send(&mut socket, &request).await?;
            expect(&mut socket, self.next_response(&mut response)).await?;
            clients.requests.update(|requests| requests + 1);
        }
        Ok(())
    }

    async fn respond(self: Rc<Self>, mut socket: Socket) -> Result<()> {
        let (mut response, [greeting, login, welcome]) = (self.0.response.clone(), &self.0.opening);
        send(&mut socket, greeting).await?;
        expect(&mut socket, login).await?;
        send(&mut socket, welcome).await?;
        loop {
            await_bytes(&mut socket, self.0.request.len()).await?;
            socket.consume(self.0.request.len());
            send(&mut socket, self.next_response(&mut response)).await?;
        }
    }

    fn next_response<'a>(&self, last: &'a mut [u8]) -> &'a [u8] {
        if let Some(count) = self.0.count_at.and_then(|at| last[at..].first_chunk_mut()) {
            *count = (u64::from_be_bytes(*count) + 1).to_be_bytes();
        }
        last
    }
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
