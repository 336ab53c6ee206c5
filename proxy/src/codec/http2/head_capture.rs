//! Copies a relayed head for the findings, in the same text as any other HTTP/2 head.

use super::fields::HeaderBlock;
use super::head::{RequestHead, ResponseHead};
use crate::codec::capture::CaptureBuffer;
use crate::codec::http::head_capture::{add_fields, add_request_line, add_status_line};

pub(crate) fn capture_request_block(head: &RequestHead<'_>, capture: &mut CaptureBuffer) {
    add_request_line(capture, head.method, head.target, head.authority);
    add_regular_fields(capture, head.block);
}

pub(crate) fn capture_response_block(head: &ResponseHead<'_>, capture: &mut CaptureBuffer) {
    add_status_line(capture, head.block.get(":status").unwrap_or_default());
    add_regular_fields(capture, head.block);
}

fn add_regular_fields(capture: &mut CaptureBuffer, block: &HeaderBlock) {
    let regular = block.fields().filter(|field| !field.name.starts_with(b":"));
    add_fields(capture, regular.map(|field| (field.name, field.value)));
}
