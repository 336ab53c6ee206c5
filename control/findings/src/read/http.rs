//! An HTTP exchange as a call: its target, headers and bodies, field by field.

use std::borrow::Cow;

use brownout_policy::findings::{Attempt, Reach};
use percent_encoding::percent_decode_str;
use serde_json::Value as Json;

use super::body::{add_form, add_json, add_other, add_text, add_words, as_text, parse_document};
use super::compression::expand;
use super::intent::{Intent, is_json_rpc, is_refusal};
use super::{Context, Route, Sighting, Unreadable, protobuf, xml};
use crate::call::{Call, Effect};
use crate::sketch::{Hint, Name, Place, Role, Sketch, Sketcher, Value};

pub(super) const MAX_HEADERS: usize = 256;

/// They describe the connection, the encoding or the client, and say nothing about the operation.
#[rustfmt::skip]
const IGNORED_HEADERS: [&str; 21] = [
    "accept", "accept-encoding", "accept-language", "connection", "content-encoding",
    "content-length", "content-type", "expect", "forwarded", "grpc-accept-encoding",
    "grpc-encoding", "http2-settings", "keep-alive", "te", "trailer", "transfer-encoding",
    "upgrade", "user-agent", "via", "x-forwarded-for", "x-forwarded-port",
];

#[derive(Clone, Copy)]
pub(super) struct Headers<'a>(&'a [httparse::Header<'a>]);

/// A request or an answer, with its body expanded.
struct Message<'a> {
    headers: Headers<'a>,
    content_type: &'a str,
    body: Cow<'a, [u8]>,
    document: Option<Json>,
}

pub(super) fn read(
    attempt: &Attempt,
    context: &Context,
    emit: &mut dyn FnMut(Sighting<'_>),
) -> Result<(), Unreadable> {
    let (line, rest) = split_first_line(&attempt.request.bytes).ok_or(Unreadable)?;
    let mut words = line.split(' ');
    let (method, target) = words.next().zip(words.next()).ok_or(Unreadable)?;
    let (path, query) = split_target(target);
    let mut room = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let request = Message::parse(rest, &mut room).ok_or(Unreadable)?;
    let intent = request.intent(method, path, query);

    let mut sketcher = context.sketcher(attempt.course.began);
    add_target(&mut sketcher, path, query);
    add_request_headers(&mut sketcher, request.headers, context);
    request.add_body(&mut sketcher, Name::root(Place::Body));
    let mut call = Call {
        course: attempt.course,
        effect: intent.effect,
        is_to_service: true,
        request: sketcher.finish(),
        is_partial: !attempt.request.is_whole,
        ..Call::default()
    };
    if call.effect != Effect::Read {
        read_answer(attempt, context, !intent.procedure.is_empty(), &mut call);
    }
    let route = Route { method, path: Some(path), is_grpc: request.is_grpc() };
    emit(Sighting { route, procedure: context.key.hash(&intent.procedure), call });
    Ok(())
}

fn read_answer(attempt: &Attempt, context: &Context, is_procedure: bool, call: &mut Call) {
    let Some((line, rest)) = split_first_line(&attempt.answer.bytes) else { return };
    let mut room = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let Some(answer) = Message::parse(rest, &mut room) else { return };
    call.status = line.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or_default();
    call.is_replay = answer.is_replay();
    if is_procedure && answer.document.as_ref().is_some_and(is_refusal) {
        call.course.reach = Reach::Nothing;
    }
    call.answer = answer.sketch_as_answer(context.sketcher(attempt.course.ended), &call.request);
}

impl<'a> Headers<'a> {
    /// Also returns what follows the headers.
    pub fn parse(
        bytes: &'a [u8],
        room: &'a mut [httparse::Header<'a>],
    ) -> Option<(Self, &'a [u8])> {
        match httparse::parse_headers(bytes, room).ok()? {
            httparse::Status::Complete((length, headers)) => {
                Some((Self(headers), &bytes[length..]))
            }
            httparse::Status::Partial => None,
        }
    }

    /// It is empty if the header is missing.
    pub fn get(self, name: &str) -> &'a str {
        let found = self.0.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
    }

    fn iter(self) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.0.iter().map(|header| (header.name, String::from_utf8_lossy(header.value)))
    }
}

impl<'a> Message<'a> {
    fn parse(bytes: &'a [u8], room: &'a mut [httparse::Header<'a>]) -> Option<Self> {
        let (headers, body) = Headers::parse(bytes, room)?;
        let content_type = headers.get("content-type");
        let body = expand(headers.get("content-encoding"), body);
        let document = parse_document(content_type, &body);
        Some(Self { headers, content_type, body, document })
    }

    fn is_grpc(&self) -> bool {
        self.content_type.starts_with("application/grpc")
    }

    fn intent(&self, method: &str, path: &str, query: &str) -> Intent {
        match method {
            "GET" | "HEAD" | "OPTIONS" | "TRACE" | "QUERY" | "SEARCH" | "PROPFIND" | "REPORT" => {
                return Intent::plain(Effect::Read);
            }
            "POST" => {}
            "PATCH" => return Intent::plain(Effect::Additive),
            "PUT" => return Intent::plain(Effect::Upsert),
            _ => return Intent::plain(Effect::Idempotent),
        }
        if self.is_grpc() {
            return Intent::of_procedure(path, Effect::Additive);
        }
        if let Some(intent) = self.document.as_ref().and_then(Intent::of_document) {
            return intent;
        }
        let text = if self.document.is_none() { as_text(&self.body) } else { None };
        let text = text.unwrap_or_default();
        if self.content_type.starts_with("application/graphql") {
            return Intent::of_graphql(text, None).unwrap_or(Intent::plain(Effect::Unknown));
        }
        match self.procedure(text, query) {
            Some(name) => Intent::of_procedure(&name, Effect::Additive),
            None => Intent::of_path(path),
        }
    }

    /// As Amazon's two protocols, XML-RPC and SOAP name it.
    fn procedure(&self, text: &str, query: &str) -> Option<String> {
        let action = |form: &str| {
            let mut pairs = form_urlencoded::parse(form.as_bytes());
            pairs.find(|(key, _)| key == "Action").map(|(_, action)| action.into_owned())
        };
        match self.headers.get("x-amz-target") {
            "" if text.trim_start().starts_with('<') => xml::procedure(text),
            "" => action(text).or_else(|| action(query)),
            target => Some(target.into()),
        }
    }

    fn add_body(&self, sketcher: &mut Sketcher, root: Name) {
        match &self.document {
            Some(Json::Array(batch)) if batch.iter().all(is_json_rpc) => {
                for (index, message) in batch.iter().enumerate() {
                    add_json_rpc(sketcher, root.item(index), message);
                }
            }
            Some(message) if is_json_rpc(message) => add_json_rpc(sketcher, root, message),
            Some(document) => add_json(sketcher, root, document),
            None if self.is_grpc() || self.content_type.starts_with("application/connect+") => {
                let coding = match self.headers.get("grpc-encoding") {
                    "" => self.headers.get("connect-content-encoding"),
                    coding => coding,
                };
                protobuf::add_frames(sketcher, root, (self.content_type, coding), &self.body);
            }
            None => add_other(sketcher, root, self.content_type, &self.body),
        }
    }

    fn sketch_as_answer(&self, mut sketcher: Sketcher, request: &Sketch) -> Sketch {
        let root = Name::root(Place::Answer);
        for (name, value) in self.headers.iter() {
            if name.eq_ignore_ascii_case("location") {
                let (path, _) = split_target(&value);
                let id = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
                sketcher.add(root.child(name).hinting(Hint::OwnId), Value::from_text(id));
            } else if names_a_result(name) {
                sketcher.add(root.child(name), Value::from_text(&value));
            }
        }
        self.add_body(&mut sketcher, root);
        sketcher.finish_answer(request)
    }

    /// Whether an answer says that it repeats an earlier one.
    fn is_replay(&self) -> bool {
        let is_marker = |name: &str| {
            let name = name.to_ascii_lowercase();
            ["replay", "duplicate", "dedup"].iter().any(|word| name.contains(word))
        };
        let in_headers = |(name, value): (&str, Cow<'_, str>)| {
            (value.eq_ignore_ascii_case("true") || value == "1") && is_marker(name)
        };
        let in_body = |(name, value): (&String, &Json)| match value {
            Json::Bool(flag) => *flag && is_marker(name),
            Json::String(word) if matches!(&**name, "status" | "result") => {
                is_marker(word) || word.to_ascii_lowercase().starts_with("already")
            }
            _ => false,
        };
        let members = self.document.as_ref().and_then(Json::as_object);
        self.headers.iter().any(in_headers) || members.is_some_and(|all| all.iter().any(in_body))
    }
}

/// Servers and gateways put many ids of their own in headers, so only these nouns count.
fn names_a_result(header: &str) -> bool {
    let Some((noun, id)) = header.rsplit_once('-') else { return false };
    let noun = noun.rsplit('-').next().unwrap_or(noun);
    let nouns = ["order", "payment", "charge", "message", "job", "resource", "entity", "object"];
    id.eq_ignore_ascii_case("id") && nouns.iter().any(|known| known.eq_ignore_ascii_case(noun))
}

/// The `id` of a JSON-RPC message only pairs it with its answer.
fn add_json_rpc(sketcher: &mut Sketcher, name: Name, message: &Json) {
    for (key, member) in message.as_object().into_iter().flatten() {
        let child = name.child(key);
        add_json(
            sketcher,
            if key == "id" { child.hinting(Hint::PerAttempt) } else { child },
            member,
        );
    }
}

fn add_target(sketcher: &mut Sketcher, path: &str, query: &str) {
    let root = Name::root(Place::Body);
    for (index, segment) in path.split('/').enumerate().skip(1) {
        let name = root.within(u64::MAX).item(index).hinting(Hint::Id);
        sketcher.add(name, Value::from_text(&percent_decode_str(segment).decode_utf8_lossy()));
    }
    add_form(sketcher, root.within(u64::MAX - 1), query);
}

fn add_request_headers(sketcher: &mut Sketcher, headers: Headers<'_>, context: &Context) {
    for (header, value) in headers.iter() {
        let is = |known: &str| header.eq_ignore_ascii_case(known);
        if IGNORED_HEADERS.into_iter().any(is) {
            continue;
        }
        let name = Name::root(Place::Header).child(header);
        if context.lookout.idempotency_headers.iter().any(|known| is(known)) {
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

fn split_first_line(bytes: &[u8]) -> Option<(Cow<'_, str>, &[u8])> {
    let bytes = bytes.trim_ascii_start();
    let end = memchr::memchr(b'\n', bytes)?;
    Some((String::from_utf8_lossy(bytes[..end].trim_ascii_end()), &bytes[end + 1..]))
}

/// The path and the query, also of a target in absolute form.
fn split_target(target: &str) -> (&str, &str) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let path = match path.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => {
            rest.find('/').map_or("/", |at| &rest[at..])
        }
        _ => path,
    };
    (path, query)
}
