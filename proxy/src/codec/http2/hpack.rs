//! Header compression for relayed blocks (RFC 7541).
//!
//! Every block is decoded. It is forwarded as its sender encoded it for as long as the receiver's
//! table equals the sender's. That stops once a block which changed the table is dropped, delayed or
//! rewritten. Blocks are then written as literals, which need no table.

use std::cell::Cell;

use httlib_huffman::DecoderSpeed;
use httlib_huffman::encoder::table::ENCODE_TABLE;
use loona_hpack::encoder::encode_integer_into;
use smallvec::SmallVec;

use super::fields::{Field, HeaderBlock, TableVersion};
use super::frame::write_headers;
use crate::memory::buffer::Buffer;

/// The size of the table that we decode with, which is also the protocol's default.
pub(crate) const TABLE_BYTES: usize = 4 << 10;
const INDEXED: u8 = 0x80;
const LITERAL_WITH_INDEXING: u8 = 0x40;
const SIZE_UPDATE: u8 = 0x20;
const NEVER_INDEXED: u8 = 0x10;
const HUFFMAN: u8 = 0x80;

thread_local! {
    static LAST_VERSION: Cell<u64> = const { Cell::new(0) };
    /// The block that is being decoded, with its Huffman strings expanded.
    static EXPANDED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct CompressionError;

pub(super) struct BlockDecoder {
    decoder: loona_hpack::Decoder<'static>,
    table: TableVersion,
    max_head_bytes: usize,
}

/// Writes the blocks that go to one peer.
pub(super) struct BlockWriter {
    /// `None` once the peer has asked for a table too small to follow the sender's.
    peer_table: Option<TableVersion>,
    must_empty_table: bool,
}

/// What `loona_hpack` does not tell of a block.
#[derive(Default)]
struct BlockLayout {
    changes_table: bool,
    /// The positions of the fields that are never to be indexed, in rising order.
    sensitive_fields: SmallVec<[usize; 4]>,
}

impl BlockDecoder {
    pub fn new(max_head_bytes: usize) -> Self {
        let mut decoder = loona_hpack::Decoder::new();
        decoder.set_max_allowed_table_size(TABLE_BYTES);
        Self { decoder, table: TableVersion::default(), max_head_bytes }
    }

    /// Fills in a block's fields from its encoded bytes.
    #[inline]
    pub fn decode(&mut self, block: &mut HeaderBlock) -> Result<(), CompressionError> {
        let mut expanded = EXPANDED.take();
        expanded.clear();
        let layout = expand_huffman(&block.encoded, &mut expanded).ok_or(CompressionError)?;
        let (mut position, mut sensitive_fields) = (0, &layout.sensitive_fields[..]);
        let decoded = self.decoder.decode_with_cb(&expanded, |name, value| {
            let is_sensitive = sensitive_fields.first() == Some(&position);
            sensitive_fields = &sensitive_fields[usize::from(is_sensitive)..];
            position += 1;
            // The rest of an oversized block is still decoded, since it may change the table.
            if !block.is_oversized {
                block.push(Field { name: &name, value: &value, is_sensitive });
                block.is_oversized = block.size() > self.max_head_bytes;
            }
        });
        EXPANDED.set(expanded);
        decoded.map_err(|_| CompressionError)?;

        let before = self.table;
        if layout.changes_table {
            LAST_VERSION.set(LAST_VERSION.get() + 1);
            self.table = TableVersion(LAST_VERSION.get());
        }
        block.tables = Some((before, self.table));
        Ok(())
    }
}

impl BlockWriter {
    pub fn new() -> Self {
        Self { peer_table: Some(TableVersion::default()), must_empty_table: false }
    }

    /// The peer's SETTINGS limit its table to this size.
    pub fn set_table_limit(&mut self, bytes: usize) {
        if bytes < TABLE_BYTES && self.peer_table.take().is_some() {
            self.must_empty_table = true;
        }
    }

    #[inline]
    pub fn write(&mut self, output: &mut Buffer, id: u32, block: &HeaderBlock, ends_stream: bool) {
        match block.tables {
            Some((before, after)) if Some(before) == self.peer_table => {
                self.peer_table = Some(after);
                write_headers(output, id, &block.encoded, ends_stream);
            }
            _ => write_headers(output, id, &self.encode_literals(block), ends_stream),
        }
    }

    fn encode_literals(&mut self, block: &HeaderBlock) -> Vec<u8> {
        let mut encoded = Vec::with_capacity(block.size());
        if std::mem::take(&mut self.must_empty_table) {
            encoded.push(SIZE_UPDATE);
        }
        for field in block.fields() {
            encoded.push(if field.is_sensitive { NEVER_INDEXED } else { 0 });
            write_string(&mut encoded, field.name);
            write_string(&mut encoded, field.value);
        }
        encoded
    }
}

/// Copies a block with its Huffman strings decoded. `loona_hpack` builds its Huffman table anew for
/// each string, which takes longer than relaying a whole request. `None` if the block is malformed.
#[inline]
fn expand_huffman(mut input: &[u8], output: &mut Vec<u8>) -> Option<BlockLayout> {
    let (mut layout, mut fields) = (BlockLayout::default(), 0);
    while let Some(&first) = input.first() {
        let prefix_bits = match first {
            INDEXED.. => 7,
            LITERAL_WITH_INDEXING.. => 6,
            SIZE_UPDATE.. => 5,
            _ => 4,
        };
        let (index, rest) = read_integer(input, prefix_bits)?;
        output.extend_from_slice(&input[..input.len() - rest.len()]);
        input = rest;
        match first {
            INDEXED.. => {
                fields += 1;
                continue;
            }
            LITERAL_WITH_INDEXING.. => layout.changes_table = true,
            SIZE_UPDATE.. if fields > 0 => return None,
            SIZE_UPDATE.. => {
                layout.changes_table = true;
                continue;
            }
            NEVER_INDEXED.. => layout.sensitive_fields.push(fields),
            _ => {}
        }
        if index == 0 {
            input = expand_string(input, output)?;
        }
        input = expand_string(input, output)?;
        fields += 1;
    }
    Some(layout)
}

/// Copies the string at the front of `input`, and returns what follows it.
fn expand_string<'a>(input: &'a [u8], output: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (length, rest) = read_integer(input, 7)?;
    let (string, rest) = rest.split_at_checked(length)?;
    if input[0] & HUFFMAN == 0 {
        write_string(output, string);
        return Some(rest);
    }
    let mut text = Vec::with_capacity(2 * length);
    httlib_huffman::decode(string, &mut text, DecoderSpeed::FiveBits).ok()?;
    // The library also accepts padding that is too long, or that starts with zeros.
    let text_bits: usize =
        text.iter().map(|byte| usize::from(ENCODE_TABLE[usize::from(*byte)].0)).sum();
    let padding_bits = (8 * length).checked_sub(text_bits)?;
    let trailing_ones = string.last().map_or(0, |last| last.trailing_ones() as usize);
    if padding_bits > trailing_ones.min(7) {
        return None;
    }
    write_string(output, &text);
    Some(rest)
}

/// The integer that starts in the low bits of the first byte, and what follows it.
#[inline]
fn read_integer(input: &[u8], prefix_bits: u32) -> Option<(usize, &[u8])> {
    let (first, mut rest) = input.split_first()?;
    let prefix_limit = (1 << prefix_bits) - 1;
    let mut value = usize::from(*first) & prefix_limit;
    if value < prefix_limit {
        return Some((value, rest));
    }
    for shift in [0, 7, 14, 21] {
        let byte = rest.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some((value, rest));
        }
    }
    None
}

#[inline]
fn write_string(output: &mut Vec<u8>, string: &[u8]) {
    // Writing to a `Vec` cannot fail.
    let _ = encode_integer_into(string.len(), 7, 0, output);
    output.extend_from_slice(string);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::codec::http2::frame::HEADER_BYTES;

    type Fields = Vec<(Vec<u8>, Vec<u8>)>;

    fn decode(decoder: &mut BlockDecoder, encoded: &[u8]) -> Option<HeaderBlock> {
        let mut block = HeaderBlock::default();
        block.add_fragment(encoded);
        decoder.decode(&mut block).ok().map(|()| block)
    }

    fn fields_of(block: &HeaderBlock) -> Fields {
        block.fields().map(|field| (field.name.into(), field.value.into())).collect()
    }

    fn written(writer: &mut BlockWriter, block: &HeaderBlock) -> Vec<u8> {
        let mut output = Buffer::default();
        writer.write(&mut output, 1, block, false);
        output[HEADER_BYTES..].into()
    }

    fn huffman_path(string: &[u8]) -> Vec<u8> {
        [&[0x04, HUFFMAN | string.len() as u8], string].concat()
    }

    #[test]
    fn blocks_pass_unchanged_until_one_that_changed_the_table_is_left_out() {
        let (mut decoder, mut writer) = (BlockDecoder::new(1_000), BlockWriter::new());
        let mut next = |encoded: &[u8]| decode(&mut decoder, encoded).unwrap();
        let (adds_a, adds_b, newest) = (b"\x40\x01a\x011", b"\x40\x01b\x012", b"\xbe");
        assert_eq!(written(&mut writer, &next(adds_a)), adds_a);
        let _dropped = next(newest);
        assert_eq!(written(&mut writer, &next(newest)), newest);
        let delayed = next(adds_b);
        assert_eq!(written(&mut writer, &next(newest)), b"\x00\x01b\x012");
        assert_eq!(written(&mut writer, &delayed), adds_b);
        assert_eq!(written(&mut writer, &next(newest)), newest);
    }

    #[test]
    fn a_peer_with_a_small_table_has_it_emptied_once_and_secrets_stay_out_of_tables() {
        let (mut decoder, mut writer) = (BlockDecoder::new(1_000), BlockWriter::new());
        let block = decode(&mut decoder, b"\x40\x01a\x011\x10\x01s\x01x").unwrap();
        writer.set_table_limit(100);
        assert_eq!(written(&mut writer, &block), b"\x20\x00\x01a\x011\x10\x01s\x01x");
        writer.set_table_limit(0);
        assert_eq!(written(&mut writer, &block), b"\x00\x01a\x011\x10\x01s\x01x");
    }

    #[test]
    fn a_small_block_cannot_expand_past_the_limit_and_still_updates_the_table() {
        let mut decoder = BlockDecoder::new(1_000);
        let bomb =
            [&b"\x40\x01a\x64"[..], &[b'x'; 100], &[0xbe; 10_000], b"\x40\x01b\x012"].concat();
        let block = decode(&mut decoder, &bomb).unwrap();
        assert!(block.is_oversized && block.size() < 1_200);
        assert_eq!(decode(&mut decoder, b"\xbe").unwrap().get("b"), Some(&b"2"[..]));
    }

    #[test]
    fn a_size_update_must_come_first_and_fit_our_table() {
        let is_valid = |encoded: &[u8]| decode(&mut BlockDecoder::new(1_000), encoded).is_some();
        assert!(is_valid(b"\x3f\xe1\x1f\x82"));
        assert!(!is_valid(b"\x3f\xe2\x1f\x82") && !is_valid(b"\x82\x20\x82"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_huffman_string_is_decoded(text in prop::collection::vec(any::<u8>(), 0..30)) {
            let mut string = Vec::new();
            httlib_huffman::encode(&text, &mut string).unwrap();
            let block = decode(&mut BlockDecoder::new(1_000), &huffman_path(&string)).unwrap();
            prop_assert_eq!(block.get(":path"), Some(&*text));
        }

        #[test]
        fn expanding_accepts_the_same_strings_as_the_decoder_alone(string in prop::collection::vec(any::<u8>(), 0..4)) {
            let encoded = huffman_path(&string);
            let ours = decode(&mut BlockDecoder::new(1_000), &encoded);
            prop_assert_eq!(ours.as_ref().map(fields_of), loona_hpack::Decoder::new().decode(&encoded).ok());
        }

        #[test]
        fn the_receiver_decodes_each_block_whichever_are_dropped_or_reordered(
            blocks in prop::collection::vec(prop::collection::vec(("[a-c]", "x{0,2}|y{900}"), 1..4), 1..20),
            order in prop::collection::vec(0..3usize, 20),
        ) {
            let (mut sender, mut receiver) = (loona_hpack::Encoder::new(), loona_hpack::Decoder::new());
            let (mut decoder, mut writer, mut waiting) = (BlockDecoder::new(10_000), BlockWriter::new(), Vec::new());
            for (fields, position) in blocks.iter().zip(order) {
                let encoded = sender.encode(fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
                waiting.insert(0, decode(&mut decoder, &encoded).unwrap());
                if position < waiting.len() {
                    let block = waiting.remove(position);
                    prop_assert_eq!(receiver.decode(&written(&mut writer, &block)).unwrap(), fields_of(&block));
                }
            }
        }
    }
}
