//! MySQL, with EOF packets and without TLS.

use crate::simulation::peer::{End, Peer};

/// No rows, no id, and the status `autocommit`.
pub const OK: &[u8] = b"\0\0\0\x02\0\0\0";
pub const EOF: &[u8] = b"\xfe\0\0\x02\0";
pub const COLUMN: &[u8] = b"\x03def\0\0\0\x01a\0\x0c\x21\0\0\0\0\0\xfd\0\0\0\0\0";
pub const ROLL_BACK: &[u8] = b"\x03ROLLBACK AND NO CHAIN NO RELEASE";
const MAX_PAYLOAD_BYTES: usize = 0xff_ffff;

/// Numbers the packets from `first`, and splits a payload that is too long for one.
pub fn packets(first: u8, payloads: &[&[u8]]) -> Vec<u8> {
    let pieces = payloads.iter().flat_map(|payload| {
        let ends_with_empty = payload.len().is_multiple_of(MAX_PAYLOAD_BYTES);
        payload.chunks(MAX_PAYLOAD_BYTES).chain(ends_with_empty.then_some(&[][..]))
    });
    let encode = |(sequence, piece): (u8, &[u8])| {
        [&(piece.len() as u32).to_le_bytes()[..3], &[sequence], piece].concat()
    };
    Vec::from_iter((first..).zip(pieces).map(encode)).concat()
}

/// The server's greeting, the client's login, and the server's OK.
pub fn login() -> [Vec<u8>; 3] {
    let scramble = b"\x0a8.0\0\x01\0\0\0abcdefgh\0";
    let greeting =
        [&scramble[..], b"\x01\x82\x21\x02\0\0\0\x15", &[0; 10], b"123456789012\0"].concat();
    let request = [&b"\x01\x82\0\0\0\0\0\x01\x21"[..], &[0; 23], b"user\0\0"].concat();
    [packets(0, &[&greeting]), packets(1, &[&request]), packets(2, &[OK])]
}

pub fn query(text: &[u8]) -> Vec<u8> {
    packets(0, &[&[b"\x03", text].concat()])
}

/// A result of one value.
pub fn result(value: &[u8]) -> Vec<u8> {
    let row = match u32::try_from(value.len()).unwrap().to_le_bytes() {
        [low, middle, high, 0] => [&[0xfd, low, middle, high], value].concat(),
        _ => [&[0xfe][..], &value.len().to_le_bytes(), value].concat(),
    };
    packets(1, &[b"\x01", COLUMN, EOF, &row, EOF])
}

pub async fn read_payload(peer: &mut Peer) -> Result<Vec<u8>, End> {
    let header = peer.read_exact(4).await?;
    peer.read_exact(u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize).await
}

/// Returns the result's value, or `None` for an injected error.
pub async fn read_result(peer: &mut Peer) -> Result<Option<Vec<u8>>, End> {
    let first = read_payload(peer).await?;
    if first.starts_with(b"\xff\xbd\x04#40001") {
        return Ok(None);
    }
    assert_eq!(
        [first, read_payload(peer).await?, read_payload(peer).await?],
        [b"\x01", COLUMN, EOF]
    );
    let value = read_payload(peer).await?.split_off(4);
    assert_eq!(read_payload(peer).await?, EOF);
    Ok(Some(value))
}
