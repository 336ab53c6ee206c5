//! Whether an HTTP request reads or writes, by what the protocol that it carries says.

use graphql_parser::query::{Definition, OperationDefinition};
use heck::ToSnakeCase;
use serde_json::Value as Json;

use crate::call::Effect;

/// A longer name is no procedure's, and a longer GraphQL document is not parsed.
const MAX_NAME_BYTES: usize = 200;
const MAX_GRAPHQL_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Intent {
    pub effect: Effect,
    /// Tells apart the procedures behind one endpoint, if it has any. It is only ever hashed.
    pub procedure: Option<String>,
    pub is_guessed_from_path: bool,
}

impl Intent {
    pub fn plain(effect: Effect) -> Self {
        Self { effect, procedure: None, is_guessed_from_path: false }
    }

    /// `otherwise` is for a name with no verb that we know.
    pub fn of_procedure(name: &str, otherwise: Effect) -> Self {
        Self::named(name, effect_of_name(name).unwrap_or(otherwise))
    }

    fn named(name: &str, effect: Effect) -> Self {
        Self { procedure: Some(name.into()), ..Self::plain(effect) }
    }

    /// For a JSON-RPC or GraphQL request, or a batch of them.
    pub fn of_document(document: &Json) -> Option<Self> {
        if let Json::Array(batch) = document {
            let intents: Option<Vec<_>> = batch.iter().map(Self::of_message).collect();
            let mut writes = intents?;
            let first = writes.first().cloned();
            writes.retain(|intent| intent.effect != Effect::Read);
            writes.dedup();
            return match writes.len() {
                0 => first,
                1 => writes.pop(),
                // No one name stands for them all.
                _ => {
                    writes.iter().map(|write| write.effect).max().map(|most| Self::named("", most))
                }
            };
        }
        Self::of_message(document)
    }

    fn of_message(message: &Json) -> Option<Self> {
        if is_json_rpc(message) {
            return Some(Self::of_procedure(message["method"].as_str()?, Effect::Unknown));
        }
        let name = message["operationName"].as_str();
        match message["query"].as_str() {
            Some(query) => Self::of_graphql(query, name),
            None if message["extensions"]["persistedQuery"].is_object() => {
                Some(Self::of_procedure(name.unwrap_or_default(), Effect::Unknown))
            }
            None => None,
        }
    }

    /// `name` chooses among the document's operations.
    pub fn of_graphql(query: &str, name: Option<&str>) -> Option<Self> {
        if query.len() > MAX_GRAPHQL_BYTES {
            return Some(Self::plain(Effect::Unknown));
        }
        let document = graphql_parser::parse_query::<&str>(query).ok()?;
        let operations = document.definitions.iter().filter_map(|definition| match definition {
            Definition::Operation(OperationDefinition::Mutation(mutation)) => {
                Some((mutation.name, effect_of_mutation(&mutation.selection_set)))
            }
            Definition::Operation(OperationDefinition::Query(query)) => {
                Some((query.name, Effect::Read))
            }
            Definition::Operation(_) => Some((None, Effect::Read)),
            Definition::Fragment(_) => None,
        });
        let chosen =
            operations.max_by_key(|(own, effect)| (name.is_some() && *own == name, *effect));
        chosen.map(|(own, effect)| Self::named(own.unwrap_or_default(), effect))
    }

    /// For a POST that names what it does in its path alone.
    pub fn of_path(path: &str) -> Self {
        let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let verb = last.rsplit([':', '.']).next().unwrap_or(last);
        // A lone word such as `list` or `check` may as well be a noun.
        let is_procedure = verb != last || last.contains(|c: char| c.is_ascii_uppercase());
        let effect = match verb.trim_start_matches('_') {
            "search" | "msearch" | "mget" | "query" | "lookup" | "find" | "get" | "fetch"
            | "validate" | "preview" | "estimate" | "calculate" | "introspect" => Effect::Read,
            "count" | "explain" if verb.starts_with('_') => Effect::Read,
            _ if is_procedure => effect_of_name(verb).unwrap_or(Effect::Additive),
            _ => Effect::Additive,
        };
        Self { is_guessed_from_path: true, ..Self::plain(effect) }
    }
}

pub(super) fn is_json_rpc(message: &Json) -> bool {
    let has = |member| message.get(member).is_some();
    has("jsonrpc") || (message["method"].is_string() && has("params") && has("id"))
}

/// Whether a JSON-RPC or GraphQL answer says that nothing was done, under a status of 200.
pub(super) fn is_refusal(answer: &Json) -> bool {
    let has_no_data = match &answer["data"] {
        Json::Object(results) => results.values().all(is_empty_result),
        data => data.is_null(),
    };
    (answer["error"].is_object() && answer["result"].is_null())
        || (answer["errors"].is_array() && has_no_data)
}

/// It is null, or an object with nothing but nulls.
fn is_empty_result(result: &Json) -> bool {
    result.as_object().map_or(result.is_null(), |members| members.values().all(Json::is_null))
}

fn effect_of_mutation<'a>(selected: &graphql_parser::query::SelectionSet<'a, &'a str>) -> Effect {
    let effects = selected.items.iter().map(|item| match item {
        graphql_parser::query::Selection::Field(field) => effect_of_name(field.name),
        _ => None,
    });
    // A mutation writes, whatever its name says.
    let writes = |effect: Option<Effect>| effect.filter(|effect| *effect != Effect::Read);
    effects.map(|effect| writes(effect).unwrap_or(Effect::Additive)).max().unwrap_or_default()
}

/// By the verb in a name such as `shop.Orders/GetOrder`, `orders.list` or `eth_getBalance`.
pub(super) fn effect_of_name(name: &str) -> Option<Effect> {
    let name = name.trim_matches('"').rsplit(['.', '/', ':', '#']).next()?;
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let snake_case = name.to_snake_case();
    let words: Vec<&str> = snake_case.split('_').collect();
    if let ["eth" | "net" | "web3", verb, ..] = words[..] {
        let is_write = matches!(verb, "send" | "submit" | "new");
        return Some(if is_write { Effect::Additive } else { Effect::Read });
    }
    // `GetOrCreate` and `CheckAndCharge` do what their most harmful part does.
    let mut effect = Effect::Read;
    for part in words.split(|word| matches!(*word, "and" | "or")) {
        effect = effect.max(effect_of_words(part)?);
    }
    Some(effect)
}

fn effect_of_words(words: &[&str]) -> Option<Effect> {
    match words {
        // These two put a new thing, and that one ends a purchase.
        ["put", "record" | "records" | "events" | "log" | "metric", ..]
        | ["check", "out" | "in", ..] => Some(Effect::Additive),
        ["batch" | "bulk" | "multi" | "transact", rest @ ..] => effect_of_words(rest),
        [first, .., last] if effect_of_verb(first).is_none() => {
            // In `orderGet` and `wallet_getBalance`, a noun comes first.
            effect_of_verb(words[1]).or_else(|| effect_of_verb(last)).filter(|effect| {
                *effect == Effect::Additive || words.iter().any(|word| is_never_a_noun(word))
            })
        }
        [first, ..] => effect_of_verb(first),
        [] => None,
    }
}

fn is_never_a_noun(word: &str) -> bool {
    matches!(word, "get" | "find" | "fetch" | "describe" | "delete" | "remove" | "upsert")
}

fn effect_of_verb(verb: &str) -> Option<Effect> {
    match verb {
        "get" | "list" | "read" | "fetch" | "find" | "search" | "query" | "lookup" | "describe"
        | "check" | "watch" | "count" | "scan" | "head" | "show" | "ping" | "health" | "is"
        | "has" | "exists" | "validate" | "verify" | "estimate" | "calculate" | "preview"
        | "retrieve" | "select" | "status" | "info" | "echo" | "mget" | "range" | "receive" => {
            Some(Effect::Read)
        }
        "put" | "set" | "delete" | "del" | "remove" | "upsert" | "replace" | "cancel" | "clear" => {
            Some(Effect::Idempotent)
        }
        "update" | "modify" | "edit" | "patch" | "change" | "rename" | "mark" => {
            Some(Effect::Update)
        }
        "create" | "add" | "append" | "insert" | "send" | "submit" | "place" | "post"
        | "publish" | "push" | "enqueue" | "charge" | "pay" | "refund" | "transfer" | "deposit"
        | "withdraw" | "debit" | "credit" | "increment" | "incr" | "decrement" | "reserve"
        | "book" | "ship" | "buy" | "purchase" | "register" | "record" | "new" | "start" => {
            Some(Effect::Additive)
        }
        _ if verb.starts_with("get") => Some(Effect::Read),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_procedure_goes_by_its_verb() {
        for (names, effect) in [
            (&["eth_getBalance", "eth_call", "orders.list", "tools/list"][..], Some(Effect::Read)),
            (&["/shop.Pay/GetCharge", "BatchGetItem", "wallet_getBalance"], Some(Effect::Read)),
            (&["DynamoDB_20120810.PutItem", "DeleteMessage"], Some(Effect::Idempotent)),
            (
                &["GetOrCreate", "PutRecord", "eth_sendTransaction", "CheckOut"],
                Some(Effect::Additive),
            ),
            (&["UpdateUser", "users.update"], Some(Effect::Update)),
            (&["tools/call", "ImportList", "CheckAndFrob", ""], None),
        ] {
            for name in names {
                assert_eq!(effect_of_name(name), effect, "{name}");
            }
        }
    }

    #[test]
    fn a_path_reads_only_if_its_last_segment_is_surely_a_verb() {
        for path in ["/orders/_search", "/v1/orders:batchGet", "/twirp/a.B/GetOrder", "/users.list"]
        {
            assert_eq!(Intent::of_path(path).effect, Effect::Read, "{path}");
        }
        for path in ["/orders", "/list", "/check", "/searches", "/"] {
            assert_eq!(Intent::of_path(path).effect, Effect::Additive, "{path}");
        }
    }
}
