//! A client and an origin light enough to share one core and still keep a proxy busy.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use brownout_policy::policy_file::Protocol;
use brownout_policy::tls::ClientTls;
use brownout_proxy::io::{Listener, Socket, bind, now, sleep_until, spawn, until};
use brownout_proxy::upstream::{self, PreparedRequest, Route, system_resolver};

pub const REQUEST: &[u8] =
    b"GET /price?item=1042 HTTP/1.1\r\nHost: bench\r\nUser-Agent: bench/1\r\nAccept: */*\r\n\r\n";
const TIMEOUT: Duration = Duration::from_secs(10);
static FILLER: [u8; 256 << 10] = [b'x'; 256 << 10];

/// Starts an origin that responds to every request with a body of this size, until the benchmark
/// ends.
pub fn origin(body_bytes: usize) -> Result<SocketAddr> {
    let head: Rc<str> = format!(
        "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Fri, 25 Dec 2026 00:00:00 GMT\r\n\
         Content-Type: text/plain\r\nContent-Length: {body_bytes}\r\n\r\n"
    )
    .into();
    listen(move |socket| respond(socket, head.clone(), body_bytes))
}

/// Serves each connection in a task, which ends when the proxy closes it.
pub fn listen<F: Future<Output = Result<()>> + 'static>(
    serve: impl Fn(Socket) -> F + 'static,
) -> Result<SocketAddr> {
    serve_on(bind(([127, 0, 0, 1], 0).into(), 1)?.remove(0), serve)
}

pub fn serve_on<F: Future<Output = Result<()>> + 'static>(
    listener: std::net::TcpListener,
    serve: impl Fn(Socket) -> F + 'static,
) -> Result<SocketAddr> {
    let (address, mut listener) = (listener.local_addr()?, Listener::new(listener));
    spawn(async move {
        while let Ok((socket, _)) = poll_fn(|cx| listener.poll_accept(cx)).await {
            let serving = serve(socket.into());
            spawn(async move { drop(serving.await) });
        }
    });
    Ok(address)
}

async fn respond(mut socket: Socket, head: Rc<str>, body_bytes: usize) -> Result<()> {
    loop {
        while !socket.input().ends_with(b"\r\n\r\n") {
            fill(&mut socket).await?;
        }
        socket.consume(socket.input().len());
        socket.write(head.as_bytes());
        for sent in (0..body_bytes).step_by(FILLER.len()) {
            socket.write(&FILLER[..FILLER.len().min(body_bytes - sent)]);
            poll_fn(|cx| socket.poll_flush(cx)).await?;
        }
    }
}

/// One keep-alive connection.
pub struct Client(Socket);

impl Client {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self(Socket::connect(address).await?))
    }

    /// Sends one request and reads its whole response, which must be a 200. `on_body` gets the size
    /// of each part.
    pub async fn fetch(&mut self, mut on_body: impl FnMut(usize)) -> Result<()> {
        let socket = &mut self.0;
        socket.write(REQUEST);
        poll_fn(|cx| socket.poll_flush(cx)).await?;
        let (head_bytes, mut left) = loop {
            fill(socket).await?;
            let mut fields = [httparse::EMPTY_HEADER; 12];
            let mut head = httparse::Response::new(&mut fields);
            if let httparse::Status::Complete(length) = head.parse(socket.input())? {
                ensure!(head.code == Some(200), "the answer had status {:?}", head.code);
                let is_length = |field: &&httparse::Header<'_>| {
                    field.name.eq_ignore_ascii_case("content-length")
                };
                let field = head.headers.iter().find(is_length).context("no Content-Length")?;
                break (length, str::from_utf8(field.value)?.parse::<usize>()?);
            }
        };
        socket.consume(head_bytes);
        loop {
            let part = socket.input().len();
            left = left.checked_sub(part).context("the body was too long")?;
            socket.consume(part);
            on_body(part);
            if left == 0 {
                return Ok(());
            }
            fill(socket).await?;
        }
    }
}

/// A group of connections, each of which sends a request as soon as it has its last response.
#[derive(Default)]
pub struct ClientGroup {
    pub requests: Cell<u64>,
    pub body_bytes: Cell<u64>,
    /// The TLS connections that have yet to get their first response.
    pub pending_handshakes: Cell<usize>,
    running: Cell<usize>,
    stopping: Cell<bool>,
    error: RefCell<Option<Error>>,
}

impl ClientGroup {
    /// `run_client` is one connection's whole life, and should loop while `should_continue` is
    /// true.
    pub fn start<F: Future<Output = Result<()>> + 'static>(
        connections: usize,
        run_client: impl Fn(Rc<Self>) -> F,
    ) -> Rc<Self> {
        let clients = Rc::new(Self { running: connections.into(), ..Self::default() });
        for _ in 0..connections {
            let (clients, run_client) = (clients.clone(), run_client(clients.clone()));
            spawn(async move {
                if let Err(error) = run_client.await {
                    clients.error.replace(Some(error));
                }
                clients.running.update(|running| running - 1);
            });
        }
        clients
    }

    pub async fn fetch_from(self: Rc<Self>, address: SocketAddr) -> Result<()> {
        let mut client = Client::connect(address).await?;
        while self.should_continue() {
            client.fetch(|part| self.body_bytes.update(|bytes| bytes + part as u64)).await?;
            self.requests.update(|requests| requests + 1);
        }
        Ok(())
    }

    pub async fn fetch_on_new_connections(self: Rc<Self>, address: SocketAddr) -> Result<()> {
        while self.should_continue() {
            let mut client = Client::connect(address).await?;
            client.fetch(drop).await?;
            // A reset avoids TIME_WAIT, which would soon use up all the ports.
            client.0.reset();
            self.requests.update(|requests| requests + 1);
        }
        Ok(())
    }

    /// Like `fetch_from`, but over TLS and through the load generator's client.
    pub async fn fetch_over_tls(self: Rc<Self>, address: SocketAddr) -> Result<()> {
        let mut tls = ClientTls::default();
        tls.skip_verification = true;
        let route = Route::new(
            &address.into(),
            Protocol::Http,
            Some(&tls),
            &system_resolver(),
            (TIMEOUT, 4096),
        )?;
        let request = PreparedRequest::new(
            &route,
            "GET",
            "/price?item=1042",
            &[("accept".into(), "*/*".into())],
            None,
        )?;
        let client = upstream::Client::new(route);
        self.pending_handshakes.update(|count| count + 1);
        let first = async { client.send(&request).await?.finish().await }.await;
        self.pending_handshakes.update(|count| count - 1);
        first?;
        while self.should_continue() {
            let (status, _) = client.send(&request).await?.finish().await?;
            ensure!(status == 200, "the answer had status {status}");
            self.requests.update(|requests| requests + 1);
        }
        Ok(())
    }

    pub fn should_continue(&self) -> bool {
        !self.stopping.get()
    }

    /// Stops the clients, and fails if any request failed.
    pub async fn stop(&self) -> Result<()> {
        self.stopping.set(true);
        let all_gone = async {
            while self.running.get() > 0 {
                sleep_until(now() + Duration::from_millis(1)).await;
            }
        };
        until(now() + TIMEOUT, all_gone).await.context("a request hung")?;
        self.check()
    }

    /// Fails if any request has failed so far.
    pub fn check(&self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

pub async fn fill(socket: &mut Socket) -> Result<()> {
    ensure!(poll_fn(|cx| socket.poll_fill(cx)).await? > 0, "the connection was closed");
    Ok(())
}
