//! Works out whether a JSON-RPC, GraphQL or plain POST request reads or writes.

use graphql_parser::query::{Definition, OperationDefinition};
use serde_json::Value as Json;

use crate::call::RepeatEffect;
use crate::read::verbs::effect_of_name;

/// A longer GraphQL document is not parsed.
const MAX_GRAPHQL_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct RequestIntent {
    pub effect: RepeatEffect,
    /// The procedure's name, if the endpoint serves several. It is never stored unhashed.
    pub procedure: Option<String>,
    pub is_guessed_from_path: bool,
}

impl RequestIntent {
    pub fn plain(effect: RepeatEffect) -> Self {
        Self { effect, procedure: None, is_guessed_from_path: false }
    }

    /// `otherwise` is the effect of a name that has no known verb.
    pub fn of_procedure(name: &str, otherwise: RepeatEffect) -> Self {
        Self::named(name, effect_of_name(name).unwrap_or(otherwise))
    }

    fn named(name: &str, effect: RepeatEffect) -> Self {
        Self { procedure: Some(name.into()), ..Self::plain(effect) }
    }

    /// Reads a JSON-RPC or GraphQL request, or a batch of them.
    pub fn of_document(document: &Json) -> Option<Self> {
        let Json::Array(batch) = document else { return Self::of_message(document) };
        let mut writes: Vec<_> = batch.iter().map(Self::of_message).collect::<Option<_>>()?;
        let first = writes.first().cloned();
        writes.retain(|intent| intent.effect != RepeatEffect::Read);
        writes.dedup();
        match writes.len() {
            0 => first,
            1 => writes.pop(),
            // No single name stands for all the writes.
            _ => Some(Self::named("", writes.iter().map(|write| write.effect).max()?)),
        }
    }

    fn of_message(message: &Json) -> Option<Self> {
        if is_json_rpc(message) {
            return Some(Self::of_procedure(message["method"].as_str()?, RepeatEffect::Unknown));
        }
        let name = message["operationName"].as_str();
        match message["query"].as_str() {
            Some(query) => Self::of_graphql(query, name),
            None if message["extensions"]["persistedQuery"].is_object() => {
                Some(Self::of_procedure(name.unwrap_or_default(), RepeatEffect::Unknown))
            }
            None => None,
        }
    }

    /// `name` chooses among the document's operations.
    pub fn of_graphql(query: &str, name: Option<&str>) -> Option<Self> {
        if query.len() > MAX_GRAPHQL_BYTES {
            return Some(Self::plain(RepeatEffect::Unknown));
        }
        let document = graphql_parser::parse_query::<&str>(query).ok()?;
        let operations = document.definitions.iter().filter_map(|definition| match definition {
            Definition::Operation(OperationDefinition::Mutation(mutation)) => {
                Some((mutation.name, effect_of_mutation(&mutation.selection_set)))
            }
            Definition::Operation(OperationDefinition::Query(query)) => {
                Some((query.name, RepeatEffect::Read))
            }
            Definition::Operation(_) => Some((None, RepeatEffect::Read)),
            Definition::Fragment(_) => None,
        });
        let chosen =
            operations.max_by_key(|(own, effect)| (name.is_some() && *own == name, *effect));
        chosen.map(|(own, effect)| Self::named(own.unwrap_or_default(), effect))
    }

    /// Reads a POST that says what it does only in its path.
    pub fn of_path(path: &str) -> Self {
        let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let verb = last.rsplit([':', '.']).next().unwrap_or(last);
        // A lone word such as `list` or `check` may just as well be a noun.
        let is_procedure = verb != last || last.contains(|c: char| c.is_ascii_uppercase());
        let effect = match verb.trim_start_matches('_') {
            "search" | "msearch" | "mget" | "query" | "lookup" | "find" | "get" | "fetch"
            | "validate" | "preview" | "estimate" | "calculate" | "introspect" => {
                RepeatEffect::Read
            }
            "count" | "explain" if verb.starts_with('_') => RepeatEffect::Read,
            _ if is_procedure => effect_of_name(verb).unwrap_or(RepeatEffect::Additive),
            _ => RepeatEffect::Additive,
        };
        Self { is_guessed_from_path: true, ..Self::plain(effect) }
    }
}

pub(super) fn is_json_rpc(message: &Json) -> bool {
    let has = |member| message.get(member).is_some();
    has("jsonrpc") || (message["method"].is_string() && has("params") && has("id"))
}

/// Whether a JSON-RPC or GraphQL response says that nothing was done, despite its status of 200.
pub(super) fn is_refusal(response: &Json) -> bool {
    let has_no_data = match &response["data"] {
        Json::Object(results) => results.values().all(is_empty_result),
        data => data.is_null(),
    };
    (response["error"].is_object() && response["result"].is_null())
        || (response["errors"].is_array() && has_no_data)
}

/// Whether the result is null, or an object that holds only nulls.
fn is_empty_result(result: &Json) -> bool {
    result.as_object().map_or(result.is_null(), |members| members.values().all(Json::is_null))
}

fn effect_of_mutation<'a>(
    selected: &graphql_parser::query::SelectionSet<'a, &'a str>,
) -> RepeatEffect {
    let effects = selected.items.iter().map(|item| match item {
        graphql_parser::query::Selection::Field(field) => effect_of_name(field.name),
        _ => None,
    });
    // A mutation writes, whatever its name says.
    let writes =
        |effect: Option<RepeatEffect>| effect.filter(|effect| *effect != RepeatEffect::Read);
    effects.map(|effect| writes(effect).unwrap_or(RepeatEffect::Additive)).max().unwrap_or_default()
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_reads_only_if_its_last_segment_is_surely_a_verb() {
        for path in ["/orders/_search", "/v1/orders:batchGet", "/twirp/a.B/GetOrder", "/users.list"]
        {
            assert_eq!(RequestIntent::of_path(path).effect, RepeatEffect::Read, "{path}");
        }
        for path in ["/orders", "/list", "/check", "/searches", "/"] {
            assert_eq!(RequestIntent::of_path(path).effect, RepeatEffect::Additive, "{path}");
        }
    }
}
