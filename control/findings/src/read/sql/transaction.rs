//! Collects what an SQL transaction has done, which becomes one call when it ends.

use std::borrow::Cow;

use brownout_policy::Moment;
use brownout_policy::findings::{AttemptHistory, UpstreamProgress};
use nohash_hasher::IntSet;

use super::deletions::Deletions;
use super::statement::{Statement, ValueSource};
use super::value;
use crate::call::{Call, NewRows, RepeatEffect, TransactionWrite};
use crate::fingerprint::{
    FieldPath, FieldRole, FieldValue, Fingerprint, HashKey, MessagePart, mix_hashes,
};
use crate::read::context::ReadContext;
use crate::read::format::text::add_text;

/// Further statements count only for their effect, and further savepoints are ignored.
const MAX_STATEMENTS: usize = 64;
const MAX_GENERATED_VALUES: usize = 1_024;
const MAX_COMPARED_VALUES: usize = 64;

/// What the server said of a statement that it finished.
#[derive(Default)]
pub(in crate::read) struct Completion<'a> {
    pub row_count: Option<u64>,
    /// It was a query, although its text does not show that.
    pub is_select: bool,
    /// The values in its first rows, each in every way that it can be read.
    pub values: Vec<Cow<'a, str>>,
    /// The id that the server gave a new row, where it says so unasked.
    pub insert_id: Option<i64>,
}

#[derive(Default)]
pub(in crate::read) struct Transaction {
    /// Whether it lasts until a COMMIT, and not only for its own statement or until the next Sync.
    pub is_explicit: bool,
    pub has_failed: bool,
    /// Whether some of it was not seen.
    pub is_partial: bool,
    statements: Vec<ExecutedStatement>,
    /// The most harmful effect among the statements beyond `MAX_STATEMENTS`.
    overflow_effect: RepeatEffect,
    /// The hash of each savepoint's name, with the number of statements before it.
    savepoints: Vec<(u64, usize)>,
    /// The hashes of the values that the server generated, such as serial ids.
    generated: IntSet<u64>,
}

struct ExecutedStatement {
    verb: &'static str,
    write: TransactionWrite,
    table: u64,
    has_rows: bool,
    /// The hashes of the first values of an INSERT or a DELETE.
    values: Vec<u64>,
    fields: Fingerprint,
}

impl Transaction {
    /// Adds a statement that the server ran, or may have run. Returns its call, whose timing the
    /// caller fills in.
    pub fn add(
        &mut self,
        statement: &Statement,
        (parameters, completion): (&[Option<Cow<'_, str>>], Option<&Completion<'_>>),
        history: &AttemptHistory,
        context: &ReadContext,
    ) -> Call {
        let values = bound_values(statement, parameters);
        let fields = self.fingerprint(statement, &values, history, context);
        let value_hashes = match statement.verb {
            "INSERT" | "DELETE" => hash_values(&values, context.key),
            _ => Vec::new(),
        };
        let is_safe = context.findings_settings.is_safe_to_repeat(statement.verb, None);
        let effect = if is_safe || statement.fills_temporary_table {
            RepeatEffect::Read
        } else {
            self.effect(statement, &values, &value_hashes, completion)
        };
        self.is_partial |= statement.verb == "COPY" && effect != RepeatEffect::Read;
        if let Some(completion) = completion.filter(|_| self.generated.len() < MAX_GENERATED_VALUES)
        {
            let returned = completion.values.iter().filter(|_| statement.analysis.generates_values);
            let generated = returned
                .map(|text| FieldValue::from_text(text))
                .chain(completion.insert_id.map(FieldValue::Integer));
            self.generated.extend(generated.map(|value| context.key.hash_value(value)));
        }
        let call = Call {
            effect: effect.min(RepeatEffect::Uncommitted),
            request: fields.clone(),
            ..Call::default()
        };
        if self.statements.len() == MAX_STATEMENTS {
            self.overflow_effect = self.overflow_effect.max(effect);
            return call;
        }
        self.statements.push(ExecutedStatement {
            verb: statement.verb,
            write: TransactionWrite {
                shape: statement.shape,
                kind: mix_hashes(context.key.hash(statement.verb), statement.analysis.table),
                rows: completion
                    .and_then(|completion| completion.row_count?.try_into().ok())
                    .unwrap_or(1),
                effect,
                new_rows: completion
                    .filter(|_| effect == RepeatEffect::Upsert)
                    .and_then(|completion| new_rows(statement, completion)),
            },
            table: statement.analysis.table,
            has_rows: completion.is_some_and(|completion| completion.row_count != Some(0)),
            values: value_hashes,
            fields,
        });
        call
    }

    /// Whether a commit would now keep anything.
    pub fn has_writes(&self) -> bool {
        self.statements.iter().any(|executed| executed.write.effect != RepeatEffect::Read)
    }

    pub fn add_savepoint(&mut self, name: u64) {
        // A driver may set the same savepoint before each statement.
        self.savepoints.retain(|(earlier, _)| *earlier != name);
        if self.savepoints.len() < MAX_STATEMENTS {
            self.savepoints.push((name, self.statements.len()));
        }
    }

    pub fn roll_back_to(&mut self, name: u64) {
        self.has_failed = false;
        if let Some((_, length)) = self.savepoints.iter().find(|(saved, _)| *saved == name) {
            self.statements.truncate(*length);
        }
    }

    /// The verb of its most harmful statement, which names a transaction that has no COMMIT.
    pub fn verb(&self) -> Option<&'static str> {
        self.statements
            .iter()
            .rev()
            .max_by_key(|executed| executed.write.effect)
            .map(|executed| executed.verb)
    }

    /// `history.upstream_progress` says whether the commit was seen to succeed.
    pub fn into_call(
        self,
        mut history: AttemptHistory,
        login: u64,
        deletions: &mut Deletions,
        context: &ReadContext,
    ) -> Call {
        if self.has_failed {
            history.upstream_progress = UpstreamProgress::Nothing;
        }
        let key_reset_at = self.replaces_rows_deleted_at(deletions);
        if history.upstream_progress.is_done() {
            self.note_deletions(deletions, history.began);
        }
        let mut builder = context.fingerprint_builder(history.began);
        builder.add_as(
            FieldPath::root(MessagePart::Body),
            FieldValue::Integer(login.cast_signed()),
            FieldRole::Plain,
        );
        // Writes go first, because a fingerprint keeps only its first fields separate.
        let (reads, writes): (Vec<_>, Vec<_>) = self
            .statements
            .iter()
            .partition(|executed| executed.write.effect == RepeatEffect::Read);
        for field in writes.iter().chain(&reads).flat_map(|executed| executed.fields.fields()) {
            builder.push(*field);
        }
        let unseen = if self.is_partial { RepeatEffect::Unknown } else { RepeatEffect::Read };
        let rest = TransactionWrite::new(0, self.overflow_effect.max(unseen));
        let mut writes: Vec<_> =
            writes.iter().map(|executed| executed.write).chain([rest]).collect();
        writes.sort_by_key(|write| (write.shape, std::cmp::Reverse(write.effect)));
        writes.dedup_by(|later, kept| {
            let is_alike = later.shape == kept.shape;
            if is_alike && later.effect == kept.effect {
                kept.rows = kept.rows.saturating_add(later.rows);
            }
            is_alike
        });
        writes.retain(|write| write.effect != RepeatEffect::Read);
        Call {
            history,
            effect: writes.iter().map(|write| write.effect).max().unwrap_or_default(),
            writes: writes.into(),
            request: builder.finish(),
            is_partial: self.is_partial,
            key_reset_at,
            ..Call::default()
        }
    }

    /// Since when all the rows that it adds have been deleted. It is zero if they have not.
    fn replaces_rows_deleted_at(&self, deletions: &Deletions) -> Moment {
        let adding =
            self.statements.iter().filter(|executed| executed.write.effect > RepeatEffect::Upsert);
        adding
            .map(|insert| deletions.latest(insert.table, &insert.values))
            .min()
            .unwrap_or_default()
    }

    fn note_deletions(&self, deletions: &mut Deletions, at: Moment) {
        for executed in self.statements.iter().filter(|executed| executed.has_rows) {
            if let ("DELETE", RepeatEffect::Idempotent, [value]) =
                (executed.verb, executed.write.effect, &executed.values[..])
            {
                deletions.add(executed.table, *value, at);
            }
        }
    }

    /// The text says what the statement can do, and the server's response says what it did.
    fn effect(
        &self,
        statement: &Statement,
        values: &[Option<Cow<'_, str>>],
        value_hashes: &[u64],
        completion: Option<&Completion<'_>>,
    ) -> RepeatEffect {
        let analysis = &statement.analysis;
        let has_json = values.iter().flatten().any(|value| value.starts_with("{\""));
        let effect = if has_json { analysis.effect_on_json } else { analysis.effect };
        let Some(completion) = completion else { return effect };
        let follows_delete = |fits: &dyn Fn(&ExecutedStatement) -> bool| {
            statement.verb == "INSERT"
                && self.has_earlier_statement(statement, |executed| {
                    matches!(executed.verb, "DELETE" | "TRUNCATE")
                        && executed.has_rows
                        && fits(executed)
                })
        };
        if (analysis.counts_rows && completion.row_count == Some(0))
            || follows_delete(&|delete| delete.makes_room_for(value_hashes))
        {
            effect.min(RepeatEffect::Idempotent)
        } else if follows_delete(&|_| true) {
            // The deleted rows may or may not be those that the first attempt inserted.
            effect.min(RepeatEffect::Unknown)
        } else if statement.verb == "EXECUTE" && completion.is_select {
            RepeatEffect::Read
        } else {
            effect
        }
    }

    fn fingerprint(
        &self,
        statement: &Statement,
        values: &[Option<Cow<'_, str>>],
        history: &AttemptHistory,
        context: &ReadContext,
    ) -> Fingerprint {
        let mut builder = context.fingerprint_builder(history.began);
        let root = FieldPath::root(MessagePart::Statement).scoped(statement.shape);
        builder.add_as(root, FieldValue::Integer(0), FieldRole::Plain);
        let follows_read = statement.verb == "UPDATE"
            && self.has_earlier_statement(statement, |executed| executed.verb == "SELECT");
        for (index, (slot, text)) in statement.values.iter().zip(values).enumerate() {
            let (name, text) = (root.item(index), text.as_deref().unwrap_or("null"));
            let value = FieldValue::from_text(text);
            if self.generated.contains(&context.key.hash_value(value)) {
                builder.add_as(name, value, FieldRole::Volatile);
            } else if follows_read
                && slot.is_assigned
                && builder.role_of(name, value) == FieldRole::Number
            {
                builder.add_as(name, value, FieldRole::Computed);
            } else {
                add_text(&mut builder, name, text);
            }
        }
        builder.finish()
    }

    /// Whether an earlier statement on the same table satisfies `fits`.
    fn has_earlier_statement(
        &self,
        statement: &Statement,
        fits: impl Fn(&ExecutedStatement) -> bool,
    ) -> bool {
        self.statements
            .iter()
            .any(|executed| executed.table == statement.analysis.table && fits(executed))
    }
}

impl ExecutedStatement {
    /// Whether this deletion empties its table, or removes all the rows that have an inserted value.
    fn makes_room_for(&self, inserted: &[u64]) -> bool {
        self.write.effect <= RepeatEffect::Idempotent
            && (self.values.is_empty() || self.values.iter().any(|value| inserted.contains(value)))
    }
}

fn hash_values(values: &[Option<Cow<'_, str>>], key: HashKey) -> Vec<u64> {
    values.iter().flatten().take(MAX_COMPARED_VALUES).map(|text| key.hash(&**text)).collect()
}

/// MySQL counts a row once if it is new, and twice if it is changed or replaced.
fn new_rows(statement: &Statement, completion: &Completion<'_>) -> Option<NewRows> {
    let count = statement.analysis.given_rows;
    let first_id =
        completion.insert_id.filter(|_| completion.row_count == Some(count.get().into()))?;
    Some(NewRows { first_id, count })
}

/// Returns the text of each of the statement's values, or `None` for NULL.
fn bound_values<'a>(
    statement: &'a Statement,
    parameters: &'a [Option<Cow<'_, str>>],
) -> Vec<Option<Cow<'a, str>>> {
    let value = |source: &'a ValueSource| match source {
        ValueSource::Literal(text) => Some(value::from_text(text)),
        ValueSource::Parameter(index) => parameters.get(*index)?.as_deref().map(Cow::Borrowed),
    };
    statement.values.iter().map(|slot| value(&slot.source)).collect()
}
