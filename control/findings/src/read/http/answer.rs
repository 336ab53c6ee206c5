//! What an HTTP answer says about the work that was done.

use std::borrow::Cow;

use brownout_policy::findings::UpstreamProgress;
use serde_json::Value as Json;

use super::message::{MAX_HEADERS, Message, split_first_line, split_target};
use crate::call::{Call, Effect};
use crate::read::body::add_form;
use crate::read::intent::{Intent, is_refusal};
use crate::sketch::{Key, Name, Role, Sketch, Sketcher, Value, has_digit, mix};

/// The members in which an answer says how it went.
#[rustfmt::skip]
const REMARKS: [&str; 9] = [
    "ok", "success", "accepted", "status", "result", "message", "detail", "error", "code",
];
/// A longer text is a page, and no remark.
const MAX_REMARK_BYTES: usize = 200;

/// The request that is answered.
pub(super) struct Question<'a> {
    pub path: &'a str,
    pub intent: &'a Intent,
    pub document: Option<&'a Json>,
}

pub(super) fn read(bytes: &[u8], question: &Question<'_>, sketcher: Sketcher, call: &mut Call) {
    let Some((line, rest)) = split_first_line(bytes) else { return };
    call.status = line.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or_default();
    if call.effect == Effect::Read {
        // Its path seemed to end in a verb that reads. Only the upstream can say otherwise.
        if call.status != 201 {
            return;
        }
        call.effect = Effect::Unknown;
    }
    let mut room = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let Some(answer) = Message::parse(rest, &mut room) else { return };
    let document = answer.document.as_ref();
    if question.intent.procedure.is_some() && document.is_some_and(is_refusal) {
        call.course.reach = UpstreamProgress::Nothing;
    }
    call.is_replay = is_replay(&answer);
    call.is_mirrored = call.effect == Effect::Update
        && question.document.zip(document).is_some_and(|(sent, shown)| mirrors(shown, sent));
    call.remark = mix(call.status.into(), remark(&answer, sketcher.key));
    call.has_created = has_created(call.status, document.unwrap_or(&Json::Null));
    call.answer = sketch(&answer, question.answer_root(), sketcher, &call.request);
}

impl Question<'_> {
    fn answer_root(&self) -> Name {
        if let Some(procedure) = &self.intent.procedure {
            return Name::answer_to(procedure, "");
        }
        let mut parts = self.path.rsplit('/');
        let subject = parts.find(|part| !part.is_empty() && !has_digit(part)).unwrap_or_default();
        // The container's id stands between the two, as in `/tickets/7/comments`.
        let container = parts.nth(1).filter(|word| word.ends_with('s'));
        Name::answer_to(subject, container.unwrap_or_default())
    }
}

fn sketch(answer: &Message<'_>, root: Name, mut sketcher: Sketcher, request: &Sketch) -> Sketch {
    for (name, value) in answer.headers.iter() {
        if name.eq_ignore_ascii_case("location") {
            add_location(&mut sketcher, root.child(name), &value);
        } else if names_a_result(name) {
            sketcher.add(root.child(name), Value::from_text(&value));
        }
    }
    answer.add_body(&mut sketcher, root);
    sketcher.finish_answer(request)
}

/// `/orders/17/receipt` names what was made. `/thanks` may be the same for all.
fn add_location(sketcher: &mut Sketcher, name: Name, location: &str) {
    let (path, query) = split_target(location);
    let is_version = |part: &str| part.len() <= 3 && part.starts_with('v');
    let mut parts = path.rsplit('/');
    match parts.find(|part| has_digit(part) && !is_version(part)) {
        Some(id) => {
            let kind = name.child(parts.next().unwrap_or_default().trim_end_matches('s'));
            sketcher.add(Name { noun: kind.noun, ..kind.child("id") }, Value::from_text(id));
        }
        None => sketcher.add_as(name, Value::Text(path), Role::Identifier),
    }
    add_form(sketcher, name, query);
}

/// Whether it says that it made something, or that it did not.
fn has_created(status: u16, document: &Json) -> Option<bool> {
    let said = ["created", "inserted"].iter().find_map(|name| match &document[name] {
        Json::Bool(flag) => Some(*flag),
        // A large number is the time of creation.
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

/// Whether it says that it repeats an earlier answer.
fn is_replay(answer: &Message<'_>) -> bool {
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
    let members = answer.document.as_ref().and_then(Json::as_object);
    answer.headers.iter().any(in_headers) || members.is_some_and(|all| all.iter().any(in_body))
}

/// Servers and gateways put many ids of their own in headers, so only these nouns count.
fn names_a_result(header: &str) -> bool {
    let Some((noun, id)) = header.rsplit_once('-') else { return false };
    let noun = noun.rsplit('-').next().unwrap_or(noun);
    let nouns = ["order", "payment", "charge", "message", "job", "resource", "entity", "object"];
    id.eq_ignore_ascii_case("id") && nouns.iter().any(|known| known.eq_ignore_ascii_case(noun))
}

/// Words with digits are left out, since they may hold a time.
fn remark(answer: &Message<'_>, key: Key) -> u64 {
    let hash = |text: &str| {
        if text.len() > MAX_REMARK_BYTES || has_digit(text) { 0 } else { key.hash(text) }
    };
    let Some(document) = &answer.document else { return hash(answer.text()) };
    let hash_member = |name: &&str| match &document[name] {
        Json::Bool(flag) => 1 + u64::from(*flag),
        Json::String(text) => hash(text),
        _ => 0,
    };
    REMARKS.iter().map(hash_member).fold(0, mix)
}

/// Whether `shown`, or an object in it, has each member that was sent, with the value sent.
fn mirrors(shown: &Json, sent: &Json) -> bool {
    let inner = shown.as_object().into_iter().flat_map(|members| members.values());
    inner.chain([shown]).any(|shown| contains(shown, sent))
}

fn contains(shown: &Json, sent: &Json) -> bool {
    match sent.as_object().filter(|members| !members.is_empty()) {
        Some(members) => members.iter().all(|(name, value)| contains(&shown[name], value)),
        None => shown == sent,
    }
}
