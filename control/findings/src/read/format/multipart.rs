//! Splits a multipart body into its parts. The boundary is new for each attempt, so it is left out.

use memchr::memmem;

use super::headers::{Headers, MAX_HEADERS};
use crate::fingerprint::FieldPath;

/// Calls `visit` with each part's path, content type and content. Returns whether the body has parts.
pub(super) fn for_each_part(
    root: FieldPath,
    content_type: &str,
    body: &[u8],
    mut visit: impl FnMut(FieldPath, &str, &[u8]),
) -> bool {
    let Some(boundary) = parameter(content_type, "boundary") else { return false };
    let delimiter = format!("--{boundary}");
    let starts: Vec<usize> = memmem::find_iter(body, &delimiter).collect();
    let ends = starts.iter().skip(1).copied().chain([body.len()]);
    for (index, (start, end)) in starts.iter().zip(ends).enumerate() {
        let Some(part) = body[start + delimiter.len()..end].strip_prefix(b"\r\n") else { continue };
        let mut header_slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let Some((headers, content)) = Headers::parse(part, &mut header_slots) else { continue };
        let content = content.strip_suffix(b"\r\n").unwrap_or(content);
        let path = match parameter(headers.get("content-disposition"), "name") {
            Some(name) => root.child(name),
            None => root.child("").item(index),
        };
        visit(path, headers.get("content-type"), content);
    }
    !starts.is_empty()
}

fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = header.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    Some(value.trim().trim_matches('"'))
}
