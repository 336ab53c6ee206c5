//! The two connections of a MySQL login.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::Duration;

use brownout_policy::measure::Failure;

use crate::codec::mysql::login::LoginPacket;
use crate::codec::mysql::packet::{encode_packet, error_payload};
use crate::io::{now, until};
use crate::relay::handshake::{NoSession, poll_parse};
use crate::transport::connection::Transport;

pub(super) const NOT_MYSQL: NoSession =
    NoSession::PassThrough("it does not read as the MySQL protocol");
/// The server's error for a handshake that it cannot go on with.
const BAD_HANDSHAKE: u16 = 1043;
/// This is as long as a server waits for a login.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Each side numbers its packets by itself, because a request for TLS may pass on only one of them.
pub(super) struct Peer<'a> {
    pub transport: &'a mut Transport,
    next_sequence: u8,
}

pub(super) struct Peers<'a> {
    pub client: Peer<'a>,
    pub upstream: Peer<'a>,
}

pub(super) enum Received {
    FromClient(LoginPacket),
    FromUpstream(LoginPacket),
}

impl Peer<'_> {
    /// Queues a packet, which leaves when the next one is awaited.
    pub fn send(&mut self, payload: &[u8]) {
        self.transport.write(&encode_packet(self.next_sequence, payload));
        self.next_sequence = self.next_sequence.wrapping_add(1);
    }

    /// Consumes a packet that [`Peers::peek`] has returned.
    pub fn take(&mut self, packet: LoginPacket) -> Vec<u8> {
        self.transport.consume(packet.packet_bytes());
        self.next_sequence = packet.sequence.wrapping_add(1);
        packet.payload
    }

    /// Ends the login with an error of our own.
    pub fn refusal(&self, why: &str) -> NoSession {
        let error = error_payload(BAD_HANDSHAKE, "08S01", &format!("brownout: {why}"));
        NoSession::Refuse(encode_packet(self.next_sequence, &error))
    }
}

impl<'a> Peers<'a> {
    pub fn new(client: &'a mut Transport, upstream: &'a mut Transport) -> Self {
        let [client, upstream] =
            [client, upstream].map(|transport| Peer { transport, next_sequence: 0 });
        Self { client, upstream }
    }

    /// Waits for the greeting. A client that speaks before that has another protocol.
    pub async fn peek_greeting(&mut self) -> Result<LoginPacket, NoSession> {
        poll_fn(|cx| match poll_parse(cx, self.upstream.transport, LoginPacket::parse) {
            Poll::Ready(Some(packet)) => Poll::Ready(packet.ok_or(NOT_MYSQL)),
            Poll::Ready(None) if self.upstream.transport.input().is_empty() => {
                Poll::Ready(Err(NoSession::UpstreamFailed(Failure::Unreachable)))
            }
            Poll::Ready(None) => Poll::Ready(Err(NOT_MYSQL)),
            Poll::Pending => poll_parse(cx, self.client.transport, |input| input.first().copied())
                .map(|first| Err(if first.is_some() { NOT_MYSQL } else { NoSession::Close })),
        })
        .await
    }

    /// Waits for either side's next packet, and leaves it in that side's input. The server's own
    /// timeout bounds the wait.
    pub async fn peek(&mut self) -> Result<Received, NoSession> {
        poll_fn(|cx| {
            // A failed write shows in the next read, which may also bring an error that explains it.
            let _ = self.client.transport.poll_flush(cx);
            let _ = self.upstream.transport.poll_flush(cx);
            if let Poll::Ready(packet) = poll_parse(cx, self.upstream.transport, LoginPacket::parse)
            {
                let packet = packet.ok_or(NoSession::RelayRefusal)?.ok_or(NOT_MYSQL)?;
                return Poll::Ready(Ok(Received::FromUpstream(packet)));
            }
            match ready!(poll_parse(cx, self.client.transport, LoginPacket::parse)) {
                // This is a command that the client has sent ahead, which waits for the session.
                Some(Some(packet)) if packet.sequence == 0 => Poll::Pending,
                Some(packet) => Poll::Ready(packet.map(Received::FromClient).ok_or(NOT_MYSQL)),
                None => Poll::Ready(Err(NoSession::Close)),
            }
        })
        .await
    }

    /// Waits for the client's next packet. The server can only have given up meanwhile.
    pub async fn peek_client(&mut self) -> Result<LoginPacket, NoSession> {
        match self.peek().await? {
            Received::FromClient(packet) => Ok(packet),
            Received::FromUpstream(_) => Err(NoSession::RelayRefusal),
        }
    }

    /// As [`Self::read_client`], when the server's connection has failed and the client is to be told.
    pub async fn read_client_alone(&mut self) -> Result<Vec<u8>, NoSession> {
        let packet = poll_fn(|cx| poll_parse(cx, self.client.transport, LoginPacket::parse));
        let packet = until(now() + CLIENT_TIMEOUT, packet).await.flatten().flatten();
        Ok(self.client.take(packet.ok_or(NoSession::Close)?))
    }

    pub async fn read_client(&mut self) -> Result<Vec<u8>, NoSession> {
        let packet = self.peek_client().await?;
        Ok(self.client.take(packet))
    }
}
