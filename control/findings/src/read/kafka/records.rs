//! Parses Kafka's batches of records, as far as a copy of them goes.

use std::borrow::Cow;

use bytes::Buf;

use crate::read::format::compression::decompress;

/// The offset and the length, and then the rest of the header.
const BATCH_PREFIX_BYTES: usize = 12;
const CURRENT_FORMAT: i8 = 2;
const COMPRESSION_BITS: i16 = 0x7;
const IS_CONTROL: i16 = 0x20;

pub(super) struct Batch<'a> {
    base_offset: i64,
    /// The producer's id, its epoch and the batch's first sequence number, if the producer is idempotent.
    pub producer: Option<[i64; 3]>,
    count: usize,
    /// It is empty for a transaction's marker, which no consumer's handler sees.
    records: Cow<'a, [u8]>,
}

pub(super) struct Record<'a> {
    pub offset: i64,
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub headers: Vec<(&'a [u8], &'a [u8])>,
    /// It was copied whole.
    pub is_whole: bool,
    pub is_last: bool,
}

/// Stops at a format from before Kafka 0.11.
pub(super) fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Batch<'_>> {
    std::iter::from_fn(move || {
        let mut prefix = bytes.split_off(..BATCH_PREFIX_BYTES)?;
        let (base_offset, length) = (prefix.get_i64(), prefix.get_u32() as usize);
        let mut batch = bytes.split_off(..length.min(bytes.len()))?;
        let _leader_epoch = batch.try_get_i32().ok()?;
        batch.try_get_i8().ok().filter(|format| *format == CURRENT_FORMAT)?;
        let (_checksum, attributes) = (batch.try_get_u32().ok()?, batch.try_get_i16().ok()?);
        // The last record's offset and two times.
        batch.split_off(..20)?;
        let producer = [
            batch.try_get_i64().ok()?,
            batch.try_get_i16().ok()?.into(),
            batch.try_get_i32().ok()?.into(),
        ];
        let count = batch.try_get_u32().ok()? as usize;
        let coding =
            ["", "gzip", "snappy", "lz4", "zstd"].get((attributes & COMPRESSION_BITS) as usize)?;
        let records =
            if attributes & IS_CONTROL == 0 { decompress(coding, batch) } else { Cow::default() };
        Some(Batch {
            base_offset,
            producer: Some(producer).filter(|[id, ..]| *id >= 0),
            count,
            records,
        })
    })
}

impl Batch<'_> {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.records[..];
        (1..=self.count).map_while(move |number| {
            let length = usize::try_from(take_varint(&mut rest)?).ok()?;
            let mut record = rest.split_off(..length.min(rest.len()))?;
            let is_whole = record.len() == length;
            let (_attributes, _time) = (record.try_get_i8().ok()?, take_varint(&mut record)?);
            let offset = self.base_offset.wrapping_add(take_varint(&mut record)?);
            let [key, value] = [(); 2].map(|()| take_bytes(&mut record).unwrap_or_default());
            let headers = (0..take_varint(&mut record).unwrap_or(0))
                .map_while(|_| take_bytes(&mut record).zip(take_bytes(&mut record)))
                .collect();
            Some(Record { offset, key, value, headers, is_whole, is_last: number == self.count })
        })
    }
}

/// Null is taken as empty, and what the copy lacks is left out.
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_varint(bytes)?).unwrap_or(0);
    bytes.split_off(..length.min(bytes.len()))
}

/// Records use the signed integers of Protocol Buffers.
fn take_varint(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = prost::encoding::decode_varint(bytes).ok()?;
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}
