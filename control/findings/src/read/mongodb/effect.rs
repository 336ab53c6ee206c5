//! Works out what a MongoDB command does when it is run a second time.

use bson::{RawBsonRef, RawDocument};

use crate::call::RepeatEffect;

const ADDITIVE_OPERATORS: [&str; 4] = ["$inc", "$mul", "$push", "$pop"];
#[rustfmt::skip]
const IDEMPOTENT_OPERATORS: [&str; 10] = [
    "$set", "$unset", "$setOnInsert", "$min", "$max", "$addToSet", "$pull", "$pullAll", "$rename", "$currentDate",
];

/// `name` is in lower case. `statements` are the command's documents, updates or operations.
pub(super) fn effect_of(
    name: &str,
    body: Option<&RawDocument>,
    statements: &[&RawDocument],
) -> RepeatEffect {
    let most_harmful = |effect: fn(&RawDocument) -> RepeatEffect| {
        statements.iter().map(|statement| effect(statement)).max()
    };
    let effect = match name {
        "insert" => Some(RepeatEffect::Additive),
        "delete" => Some(RepeatEffect::Idempotent),
        "update" => most_harmful(|statement| update_effect(statement, "u")),
        "findandmodify" => body.map(|body| update_effect(body, "update")),
        "bulkwrite" => most_harmful(|operation| match operation.get("insert") {
            Ok(Some(_)) => RepeatEffect::Additive,
            _ => update_effect(operation, "updateMods"),
        }),
        "aggregate" if body.is_some_and(writes_results) => None,
        _ => Some(RepeatEffect::Read),
    };
    effect.unwrap_or(RepeatEffect::Unknown)
}

/// Whether the reply says that a write has changed nothing.
pub(super) fn has_changed_nothing(name: &str, reply: &RawDocument) -> bool {
    let is_zero = |document: &RawDocument, key| count(document, key) == Some(0);
    match name {
        "insert" => is_zero(reply, "n"),
        "update" => is_zero(reply, "nModified") && reply.get_array("upserted").is_err(),
        "findandmodify" => {
            reply.get_document("lastErrorObject").is_ok_and(|outcome| is_zero(outcome, "n"))
        }
        _ => false,
    }
}

pub(super) fn count(document: &RawDocument, key: &str) -> Option<i64> {
    let value = document.get(key).ok()??;
    value.as_i32().map(i64::from).or(value.as_i64())
}

/// `key` names the change within `statement`. A statement without one removes a document.
fn update_effect(statement: &RawDocument, key: &str) -> RepeatEffect {
    let at_least = if statement.get_bool("upsert").unwrap_or(false) {
        RepeatEffect::Upsert
    } else {
        RepeatEffect::Idempotent
    };
    match statement.get(key) {
        Ok(None) => at_least,
        Ok(Some(RawBsonRef::Document(change))) => {
            let effects = change.iter().flatten().map(|(operator, _)| match operator.as_str() {
                operator if ADDITIVE_OPERATORS.contains(&operator) => RepeatEffect::Additive,
                operator
                    if IDEMPOTENT_OPERATORS.contains(&operator) || !operator.starts_with('$') =>
                {
                    at_least
                }
                _ => RepeatEffect::Unknown,
            });
            effects.fold(at_least, RepeatEffect::max)
        }
        // A pipeline can compute anything from the old values.
        _ => RepeatEffect::Unknown,
    }
}

/// `$out` replaces a collection, but `$merge` may add to one.
fn writes_results(aggregate: &RawDocument) -> bool {
    let mut stages = aggregate.get_array("pipeline").into_iter().flatten().flatten();
    stages.any(|stage| {
        stage.as_document().is_some_and(|stage| matches!(stage.get("$merge"), Ok(Some(_))))
    })
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn an_update_is_judged_by_its_operators() {
        for (statement, effect) in [
            (rawdoc! { "u": { "$set": { "a": 1 }, "$inc": { "n": 1 } } }, RepeatEffect::Additive),
            (rawdoc! { "u": { "$addToSet": { "tags": "a" } } }, RepeatEffect::Idempotent),
            (rawdoc! { "u": { "name": "a" }, "upsert": true }, RepeatEffect::Upsert),
            (rawdoc! { "u": [{ "$set": { "n": { "$add": ["$n", 1] } } }] }, RepeatEffect::Unknown),
        ] {
            assert_eq!(effect_of("update", None, &[&statement]), effect, "{statement:?}");
        }
    }
}
