//! Decompresses a body according to its content coding.

use std::borrow::Cow;
use std::io::Read;

use bytes::Buf;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

/// Anything that a body decompresses to beyond this size is ignored.
const MAX_DECOMPRESSED_BYTES: u64 = 4 << 20;

/// Returns the body unchanged if its coding is unknown, or if it does not decompress.
pub(in crate::read) fn decompress<'a>(coding: &str, body: &'a [u8]) -> Cow<'a, [u8]> {
    let decompressed = match &*coding.trim().to_ascii_lowercase() {
        "gzip" | "x-gzip" => read_all(MultiGzDecoder::new(body)),
        // Clients disagree on whether `deflate` has zlib's header.
        "deflate" => {
            read_all(ZlibDecoder::new(body)).or_else(|| read_all(DeflateDecoder::new(body)))
        }
        "br" => read_all(brotli_decompressor::Decompressor::new(body, 4096)),
        "zstd" => ruzstd::decoding::StreamingDecoder::new(body).ok().and_then(read_all),
        "lz4" => read_all(lz4_flex::frame::FrameDecoder::new(body)),
        "snappy" => read_snappy(body),
        _ => None,
    };
    decompressed.map_or(Cow::Borrowed(body), Cow::Owned)
}

fn read_all(decoder: impl Read) -> Option<Vec<u8>> {
    let mut decompressed = Vec::new();
    // A truncated copy ends in an error, but its start is still useful.
    let _ = decoder.take(MAX_DECOMPRESSED_BYTES).read_to_end(&mut decompressed);
    (!decompressed.is_empty()).then_some(decompressed)
}

/// Kafka's clients send either one raw block, or the header of Java's library and then sized blocks.
fn read_snappy(body: &[u8]) -> Option<Vec<u8>> {
    let decompress_block = |block: &[u8], room: u64| {
        snap::raw::decompress_len(block).ok().filter(|length| *length as u64 <= room)?;
        snap::raw::Decoder::new().decompress_vec(block).ok()
    };
    let Some(mut rest) = body.strip_prefix(b"\x82SNAPPY\0") else {
        return decompress_block(body, MAX_DECOMPRESSED_BYTES);
    };
    // Two version numbers.
    rest.split_off(..8)?;
    let mut decompressed = Vec::new();
    while let Some(block) =
        rest.try_get_u32().ok().and_then(|length| rest.split_off(..length as usize))
        && let Some(bytes) =
            decompress_block(block, MAX_DECOMPRESSED_BYTES - decompressed.len() as u64)
    {
        decompressed.extend(bytes);
    }
    Some(decompressed)
}
