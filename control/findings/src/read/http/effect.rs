//! Works out what an HTTP request does when it is repeated, from its method and the protocol that
//! it carries.

use serde_json::Value as Json;

use super::intent::RequestIntent;
use super::message::HttpMessage;
use crate::call::RepeatEffect;
use crate::read::format::xml;
use crate::read::verbs::effect_of_name;

pub(super) fn infer_intent(
    request: &HttpMessage<'_>,
    method: &str,
    (path, query): (&str, &str),
) -> RequestIntent {
    match method {
        "GET" | "HEAD" | "OPTIONS" | "TRACE" | "QUERY" | "SEARCH" | "PROPFIND" | "REPORT" => {
            RequestIntent::plain(RepeatEffect::Read)
        }
        "POST" => of_post(request, path, query),
        "PATCH" => RequestIntent::plain(of_patch(request)),
        "PUT" => RequestIntent::plain(RepeatEffect::Upsert),
        _ => RequestIntent::plain(RepeatEffect::Idempotent),
    }
}

fn of_post(request: &HttpMessage<'_>, path: &str, query: &str) -> RequestIntent {
    if request.is_grpc() {
        return RequestIntent::of_procedure(path, RepeatEffect::Additive);
    }
    if let Some(intent) = request.document.as_ref().and_then(RequestIntent::of_document) {
        return intent;
    }
    let (text, document) = (request.text(), request.document.as_ref().unwrap_or(&Json::Null));
    if request.content_type.starts_with("application/graphql") {
        return RequestIntent::of_graphql(text, None)
            .unwrap_or(RequestIntent::plain(RepeatEffect::Unknown));
    }
    // This is an OAuth token request, and issuing a second access token does no harm.
    if document["grant_type"].is_string() || form_value(text, "grant_type").is_some() {
        return RequestIntent::plain(RepeatEffect::Read);
    }
    let Some(name) = rpc_procedure_name(request, query) else {
        return RequestIntent::of_path(path);
    };
    let intent = RequestIntent::of_procedure(&name, RepeatEffect::Additive);
    match document["UpdateExpression"].as_str() {
        Some(expression) => {
            RequestIntent { effect: of_update_expression(expression, document), ..intent }
        }
        None => intent,
    }
}

/// Finds the procedure's name where Amazon's two protocols, XML-RPC and SOAP put it.
fn rpc_procedure_name(request: &HttpMessage<'_>, query: &str) -> Option<String> {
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

/// Judges a DynamoDB expression such as `SET n = n + :one`. Its `ADD` adds either a number, or a
/// member to a set.
fn of_update_expression(expression: &str, request: &Json) -> RepeatEffect {
    let mut values = request["ExpressionAttributeValues"].as_object().into_iter().flatten();
    let adds_number = expression.split_whitespace().any(|word| word.eq_ignore_ascii_case("add"))
        && values.any(|(_, value)| value["N"].is_string());
    let adds = adds_number || expression.contains(['+', '-']) || expression.contains("list_append");
    if adds { RepeatEffect::Additive } else { RepeatEffect::Idempotent }
}

fn of_patch(request: &HttpMessage<'_>) -> RepeatEffect {
    if request.content_type.contains("merge-patch") {
        return RepeatEffect::Idempotent;
    }
    match &request.document {
        Some(Json::Array(steps)) if steps.iter().all(|step| step["op"].is_string()) => {
            steps.iter().map(of_json_patch_step).max().unwrap_or(RepeatEffect::Idempotent)
        }
        Some(Json::Object(members)) if !members.iter().any(asks_to_add) => RepeatEffect::Update,
        _ => RepeatEffect::Additive,
    }
}

/// Judges a step of an RFC 6902 patch. In a list, a second `add` or `remove` affects other elements
/// than the first.
fn of_json_patch_step(step: &Json) -> RepeatEffect {
    let last = step["path"].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let is_in_list = last == "-" || last.parse::<u64>().is_ok();
    match step["op"].as_str() {
        Some("replace" | "test") => RepeatEffect::Idempotent,
        Some("add" | "remove" | "copy" | "move") if !is_in_list => RepeatEffect::Idempotent,
        _ => RepeatEffect::Additive,
    }
}

/// Whether a member asks to add to a value, as `{"add": 5}`, `{"$inc": {"n": 1}}` and `{"op":
/// "append"}` do.
fn asks_to_add((name, value): (&String, &Json)) -> bool {
    let adds = |word: &str| {
        let word = word.trim_start_matches('$');
        matches!(word, "inc" | "by" | "amount")
            || word.ends_with("delta")
            || effect_of_name(word) == Some(RepeatEffect::Additive)
    };
    adds(name)
        || (matches!(&**name, "op" | "operation" | "action") && value.as_str().is_some_and(adds))
}
