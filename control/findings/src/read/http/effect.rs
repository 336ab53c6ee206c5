//! What an HTTP request does when it is repeated, by its method and the protocol that it carries.

use serde_json::Value as Json;

use super::message::Message;
use crate::call::Effect;
use crate::read::intent::{Intent, effect_of_name};
use crate::read::xml;

pub(super) fn intent(request: &Message<'_>, method: &str, (path, query): (&str, &str)) -> Intent {
    match method {
        "GET" | "HEAD" | "OPTIONS" | "TRACE" | "QUERY" | "SEARCH" | "PROPFIND" | "REPORT" => {
            Intent::plain(Effect::Read)
        }
        "POST" => of_post(request, path, query),
        "PATCH" => Intent::plain(of_patch(request)),
        "PUT" => Intent::plain(Effect::Upsert),
        _ => Intent::plain(Effect::Idempotent),
    }
}

fn of_post(request: &Message<'_>, path: &str, query: &str) -> Intent {
    if request.is_grpc() {
        return Intent::of_procedure(path, Effect::Additive);
    }
    if let Some(intent) = request.document.as_ref().and_then(Intent::of_document) {
        return intent;
    }
    let (text, document) = (request.text(), request.document.as_ref().unwrap_or(&Json::Null));
    if request.content_type.starts_with("application/graphql") {
        return Intent::of_graphql(text, None).unwrap_or(Intent::plain(Effect::Unknown));
    }
    // A second access token does no harm.
    if document["grant_type"].is_string() || form_value(text, "grant_type").is_some() {
        return Intent::plain(Effect::Read);
    }
    let Some(name) = procedure(request, query) else { return Intent::of_path(path) };
    let intent = Intent::of_procedure(&name, Effect::Additive);
    match document["UpdateExpression"].as_str() {
        Some(expression) => Intent { effect: of_update_expression(expression, document), ..intent },
        None => intent,
    }
}

/// As Amazon's two protocols, XML-RPC and SOAP name it.
fn procedure(request: &Message<'_>, query: &str) -> Option<String> {
    let text = request.text();
    match request.headers.get("x-amz-target") {
        "" if text.trim_start().starts_with('<') => xml::procedure(text),
        "" => form_value(text, "Action").or_else(|| form_value(query, "Action")),
        target => Some(target.into()),
    }
}

fn form_value(form: &str, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(form.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// DynamoDB's, such as `SET n = n + :one`. Its `ADD` adds a number, or a member to a set.
fn of_update_expression(expression: &str, request: &Json) -> Effect {
    let mut values = request["ExpressionAttributeValues"].as_object().into_iter().flatten();
    let adds_number = expression.split_whitespace().any(|word| word.eq_ignore_ascii_case("add"))
        && values.any(|(_, value)| value["N"].is_string());
    let adds = adds_number || expression.contains(['+', '-']) || expression.contains("list_append");
    if adds { Effect::Additive } else { Effect::Idempotent }
}

fn of_patch(request: &Message<'_>) -> Effect {
    if request.content_type.contains("merge-patch") {
        return Effect::Idempotent;
    }
    match &request.document {
        Some(Json::Array(steps)) if steps.iter().all(|step| step["op"].is_string()) => {
            steps.iter().map(of_json_patch_step).max().unwrap_or(Effect::Idempotent)
        }
        Some(Json::Object(members)) if !members.iter().any(asks_to_add) => Effect::Update,
        _ => Effect::Additive,
    }
}

/// RFC 6902. In a list, a second `add` or `remove` meets other elements than the first.
fn of_json_patch_step(step: &Json) -> Effect {
    let last = step["path"].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let is_in_list = last == "-" || last.parse::<u64>().is_ok();
    match step["op"].as_str() {
        Some("replace" | "test") => Effect::Idempotent,
        Some("add" | "remove" | "copy" | "move") if !is_in_list => Effect::Idempotent,
        _ => Effect::Additive,
    }
}

/// As `{"add": 5}`, `{"$inc": {"n": 1}}` and `{"op": "append"}` do.
fn asks_to_add((name, value): (&String, &Json)) -> bool {
    let adds = |word: &str| {
        let word = word.trim_start_matches('$');
        matches!(word, "inc" | "by" | "amount")
            || word.ends_with("delta")
            || effect_of_name(word) == Some(Effect::Additive)
    };
    adds(name)
        || (matches!(&**name, "op" | "operation" | "action") && value.as_str().is_some_and(adds))
}
