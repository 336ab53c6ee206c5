//! A multipart body, part by part. Its boundary is new for each attempt, and is left out.

use memchr::memmem;

use super::body::{add_body, add_bytes};
use super::http::{Headers, MAX_HEADERS};
use crate::sketch::{Name, Sketcher};

/// Says whether the body has parts. If not, it adds nothing.
pub(super) fn add(sketcher: &mut Sketcher, name: Name, content_type: &str, body: &[u8]) -> bool {
    let Some(boundary) = parameter(content_type, "boundary") else { return false };
    let delimiter = format!("--{boundary}");
    let starts: Vec<usize> = memmem::find_iter(body, &delimiter).collect();
    let ends = starts.iter().skip(1).copied().chain([body.len()]);
    for (index, (start, end)) in starts.iter().zip(ends).enumerate() {
        let Some(part) = body[start + delimiter.len()..end].strip_prefix(b"\r\n") else { continue };
        let mut room = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let Some((headers, content)) = Headers::parse(part, &mut room) else { continue };
        let content = content.strip_suffix(b"\r\n").unwrap_or(content);
        let part_name = match parameter(headers.get("content-disposition"), "name") {
            Some(given) => name.child(given),
            None => name.child("").item(index),
        };
        match headers.get("content-type") {
            "" => add_bytes(sketcher, part_name, content),
            content_type => add_body(sketcher, part_name, content_type, content),
        }
    }
    !starts.is_empty()
}

fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = header.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    Some(value.trim().trim_matches('"'))
}
