//! A client for load, on the proxy's own connections, pool and parser.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::address::HttpUrl;

use super::{Addresses, Dialer, Pool};
use crate::h1::{AnswerHead, Framing, HeadError, RequestHead, Wire, write_field};
use crate::io::now;

const MAX_HEAD_BYTES: usize = 1 << 20;

/// A request that is written once and sent many times.
pub struct Request {
    head: RequestHead,
    body: Vec<u8>,
}

/// Belongs to one thread.
pub struct Client {
    dialer: Dialer,
    pool: Pool,
}

/// An answer whose body is still arriving.
pub struct Answer<'a> {
    pub status: u16,
    client: &'a Client,
    wire: Box<Wire>,
    is_stream: bool,
    reusable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FetchError {
    /// This machine is out of descriptors or ports.
    #[error("cannot open a connection: {0}")]
    Local(String),
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("the server {0}")]
    Cut(String),
}

impl Request {
    /// Header names are in lower case, and values hold no line break.
    pub fn new(
        method: &str,
        url: &HttpUrl,
        headers: &[(String, String)],
        body: Option<String>,
    ) -> Result<Self, HeadError> {
        let mut head = format!("{method} {} HTTP/1.1\r\n", url.target).into_bytes();
        let agent = concat!("brownout/", env!("CARGO_PKG_VERSION"));
        let defaults = [
            ("host".to_owned(), url.endpoint.host_header()),
            ("user-agent".to_owned(), agent.to_owned()),
        ];
        let is_unset =
            |default: &&(String, String)| headers.iter().all(|(name, _)| *name != default.0);
        for (name, value) in defaults.iter().filter(is_unset).chain(headers) {
            write_field(&mut head, name.as_bytes(), value.as_bytes());
        }
        if body.is_some() || matches!(method, "POST" | "PUT" | "PATCH") {
            write_field(
                &mut head,
                b"content-length",
                body.as_ref().map_or(0, String::len).to_string().as_bytes(),
            );
        }
        head.extend(b"\r\n");
        let (head, _) =
            RequestHead::parse(&head)?.ok_or(HeadError::Malformed("an unfinished head"))?;
        Ok(Self { head, body: body.unwrap_or_default().into_bytes() })
    }
}

impl Client {
    pub fn new(addresses: Addresses, connect_timeout: Duration) -> Self {
        Self { dialer: Dialer::new(addresses, connect_timeout), pool: Pool::default() }
    }

    /// Sends the request exactly once: a resend would hide the very failures that load looks for.
    pub async fn send(&self, request: &Request) -> Result<Answer<'_>, FetchError> {
        let mut wire = match poll_fn(|cx| Poll::Ready(self.pool.take(cx, true))).await {
            Some(wire) => wire,
            None => match Box::pin(self.dialer.dial()).await {
                Ok(socket) => Box::new(Wire::new(socket, MAX_HEAD_BYTES)),
                Err(error) if error.is_local() => return Err(FetchError::Local(error.to_string())),
                Err(error) => return Err(FetchError::Unreachable(error.to_string())),
            },
        };
        wire.socket.write(request.head.bytes());
        wire.socket.write(&request.body);
        let head: AnswerHead = poll_fn(|cx| {
            // A failed write must not hide an answer that can still be read.
            let _ = wire.socket.poll_flush(cx);
            loop {
                match ready!(wire.poll_answer(cx, &request.head)) {
                    Ok(head) if head.is_interim() => {}
                    other => return Poll::Ready(other),
                }
            }
        })
        .await
        .map_err(|error| FetchError::Cut(error.to_string()))?;
        let (is_stream, reusable) = (!matches!(head.framing, Framing::Length(_)), head.persists);
        Ok(Answer { status: head.status, client: self, wire, is_stream, reusable })
    }

    /// Closes idle connections that are old or dead. Call it about once a second.
    pub fn sweep(&self, now: Moment) {
        self.pool.sweep(now);
    }
}

impl Answer<'_> {
    /// Reads to where latency ends: the last byte of a body of known length, or a stream's first.
    pub async fn arrive(&mut self) -> Result<(), FetchError> {
        self.skip(self.is_stream).await
    }

    /// Reads the rest, and keeps the connection for another request.
    pub async fn finish(mut self) -> Result<(), FetchError> {
        self.skip(false).await?;
        if self.reusable && self.wire.socket.is_flushed() {
            self.client.pool.put(self.wire, now());
        }
        Ok(())
    }

    async fn skip(&mut self, only_first_byte: bool) -> Result<(), FetchError> {
        let skipped = poll_fn(|cx| {
            let _ = self.wire.socket.poll_flush(cx);
            match self.wire.poll_skip(cx) {
                Poll::Pending if only_first_byte && self.wire.passed > 0 => Poll::Ready(Ok(())),
                other => other,
            }
        });
        skipped.await.map_err(|error| FetchError::Cut(error.to_string()))
    }
}
