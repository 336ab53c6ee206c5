//! A listener that ignores SYNs until it is released.
//!
//! The kernel drops a SYN while the listener's queue is full, so the queue is filled with connections
//! of our own. Unlike a socket filter, that needs no privilege.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

/// Linux queues one connection more than the backlog.
const BACKLOG: i32 = 1;
/// On loopback a connection is there at once, unless the queue is full already.
const FILL_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) struct HeldListener {
    listener: TcpListener,
    fillers: Vec<TcpStream>,
}

impl HeldListener {
    /// Listens on a free port, and holds nobody yet.
    pub fn bind(ip: IpAddr) -> io::Result<Self> {
        let address = SocketAddr::new(ip, 0);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(Self { listener: socket.into(), fillers: Vec::new() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub fn hold(&mut self) -> io::Result<()> {
        for _ in 0..=BACKLOG {
            self.fillers.push(TcpStream::connect_timeout(&self.address()?, FILL_TIMEOUT)?);
        }
        Ok(())
    }

    /// A client that is waiting gets in with its next SYN.
    pub fn release(self) -> io::Result<TcpListener> {
        for _ in &self.fillers {
            self.listener.accept()?;
        }
        Ok(self.listener)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_client_gets_no_answer_until_the_release() {
        let mut held = HeldListener::bind(Ipv4Addr::LOCALHOST.into()).unwrap();
        let address = held.address().unwrap();
        held.hold().unwrap();
        let unanswered = TcpStream::connect_timeout(&address, Duration::from_millis(200));
        assert_eq!(unanswered.unwrap_err().kind(), io::ErrorKind::TimedOut);
        let listener = held.release().unwrap();
        let client = TcpStream::connect(address).unwrap();
        assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
    }
}
