//! A request's target, headers and body as fields.

use percent_encoding::percent_decode_str;

use super::message::{Headers, Message};
use crate::read::Context;
use crate::read::body::{add_form, add_text, add_words};
use crate::sketch::{Hint, Name, Place, Role, Sketch, Sketcher, Value, has_digit};

/// They describe the connection, the encoding or the client, and say nothing about the operation.
#[rustfmt::skip]
const IGNORED_HEADERS: [&str; 21] = [
    "accept", "accept-encoding", "accept-language", "connection", "content-encoding",
    "content-length", "content-type", "expect", "forwarded", "grpc-accept-encoding",
    "grpc-encoding", "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding",
    "upgrade", "user-agent", "via", "x-forwarded-for", "x-forwarded-port",
];

pub(super) fn sketch(
    request: &Message<'_>,
    (path, query): (&str, &str),
    mut sketcher: Sketcher,
    context: &Context,
) -> Sketch {
    add_target(&mut sketcher, path, query);
    add_headers(&mut sketcher, request.headers, context);
    request.add_body(&mut sketcher, Name::root(Place::Body));
    sketcher.finish()
}

fn add_target(sketcher: &mut Sketcher, path: &str, query: &str) {
    let root = Name::root(Place::Body);
    for (index, segment) in path.split('/').enumerate().skip(1) {
        let name = root.within(u64::MAX).item(index).hinting(Hint::Id);
        let segment = percent_decode_str(segment).decode_utf8_lossy();
        let value = Value::from_text(&segment);
        match sketcher.role_of(name, value) {
            Role::Identifier if !has_digit(&segment) => {
                sketcher.add_as(name, value, Role::Plain);
            }
            role => sketcher.add_as(name, value, role),
        }
    }
    add_form(sketcher, root.within(u64::MAX - 1), query);
}

fn add_headers(sketcher: &mut Sketcher, headers: Headers<'_>, context: &Context) {
    for (header, value) in headers.iter() {
        let is = |known: &str| header.eq_ignore_ascii_case(known);
        if IGNORED_HEADERS.into_iter().any(is) {
            continue;
        }
        let name = Name::root(Place::Header).child(header);
        if context.findings_settings.idempotency_headers.iter().any(|known| is(known)) {
            sketcher.add(name.hinting(Hint::IdempotencyKey), Value::from_text(&value));
        } else if is("host") {
            sketcher.add_as(name, Value::Text(&value), Role::Plain);
        } else if is("authorization") {
            add_authorization(sketcher, name, &value);
        } else if is("cookie") {
            for (key, value) in value.split(';').filter_map(|cookie| cookie.split_once('=')) {
                add_text(sketcher, name.child(key.trim()).hinting(Hint::Token), value);
            }
            if !value.contains('=') {
                sketcher.add(name, Value::Text(&value));
            }
        } else if name.hint == Hint::Other && is_about_retrying(header) {
            sketcher.add_as(name, Value::Text(&value), Role::Volatile);
        } else if is("traceparent") {
            // The trace is one for each request at the front, and the span one for each attempt.
            for (index, part) in value.split('-').enumerate().skip(1).take(2) {
                sketcher.add(name.item(index), Value::Text(part));
            }
        } else {
            add_text(sketcher, name, &value);
        }
    }
}

fn add_authorization(sketcher: &mut Sketcher, name: Name, value: &str) {
    let (scheme, credentials) = value.split_once(' ').unwrap_or(("Bearer", value));
    let is = |known: &str| scheme.eq_ignore_ascii_case(known);
    if is("basic") {
        sketcher.add_as(name, Value::Text(credentials), Role::Plain);
    } else if is("bearer") || is("token") || is("apikey") {
        add_text(sketcher, name, credentials);
    } else {
        // The other schemes sign each request, and name the signer beside the signature.
        let credentials = credentials.replace(':', " ");
        add_words(sketcher, name.hinting(Hint::Other), &credentials);
    }
}

/// Such as `X-Retry-Reason`, which belongs to the attempt whatever it holds.
fn is_about_retrying(header: &str) -> bool {
    let is_word = |word: &str| {
        ["retry", "retried", "redelivery"].iter().any(|known| word.eq_ignore_ascii_case(known))
    };
    header.split('-').any(is_word)
}
