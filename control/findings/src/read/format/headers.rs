//! Parses the headers of an HTTP message, or of one part of a multipart body.

use std::borrow::Cow;

pub(in crate::read) const MAX_HEADERS: usize = 256;

#[derive(Clone, Copy)]
pub(in crate::read) struct Headers<'a>(&'a [httparse::Header<'a>]);

impl<'a> Headers<'a> {
    /// Returns the headers and the bytes that follow them.
    pub fn parse(
        bytes: &'a [u8],
        header_slots: &'a mut [httparse::Header<'a>],
    ) -> Option<(Self, &'a [u8])> {
        match httparse::parse_headers(bytes, header_slots).ok()? {
            httparse::Status::Complete((length, headers)) => {
                Some((Self(headers), &bytes[length..]))
            }
            httparse::Status::Partial => None,
        }
    }

    /// Returns an empty string if the header is missing.
    pub fn get(self, name: &str) -> &'a str {
        let found = self.0.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.0.iter().map(|header| (header.name, String::from_utf8_lossy(header.value)))
    }
}
