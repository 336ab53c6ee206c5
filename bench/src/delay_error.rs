//! Measures how exact an injected delay is under load, apart from the client's own lateness.
//!
//! The origin writes the time into each response as it sends it, and the kernel stamps the response
//! as the proxy sends it on. Between the two lie only the proxy and the machine under it.

use std::io::{IoSliceMut, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::TimeSpec;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::config::BenchConfig;
use crate::contender::{Contender, TrafficKind};
use crate::stats::{median, paired_ratio, quantile};
use crate::traffic::REQUEST;

const RATE: u32 = 20_000;
const DELAY: Duration = Duration::from_millis(10);
/// Twice as many as the rate keeps busy.
const CONNECTIONS: usize = 400;
const WARM_UP: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_HEAD: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n";
const RESPONSE_BYTES: usize = RESPONSE_HEAD.len() + 100;
const LISTENER: usize = usize::MAX;

/// A proxy with a delay on every response, and the clients and the origin around it.
struct DelayedPath {
    _proxy: Contender,
    listener: TcpListener,
    epoll: std::os::fd::OwnedFd,
    /// The clients' connections come first, and then those that the origin has accepted.
    sockets: Vec<TcpStream>,
    idle_clients: std::collections::VecDeque<usize>,
    sent_at: Vec<Duration>,
}

/// In microseconds over the delay, for each response or for each round.
#[derive(Default)]
struct Errors {
    of_proxy: Vec<f64>,
    of_round_trip: Vec<f64>,
}

pub fn measure(bench: &BenchConfig) -> Result<(String, String)> {
    let (mut path, mut p99s, mut p50s) =
        (DelayedPath::start(bench)?, Errors::default(), Vec::new());
    for _ in 0..bench.rounds {
        let errors = path.run_round(bench.round_length)?;
        p99s.of_proxy.push(quantile(&errors.of_proxy, 0.99));
        p99s.of_round_trip.push(quantile(&errors.of_round_trip, 0.99));
        p50s.push(median(&errors.of_proxy));
    }
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|at| quantile(&p99s.of_proxy, at));
    let details = format!(
        "p99 at {RATE} a second; p50 {:.0} µs; the whole round trip's p99 is {:.0} µs over the delay",
        median(&p50s),
        median(&p99s.of_round_trip)
    );
    Ok((format!("{middle:.0} µs ({low:.0} to {high:.0})"), details))
}

/// The result is the ratio of the two builds' p99.
pub fn compare_builds(builds: [&BenchConfig; 2]) -> Result<(String, String)> {
    let mut paths = [DelayedPath::start(builds[0])?, DelayedPath::start(builds[1])?];
    let mut p99s = [Vec::new(), Vec::new()];
    for _ in 0..builds[0].rounds {
        for (path, p99s) in paths.iter_mut().zip(&mut p99s) {
            p99s.push(quantile(&path.run_round(builds[0].round_length)?.of_proxy, 0.99));
        }
    }
    let [ours, theirs] = &p99s;
    Ok((
        paired_ratio(ours, theirs),
        format!("p99 {:.0} against {:.0} µs", median(ours), median(theirs)),
    ))
}

impl DelayedPath {
    fn start(bench: &BenchConfig) -> Result<Self> {
        let listener = brownout_proxy::io::bind(([127, 0, 0, 1], 0).into(), 1)?.remove(0);
        let fault =
            format!("kind = 'latency'\ndelay = '{}ms'\ndirection = 'answer'", DELAY.as_millis());
        let proxy =
            Contender::brownout(bench, TrafficKind::Http, listener.local_addr()?, Some(&fault))?;
        let address = proxy.address;
        let mut path = Self {
            _proxy: proxy,
            listener,
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            sockets: Vec::new(),
            idle_clients: (0..CONNECTIONS).collect(),
            sent_at: vec![Duration::ZERO; CONNECTIONS],
        };
        path.watch(&path.listener, LISTENER)?;
        for _ in 0..CONNECTIONS {
            let client = TcpStream::connect(address)?;
            setsockopt(&client, sockopt::ReceiveTimestampns, &true)?;
            path.add(client)?;
        }
        Ok(path)
    }

    /// Sends at even intervals, and never sleeps.
    fn run_round(&mut self, length: Duration) -> Result<Errors> {
        let (mut due, mut errors, mut events) =
            (wall_clock()?, Errors::default(), Vec::with_capacity(16));
        let (counts_from, ends) = (due + WARM_UP, due + WARM_UP + length);
        while due < ends || self.idle_clients.len() < CONNECTIONS {
            let now = wall_clock()?;
            ensure!(now < ends + TIMEOUT, "a request hung");
            if due <= now.min(ends) && due < ends {
                // A request whose time finds every client busy is left out.
                if let Some(client) = self.idle_clients.pop_front() {
                    self.sent_at[client] = now;
                    self.sockets[client].write_all(REQUEST)?;
                }
                due += Duration::from_secs(1) / RATE;
            }
            epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&Default::default()))?;
            for event in events.drain(..) {
                match event.data.u64() as usize {
                    LISTENER => self.add(self.listener.accept()?.0)?,
                    index @ CONNECTIONS.. => self.respond(index)?,
                    client => {
                        let in_proxy = self.read_response(client)?;
                        if self.sent_at[client] >= counts_from {
                            errors.of_proxy.push(micros_over_delay(in_proxy));
                            errors
                                .of_round_trip
                                .push(micros_over_delay(wall_clock()? - self.sent_at[client]));
                        }
                    }
                }
            }
        }
        Ok(errors)
    }

    fn respond(&mut self, index: usize) -> Result<()> {
        if self.sockets[index].read(&mut [0; 256])? == 0 {
            return Ok(epoll::delete(&self.epoll, &self.sockets[index])?);
        }
        let mut response = [0; RESPONSE_BYTES];
        response[..RESPONSE_HEAD.len()].copy_from_slice(RESPONSE_HEAD);
        response[RESPONSE_BYTES - 16..].copy_from_slice(&wall_clock()?.as_nanos().to_le_bytes());
        Ok(self.sockets[index].write_all(&response)?)
    }

    /// Returns how long the response was in the proxy.
    fn read_response(&mut self, client: usize) -> Result<Duration> {
        let (mut response, mut control) = ([0; RESPONSE_BYTES], nix::cmsg_space!(TimeSpec));
        let (socket, mut buffers) =
            (self.sockets[client].as_raw_fd(), [IoSliceMut::new(&mut response)]);
        let message = recvmsg::<()>(socket, &mut buffers, Some(&mut control), MsgFlags::empty())?;
        ensure!(
            message.bytes == RESPONSE_BYTES,
            "a response was not the origin's, or came in parts"
        );
        let Some(ControlMessageOwned::ScmTimestampns(arrived)) = message.cmsgs()?.next() else {
            bail!("the kernel did not stamp a response");
        };
        let left_origin = u128::from_le_bytes(*response.last_chunk().context("a short response")?);
        self.idle_clients.push_back(client);
        Ok(Duration::from(arrived).saturating_sub(Duration::from_nanos(left_origin as u64)))
    }

    fn add(&mut self, socket: TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        self.watch(&socket, self.sockets.len())?;
        self.sockets.push(socket);
        Ok(())
    }

    fn watch(&self, socket: impl AsFd, index: usize) -> Result<()> {
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(index as u64), EventFlags::IN)?)
    }
}

/// The kernel's stamps are on this clock.
fn wall_clock() -> Result<Duration> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?)
}

fn micros_over_delay(took: Duration) -> f64 {
    (took.as_secs_f64() - DELAY.as_secs_f64()) * 1e6
}
