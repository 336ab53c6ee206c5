//! Guesses what a procedure, function or command does from the English verb in its name.

use heck::ToSnakeCase;

use crate::call::RepeatEffect;

/// Anything longer is not the name of a procedure.
const MAX_NAME_BYTES: usize = 200;

/// Looks for the verb in a name such as `shop.Orders/GetOrder`, `orders.list` or `eth_getBalance`.
pub(super) fn effect_of_name(name: &str) -> Option<RepeatEffect> {
    let name = name.trim_matches('"').rsplit(['.', '/', ':', '#']).next()?;
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let snake_case = name.to_snake_case();
    let words: Vec<&str> = snake_case.split('_').collect();
    if let ["eth" | "net" | "web3", verb, ..] = words[..] {
        let is_write = matches!(verb, "send" | "submit" | "new");
        return Some(if is_write { RepeatEffect::Additive } else { RepeatEffect::Read });
    }
    // `GetOrCreate` and `CheckAndCharge` do what their most harmful part does.
    let mut effect = RepeatEffect::Read;
    for part in words.split(|word| matches!(*word, "and" | "or")) {
        effect = effect.max(effect_of_words(part)?);
    }
    Some(effect)
}

fn effect_of_words(words: &[&str]) -> Option<RepeatEffect> {
    match words {
        // Despite their verbs, `PutRecord` adds something new and `CheckOut` completes a purchase.
        ["put", "record" | "records" | "events" | "log" | "metric", ..]
        | ["check", "out" | "in", ..] => Some(RepeatEffect::Additive),
        ["batch" | "bulk" | "multi" | "transact", rest @ ..] => effect_of_words(rest),
        [first, .., last] if effect_of_verb(first).is_none() => {
            // In `orderGet` and `wallet_getBalance`, a noun comes first.
            effect_of_verb(words[1]).or_else(|| effect_of_verb(last)).filter(|effect| {
                *effect == RepeatEffect::Additive || words.iter().any(|word| is_never_a_noun(word))
            })
        }
        [first, ..] => effect_of_verb(first),
        [] => None,
    }
}

fn is_never_a_noun(word: &str) -> bool {
    matches!(word, "get" | "find" | "fetch" | "describe" | "delete" | "remove" | "upsert")
}

fn effect_of_verb(verb: &str) -> Option<RepeatEffect> {
    match verb {
        "get" | "list" | "read" | "fetch" | "find" | "search" | "query" | "lookup" | "describe"
        | "check" | "watch" | "count" | "scan" | "head" | "show" | "ping" | "health" | "is"
        | "has" | "exists" | "validate" | "verify" | "estimate" | "calculate" | "preview"
        | "retrieve" | "select" | "status" | "info" | "echo" | "mget" | "range" | "receive" => {
            Some(RepeatEffect::Read)
        }
        "put" | "set" | "delete" | "del" | "remove" | "upsert" | "replace" | "cancel" | "clear" => {
            Some(RepeatEffect::Idempotent)
        }
        "update" | "modify" | "edit" | "patch" | "change" | "rename" | "mark" => {
            Some(RepeatEffect::Update)
        }
        "create" | "add" | "append" | "insert" | "send" | "submit" | "place" | "post"
        | "publish" | "push" | "enqueue" | "charge" | "pay" | "refund" | "transfer" | "deposit"
        | "withdraw" | "debit" | "credit" | "increment" | "incr" | "decrement" | "reserve"
        | "book" | "ship" | "buy" | "purchase" | "register" | "record" | "new" | "start" => {
            Some(RepeatEffect::Additive)
        }
        _ if verb.starts_with("get") => Some(RepeatEffect::Read),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_procedure_goes_by_its_verb() {
        for (names, effect) in [
            (
                &["eth_getBalance", "eth_call", "orders.list", "tools/list"][..],
                Some(RepeatEffect::Read),
            ),
            (
                &["/shop.Pay/GetCharge", "BatchGetItem", "wallet_getBalance"],
                Some(RepeatEffect::Read),
            ),
            (&["DynamoDB_20120810.PutItem", "DeleteMessage"], Some(RepeatEffect::Idempotent)),
            (
                &["GetOrCreate", "PutRecord", "eth_sendTransaction", "CheckOut"],
                Some(RepeatEffect::Additive),
            ),
            (&["UpdateUser", "users.update"], Some(RepeatEffect::Update)),
            (&["tools/call", "ImportList", "CheckAndFrob", ""], None),
        ] {
            for name in names {
                assert_eq!(effect_of_name(name), effect, "{name}");
            }
        }
    }
}
