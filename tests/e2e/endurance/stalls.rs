//! Thousands of bodies that cannot be passed on, on one shard and under a cap on memory.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{LazyLock, Mutex, MutexGuard};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::SockRef;

use crate::support::*;

/// It also counts what is reserved and never touched, such as stacks, so it lies above the 400 MiB
/// that may be resident.
const CAP_MIB: u64 = 640;
const DELAY: &str = "faults add up latency --delay 4m --direction request --ttl 5m";

static BODY: LazyLock<Vec<u8>> = LazyLock::new(|| numbered(2_000_000));

struct Rig {
    agent: Brownout,
    setup: Setup,
    /// Each PUT's head, and its connection.
    unread: Option<Receiver<(Message, Conn)>>,
    _origin: Origin,
    _turn: MutexGuard<'static, ()>,
}

/// An HTTP/2 peer, and how much of the body it has sent on each of its streams.
struct Uploader {
    h2: H2,
    sent: Vec<(u32, usize)>,
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn thousands_of_streams_to_an_upstream_that_does_not_read_wait_and_can_go_on() {
    let rig = Rig::new("http");
    let mut clients = Vec::from_iter((0..4).map(|index| rig.uploader(index, 1_000)));
    send_until_pushed_back(&mut clients);
    rig.serves_others(&mut clients[0].h2);

    let mut unread = Vec::from_iter((0..4_000).map(|_| rig.next_unread()));
    for (head, up) in unread.iter_mut().step_by(500) {
        let (client, upload) = head.request_line()["PUT /".len()..].split_once('/').unwrap();
        let client = &mut clients[client.parse::<usize>().unwrap()];
        let (id, sent) = client.sent[upload.parse::<usize>().unwrap()];
        std::thread::scope(|scope| {
            scope.spawn(|| _ = up.expect(&*BODY).send(OK));
            assert_eq!(client.h2.data(id, &BODY[sent..], true).whole(id).body(), b"ok");
        });
    }
    rig.report("4 × 1,000 streams");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn thousands_of_delayed_streams_wait_beside_those_that_are_not() {
    let rig = Rig::new("http");
    assert_eq!(rig.setup.say(&format!("{DELAY} --method PUT")).code, 0);
    let mut clients = Vec::from_iter((0..100).map(|index| rig.uploader(index, 100)));
    send_until_pushed_back(&mut clients);
    rig.serves_others(&mut clients[0].h2);
    rig.report("100 × 100 delayed streams");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn http_1_uploads_to_an_upstream_that_does_not_read_wait_and_can_go_on() {
    let rig = Rig::new("http");
    let head = format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", BODY.len());
    let request = [head.as_bytes(), &BODY].concat();
    // Each comes in one write to an idle shard, where a multishot receive takes all that it can.
    let mut uploads = Vec::from_iter((0..1_200).map(|index| {
        let mut stream = TcpStream::connect(rig.agent.address()).unwrap();
        // Whole bodies in all of the senders' queues would use up the kernel's memory for TCP.
        let queue_bytes = if index < 500 { 2 << 20 } else { 16 << 10 };
        SockRef::from(&stream).set_tcp_notsent_lowat(queue_bytes).unwrap();
        stream.set_nonblocking(true).unwrap();
        let sent = stream.write(&request).unwrap();
        stream.set_nonblocking(false).unwrap();
        (Conn::new(stream), sent, rig.next_unread().1)
    }));
    rig.serves_others(&mut H2::client(rig.agent.connect()));

    for (client, sent, up) in uploads.iter_mut().step_by(100) {
        std::thread::scope(|scope| {
            scope.spawn(|| _ = up.expect(&*BODY).send(OK));
            client.send(&request[*sent..]).expect(OK);
        });
    }
    rig.report("1,200 HTTP/1.1 uploads");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn what_a_delay_holds_on_tcp_is_within_the_budget_and_none_of_it_is_lost() {
    let rig = Rig::new("tcp");
    assert_eq!(rig.setup.say(DELAY).code, 0);
    let head = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", BODY.len());
    let mut clients = rig.send_at_once(250, &BODY, |client| _ = client.send(&head));
    rig.setup.say("faults stop");
    for (client, sent) in clients.iter_mut().step_by(25) {
        assert!(client.ask(&BODY[*sent..]).body == *BODY);
    }
    rig.report("250 delayed TCP connections");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn callers_that_fill_their_first_window_unasked_are_bounded_and_noticed_when_they_leave() {
    let rig = Rig::new("http");
    assert_eq!(rig.setup.say(&format!("{DELAY} --method PUT")).code, 0);
    let idle = rig.agent.descriptors();
    let clients = Vec::from_iter((0..4_000).map(|index| {
        let mut client = rig.uploader(index, 1);
        client.send_what_fits();
        client
    }));
    assert!(rig.agent.connect().ask(post(&BODY)).body == *BODY);
    let mut other = H2::client(rig.agent.connect());
    let id = other.request(&[], false);
    assert!(other.data(id, &BODY, true).whole(id).body() == *BODY);
    rig.report("4,000 first windows");
    drop(clients);
    eventually("the descriptors are back", || rig.agent.descriptors() <= idle + 32);
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn thousands_of_grpc_answers_that_are_not_read_wait_and_can_go_on() {
    let (sender, accepted) = channel();
    let rig = Rig::with("http", "protocol = 'grpc'", move |conn| drop(sender.send(conn)));
    let mut pairs = Vec::from_iter((0..4).map(|_| {
        // Its windows are wide open, so only the socket pushes back.
        let mut client = H2::client(rig.agent.connect());
        for _ in 0..1_024 {
            let id = client.call(&[]);
            client.data(id, &id.to_be_bytes(), true);
        }
        let mut up = H2::server(accepted.recv_timeout(WAIT_TIMEOUT).unwrap(), &[]);
        let calls = Vec::from_iter((0..1_024).map(|_| up.next_whole().unwrap()));
        let first_call = u32::from_be_bytes(calls[0].1.body().try_into().unwrap());
        let sent = Vec::from_iter(calls.iter().map(|(id, _)| (*id, 0)));
        for (id, _) in &sent {
            up.headers(*id, &[(":status", "200"), ("content-type", "application/grpc")], false);
        }
        (client, first_call, Uploader { h2: up, sent })
    }));
    let mut quiet_rounds = 0;
    while quiet_rounds < 3 {
        let sent = pairs.iter_mut().map(|(.., up)| (up.send_what_fits(), up.h2.ping()).0);
        quiet_rounds = if sent.sum::<usize>() == 0 { quiet_rounds + 1 } else { 0 };
    }

    let (client, first_call, up) = &mut pairs[0];
    let (id, sent) = up.sent[0];
    std::thread::scope(|scope| {
        scope.spawn(|| {
            up.h2.data(id, &BODY[sent..], false).headers(id, &[("grpc-status", "0")], true);
        });
        let answer = client.whole(*first_call);
        assert!(answer.body() == *BODY && answer.field("grpc-status") == Some("0"));
    });
    rig.report("4 × 1,024 unread gRPC answers");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn large_database_commands_under_a_delay_wait_and_none_is_lost() {
    let value = "v".repeat(250_000);
    let set = format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${}\r\n{value}\r\n", value.len());
    let insert = format!("INSERT INTO t VALUES ('{value}')\0");
    let query = [b"Q", &(insert.len() as u32 + 4).to_be_bytes()[..], insert.as_bytes()].concat();
    let redis = [&b"PING\r\n"[..], b"+PONG\r\n", set.as_bytes(), b"+OK\r\n"];
    let postgres = [
        &b"\0\0\0\x10\0\x03\0\0user\0a\0\0"[..],
        b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I",
        &query,
        b"C\0\0\0\x0fINSERT 0 1\0Z\0\0\0\x05I",
    ];
    for (protocol, name, turns) in [("redis", "SET", redis), ("postgres", "INSERT", postgres)] {
        let ([hello, welcome, command, done], script) = (turns, turns.map(<[u8]>::to_vec));
        let rig = Rig::with("tcp", &format!("protocol = '{protocol}'"), move |mut conn| {
            for turn in script.chunks(2) {
                if conn.try_take(turn[0].len()).is_ok_and(|bytes| bytes == turn[0]) {
                    conn.send(&turn[1]);
                }
            }
        });
        assert_eq!(rig.setup.say(&format!("{DELAY} --command {name}")).code, 0);
        let mut clients = rig.send_at_once(2_000, command, |client| {
            client.send(hello).expect(welcome);
        });
        rig.agent.connect().send(hello).expect(welcome);

        rig.setup.say("faults stop");
        std::thread::scope(|scope| {
            for (client, sent) in &mut clients {
                scope.spawn(|| _ = client.send(&command[*sent..]).expect(done));
            }
        });
        rig.report(&format!("2,000 delayed {protocol} commands"));
    }
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn deep_pipelines_under_a_delay_wait_and_every_command_is_answered() {
    const DEPTH: usize = 10_000;
    let rig = Rig::with("tcp", "protocol = 'redis'", |mut conn| {
        while conn.line().is_ok() && conn.try_send("+PONG\r\n").is_ok() {}
    });
    assert_eq!(rig.setup.say(&format!("{DELAY} --command PING")).code, 0);
    let pipeline = "PING\r\n".repeat(DEPTH);
    let mut clients = Vec::from_iter((0..200).map(|_| rig.agent.connect()));
    clients.iter_mut().for_each(|client| _ = client.send(&pipeline));
    // Shards serve their connections in turn, so each round trip gives the others a read.
    let mut other = rig.agent.connect();
    (0..30).for_each(|_| _ = other.send("DBSIZE\r\n").expect("+PONG\r\n"));
    rig.report("200 delayed pipelines");

    let mut last = clients.pop().unwrap();
    clients.into_iter().for_each(Conn::reset);
    rig.setup.say("faults stop");
    last.expect("+PONG\r\n".repeat(DEPTH));
}

/// Each round ends with a request on the same connection, which the uploads must not hold up.
fn send_until_pushed_back(clients: &mut [Uploader]) {
    let mut quiet_rounds = 0;
    while quiet_rounds < 2 {
        quiet_rounds += 1;
        for client in &mut *clients {
            if client.send_what_fits() > 0 {
                quiet_rounds = 0;
            }
            assert_eq!(client.h2.get().field(":status"), Some("200"));
        }
    }
}

impl Uploader {
    fn send_what_fits(&mut self) -> usize {
        let mut total = 0;
        for (id, sent) in &mut self.sent {
            // The last byte is kept back, so that every stream stays open.
            let count = self.h2.window(*id).min(BODY.len() - 1 - *sent);
            if count > 0 {
                self.h2.data(*id, &BODY[*sent..][..count], false);
                (*sent, total) = (*sent + count, total + count);
            }
        }
        total
    }
}

impl Rig {
    /// Its upstream echoes every request but a PUT, of which it reads only the head.
    fn new(scheme: &str) -> Self {
        let (keep, unread) = channel();
        let rig = Self::with(scheme, "", move |mut conn| {
            while let Ok(head) = conn.try_head() {
                if head.request_line().starts_with("PUT") {
                    return drop(keep.send((head, conn)));
                }
                let Ok(Message { body, .. }) = conn.try_body(head) else { return };
                let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
                let _ = conn.try_send([head.as_bytes(), &body].concat());
            }
        });
        Self { unread: Some(unread), ..rig }
    }

    fn with(scheme: &str, lines: &str, upstream: impl Fn(Conn) + Send + Sync + 'static) -> Self {
        // Together these tests would need more descriptors than a process may have.
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();

        let (port, address) = dead_port();
        port.set_recv_buffer_size(16 << 10).unwrap();
        let origin = Origin::on(port, upstream);
        // The allocator's reserve of address space would count against the cap.
        let setup = Setup::to(&format!("{scheme}://{address}"))
            .unbounded()
            .with("connect_timeout = '30s'")
            .with(lines)
            .agent_lines("workers = 1")
            .variable("MIMALLOC_ARENA_RESERVE", "32MiB");
        let script =
            format!("ulimit -d {} && exec \"$0\" agent --policy policy.toml", CAP_MIB << 10);
        let agent = setup.spawn(Command::new("sh").args(["-c", &script]).arg(binary())).ready();
        Self { agent, setup, unread: None, _origin: origin, _turn: turn }
    }

    fn next_unread(&self) -> (Message, Conn) {
        self.unread
            .as_ref()
            .unwrap()
            .recv_timeout(WAIT_TIMEOUT)
            .expect("every upload reaches the upstream")
    }

    fn uploader(&self, index: usize, streams: usize) -> Uploader {
        let (mut h2, length) = (H2::client(self.agent.connect()), BODY.len().to_string());
        let sent = Vec::from_iter((0..streams).map(|upload| {
            let path = format!("/{index}/{upload}");
            let head = [(":method", "PUT"), (":path", &path), ("content-length", &length)];
            (h2.request(&head, false), 0)
        }));
        Uploader { h2, sent }
    }

    /// Each caller, and how many of the bytes it had sent when it was pushed back.
    fn send_at_once(
        &self,
        count: usize,
        bytes: &[u8],
        begin: impl Fn(&mut Conn),
    ) -> Vec<(Conn, usize)> {
        std::thread::scope(|scope| {
            let uploads = Vec::from_iter((0..count).map(|_| {
                let stream = TcpStream::connect(self.agent.address()).unwrap();
                // Whole bodies in the senders' queues would use up the kernel's memory for TCP.
                SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10).unwrap();
                let mut conn = Conn::new(stream);
                begin(&mut conn);
                scope.spawn(move || {
                    let sent = conn.send_until_blocked(bytes);
                    (conn, sent)
                })
            }));
            uploads.into_iter().map(|upload| upload.join().unwrap()).collect()
        })
    }

    /// Large bodies and a large head still pass whole, on a new connection and on `neighbour`.
    fn serves_others(&self, neighbour: &mut H2) {
        let mut client = self.agent.connect();
        assert!(client.ask(post(&BODY)).body == *BODY);
        let large = format!("GET / HTTP/1.1\r\nHost: a\r\nCookie: {}\r\n\r\n", "c".repeat(50_000));
        assert_eq!(client.ask(large).status(), 200);
        let id = neighbour.request(&[], false);
        assert!(neighbour.data(id, &BODY, true).whole(id).body() == *BODY);
    }

    fn report(&self, load: &str) {
        println!("stalls: {load}: {} MiB at the peak", self.agent.peak_resident_mib());
    }
}
