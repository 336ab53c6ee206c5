//! Tests that play the client and the upstream step by step. Each step runs the simulation until it is done.

mod amqp;
mod databases;
mod http;
mod memory;
mod mongodb;
mod mysql;
mod tcp;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::peer::{End, Peer};
use super::world::{PROXY, Report, UPSTREAM, World};
use crate::engine::fault::{LiveFault, live_fault};
use crate::io::simulated::executor::{Disorder, run};
use crate::io::simulated::network::Listener;
use crate::io::{now, sleep_until, spawn, until};

const LONG_MAX_LATENCY: &str = "max_latency = '5m'";
const SPLIT_ANYWHERE: Disorder =
    Disorder { splits_bytes: true, shuffles_tasks: true, clock_jumps_for: Duration::ZERO };

/// A proxy, and the upstream's listener.
struct TestBed {
    world: Rc<World>,
    listener: RefCell<Option<Listener>>,
    faults: RefCell<Vec<Arc<LiveFault>>>,
    /// The requests that [`TestBed::respond_to`] has answered.
    requests: Rc<Cell<usize>>,
}

struct Connection(Peer);

impl TestBed {
    fn new(protocol: &str, policy_keys: &str) -> Self {
        Self::with(protocol, policy_keys, 7, Disorder::default())
    }

    fn with(protocol: &str, policy_keys: &str, seed: u64, disorder: Disorder) -> Self {
        let world = World::start(protocol, policy_keys, seed, disorder);
        let listener = RefCell::new(Some(Listener::on(UPSTREAM)));
        Self { world, listener, faults: RefCell::default(), requests: Rc::default() }
    }

    /// Starts a fault that lives for an hour. Faults get the ids 0, 1 and so on.
    fn fault(&self, keys: &str) -> &Self {
        self.fault_for(Duration::from_secs(3_600), keys)
    }

    fn fault_for(&self, ttl: Duration, keys: &str) -> &Self {
        let mut faults = self.faults.borrow_mut();
        let id = faults.len() as u64;
        faults.push(live_fault(id, keys, now() + ttl));
        run(self.world.set_faults(&faults));
        self
    }

    fn withdraw_faults(&self) {
        run(self.world.set_faults(&[]));
    }

    /// Whether this fault has used up its `count`.
    fn is_spent(&self, id: usize) -> bool {
        pause(Duration::from_nanos(1));
        self.faults.borrow()[id].spent_at().is_some()
    }

    fn connect(&self) -> Connection {
        Connection(Peer::connect(PROXY))
    }

    #[track_caller]
    fn accept(&self) -> Connection {
        Connection(run(Peer::accept(self.listener.borrow_mut().as_mut().unwrap())))
    }

    /// Returns the client and the server, once they have sent these in turn. The server is first.
    #[track_caller]
    fn open(&self, [greeting, login, welcome]: [Vec<u8>; 3]) -> (Connection, Connection) {
        let (mut client, mut server) = (self.connect(), self.accept());
        server.send(&greeting);
        client.expect(greeting).send(&login);
        server.expect(login).send(&welcome);
        client.expect(welcome);
        (client, server)
    }

    fn has_connection_waiting(&self) -> bool {
        let mut listener = self.listener.borrow_mut();
        run(until(now() + ms(1), Peer::accept(listener.as_mut().unwrap()))).is_some()
    }

    /// From now on the upstream runs `script` on each connection.
    fn serve(&self, script: impl AsyncFn(Peer) -> Result<(), End> + 'static) -> &Self {
        let (mut listener, script) = (self.listener.take().unwrap(), Rc::new(script));
        spawn(async move {
            loop {
                let (peer, script) = (Peer::accept(&mut listener).await, script.clone());
                spawn(async move { _ = script(peer).await });
            }
        });
        self
    }

    /// From now on the upstream sends `response` whenever it has read `request_end`.
    fn respond_to(&self, request_end: &'static str, response: impl Into<Vec<u8>>) -> &Self {
        let (requests, response) = (self.requests.clone(), response.into());
        self.serve(async move |mut peer| {
            loop {
                peer.read_until(request_end).await?;
                requests.update(|requests| requests + 1);
                peer.write(&response).await?;
            }
        })
    }

    fn echo(&self) -> &Self {
        self.serve(async |mut peer| {
            loop {
                peer.fill().await?;
                let bytes = std::mem::take(&mut peer.unread);
                peer.write(&bytes).await?;
            }
        })
    }

    fn report(&self) -> Report {
        run(self.world.report())
    }
}

impl Connection {
    #[track_caller]
    fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        run(self.0.write(bytes.as_ref())).unwrap();
        self
    }

    /// Writes from a task of its own, so that the test can read meanwhile.
    fn send_in_background(&mut self, bytes: impl Into<Vec<u8>>) -> &mut Self {
        let (mut writer, bytes) = (self.0.writer(), bytes.into());
        spawn(async move { _ = writer.write(&bytes).await });
        self
    }

    /// Sends a request that must reach `server` as it is, and gets its response back in the same way.
    #[track_caller]
    fn call(&mut self, server: &mut Self, request: &[u8], response: &[u8]) -> &mut Self {
        self.send_in_background(request);
        server.expect(request).send_in_background(response);
        self.expect(response)
    }

    fn half_close(&mut self) -> &mut Self {
        self.0.endpoint.shutdown();
        self
    }

    fn reset(self) {
        self.0.endpoint.reset_on_close();
    }

    #[track_caller]
    fn expect(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let (expected, got) =
            (bytes.as_ref(), run(self.0.read_exact(bytes.as_ref().len())).unwrap());
        assert!(got == expected, "got {:.300}", got.escape_ascii().to_string());
        self
    }

    #[track_caller]
    fn rest(&mut self) -> (Vec<u8>, End) {
        run(self.0.read_to_end())
    }

    #[track_caller]
    fn expect_end(&mut self, end: End) {
        assert_eq!(self.rest(), (Vec::new(), end));
    }

    /// Reads an HTTP response that has a length. Returns its status and its body.
    #[track_caller]
    fn response(&mut self) -> (u16, String) {
        let head = run(self.0.read_until("\r\n\r\n")).unwrap().to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let body = run(self.0.read_exact(length.parse().unwrap())).unwrap();
        (head[9..12].parse().unwrap(), String::from_utf8(body).unwrap())
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn pause(length: Duration) {
    run(sleep_until(now() + length));
}

/// The simulated time that `steps` take.
fn time_of<T>(steps: impl FnOnce() -> T) -> Duration {
    let began = now();
    steps();
    now().since(began)
}

/// Bytes in which any loss, repeat or swap shows.
fn numbered(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

fn hits(report: &Report) -> Vec<u64> {
    report.faults.values().map(|counts| counts.hits).collect()
}
