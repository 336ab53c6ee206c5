//! AMQP 0-9-1 on channel 1, with confirms and a heartbeat of 60 seconds.

use crate::simulation::peer::{End, Peer};

pub const HEARTBEAT: &[u8] = b"\x08\0\0\0\0\0\0\xce";
pub const ACK: u8 = 80;
pub const REJECT: u8 = 90;
pub const NACK: u8 = 120;
const BODY_FRAME_BYTES: usize = 100_000;

pub fn method(class: u8, index: u8, arguments: &[u8]) -> Vec<u8> {
    frame(1, u8::from(class != 10), &[&[0, class, 0, index], arguments].concat())
}

/// What the client sends to open its channel, and the broker's replies.
pub fn opening() -> [Vec<u8>; 2] {
    let tuned = method(10, 31, b"\0\0\0\0\0\0\0\x3c");
    let requests = [
        b"AMQP\0\0\x09\x01".into(),
        tuned,
        method(10, 40, b"\x01/\0\0"),
        method(20, 10, b"\0"),
        method(85, 10, b"\0"),
    ];
    [
        requests.concat(),
        [method(10, 41, b"\0"), method(20, 11, b"\0\0\0\0"), method(85, 11, b"")].concat(),
    ]
}

/// The key has two bytes.
pub fn publish(key: &str, body: &[u8]) -> Vec<u8> {
    [method(60, 40, &[b"\0\0\0\x02", key.as_bytes(), b"\0"].concat()), content(body)].concat()
}

/// The client subscribes to `orders`, and the broker agrees.
pub fn subscription() -> [Vec<u8>; 2] {
    [method(60, 20, b"\0\0\x06orders\x01c\0\0\0\0\0"), method(60, 21, b"\x01c")]
}

pub fn delivery(tag: u64, is_redelivered: bool, body: &[u8]) -> Vec<u8> {
    let arguments = [&b"\x01c"[..], &tag.to_be_bytes(), &[is_redelivered.into()], b"\0\x06orders"];
    [method(60, 60, &arguments.concat()), content(body)].concat()
}

/// `kind` is `ACK`, `NACK` or `REJECT`.
pub fn settle(kind: u8, number: u64, flags: u8) -> Vec<u8> {
    method(60, kind, &[&number.to_be_bytes()[..], &[flags]].concat())
}

/// Returns the routing key and the body.
pub async fn read_publish(peer: &mut Peer) -> Result<(String, Vec<u8>), End> {
    let key = read_payload(peer).await?[8..10].to_vec();
    let length = u64::from_be_bytes(read_payload(peer).await?[4..12].try_into().unwrap());
    let mut body = Vec::new();
    while body.len() < length as usize {
        body.extend(read_payload(peer).await?);
    }
    Ok((String::from_utf8(key).unwrap(), body))
}

/// Returns the publish's number, and whether it was refused.
pub async fn read_confirm(peer: &mut Peer) -> Result<(usize, bool), End> {
    let payload = read_payload(peer).await?;
    assert!(matches!(payload[..4], [0, 60, 0, ACK | NACK]), "{payload:?}");
    Ok((usize::from_be_bytes(payload[4..12].try_into().unwrap()), payload[3] == NACK))
}

fn content(body: &[u8]) -> Vec<u8> {
    let header = frame(2, 1, &[&[0, 60, 0, 0][..], &body.len().to_be_bytes(), &[0, 0]].concat());
    let bodies = body.chunks(BODY_FRAME_BYTES).map(|piece| frame(3, 1, piece));
    Vec::from_iter([header].into_iter().chain(bodies)).concat()
}

fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, channel][..], &(payload.len() as u32).to_be_bytes(), payload, b"\xce"].concat()
}

async fn read_payload(peer: &mut Peer) -> Result<Vec<u8>, End> {
    loop {
        let header = peer.read_exact(7).await?;
        let length = u32::from_be_bytes(header[3..].try_into().unwrap());
        let mut payload = peer.read_exact(length as usize + 1).await?;
        assert_eq!(payload.pop(), Some(0xce));
        if !HEARTBEAT.starts_with(&header) {
            return Ok(payload);
        }
    }
}
