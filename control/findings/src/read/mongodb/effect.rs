//! Works out what a MongoDB command does when it is run a second time.

use bson::{RawBsonRef, RawDocument};

use crate::call::RepeatEffect;

const ADDITIVE_OPERATORS: [&str; 4] = ["$inc", "$mul", "$push", "$pop"];
#[rustfmt::skip]
const IDEMPOTENT_OPERATORS: [&str; 9] = [
    "$set", "$unset", "$setOnInsert", "$min", "$max", "$pull", "$pullAll", "$rename", "$currentDate",
];

/// `name` is in lower case. `statements` are the command's documents, updates or operations. The
/// request says what the command can do, and the reply says what it did.
pub(super) fn effect_of(
    name: &str,
    body: Option<&RawDocument>,
    statements: &[&RawDocument],
    reply: Option<&RawDocument>,
) -> RepeatEffect {
    let effect_of_statement = |statement: &&RawDocument| match name {
        "insert" => RepeatEffect::Additive,
        "bulkwrite" if has(statement, "insert") => RepeatEffect::Additive,
        "bulkwrite" => update_effect(statement, "updateMods").max(choice_effect(
            statement,
            "filter",
            "updateMods",
        )),
        _ => update_effect(statement, "u").max(choice_effect(statement, "q", "u")),
    };
    let effects = match name {
        "insert" | "update" | "delete" | "bulkwrite" => {
            statements.iter().map(effect_of_statement).collect()
        }
        "findandmodify" => Vec::from_iter(body.map(|body| update_effect(body, "update"))),
        "aggregate" if body.is_some_and(writes_results) => Vec::new(),
        _ => return RepeatEffect::Read,
    };
    let most_harmful = effects.iter().copied().max().unwrap_or(RepeatEffect::Unknown);
    let harmless = effects.iter().filter(|effect| **effect <= RepeatEffect::Upsert).count();
    match reply.and_then(|reply| changed_documents(name, reply)) {
        Some(0) => most_harmful.min(RepeatEffect::Idempotent),
        // The reply does not say which statements changed something, and the harmless ones account for it.
        Some(changed) if changed <= harmless as i64 => most_harmful.min(RepeatEffect::Unknown),
        _ => most_harmful,
    }
}

fn changed_documents(name: &str, reply: &RawDocument) -> Option<i64> {
    match name {
        "insert" | "delete" => count(reply, "n"),
        "update" => {
            let upserted = reply.get_array("upserted").into_iter().flatten().count();
            count(reply, "nModified")?.checked_add(upserted as i64)
        }
        "findandmodify" => count(reply.get_document("lastErrorObject").ok()?, "n"),
        "bulkwrite" => ["nInserted", "nUpserted", "nModified", "nDeleted"]
            .into_iter()
            .try_fold(0, |sum: i64, key| sum.checked_add(count(reply, key)?)),
        _ => None,
    }
}

fn has(document: &RawDocument, key: &str) -> bool {
    matches!(document.get(key), Ok(Some(_)))
}

/// A statement that takes one of several documents, which then no longer matches, takes another when
/// it is repeated. The keys name its filter and its change.
fn choice_effect(statement: &RawDocument, filter_key: &str, change_key: &str) -> RepeatEffect {
    let takes_all =
        statement.get_bool("multi").unwrap_or(false) || count(statement, "limit") == Some(0);
    let filter =
        statement.get_document(filter_key).ok().filter(|filter| !takes_all && !has(filter, "_id"));
    let changes_match = |filter: &RawDocument| match statement.get_document(change_key) {
        Ok(change) => {
            let operands = change.iter().flatten().filter_map(|(_, operand)| operand.as_document());
            operands.flatten().flatten().any(|(field, value)| match filter.get(field.as_str()) {
                Ok(Some(wanted)) => wanted != value,
                _ => false,
            })
        }
        Err(_) => true,
    };
    if filter.is_some_and(changes_match) { RepeatEffect::Unknown } else { RepeatEffect::Idempotent }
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
                // Like an upsert, it adds again if what it adds has a new id.
                "$addToSet" => RepeatEffect::Upsert,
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
    stages.any(|stage| stage.as_document().is_some_and(|stage| has(stage, "$merge")))
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn an_update_is_judged_by_its_operators() {
        for (statement, effect) in [
            (rawdoc! { "u": { "$set": { "a": 1 }, "$inc": { "n": 1 } } }, RepeatEffect::Additive),
            (rawdoc! { "u": { "$addToSet": { "tags": "a" } } }, RepeatEffect::Upsert),
            (
                rawdoc! { "q": { "seat": "free" }, "u": { "$set": { "seat": "taken" } } },
                RepeatEffect::Unknown,
            ),
            (
                rawdoc! { "q": { "seat": 7 }, "u": { "$set": { "seat": 7, "a": 1 } } },
                RepeatEffect::Idempotent,
            ),
            (rawdoc! { "q": { "seat": "free" }, "limit": 1 }, RepeatEffect::Unknown),
            (rawdoc! { "q": { "seat": "free" }, "limit": 0 }, RepeatEffect::Idempotent),
            (rawdoc! { "q": { "_id": 7 }, "limit": 1 }, RepeatEffect::Idempotent),
            (rawdoc! { "u": { "name": "a" }, "upsert": true }, RepeatEffect::Upsert),
            (rawdoc! { "u": [{ "$set": { "n": { "$add": ["$n", 1] } } }] }, RepeatEffect::Unknown),
        ] {
            assert_eq!(effect_of("update", None, &[&statement], None), effect, "{statement:?}");
        }
    }

    #[test]
    fn the_reply_says_how_much_of_a_batch_was_done() {
        let batch =
            [rawdoc! { "u": { "$inc": { "n": 1 } } }, rawdoc! { "u": { "$set": { "a": 1 } } }];
        let effects = [0, 1, 2].map(|changed| {
            effect_of(
                "update",
                None,
                &[&batch[0], &batch[1]],
                Some(&rawdoc! { "nModified": changed }),
            )
        });
        assert_eq!(
            effects,
            [RepeatEffect::Idempotent, RepeatEffect::Unknown, RepeatEffect::Additive]
        );
    }
}
