//! Replaces the brokers' addresses in a Kafka response, and the versions that we could not follow.

use super::apis::{Api, NODE_ENDPOINTS};
use super::encode::{put_text, put_varint};
use super::layout::{Layout, Meaning, Version};
use super::walker::{Value, Walker, take_varint};
use crate::codec::cluster::NodeAddresses;

/// The fields at the start of a response's body, as the client is to get them.
pub(super) struct Rewritten {
    /// How much of the body they replace.
    pub length: usize,
    pub bytes: Vec<u8>,
    /// The first error among them, or 0.
    pub error: i64,
}

/// Returns `None` if `body` ends before `layout` does.
pub(super) fn rewrite(
    layout: Layout,
    version: Version,
    body: &[u8],
    addresses: &NodeAddresses,
) -> Option<Rewritten> {
    let mut walker = Walker::default();
    walker.start(layout, version);
    let mut values: Vec<Value<'_>> = Vec::new();
    let length = walker.advance(body, |value| values.push(value));
    if !walker.is_done() {
        return None;
    }
    let (mut bytes, mut copied) = (Vec::new(), 0);
    for index in 0..values.len() {
        let (start, end, replacement) = match values[..=index] {
            [.., host, port] if port.meaning == Meaning::Port => {
                (host.start, port.end, rewrite_address(host, port, version, addresses))
            }
            [.., key, first, last] if last.meaning == Meaning::MaxVersion => {
                (last.start, last.end, cap_version(key.number, first.number, last.number))
            }
            _ => continue,
        };
        if let Some(replacement) = replacement {
            bytes.extend([&body[copied..start], &replacement].concat());
            copied = end;
        }
    }
    bytes.extend(&body[copied..length]);
    let mut errors = values.iter().filter(|value| value.meaning == Meaning::Error);
    let error = errors.find(|value| value.number != 0).map_or(0, |value| value.number);
    Some(Rewritten { length, bytes, error })
}

/// Rewrites the tagged fields that end a Produce response. Returns `None` if they name no broker.
pub(super) fn rewrite_node_endpoints(
    mut tagged: &[u8],
    version: Version,
    addresses: &NodeAddresses,
) -> Option<Vec<u8>> {
    let count = take_varint(&mut tagged).filter(|count| *count > 0)?;
    let tag = take_varint(&mut tagged).filter(|tag| *tag == 0)?;
    let size = take_varint(&mut tagged)?;
    let endpoints = rewrite(NODE_ENDPOINTS, version, tagged.split_off(..size)?, addresses)?.bytes;
    let mut bytes = Vec::new();
    for number in [count, tag, endpoints.len()] {
        put_varint(&mut bytes, number);
    }
    Some([&bytes, &endpoints, tagged].concat())
}

fn rewrite_address(
    host: Value<'_>,
    port: Value<'_>,
    version: Version,
    addresses: &NodeAddresses,
) -> Option<Vec<u8>> {
    // A response that has found no broker gives an empty host.
    let advertised =
        addresses.advertised(Some(host.bytes).filter(|host| !host.is_empty())?, port.number)?;
    let mut bytes = Vec::new();
    put_text(&mut bytes, advertised.host.as_bytes(), version);
    bytes.extend(i32::from(advertised.port).to_be_bytes());
    Some(bytes)
}

fn cap_version(key: i64, first: i64, last: i64) -> Option<Vec<u8>> {
    let cap = Api::find(key as i16)?.last_version;
    (first..last).contains(&cap.into()).then(|| cap.to_be_bytes().into())
}
