//! Finds the top-level fields of a MongoDB message as its bytes arrive. The `bson` crate needs a
//! whole document, and one may have 16 MiB.

use bytes::Buf;

pub(super) const NOT_MONGODB: &str = "it does not read as the MongoDB protocol";
pub(crate) const HEADER_BYTES: usize = 16;
pub(super) const OP_REPLY: i32 = 1;
pub(crate) const OP_QUERY: i32 = 2004;
pub(crate) const OP_MESSAGE: i32 = 2013;
/// The flag of an OP_MSG that is not to be answered, or of one that more answers will follow.
pub(super) const MORE_TO_COME: u32 = 2;
/// A server takes messages of up to 48 MB.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A field up to this size is shown whole. A larger one is shown as far as it has arrived.
const MAX_WHOLE_FIELD_BYTES: usize = 1 << 10;
/// No flags, and then the start of the body's section.
pub(super) const PLAIN_BODY: &[u8] = &[0; 5];

const BODY_SECTION: u8 = 0;

#[derive(Clone, Copy)]
pub(crate) struct MessageHeader {
    pub length: usize,
    pub request_id: i32,
    pub response_to: i32,
    pub opcode: i32,
}

#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    pub name: &'a [u8],
    kind: u8,
    pub value: &'a [u8],
    /// The type, the name and the value together.
    pub bytes: &'a [u8],
    /// How long `bytes` would be if all had arrived.
    length: usize,
}

/// Follows what comes after a message's flags.
#[derive(Default)]
pub(super) struct BodyScanner {
    message_bytes_left: usize,
    skipped_bytes_left: usize,
    is_in_body: bool,
}

impl MessageHeader {
    /// Returns `None` for a length that no message has.
    #[inline]
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let length = bytes.try_get_u32_le().ok()? as usize;
        let [request_id, response_to, opcode] = [(); 3].map(|()| bytes.try_get_i32_le().ok());
        let header =
            Self { length, request_id: request_id?, response_to: response_to?, opcode: opcode? };
        (HEADER_BYTES + 4..=MAX_MESSAGE_BYTES).contains(&length).then_some(header)
    }

    /// A whole message with this header's ids and opcode.
    pub(super) fn encode(self, parts: &[&[u8]]) -> Vec<u8> {
        let rest = parts.concat();
        let words =
            [(HEADER_BYTES + rest.len()) as i32, self.request_id, self.response_to, self.opcode];
        [words.map(i32::to_le_bytes).as_flattened(), &rest].concat()
    }
}

impl<'a> Element<'a> {
    /// Returns `None` at a document's end, and until the element's length is known.
    #[inline]
    fn parse(input: &'a [u8]) -> Option<Self> {
        let (&kind, rest) = input.split_first()?;
        let (name, rest) = rest.split_at(memchr::memchr(0, rest)?);
        let value = &rest[1..];
        let stated = || value.first_chunk().map(|length| u32::from_le_bytes(*length) as usize);
        let value_bytes = match kind {
            0x06 | 0x0a | 0x7f | 0xff => 0,
            0x08 => 1,
            0x10 => 4,
            0x01 | 0x09 | 0x11 | 0x12 => 8,
            0x07 => 12,
            0x13 => 16,
            // Documents count their own length. Strings and binary data do not.
            0x03 | 0x04 | 0x0f => stated()?,
            0x02 | 0x0d | 0x0e => stated()? + 4,
            0x05 => stated()? + 5,
            0x0c => stated()? + 16,
            // A regular expression is two strings.
            0x0b => memchr::memchr_iter(0, value).nth(1)? + 1,
            _ => return None,
        };
        let length = name.len() + 2 + value_bytes;
        let (value, bytes) =
            (&value[..value.len().min(value_bytes)], &input[..input.len().min(length)]);
        Some(Self { name, kind, value, bytes, length })
    }

    /// The members of a document or of an array, as far as they have arrived.
    pub fn members(self) -> impl Iterator<Item = Self> {
        let mut rest =
            self.value.get(4..).filter(|_| matches!(self.kind, 0x03 | 0x04)).unwrap_or_default();
        std::iter::from_fn(move || {
            Self::parse(rest).inspect(|element| rest = &rest[element.bytes.len()..])
        })
    }

    pub fn text(self) -> Option<&'a [u8]> {
        self.value.get(4..).filter(|_| self.kind == 0x02)?.strip_suffix(&[0])
    }

    /// A boolean counts as 0 or 1.
    #[inline]
    pub fn number(mut self) -> Option<i64> {
        match self.kind {
            0x01 => self.value.try_get_f64_le().ok().map(|number| number as i64),
            0x08 => self.value.try_get_u8().ok().map(i64::from),
            0x10 => self.value.try_get_i32_le().ok().map(i64::from),
            0x12 => self.value.try_get_i64_le().ok(),
            _ => None,
        }
    }
}

impl BodyScanner {
    /// Starts on this many bytes of an OP_MSG's sections.
    #[inline]
    pub fn of_sections(length: usize) -> Self {
        Self { message_bytes_left: length, skipped_bytes_left: 0, is_in_body: false }
    }

    /// Starts on this many bytes, in which a document begins after `skipped`.
    pub fn of_document(length: usize, skipped: usize) -> Self {
        Self { message_bytes_left: length, skipped_bytes_left: skipped + 4, is_in_body: true }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.message_bytes_left == 0
    }

    /// Shows `visit` each field of the body. Returns how much of `input` belongs to the message and
    /// has been read.
    #[inline]
    pub fn advance<'a>(&mut self, input: &'a [u8], mut visit: impl FnMut(Element<'a>)) -> usize {
        let input = &input[..input.len().min(self.message_bytes_left)];
        let has_all = input.len() == self.message_bytes_left;
        let mut rest = input;
        loop {
            let skipped = self.skipped_bytes_left.min(rest.len());
            self.skipped_bytes_left -= skipped;
            rest = &rest[skipped..];
            if rest.is_empty() {
                break;
            }
            self.skipped_bytes_left = match self.next_length(rest, &mut visit) {
                Some(length @ 1..) => length,
                None if !has_all && rest.len() <= MAX_WHOLE_FIELD_BYTES => break,
                // The body has ended, or cannot be read. Nothing after it matters.
                _ => usize::MAX,
            };
        }
        let length = input.len() - rest.len();
        self.message_bytes_left -= length;
        length
    }

    /// The length of what `rest` starts with, or `None` if more input is needed.
    #[inline]
    fn next_length<'a>(
        &mut self,
        rest: &'a [u8],
        visit: &mut impl FnMut(Element<'a>),
    ) -> Option<usize> {
        if !self.is_in_body {
            let [kind, size @ ..] = *rest.first_chunk::<5>()?;
            self.is_in_body = kind == BODY_SECTION;
            return Some(if self.is_in_body { 5 } else { 1 + u32::from_le_bytes(size) as usize });
        }
        if rest[0] == 0 {
            return Some(0);
        }
        let element = Element::parse(rest)?;
        if element.length <= MAX_WHOLE_FIELD_BYTES && element.length > rest.len() {
            return None;
        }
        visit(element);
        Some(element.length)
    }
}
