//! Reads what an HTTP response says about the work that was done.

use std::borrow::Cow;

use brownout_policy::findings::UpstreamProgress;
use serde_json::Value as Json;

use super::intent::{RequestIntent, is_refusal};
use super::message::{HttpMessage, split_first_line, split_target};
use crate::call::{Call, RepeatEffect};
use crate::fingerprint::{
    FieldPath, FieldRole, FieldValue, Fingerprint, FingerprintBuilder, HashKey, has_digit,
    mix_hashes,
};
use crate::read::format::headers::MAX_HEADERS;
use crate::read::format::text::add_form;

/// The JSON members in which a response usually reports its outcome.
#[rustfmt::skip]
const OUTCOME_MEMBERS: [&str; 9] = [
    "ok", "success", "accepted", "status", "result", "message", "detail", "error", "code",
];
/// A longer text is a whole page, and not a report of the outcome.
const MAX_OUTCOME_BYTES: usize = 200;

/// What is needed from the request to interpret its response.
pub(super) struct RequestSummary<'a> {
    pub path: &'a str,
    pub intent: &'a RequestIntent,
    pub document: Option<&'a Json>,
}

pub(super) fn read(
    bytes: &[u8],
    request_summary: &RequestSummary<'_>,
    builder: FingerprintBuilder,
    call: &mut Call,
) {
    let Some((line, rest)) = split_first_line(bytes) else { return };
    call.status = line.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or_default();
    if call.effect == RepeatEffect::Read {
        // The path seemed to end in a verb that reads, but a 201 shows that something was created.
        if call.status != 201 {
            return;
        }
        call.effect = RepeatEffect::Unknown;
    }
    let mut header_slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let Some(response) = HttpMessage::parse(rest, &mut header_slots) else { return };
    let document = response.document.as_ref();
    if request_summary.intent.procedure.is_some() && document.is_some_and(is_refusal) {
        call.history.upstream_progress = UpstreamProgress::Nothing;
    }
    call.is_replay = is_replay(&response);
    call.response_mirrors_request = call.effect == RepeatEffect::Update
        && request_summary
            .document
            .zip(document)
            .is_some_and(|(sent, shown)| mirrors_request(shown, sent));
    call.outcome_hash = mix_hashes(call.status.into(), outcome_hash(&response, builder.key));
    call.has_created = has_created(call.status, document.unwrap_or(&Json::Null));
    call.response = fingerprint(&response, request_summary.response_root(), builder, &call.request);
}

impl RequestSummary<'_> {
    fn response_root(&self) -> FieldPath {
        if let Some(procedure) = &self.intent.procedure {
            return FieldPath::response_root(procedure, "");
        }
        let mut parts = self.path.rsplit('/');
        let subject = parts.find(|part| !part.is_empty() && !has_digit(part)).unwrap_or_default();
        // The container's id stands between the container and the subject, as in `/tickets/7/comments`.
        let container = parts.nth(1).filter(|word| word.ends_with('s'));
        FieldPath::response_root(subject, container.unwrap_or_default())
    }
}

fn fingerprint(
    response: &HttpMessage<'_>,
    root: FieldPath,
    mut builder: FingerprintBuilder,
    request: &Fingerprint,
) -> Fingerprint {
    for (name, value) in response.headers.iter() {
        if name.eq_ignore_ascii_case("location") {
            add_location(&mut builder, root.child(name), &value);
        } else if is_result_id_header(name) {
            builder.add(root.child(name), FieldValue::from_text(&value));
        }
    }
    response.add_body(&mut builder, root);
    builder.finish_response(request)
}

/// A location such as `/orders/17/receipt` names what was created, whereas `/thanks` may be the
/// same for every request.
fn add_location(builder: &mut FingerprintBuilder, name: FieldPath, location: &str) {
    let (path, query) = split_target(location);
    let is_version = |part: &str| part.len() <= 3 && part.starts_with('v');
    let mut parts = path.rsplit('/');
    match parts.find(|part| has_digit(part) && !is_version(part)) {
        Some(id) => {
            let kind = name.child(parts.next().unwrap_or_default().trim_end_matches('s'));
            builder
                .add(FieldPath { noun: kind.noun, ..kind.child("id") }, FieldValue::from_text(id));
        }
        None => builder.add_as(name, FieldValue::Text(path), FieldRole::Identifier),
    }
    add_form(builder, name, query);
}

/// Whether the response says that it created something. Returns `None` if it does not say.
fn has_created(status: u16, document: &Json) -> Option<bool> {
    let said = ["created", "inserted"].iter().find_map(|name| match &document[name] {
        Json::Bool(flag) => Some(*flag),
        // A large number is a time of creation, and not a count.
        Json::Number(count) => {
            count.as_u64().filter(|count| *count < 1 << 20).map(|count| count > 0)
        }
        _ => None,
    });
    said.or(match status {
        201 => Some(true),
        200 | 204 | 208 => Some(false),
        _ => None,
    })
}

/// Whether the response says that it replays an earlier one.
fn is_replay(response: &HttpMessage<'_>) -> bool {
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
    let members = response.document.as_ref().and_then(Json::as_object);
    response.headers.iter().any(in_headers) || members.is_some_and(|all| all.iter().any(in_body))
}

/// Servers and gateways put many ids of their own in headers, so only these nouns count.
fn is_result_id_header(header: &str) -> bool {
    let Some((noun, id)) = header.rsplit_once('-') else { return false };
    let noun = noun.rsplit('-').next().unwrap_or(noun);
    let nouns = ["order", "payment", "charge", "message", "job", "resource", "entity", "object"];
    id.eq_ignore_ascii_case("id") && nouns.iter().any(|known| known.eq_ignore_ascii_case(noun))
}

/// Hashes the words in which the response reports its outcome. Text with digits is left out,
/// because it may hold a time.
fn outcome_hash(response: &HttpMessage<'_>, key: HashKey) -> u64 {
    let hash = |text: &str| {
        if text.len() > MAX_OUTCOME_BYTES || has_digit(text) { 0 } else { key.hash(text) }
    };
    let Some(document) = &response.document else { return hash(response.text()) };
    let hash_member = |name: &&str| match &document[name] {
        Json::Bool(flag) => 1 + u64::from(*flag),
        Json::String(text) => hash(text),
        _ => 0,
    };
    OUTCOME_MEMBERS.iter().map(hash_member).fold(0, mix_hashes)
}

/// Whether `shown`, or an object directly inside it, has every member that was sent, with the same
/// value.
fn mirrors_request(shown: &Json, sent: &Json) -> bool {
    let inner = shown.as_object().into_iter().flat_map(|members| members.values());
    inner.chain([shown]).any(|shown| echoes_sent_value(shown, sent))
}

fn echoes_sent_value(shown: &Json, sent: &Json) -> bool {
    match sent.as_object().filter(|members| !members.is_empty()) {
        Some(members) => members.iter().all(|(name, value)| echoes_sent_value(&shown[name], value)),
        None => shown == sent,
    }
}
