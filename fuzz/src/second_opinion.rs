//! The bodies that hyper finds in a stream, with no runtime. Only whole messages count.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use hyper::body::{Body, Incoming};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Request, Response, client, server, service};

struct Stream {
    unread: io::Cursor<Vec<u8>>,
    /// A client takes an answer that comes before its request for an error.
    is_open: bool,
}

pub fn requests(stream: Vec<u8>) -> Vec<Vec<u8>> {
    let (bodies, turns) = (RefCell::new(Vec::new()), stream.len());
    let serve = |request: Request<Incoming>| async {
        let body = whole(request.into_body()).await?;
        bodies.borrow_mut().push(body);
        // A 2xx would make a tunnel of a CONNECT.
        Ok::<_, hyper::Error>(
            Response::builder().status(404).body(String::new()).unwrap_or_default(),
        )
    };
    let stream = Stream { unread: io::Cursor::new(stream), is_open: true };
    drive(
        server::conn::http1::Builder::new()
            .half_close(true)
            .serve_connection(stream, service::service_fn(serve)),
        turns,
    );
    bodies.into_inner()
}

pub fn answer(stream: Vec<u8>) -> Option<Vec<u8>> {
    let turns = stream.len();
    let (mut sender, connection) = drive(
        client::conn::http1::handshake(Stream { unread: io::Cursor::new(stream), is_open: false }),
        0,
    )?
    .ok()?;
    let (mut connection, mut is_closed) = (pin!(connection), false);
    let mut fetch = pin!(async {
        whole(sender.send_request(Request::new(String::new())).await?.into_body()).await
    });
    let both = poll_fn(|cx| {
        is_closed = is_closed || connection.as_mut().poll(cx).is_ready();
        fetch.as_mut().poll(cx)
    });
    drive(both, turns)?.ok()
}

async fn whole(mut body: Incoming) -> hyper::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
        bytes.extend(frame?.into_data().unwrap_or_default());
    }
    Ok(bytes)
}

/// Nothing here ever waits for long, so a future that is still pending after a turn for each byte is stuck.
fn drive<T>(future: impl Future<Output = T>, turns: usize) -> Option<T> {
    let (mut future, mut cx) = (pin!(future), Context::from_waker(Waker::noop()));
    (0..turns + 16).find_map(|_| {
        if let Poll::Ready(output) = future.as_mut().poll(&mut cx) { Some(output) } else { None }
    })
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut into: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.is_open {
            return Poll::Pending;
        }
        let mut part = vec![0; into.remaining().min(512)];
        Poll::Ready(
            io::Read::read(&mut self.unread, &mut part).map(|count| into.put_slice(&part[..count])),
        )
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.is_open = true;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
