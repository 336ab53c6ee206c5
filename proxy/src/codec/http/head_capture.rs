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
            add_all(capture, &[head.method.as_str(), " ", target, " HTTP/2\r\n"]);
            if let Some(authority) = head.uri.authority() {
                add_all(capture, &["host: ", authority.as_str(), "\r\n"]);
            }
            add_fields(capture, &head.headers);
        }
    }
}

#[inline]
pub(crate) fn capture_response_head(response: &Response, capture: &mut CaptureBuffer) {
    match response {
        Response::H1(head) => capture.add(head.bytes()),
        Response::Fields { head, .. } => {
            add_all(capture, &["HTTP/2 ", head.status.as_str(), "\r\n"]);
            add_fields(capture, &head.headers);
        }
    }
}

fn add_fields(capture: &mut CaptureBuffer, fields: &HeaderMap) {
    for (name, value) in fields {
        add_all(capture, &[name.as_str(), ": "]);
        capture.add(value.as_bytes());
        capture.add(b"\r\n");
    }
    capture.add(b"\r\n");
}

fn add_all(capture: &mut CaptureBuffer, texts: &[&str]) {
    for text in texts {
        capture.add(text.as_bytes());
    }
}
