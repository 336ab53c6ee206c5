//! Copies a head for the findings as HTTP/1 text, whichever version carried it.

use http::HeaderMap;

use super::message::{Request, Response};
use crate::codec::capture::CaptureBuffer;

#[inline]
pub(crate) fn capture_request_head(request: &Request, capture: &mut CaptureBuffer) {
    match request {
        Request::H1(head) => capture.add(head.bytes()),
        Request::H2 { head, .. } => {
            let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
            let authority = head.uri.authority().map(|authority| authority.as_str().as_bytes());
            add_request_line(capture, head.method.as_str(), target, authority);
            add_map(capture, &head.headers);
        }
    }
}

#[inline]
pub(crate) fn capture_response_head(response: &Response, capture: &mut CaptureBuffer) {
    match response {
        Response::H1(head) => capture.add(head.bytes()),
        Response::Fields { head, .. } => {
            add_status_line(capture, head.status.as_str().as_bytes());
            add_map(capture, &head.headers);
        }
    }
}

pub(crate) fn add_request_line(
    capture: &mut CaptureBuffer,
    method: &str,
    target: &str,
    authority: Option<&[u8]>,
) {
    add_all(capture, &[method.as_bytes(), b" ", target.as_bytes(), b" HTTP/2\r\n"]);
    if let Some(authority) = authority {
        add_all(capture, &[b"host: ", authority, b"\r\n"]);
    }
}

pub(crate) fn add_status_line(capture: &mut CaptureBuffer, status: &[u8]) {
    add_all(capture, &[b"HTTP/2 ", status, b"\r\n"]);
}

/// Adds the fields, and the blank line that ends a head.
pub(crate) fn add_fields<'a>(
    capture: &mut CaptureBuffer,
    fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) {
    for (name, value) in fields {
        add_all(capture, &[name, b": ", value, b"\r\n"]);
    }
    capture.add(b"\r\n");
}

fn add_map(capture: &mut CaptureBuffer, fields: &HeaderMap) {
    add_fields(capture, fields.iter().map(|(name, value)| (name.as_ref(), value.as_bytes())));
}

fn add_all(capture: &mut CaptureBuffer, parts: &[&[u8]]) {
    for part in parts {
        capture.add(part);
    }
}
