//! A decoded header block: a head or trailers.

use std::ops::Range;

use crate::memory::budget::MemoryCharge;

/// What RFC 7541 counts for a field, beside its name and value.
const FIELD_OVERHEAD_BYTES: usize = 32;
/// An idle connection keeps room for a block of about this size.
const IDLE_BYTES: usize = 2 << 10;

/// The fields lie in one buffer, so a block that is reused allocates nothing.
#[derive(Default)]
pub(crate) struct HeaderBlock {
    text: Vec<u8>,
    spans: Vec<FieldSpan>,
    /// The block as its sender encoded it.
    pub(super) encoded: Vec<u8>,
    /// The sender's HPACK table before and after `encoded`. `None` for a block that we made.
    pub(super) tables: Option<(TableVersion, TableVersion)>,
    /// Fields past the limit on a head's size were left out.
    pub(super) is_oversized: bool,
    charge: MemoryCharge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    /// The sender asked that no HPACK table ever holds this field.
    pub is_sensitive: bool,
}

#[derive(Clone)]
struct FieldSpan {
    name: Range<u32>,
    value_end: u32,
    is_sensitive: bool,
}

/// Stands for the contents of an HPACK table. Every new table has the default version, and each
/// change gives a version that no other table on this thread has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct TableVersion(pub u64);

impl HeaderBlock {
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        self.spans.iter().map(|span| Field {
            name: &self.text[span.name.start as usize..span.name.end as usize],
            value: &self.text[span.name.end as usize..span.value_end as usize],
            is_sensitive: span.is_sensitive,
        })
    }

    /// The first value with this name, which is in lower case.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.fields().find(|field| field.name == name.as_bytes()).map(|field| field.value)
    }

    #[inline]
    pub fn push(&mut self, field: Field<'_>) {
        let start = self.text.len() as u32;
        self.text.extend_from_slice(field.name);
        let name = start..self.text.len() as u32;
        self.text.extend_from_slice(field.value);
        let value_end = self.text.len() as u32;
        self.spans.push(FieldSpan { name, value_end, is_sensitive: field.is_sensitive });
    }

    pub fn add(&mut self, name: &str, value: &[u8]) {
        self.push(Field { name: name.as_bytes(), value, is_sensitive: false });
    }

    /// A copy that ends with these fields, in place of any with the same names. One with no value is only removed.
    pub fn with_replaced_fields<'a>(
        &self,
        new: impl Iterator<Item = (&'static str, &'a [u8])> + Clone,
    ) -> Self {
        let mut block = Self::default();
        for field in
            self.fields().filter(|field| new.clone().all(|(name, _)| field.name != name.as_bytes()))
        {
            block.push(field);
        }
        for (name, value) in new.filter(|(_, value)| !value.is_empty()) {
            block.add(name, value);
        }
        block
    }

    /// The size as SETTINGS_MAX_HEADER_LIST_SIZE counts it.
    #[inline]
    pub fn size(&self) -> usize {
        self.text.len() + self.spans.len() * FIELD_OVERHEAD_BYTES
    }

    /// A copy that counts against the memory budget, for a block that has to wait.
    pub fn to_held(&self) -> Box<Self> {
        Box::new(Self {
            text: self.text.clone(),
            spans: self.spans.clone(),
            encoded: self.encoded.clone(),
            charge: MemoryCharge::new(self.size() + self.encoded.len()),
            ..*self
        })
    }

    /// Empties the block. The memory of a large one is freed.
    #[inline]
    pub(super) fn clear(&mut self) {
        if self.size() + self.encoded.len() > IDLE_BYTES {
            *self = Self::default();
        }
        self.text.clear();
        self.spans.clear();
        self.encoded.clear();
        self.is_oversized = false;
    }

    /// Adds one frame's part of the encoded block.
    #[inline]
    pub(super) fn add_fragment(&mut self, fragment: &[u8]) {
        self.encoded.extend_from_slice(fragment);
        if self.encoded.len() > IDLE_BYTES {
            self.charge.set(self.encoded.capacity());
        }
    }
}
