//! Rewrites the reply to `hello`, from which a driver learns the replica set and the compression.

use bson::{RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf};

use super::requests::PREAMBLE_BYTES;
use super::scanner::{MORE_TO_COME, MessageHeader, OP_REPLY};
use crate::codec::cluster::NodeAddresses;

/// An OP_REPLY has a cursor, a position and a count before its document.
pub(super) const LEGACY_REPLY_FIELDS_BYTES: usize = 16;

pub(super) struct Hello {
    /// The whole message as the client is to get it. `None` if it needs no change.
    pub rewritten: Option<Vec<u8>>,
    /// It changes whenever the server's role does.
    pub topology_version: Option<RawDocumentBuf>,
}

/// Returns `None` if the message cannot be read.
pub(super) fn read_hello(
    header: MessageHeader,
    message: &[u8],
    addresses: &NodeAddresses,
) -> Option<Hello> {
    let is_legacy = header.opcode == OP_REPLY;
    let start = PREAMBLE_BYTES + if is_legacy { LEGACY_REPLY_FIELDS_BYTES } else { 1 };
    let length = u32::from_le_bytes(*message.get(start..)?.first_chunk()?) as usize;
    let document = RawDocument::from_bytes(message.get(start..start + length)?).ok()?;
    let mut rewritten = RawDocumentBuf::new();
    for member in document {
        let (name, value) = member.ok()?;
        match (name.as_str(), value) {
            // Without this answer to its offer, a driver does not compress.
            ("compression", _) => {}
            ("primary" | "me", _) => rewritten.append(name, rewrite_address(value, addresses)),
            ("hosts" | "passives" | "arbiters", RawBsonRef::Array(hosts)) => {
                let hosts =
                    hosts.into_iter().flatten().map(|host| rewrite_address(host, addresses));
                rewritten.append(name, hosts.collect::<RawArrayBuf>());
            }
            _ => rewritten.append(name, value),
        }
    }
    let mut preamble = message[PREAMBLE_BYTES - 4..start].to_vec();
    if !is_legacy {
        // This drops the flag of a checksum, which would now be wrong.
        preamble[0] &= MORE_TO_COME as u8;
    }
    let has_changed = rewritten.as_bytes() != document.as_bytes();
    Some(Hello {
        rewritten: has_changed.then(|| header.encode(&[&preamble, rewritten.as_bytes()])),
        topology_version: document.get_document("topologyVersion").ok().map(ToOwned::to_owned),
    })
}

fn rewrite_address(address: RawBsonRef<'_>, addresses: &NodeAddresses) -> RawBson {
    match address.as_str().and_then(|text| addresses.advertised_for_text(text.as_bytes())) {
        Some(advertised) => RawBson::String(advertised.to_string()),
        None => address.into(),
    }
}
