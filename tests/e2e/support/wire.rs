//! A blocking connection for either side of a test.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use socket2::SockRef;

use super::WAIT_TIMEOUT;

pub const GET: &str = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";

/// `headers` are whole lines.
pub fn get(path: &str, headers: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: test\r\n{headers}\r\n")
}

pub fn post(body: &[u8]) -> Vec<u8> {
    [
        format!("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n", body.len())
            .as_bytes(),
        body,
    ]
    .concat()
}

pub struct Conn(BufReader<TcpStream>);

pub struct Message {
    pub head: String,
    /// Without chunk framing.
    pub body: Vec<u8>,
}

impl Message {
    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    /// Such as "GET /path".
    pub fn request_line(&self) -> &str {
        self.head.split(" HTTP/").next().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

impl Conn {
    pub fn to(address: SocketAddr) -> Self {
        Self::try_to(address).unwrap()
    }

    pub fn try_to(address: SocketAddr) -> io::Result<Self> {
        TcpStream::connect(address).map(Self::new)
    }

    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    /// A second handle, for writing from another thread.
    pub fn second_handle(&self) -> Self {
        Self::new(self.0.get_ref().try_clone().unwrap())
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_send(bytes).unwrap();
        self
    }

    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    /// Writes until the path pushes back, and says how much it took.
    pub fn send_until_blocked(&mut self, bytes: &[u8]) -> usize {
        self.0.get_ref().set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        let mut sent = 0;
        while let Ok(count @ 1..) = self.0.get_mut().write(&bytes[sent..]) {
            sent += count;
        }
        self.0.get_ref().set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        sent
    }

    pub fn half_close(&mut self) -> &mut Self {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
        self
    }

    /// For a connection that may already have been reset.
    pub fn try_half_close(&self) {
        let _ = self.0.get_ref().shutdown(Shutdown::Write);
    }

    pub fn reset(self) {
        SockRef::from(self.0.get_ref()).set_linger(Some(Duration::ZERO)).unwrap();
    }

    pub fn echo(mut self) {
        let mut writer = self.0.get_ref().try_clone().unwrap();
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = self.0.read(&mut buffer) {
            let _ = writer.write_all(&buffer[..count]);
        }
    }

    pub fn try_take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    #[track_caller]
    pub fn expect(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let (expected, got) = (bytes.as_ref(), self.try_take(bytes.as_ref().len()).unwrap());
        assert!(
            got == expected,
            "got {:.300}\nnot {:.300}",
            got.escape_ascii().to_string(),
            expected.escape_ascii().to_string()
        );
        self
    }

    /// Everything up to the end, and whether that was a reset.
    #[track_caller]
    pub fn rest(&mut self) -> (Vec<u8>, bool) {
        let mut bytes = Vec::new();
        let error = self.0.read_to_end(&mut bytes).err().map(|error| error.kind());
        assert!(matches!(error, None | Some(ErrorKind::ConnectionReset)), "{error:?}");
        (bytes, error.is_some())
    }

    #[track_caller]
    pub fn expect_fin(&mut self) {
        assert_eq!(self.rest(), (Vec::new(), false));
    }

    #[track_caller]
    pub fn expect_reset(&mut self) {
        assert_eq!(self.rest(), (Vec::new(), true));
    }

    #[track_caller]
    pub fn head(&mut self) -> Message {
        self.try_head().unwrap()
    }

    #[track_caller]
    pub fn message(&mut self) -> Message {
        self.try_message().unwrap()
    }

    #[track_caller]
    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(request).message()
    }

    pub fn try_message(&mut self) -> io::Result<Message> {
        let head = self.try_head()?;
        self.try_body(head)
    }

    /// The body that follows a head that has been read.
    pub fn try_body(&mut self, mut message: Message) -> io::Result<Message> {
        if message.header("transfer-encoding").is_none() {
            message.body = self.try_take(
                message.header("content-length").map_or(0, |length| length.parse().unwrap()),
            )?;
            return Ok(message);
        }
        while let size @ 1.. =
            usize::from_str_radix(self.line()?.trim().split(';').next().unwrap(), 16).unwrap()
        {
            message.body.extend(self.try_take(size)?);
            self.line()?;
        }
        self.try_head().map(|_trailers| message)
    }

    pub fn try_head(&mut self) -> io::Result<Message> {
        let mut head = String::new();
        loop {
            let line = self.line()?;
            head += &line;
            if line == "\r\n" {
                return Ok(Message { head, body: Vec::new() });
            }
        }
    }

    pub fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(line) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}
