//! Parses the sections of a copied OP_MSG.

use bson::{RawDocument, RawDocumentBuf};
use bytes::Buf;

/// The arrays that hold a write's statements. A driver may send one as a section of its own instead.
pub(super) const STATEMENT_ARRAYS: [&str; 4] = ["documents", "updates", "deletes", "ops"];

#[derive(Default)]
pub(super) struct Message<'a> {
    /// `None` if it was not copied whole.
    pub body: Option<&'a RawDocument>,
    pub statements: Vec<&'a RawDocument>,
    /// What is left of a document that was cut short.
    pub remainder: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(mut sections: &'a [u8]) -> Self {
        let mut message = Self::default();
        message.take_sections(&mut sections);
        let arrays = STATEMENT_ARRAYS.iter().filter_map(|name| message.body?.get_array(name).ok());
        let inline =
            arrays.flatten().map_while(Result::ok).filter_map(|statement| statement.as_document());
        message.statements.extend(Vec::from_iter(inline));
        message
    }

    fn take_sections(&mut self, sections: &mut &'a [u8]) -> Option<()> {
        // What is shorter than this can only be a checksum.
        while sections.len() > 4 {
            if sections.try_get_u8().ok()? == 0 {
                self.body = Some(self.take_document(sections)?);
                continue;
            }
            let length = (sections.try_get_u32_le().ok()? as usize).checked_sub(4)?;
            let mut sequence = sections.split_off(..length.min(sections.len()))?;
            let name = sequence.split_off(..=memchr::memchr(0, sequence)?)?;
            while !sequence.is_empty() {
                let document = self.take_document(&mut sequence)?;
                if STATEMENT_ARRAYS
                    .iter()
                    .any(|known| name.strip_suffix(&[0]) == Some(known.as_bytes()))
                {
                    self.statements.push(document);
                }
            }
        }
        Some(())
    }

    fn take_document(&mut self, bytes: &mut &'a [u8]) -> Option<&'a RawDocument> {
        let length =
            bytes.first_chunk().map_or(usize::MAX, |length| u32::from_le_bytes(*length) as usize);
        let document =
            bytes.split_off(..length).and_then(|document| RawDocument::from_bytes(document).ok());
        if document.is_none() {
            self.remainder = bytes;
        }
        document
    }
}

/// The document that has these encoded fields.
pub(super) fn document_of(fields: &[u8]) -> Option<RawDocumentBuf> {
    RawDocumentBuf::from_bytes([&(fields.len() as u32 + 5).to_le_bytes(), fields, &[0]].concat())
        .ok()
}
