//! Recognises a protocol from the first bytes of a connection.

use brownout_policy::policy_file::Protocol;

use super::mongodb::scanner::{MessageHeader, OP_MESSAGE, OP_QUERY};
use super::mysql::login::{Greeting, LoginPacket};
use super::postgres::startup::ClientOpening;
use super::{amqp, kafka};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const MAX_HEADERS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detection {
    /// More bytes are needed.
    Incomplete,
    Tls,
    /// What is not recognised is `Protocol::Tcp`.
    Protocol(Protocol),
}

/// `input` is what the client has sent.
pub(crate) fn detect(input: &[u8]) -> Detection {
    let protocol = match input {
        // These two start with a length, which can look like anything. Their clients send a request in
        // one write, so we need not keep other protocols waiting for more.
        _ if is_mongodb(input) => Some(Protocol::Mongodb),
        _ if is_kafka(input) => Some(Protocol::Kafka),
        _ if input.starts_with(amqp::PROTOCOL_HEADER) => Some(Protocol::Amqp),
        _ if amqp::PROTOCOL_HEADER.starts_with(input) => None,
        [0x16] => None,
        [0x16, 3, ..] => return Detection::Tls,
        [0, ..] => ClientOpening::parse(input).map(|opening| match opening {
            ClientOpening::Other => Protocol::Tcp,
            ClientOpening::Startup { .. } if memchr::memmem::find(input, b"user\0").is_none() => {
                Protocol::Tcp
            }
            _ => Protocol::Postgres,
        }),
        [b'*', rest @ ..] => detect_redis(rest),
        _ if input.starts_with(HTTP2_PREFACE) => Some(Protocol::Http2),
        _ if HTTP2_PREFACE.starts_with(input) => None,
        [b'A'..=b'Z', ..] => detect_http1(input),
        _ => Some(Protocol::Tcp),
    };
    protocol.map_or(Detection::Incomplete, Detection::Protocol)
}

/// `input` is what a server has sent before its client said anything.
pub(crate) fn detect_greeting(input: &[u8]) -> Protocol {
    match LoginPacket::parse(input).flatten().as_ref().and_then(Greeting::parse) {
        Some(_) => Protocol::Mysql,
        None => Protocol::Tcp,
    }
}

fn is_mongodb(input: &[u8]) -> bool {
    MessageHeader::parse(input).is_some_and(|header| {
        header.response_to == 0 && matches!(header.opcode, OP_MESSAGE | OP_QUERY)
    })
}

/// Other protocols start with a length and zeros too, so the client has to give its name, or ask for
/// the broker's versions. PostgreSQL's startup message starts like version 0 of Metadata.
fn is_kafka(input: &[u8]) -> bool {
    const API_VERSIONS: i16 = 18;
    let Some(([0..=7, ..], mut rest)) = input.split_first_chunk::<4>() else { return false };
    kafka::RequestHeader::take(&mut rest).is_some_and(|header| {
        let is_named =
            !header.client_id.is_empty() && !header.client_id.iter().any(u8::is_ascii_control);
        is_named || (header.key == API_VERSIONS && header.version > 0)
    })
}

/// A client library starts with an array of bulk strings. `input` follows its `*`.
fn detect_redis(input: &[u8]) -> Option<Protocol> {
    let digits = input.iter().take(8).take_while(|byte| byte.is_ascii_digit()).count();
    match &input[digits..] {
        [] | [b'\r'] | [b'\r', b'\n'] => None,
        [b'\r', b'\n', b'$', ..] if digits > 0 => Some(Protocol::Redis),
        _ => Some(Protocol::Tcp),
    }
}

/// A malformed head, or a request to a forward proxy, must reach the server as it is.
fn detect_http1(input: &[u8]) -> Option<Protocol> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(input) {
        Ok(httparse::Status::Partial) => None,
        Ok(_) if request.path.is_some_and(|path| path.starts_with('/')) => Some(Protocol::Http),
        _ => Some(Protocol::Tcp),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_protocol_is_recognised_the_same_however_its_start_is_split() {
        let startup = b"\0\0\0\x10\0\x03\0\0user\0a\0\0";
        for (input, expected) in [
            (&b"POST /orders HTTP/1.1\r\nhost: a\r\n\r\n"[..], Protocol::Http),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Protocol::Http2),
            (b"*2\r\n$3\r\nGET\r\n$1\r\na\r\n", Protocol::Redis),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", Protocol::Postgres),
            (startup, Protocol::Postgres),
            (b"CONNECT a:443 HTTP/1.1\r\n\r\n", Protocol::Tcp),
            (b"GET / HTTP/1.1\r\nbad header\r\n\r\n", Protocol::Tcp),
            (b"PING\r\n", Protocol::Tcp),
            (b"get key\r\n", Protocol::Tcp),
            (b"AMQP\0\0\x09\x01", Protocol::Amqp),
            (b"AMQP\0\x01\0\0", Protocol::Tcp),
        ] {
            assert_eq!(detect(input), Detection::Protocol(expected), "{input:?}");
            for length in 0..input.len() {
                let early = detect(&input[..length]);
                assert!(
                    [Detection::Incomplete, detect(input)].contains(&early),
                    "{input:?} {length}"
                );
            }
        }
        assert_eq!(detect(&[0x16, 3, 1]), Detection::Tls);
    }

    #[test]
    fn a_protocol_that_starts_with_a_length_is_known_by_its_header() {
        for (input, expected) in [
            (&b"\0\0\0\x0f\0\x03\0\0\0\0\0\x01\0\x01a\0\0\0\0"[..], Protocol::Kafka),
            (b"\0\0\0\x0e\0\x12\0\x03\0\0\0\x01\0\0\0\x01\x01\0", Protocol::Kafka),
            // ZooKeeper's request for a session.
            (b"\0\0\0\x2d\0\0\0\0\0\0\0\0\0\0\0\0", Protocol::Tcp),
            // This length starts like TLS.
            (b"\x16\x03\0\0\x01\0\0\0\0\0\0\0\xd4\x07\0\0", Protocol::Mongodb),
        ] {
            assert_eq!(detect(input), Detection::Protocol(expected), "{input:?}");
        }
        assert_eq!(detect_greeting(b"220 mail.test ESMTP\r\n"), Protocol::Tcp);
    }
}
