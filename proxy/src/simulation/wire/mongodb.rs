//! MongoDB's OP_MSG with one document, which the `bson` crate writes and reads.

use bson::spec::BinarySubtype;
use bson::{RawBinaryRef, RawDocumentBuf, rawdoc};

use crate::simulation::peer::{End, Peer};

pub fn request(id: usize, command: &RawDocumentBuf) -> Vec<u8> {
    message(id, 0, command)
}

pub fn reply(id: usize, fields: &RawDocumentBuf) -> Vec<u8> {
    message(0, id, fields)
}

/// A document that starts with this name, and carries these bytes as `data`.
pub fn with_data(name: &str, bytes: &[u8]) -> RawDocumentBuf {
    let mut document = RawDocumentBuf::new();
    document.append(bson::raw::CString::try_from(name).unwrap(), 1);
    document
        .append(bson::raw::cstr!("data"), RawBinaryRef { subtype: BinarySubtype::Generic, bytes });
    document
}

pub fn ok() -> RawDocumentBuf {
    rawdoc! { "ok": 1.0 }
}

/// Returns the request's id, which a reply repeats, and the document.
pub async fn read_message(peer: &mut Peer) -> Result<(usize, RawDocumentBuf), End> {
    let header = peer.read_exact(21).await?;
    let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]) as usize;
    let document = peer.read_exact(word(0) - header.len()).await?;
    Ok((word(1) + word(2), RawDocumentBuf::from_bytes(document).unwrap()))
}

fn message(id: usize, response_to: usize, document: &RawDocumentBuf) -> Vec<u8> {
    let words = [21 + document.as_bytes().len(), id, response_to, 2013, 0];
    [words.map(|word| (word as u32).to_le_bytes()).as_flattened(), &[0], document.as_bytes()]
        .concat()
}
