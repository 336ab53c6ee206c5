//! Reads a Kafka message field by field, as its bytes arrive, in constant memory.

use bytes::Buf;
use smallvec::SmallVec;

use super::layout::{Kind, Layout, Meaning, Version};

/// No field that has to be read whole is longer, so more input than this shows a wrong layout.
const MAX_FIELD_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Walker {
    version: Version,
    /// The message, and then the element of each array that we are in. It is empty at the end.
    levels: SmallVec<[Level; 4]>,
    /// How much is still to come of a field of bytes, and what that field means.
    bytes_left: (usize, Meaning),
}

struct Level {
    fields: Layout,
    next_field: usize,
    later_elements: usize,
}

/// One field that means something.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub meaning: Meaning,
    /// It is 0 for text and for bytes.
    pub number: i64,
    /// The text, or the next piece of a field of bytes.
    pub bytes: &'a [u8],
    /// Where the field starts and ends in the input.
    pub start: usize,
    pub end: usize,
}

impl Walker {
    #[inline]
    pub fn start(&mut self, layout: Layout, version: Version) {
        self.version = version;
        self.bytes_left = (0, Meaning::None);
        self.levels.clear();
        self.levels.push(Level { fields: layout, next_field: 0, later_elements: 0 });
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.levels.is_empty()
    }

    #[inline]
    pub fn stop(&mut self) {
        self.levels.clear();
    }

    /// Shows `visit` each field that means something. Returns how much of `input` it has read, which
    /// ends before a field that has not arrived whole.
    #[inline]
    pub fn advance<'a>(&mut self, input: &'a [u8], mut visit: impl FnMut(Value<'a>)) -> usize {
        let mut rest = input;
        while !self.is_done() {
            let before = rest;
            if self.step(input.len(), &mut rest, &mut visit).is_none() {
                rest = before;
                if rest.len() > MAX_FIELD_BYTES {
                    self.stop();
                }
                break;
            }
        }
        input.len() - rest.len()
    }

    /// Reads one field, or the end of a structure. Changes nothing if more input is needed.
    #[inline]
    fn step<'a>(
        &mut self,
        input_bytes: usize,
        rest: &mut &'a [u8],
        visit: &mut impl FnMut(Value<'a>),
    ) -> Option<()> {
        let (version, start) = (self.version, input_bytes - rest.len());
        let mut emit = |meaning, number, bytes, rest: &[u8]| {
            if !matches!(meaning, Meaning::None | Meaning::Zero) {
                visit(Value { meaning, number, bytes, start, end: input_bytes - rest.len() });
            }
        };
        if let (left @ 1.., meaning) = self.bytes_left {
            let piece = rest.split_off(..left.min(rest.len())).filter(|piece| !piece.is_empty())?;
            self.bytes_left.0 -= piece.len();
            emit(meaning, 0, piece, rest);
            return Some(());
        }
        let is_in_array = self.levels.len() > 1;
        let level = self.levels.last_mut()?;
        let Some(field) = level.fields.get(level.next_field) else {
            if is_in_array && version.is_flexible {
                skip_tagged_fields(rest)?;
            }
            match level.later_elements.checked_sub(1) {
                Some(later) => (level.next_field, level.later_elements) = (0, later),
                None => _ = self.levels.pop(),
            }
            return Some(());
        };
        let mut inner = None;
        match field.kind {
            _ if !field.is_in(version.number) => {}
            Kind::Integer(width) => emit(field.meaning, take_integer(rest, width)?, &[], rest),
            Kind::Text => emit(field.meaning, 0, take_text(rest, version)?, rest),
            Kind::Bytes => self.bytes_left = (take_length(rest, version)?, field.meaning),
            Kind::Integers => {
                let bytes = take_length(rest, version)?.checked_mul(4)?;
                for mut number in rest.split_off(..bytes)?.chunks(4) {
                    emit(Meaning::Partition, take_integer(&mut number, 4)?, &[], rest);
                }
            }
            Kind::Array(fields) => {
                let later_elements = take_length(rest, version)?.checked_sub(1);
                inner = later_elements.map(|later_elements| Level {
                    fields,
                    next_field: 0,
                    later_elements,
                });
            }
        }
        level.next_field += 1;
        self.levels.extend(inner);
        Some(())
    }
}

#[inline]
fn take_integer(bytes: &mut &[u8], width: usize) -> Option<i64> {
    match width {
        1 => bytes.try_get_i8().ok().map(i64::from),
        2 => bytes.try_get_i16().ok().map(i64::from),
        4 => bytes.try_get_i32().ok().map(i64::from),
        _ => bytes.try_get_i64().ok(),
    }
}

/// Takes the length of an array or of bytes. That of null is 0.
#[inline]
fn take_length(bytes: &mut &[u8], version: Version) -> Option<usize> {
    if version.is_flexible {
        Some(take_varint(bytes)?.saturating_sub(1))
    } else {
        Some(bytes.try_get_i32().ok()?.max(0) as usize)
    }
}

/// Null is taken as empty.
#[inline]
pub(super) fn take_text<'a>(bytes: &mut &'a [u8], version: Version) -> Option<&'a [u8]> {
    let length = if version.is_flexible {
        take_length(bytes, version)?
    } else {
        bytes.try_get_i16().ok()?.max(0) as usize
    };
    bytes.split_off(..length)
}

#[inline]
pub(super) fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = bytes.try_get_u8().ok()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Some(number)
}

#[inline]
pub(super) fn skip_tagged_fields(bytes: &mut &[u8]) -> Option<()> {
    for _ in 0..take_varint(bytes)? {
        let (_tag, size) = (take_varint(bytes)?, take_varint(bytes)?);
        bytes.split_off(..size)?;
    }
    Some(())
}
