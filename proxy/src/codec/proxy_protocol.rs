//! HAProxy's PROXY protocol: a header that says whose connection a proxy carries.

use std::net::SocketAddr;

use brownout_policy::policy_file::ProxyProtocol;
use ppp::{PartialResult, v1, v2};

const V1_PREFIX: &[u8] = b"PROXY ";
const MAX_V1_BYTES: usize = 107;

/// The two ends of a client's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionAddresses {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ParsedHeader {
    Incomplete,
    Invalid,
    /// A sender's own connection, such as a health check, has no addresses.
    Whole {
        addresses: Option<ConnectionAddresses>,
        length: usize,
    },
}

/// Reads a header of either version from the start of a connection.
pub(crate) fn parse_header(input: &[u8]) -> ParsedHeader {
    if input.starts_with(V1_PREFIX) {
        parse_v1(&input[..input.len().min(MAX_V1_BYTES)])
    } else if input.starts_with(v2::PROTOCOL_PREFIX) {
        parse_v2(input)
    } else if V1_PREFIX.starts_with(input) || v2::PROTOCOL_PREFIX.starts_with(input) {
        ParsedHeader::Incomplete
    } else {
        ParsedHeader::Invalid
    }
}

/// Without addresses, the header says that the connection is our own.
pub(crate) fn encode_header(
    version: ProxyProtocol,
    addresses: Option<ConnectionAddresses>,
) -> Vec<u8> {
    let pair = addresses.map(|ends| (ends.source, ends.destination));
    let builder = match (version, pair) {
        (ProxyProtocol::V1, pair) => {
            return pair.map_or(v1::Addresses::Unknown, Into::into).to_string().into_bytes();
        }
        (ProxyProtocol::V2, Some(pair)) => v2::Builder::with_addresses(
            v2::Version::Two | v2::Command::Proxy,
            v2::Protocol::Stream,
            pair,
        ),
        (ProxyProtocol::V2, None) => v2::Builder::with_addresses(
            v2::Version::Two | v2::Command::Local,
            v2::Protocol::Unspecified,
            v2::Addresses::Unspecified,
        ),
    };
    // Only a header of more than 64 KiB fails to build.
    builder.build().unwrap_or_default()
}

fn parse_v1(input: &[u8]) -> ParsedHeader {
    let Some(end) = memchr::memchr(b'\n', input) else {
        return if input.len() < MAX_V1_BYTES {
            ParsedHeader::Incomplete
        } else {
            ParsedHeader::Invalid
        };
    };
    let line = &input[..=end];
    let is_one_line = line.is_ascii() && memchr::memchr(b'\r', line) == Some(end - 1);
    let addresses =
        match is_one_line.then(|| v1::Header::try_from(line).map(|header| header.addresses)) {
            Some(Ok(v1::Addresses::Tcp4(ends))) => Some(ends.into()),
            Some(Ok(v1::Addresses::Tcp6(ends))) => Some(ends.into()),
            Some(Ok(v1::Addresses::Unknown)) => None,
            Some(Err(_)) | None => return ParsedHeader::Invalid,
        };
    ParsedHeader::Whole { addresses, length: line.len() }
}

fn parse_v2(input: &[u8]) -> ParsedHeader {
    let header = match v2::Header::try_from(input) {
        Ok(header) => header,
        Err(error) if error.is_incomplete() => return ParsedHeader::Incomplete,
        Err(_) => return ParsedHeader::Invalid,
    };
    let addresses = match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => Some(ends.into()),
        (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => Some(ends.into()),
        _ => None,
    };
    ParsedHeader::Whole { addresses, length: header.len() }
}

impl From<v1::IPv4> for ConnectionAddresses {
    fn from(ends: v1::IPv4) -> Self {
        Self {
            source: (ends.source_address, ends.source_port).into(),
            destination: (ends.destination_address, ends.destination_port).into(),
        }
    }
}

impl From<v1::IPv6> for ConnectionAddresses {
    fn from(ends: v1::IPv6) -> Self {
        Self {
            source: (ends.source_address, ends.source_port).into(),
            destination: (ends.destination_address, ends.destination_port).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_reads_back_however_it_is_split() {
        let ends = |source: &str, destination: &str| {
            Some(ConnectionAddresses {
                source: source.parse().unwrap(),
                destination: destination.parse().unwrap(),
            })
        };
        for version in [ProxyProtocol::V1, ProxyProtocol::V2] {
            for addresses in
                [None, ends("127.0.0.9:5000", "127.0.0.1:80"), ends("[::1]:5000", "[::1]:443")]
            {
                let header = encode_header(version, addresses);
                for cut in 0..header.len() {
                    assert_eq!(parse_header(&header[..cut]), ParsedHeader::Incomplete);
                }
                let followed = [&header[..], b"GET /\xff\r\n"].concat();
                assert_eq!(
                    parse_header(&followed),
                    ParsedHeader::Whole { addresses, length: header.len() }
                );
            }
        }
    }

    #[test]
    fn anything_else_is_invalid() {
        let endless = format!("PROXY {}", "x".repeat(200));
        for input in
            ["GET / HTTP/1.1\r\n", "PROXY TCP4 a b 1 2\r\n", "PROXY \n", "PROXY é\r\r\n", &endless]
        {
            assert_eq!(parse_header(input.as_bytes()), ParsedHeader::Invalid, "{input:?}");
        }
    }
}
