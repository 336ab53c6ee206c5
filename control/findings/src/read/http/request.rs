//! Builds a request's fingerprint from its target, headers and body.

use percent_encoding::percent_decode_str;

use super::message::HttpMessage;
use crate::fingerprint::{
    FieldPath, FieldRole, FieldValue, Fingerprint, FingerprintBuilder, MessagePart, NameHint,
    has_digit,
};
use crate::read::context::ReadContext;
use crate::read::format::headers::Headers;
use crate::read::format::text::{add_form, add_text, add_words};

/// These keep the fields of the path and the query apart from those of the body.
const PATH_SCOPE: u64 = u64::MAX;
const QUERY_SCOPE: u64 = u64::MAX - 1;

/// These headers describe the connection, the encoding or the client, and not the operation.
#[rustfmt::skip]
const IGNORED_HEADERS: [&str; 21] = [
    "accept", "accept-encoding", "accept-language", "connection", "content-encoding",
    "content-length", "content-type", "expect", "forwarded", "grpc-accept-encoding",
    "grpc-encoding", "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding",
    "upgrade", "user-agent", "via", "x-forwarded-for", "x-forwarded-port",
];

pub(super) fn fingerprint(
    request: &HttpMessage<'_>,
    (path, query): (&str, &str),
    mut builder: FingerprintBuilder,
    context: &ReadContext,
) -> Fingerprint {
    add_target(&mut builder, path, query);
    add_headers(&mut builder, request.headers, context);
    request.add_body(&mut builder, FieldPath::root(MessagePart::Body));
    builder.finish()
}

fn add_target(builder: &mut FingerprintBuilder, path: &str, query: &str) {
    let root = FieldPath::root(MessagePart::Body);
    for (index, segment) in path.split('/').enumerate().skip(1) {
        let field = root.scoped(PATH_SCOPE).item(index).with_hint(NameHint::Id);
        let segment = percent_decode_str(segment).decode_utf8_lossy();
        let value = FieldValue::from_text(&segment);
        match builder.role_of(field, value) {
            FieldRole::Identifier if !has_digit(&segment) => {
                builder.add_as(field, value, FieldRole::Plain);
            }
            role => builder.add_as(field, value, role),
        }
    }
    add_form(builder, root.scoped(QUERY_SCOPE), query);
}

fn add_headers(builder: &mut FingerprintBuilder, headers: Headers<'_>, context: &ReadContext) {
    for (header, value) in headers.iter() {
        let is = |known: &str| header.eq_ignore_ascii_case(known);
        if IGNORED_HEADERS.into_iter().any(is) {
            continue;
        }
        let field = FieldPath::root(MessagePart::Header).child(header);
        if context.findings_settings.idempotency_headers.iter().any(|known| is(known)) {
            builder.add(field.with_hint(NameHint::IdempotencyKey), FieldValue::from_text(&value));
        } else if is("host") {
            builder.add_as(field, FieldValue::Text(&value), FieldRole::Plain);
        } else if is("authorization") {
            add_authorization(builder, field, &value);
        } else if is("cookie") {
            for (key, value) in value.split(';').filter_map(|cookie| cookie.split_once('=')) {
                add_text(builder, field.child(key.trim()).with_hint(NameHint::Token), value);
            }
            if !value.contains('=') {
                builder.add(field, FieldValue::Text(&value));
            }
        } else if field.hint == NameHint::Other && is_retry_header(header) {
            builder.add_as(field, FieldValue::Text(&value), FieldRole::Volatile);
        } else if is("traceparent") {
            // The trace id stays the same across attempts, whereas the span id is new for each.
            for (index, part) in value.split('-').enumerate().skip(1).take(2) {
                builder.add(field.item(index), FieldValue::Text(part));
            }
        } else {
            add_text(builder, field, &value);
        }
    }
}

fn add_authorization(builder: &mut FingerprintBuilder, field: FieldPath, value: &str) {
    let (scheme, credentials) = value.split_once(' ').unwrap_or(("Bearer", value));
    let is = |known: &str| scheme.eq_ignore_ascii_case(known);
    if is("basic") {
        builder.add_as(field, FieldValue::Text(credentials), FieldRole::Plain);
    } else if is("bearer") || is("token") || is("apikey") {
        add_text(builder, field, credentials);
    } else {
        // The other schemes sign each request, and name the signer beside the signature.
        let credentials = credentials.replace(':', " ");
        add_words(builder, field.with_hint(NameHint::Other), &credentials);
    }
}

/// Recognises a header such as `X-Retry-Reason`, which belongs to the attempt whatever its value
/// is.
fn is_retry_header(header: &str) -> bool {
    let is_word = |word: &str| {
        ["retry", "retried", "redelivery"].iter().any(|known| word.eq_ignore_ascii_case(known))
    };
    header.split('-').any(is_word)
}
