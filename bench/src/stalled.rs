//! Measures resident memory while thousands of uploads cannot be passed on.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use brownout_proxy::io::{Socket, bind, now, sleep_until};

use crate::config::BenchConfig;
use crate::contender::{Contender, TrafficKind};
use crate::http2;
use crate::traffic::{ClientGroup, fill, serve_on};

const BODY_BYTES: usize = 2_000_000;
/// The uploads have stalled once no byte has been sent for this long.
const STALL_TIME: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(60);
const DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct UploadCase {
    name: &'static str,
    connections: usize,
    /// The HTTP/2 streams on each connection, or `None` for HTTP/1.1.
    streams: Option<u32>,
    is_delayed: bool,
}

const CASES: [UploadCase; 3] = [
    UploadCase {
        name: "4 × 1,000 streams",
        connections: 4,
        streams: Some(1_000),
        is_delayed: false,
    },
    UploadCase {
        name: "100 × 100 delayed",
        connections: 100,
        streams: Some(100),
        is_delayed: true,
    },
    UploadCase { name: "1,200 on HTTP/1.1", connections: 1_200, streams: None, is_delayed: false },
];

/// Returns Brownout's highest peak over all cases, and both contenders' peaks in each case.
pub async fn peak_memory(bench: &BenchConfig) -> Result<(String, String)> {
    // This origin accepts every connection and never reads.
    let accepted = Rc::new(RefCell::new(Vec::new()));
    let kept = accepted.clone();
    let listener = bind(([127, 0, 0, 1], 0).into(), 1)?.remove(0);
    // At the usual size, its buffers would use up the kernel's memory for TCP.
    rustix::net::sockopt::set_socket_recv_buffer_size(&listener, 4 << 10)?;
    let origin = serve_on(listener, move |socket| {
        kept.borrow_mut().push(socket);
        async { Ok(()) }
    })?;
    let (mut highest, mut details, seconds) = (0.0, Vec::new(), DELAY.as_secs());
    for input in CASES {
        let fault = format!("kind = 'latency'\ndelay = '{seconds}s'\ndirection = 'request'");
        let fault = input.is_delayed.then_some(&*fault);
        let ours =
            stall(Contender::brownout(bench, TrafficKind::Http, origin, fault)?, input).await?;
        accepted.take().into_iter().for_each(Socket::reset);

        let wait =
            format!("tcp-request inspect-delay {seconds}s\ntcp-request content accept if WAIT_END");
        let rules = if input.is_delayed { &*wait } else { "" };
        let theirs =
            stall(Contender::haproxy_with(rules, bench, TrafficKind::Http, origin)?, input).await?;
        accepted.take().into_iter().for_each(Socket::reset);

        highest = ours.max(highest);
        details.push(format!("{}: Brownout {ours:.0} MiB, HAProxy {theirs:.0} MiB", input.name));
    }
    Ok((format!("{highest:.0} MiB"), details.join("; ")))
}

/// Uploads until the contender accepts no more, and returns its peak memory in MiB.
async fn stall(contender: Contender, input: UploadCase) -> Result<f64> {
    let (sent, address) = (Rc::new(Cell::new(0)), contender.address);
    let clients = ClientGroup::start(input.connections, |_| upload(address, input, sent.clone()));
    let deadline = now() + TIMEOUT;
    if input.is_delayed {
        sleep_until(now() + DELAY).await;
    }
    loop {
        let before = sent.get();
        sleep_until(now() + STALL_TIME).await;
        if sent.get() == before {
            break;
        }
        ensure!(now() < deadline, "{} never pushed back", contender.name);
    }
    let peak_mib = contender.peak_resident_kib()? / 1024.0;
    clients.check()?;
    drop(contender);
    // Every upload now fails, as its connection is gone.
    let _ = clients.stop().await;
    Ok(peak_mib)
}

async fn upload(address: SocketAddr, input: UploadCase, sent: Rc<Cell<usize>>) -> Result<()> {
    let mut socket = Socket::connect(address).await?;
    let on_sent = |bytes| sent.update(|sent| sent + bytes);
    if let Some(streams) = input.streams {
        return http2::upload(socket, (streams, BODY_BYTES as i64), on_sent).await;
    }
    let head =
        format!("POST /upload HTTP/1.1\r\nHost: bench\r\nContent-Length: {BODY_BYTES}\r\n\r\n");
    socket.write(head.as_bytes());
    static CHUNK: [u8; BODY_BYTES / 40] = [b'x'; BODY_BYTES / 40];
    for _ in 0..BODY_BYTES / CHUNK.len() {
        socket.write(&CHUNK);
        poll_fn(|cx| socket.poll_flush(cx)).await?;
        on_sent(CHUNK.len());
    }
    // No response ever comes, so this keeps the connection open until the contender exits.
    fill(&mut socket).await
}
