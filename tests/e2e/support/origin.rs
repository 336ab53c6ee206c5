//! A scripted upstream with a thread for each connection.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use socket2::{Domain, Socket, Type};

use super::{Conn, H2, Message, Reply, WAIT_TIMEOUT};

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

pub type Seen = Arc<Mutex<Vec<(Instant, Message)>>>;

pub fn answer(status: u16, body: &str) -> Vec<u8> {
    format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
}

pub struct Origin {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    requests: Arc<AtomicUsize>,
    stopped: Arc<AtomicBool>,
    accepted: Option<Mutex<Receiver<Conn>>>,
}

/// A port that refuses connections and that nothing else can take, until it is given to `Origin::on`.
pub fn dead_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// An address for a server that is yet to start. Other tests' ports are on other loopback addresses.
pub fn own_address() -> SocketAddr {
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    let (number, pid) = (TAKEN.fetch_add(1, SeqCst), std::process::id());
    let ip = [127, 1 + (pid % 250) as u8, (number / 250) as u8, 1 + (number % 250) as u8];
    TcpListener::bind(SocketAddr::from((ip, 0))).unwrap().local_addr().unwrap()
}

impl Origin {
    /// The test plays the upstream itself, on connections from `accept`.
    pub fn manual() -> Self {
        let (sender, accepted) = channel();
        let mut origin = Self::serving(move |conn| drop(sender.send(conn)));
        origin.accepted = Some(Mutex::new(accepted));
        origin
    }

    pub fn echo() -> Self {
        Self::serving(Conn::echo)
    }

    pub fn ok() -> Self {
        Self::answering(|_| OK.into())
    }

    pub fn saying(word: &'static str) -> Self {
        Self::answering(move |_| answer(200, word))
    }

    /// Answers and counts every whole request.
    pub fn answering(answer: impl Fn(&Message) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::counting(move |mut conn, requests| {
            while let Ok(request) = conn.try_message() {
                requests.fetch_add(1, SeqCst);
                let _ = conn.try_send(answer(&request));
            }
        })
    }

    /// Keeps every request, with when it came.
    pub fn recording() -> (Self, Seen) {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let kept = seen.clone();
        let keep = move |request: &Message| {
            kept.lock().unwrap().push((
                Instant::now(),
                Message { head: request.head.clone(), body: request.body.clone() },
            ));
            answer(200, "")
        };
        (Self::answering(keep), seen)
    }

    /// Answers and counts every whole HTTP/2 request.
    pub fn answering_h2(answer: impl Fn(&mut H2, u32, &Reply) + Send + Sync + 'static) -> Self {
        Self::counting(move |conn, requests| {
            let mut up = H2::server(conn, &[]);
            while let Some((id, request)) = up.next_whole() {
                requests.fetch_add(usize::from(request.reset.is_none()), SeqCst);
                answer(&mut up, id, &request);
            }
        })
    }

    fn counting(script: impl Fn(Conn, &AtomicUsize) + Send + Sync + 'static) -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let mut origin = Self::serving(move |conn| script(conn, &counter));
        origin.requests = requests;
        origin
    }

    pub fn serving(script: impl Fn(Conn) + Send + Sync + 'static) -> Self {
        Self::on(dead_port().0, script)
    }

    pub fn on(socket: Socket, script: impl Fn(Conn) + Send + Sync + 'static) -> Self {
        socket.listen(1024).unwrap();
        let (listener, script) = (TcpListener::from(socket), Arc::new(script));
        let address = listener.local_addr().unwrap();
        let origin = Self {
            address,
            connections: Arc::default(),
            requests: Arc::default(),
            stopped: Arc::default(),
            accepted: None,
        };
        let (connections, stopped) = (origin.connections.clone(), origin.stopped.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !stopped.load(SeqCst)) {
                connections.fetch_add(1, SeqCst);
                let script = script.clone();
                std::thread::spawn(move || script(Conn::new(stream.unwrap())));
            }
        });
        origin
    }

    pub fn accept(&self) -> Conn {
        self.accepted
            .as_ref()
            .unwrap()
            .lock()
            .unwrap()
            .recv_timeout(WAIT_TIMEOUT)
            .expect("a connection")
    }

    pub fn http(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn tcp(&self) -> String {
        format!("tcp://{}", self.address)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}
