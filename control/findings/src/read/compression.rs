//! Undoing a body's content coding.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

/// What a body expands to past this is not read.
const MAX_EXPANDED_BYTES: u64 = 4 << 20;

/// A body that does not expand, or has a coding that we do not know, is read as it is.
pub(super) fn expand<'a>(coding: &str, body: &'a [u8]) -> Cow<'a, [u8]> {
    let expanded = match &*coding.trim().to_ascii_lowercase() {
        "gzip" | "x-gzip" => read_all(MultiGzDecoder::new(body)),
        // Clients disagree on whether `deflate` has zlib's header.
        "deflate" => {
            read_all(ZlibDecoder::new(body)).or_else(|| read_all(DeflateDecoder::new(body)))
        }
        "br" => read_all(brotli_decompressor::Decompressor::new(body, 4096)),
        "zstd" => ruzstd::decoding::StreamingDecoder::new(body).ok().and_then(read_all),
        _ => None,
    };
    expanded.map_or(Cow::Borrowed(body), Cow::Owned)
}

fn read_all(decoder: impl Read) -> Option<Vec<u8>> {
    let mut expanded = Vec::new();
    // A copy that was cut short ends in an error, and its start is still of use.
    let _ = decoder.take(MAX_EXPANDED_BYTES).read_to_end(&mut expanded);
    (!expanded.is_empty()).then_some(expanded)
}
