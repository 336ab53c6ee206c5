//! Parses a byte stream with hyper, to compare with our own parser. Only complete messages count.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use hyper::body::{Body, Incoming};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Request, Response, client, server, service};

struct InMemoryStream {
    unread: io::Cursor<Vec<u8>>,
    /// Reads wait until this is set, since hyper's client treats a response before its request as
    /// an error.
    is_readable: bool,
}

pub fn request_bodies(stream: Vec<u8>) -> Vec<Vec<u8>> {
    let (bodies, max_polls) = (RefCell::new(Vec::new()), stream.len());
    let serve = |request: Request<Incoming>| async {
        let body = read_body(request.into_body()).await?;
        bodies.borrow_mut().push(body);
        // A 2xx would make a tunnel of a CONNECT.
        Ok::<_, hyper::Error>(
            Response::builder().status(404).body(String::new()).unwrap_or_default(),
        )
    };
    let stream = InMemoryStream { unread: io::Cursor::new(stream), is_readable: true };
    poll_to_completion(
        server::conn::http1::Builder::new()
            .half_close(true)
            .serve_connection(stream, service::service_fn(serve)),
        max_polls,
    );
    bodies.into_inner()
}

pub fn response_body(stream: Vec<u8>) -> Option<Vec<u8>> {
    let max_polls = stream.len();
    let (mut sender, connection) = poll_to_completion(
        client::conn::http1::handshake(InMemoryStream {
            unread: io::Cursor::new(stream),
            is_readable: false,
        }),
        0,
    )?
    .ok()?;
    let (mut connection, mut is_closed) = (pin!(connection), false);
    let mut fetch = pin!(async {
        read_body(sender.send_request(Request::new(String::new())).await?.into_body()).await
    });
    let both = poll_fn(|cx| {
        is_closed = is_closed || connection.as_mut().poll(cx).is_ready();
        fetch.as_mut().poll(cx)
    });
    poll_to_completion(both, max_polls)?.ok()
}

async fn read_body(mut body: Incoming) -> hyper::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
        bytes.extend(frame?.into_data().unwrap_or_default());
    }
    Ok(bytes)
}

/// Polls a future without a runtime. Nothing here really waits, so a future that is still pending
/// after one poll for each byte is stuck.
fn poll_to_completion<T>(future: impl Future<Output = T>, max_polls: usize) -> Option<T> {
    let (mut future, mut cx) = (pin!(future), Context::from_waker(Waker::noop()));
    for _ in 0..max_polls + 16 {
        if let Poll::Ready(output) = future.as_mut().poll(&mut cx) {
            return Some(output);
        }
    }
    None
}

impl Read for InMemoryStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut into: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.is_readable {
            return Poll::Pending;
        }
        let mut part = vec![0; into.remaining().min(512)];
        Poll::Ready(
            io::Read::read(&mut self.unread, &mut part).map(|count| into.put_slice(&part[..count])),
        )
    }
}

impl Write for InMemoryStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.is_readable = true;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
