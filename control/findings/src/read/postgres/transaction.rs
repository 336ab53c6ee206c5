//! What a PostgreSQL transaction has done so far, which becomes one call when it ends.

use std::borrow::Cow;

use brownout_policy::findings::{Course, UpstreamProgress};
use nohash_hasher::IntSet;

use super::statement::{Source, Statement};
use super::value;
use super::wire::{Completion, Parameter};
use crate::call::{Call, Effect, Write};
use crate::read::Context;
use crate::read::body::add_text;
use crate::sketch::{Name, Place, Role, Sketch, Value};

/// Later statements count only for their effect, and later savepoints are not followed.
const MAX_STATEMENTS: usize = 64;
const MAX_GENERATED_VALUES: usize = 1_024;

#[derive(Default)]
pub(super) struct Transaction {
    /// It began with BEGIN, and so lasts past the next Sync.
    pub is_explicit: bool,
    pub has_failed: bool,
    /// Some of it was not seen.
    pub is_partial: bool,
    steps: Vec<Step>,
    overflow: Effect,
    /// Each with the number of steps before it.
    savepoints: Vec<(u64, usize)>,
    generated: IntSet<u64>,
}

struct Step {
    verb: &'static str,
    write: Write,
    table: u64,
    has_rows: bool,
    fields: Sketch,
}

impl Transaction {
    /// Takes a statement that the server ran, or may have. Returns its call, without a course.
    pub fn add(
        &mut self,
        statement: &Statement,
        (parameters, completion): (&[Parameter<'_>], Option<&Completion<'_>>),
        course: &Course,
        context: &Context,
    ) -> Call {
        let values = values(statement, parameters);
        let effect = if context.findings_settings.is_safe_to_repeat(statement.verb, None) {
            Effect::Read
        } else {
            self.effect(statement, &values, completion)
        };
        let fields = self.sketch(statement, &values, course, context);
        self.is_partial |= statement.verb == "COPY" && effect != Effect::Read;
        if statement.analysis.generates_values && self.generated.len() < MAX_GENERATED_VALUES {
            let columns = completion.iter().flat_map(|completion| &completion.values);
            for reading in columns.flat_map(|column| value::readings(column)) {
                self.generated.insert(context.key.hash_value(Value::from_text(&reading)));
            }
        }
        let call = Call {
            effect: effect.min(Effect::Uncommitted),
            request: fields.clone(),
            ..Call::default()
        };
        if self.steps.len() == MAX_STATEMENTS {
            self.overflow = self.overflow.max(effect);
            return call;
        }
        self.steps.push(Step {
            verb: statement.verb,
            write: Write { shape: statement.shape, effect },
            table: statement.analysis.table,
            has_rows: completion.is_some_and(|completion| completion.row_count() != Some(0)),
            fields,
        });
        call
    }

    pub fn save(&mut self, name: u64) {
        // A driver may set the same savepoint before each statement.
        self.savepoints.retain(|(earlier, _)| *earlier != name);
        if self.savepoints.len() < MAX_STATEMENTS {
            self.savepoints.push((name, self.steps.len()));
        }
    }

    pub fn roll_back_to(&mut self, name: u64) {
        self.has_failed = false;
        if let Some((_, length)) = self.savepoints.iter().find(|(saved, _)| *saved == name) {
            self.steps.truncate(*length);
        }
    }

    /// The verb of its most harmful statement, which names a transaction that has no COMMIT.
    pub fn verb(&self) -> Option<&'static str> {
        self.steps.iter().rev().max_by_key(|step| step.write.effect).map(|step| step.verb)
    }

    /// `course.reach` says whether the commit was seen to succeed.
    pub fn into_call(self, mut course: Course, login: u64, context: &Context) -> Call {
        if self.has_failed {
            course.reach = UpstreamProgress::Nothing;
        }
        let mut sketcher = context.sketcher(course.began);
        sketcher.add_as(Name::root(Place::Body), Value::Integer(login.cast_signed()), Role::Plain);
        // Writes go first, since only the first fields are kept apart.
        let (reads, writes): (Vec<_>, Vec<_>) =
            self.steps.iter().partition(|step| step.write.effect == Effect::Read);
        for field in writes.iter().chain(&reads).flat_map(|step| step.fields.fields()) {
            sketcher.push(*field);
        }
        let unseen = if self.is_partial { Effect::Unknown } else { Effect::Read };
        let rest = Write { shape: 0, effect: self.overflow.max(unseen) };
        let mut writes: Vec<_> = writes.iter().map(|step| step.write).chain([rest]).collect();
        writes.sort_by_key(|write| (write.shape, std::cmp::Reverse(write.effect)));
        writes.dedup_by_key(|write| write.shape);
        writes.retain(|write| write.effect != Effect::Read);
        Call {
            course,
            effect: writes.iter().map(|write| write.effect).max().unwrap_or_default(),
            writes: writes.into(),
            request: sketcher.finish(),
            is_partial: self.is_partial,
            ..Call::default()
        }
    }

    /// The text says what the statement can do, and the server's tag what it did.
    fn effect(
        &self,
        statement: &Statement,
        values: &[Option<Cow<'_, str>>],
        completion: Option<&Completion<'_>>,
    ) -> Effect {
        let analysis = &statement.analysis;
        let has_json = values.iter().flatten().any(|value| value.starts_with("{\""));
        let effect = if has_json { analysis.effect_on_json } else { analysis.effect };
        let Some(completion) = completion else { return effect };
        let is_refill = statement.verb == "INSERT"
            && self.has_step(statement, |step| {
                matches!(step.verb, "DELETE" | "TRUNCATE") && step.has_rows
            });
        match (statement.verb, completion.tag.split(' ').next()) {
            _ if is_refill || (analysis.counts_rows && completion.row_count() == Some(0)) => {
                effect.min(Effect::Idempotent)
            }
            ("EXECUTE", Some("SELECT")) => Effect::Read,
            _ => effect,
        }
    }

    fn sketch(
        &self,
        statement: &Statement,
        values: &[Option<Cow<'_, str>>],
        course: &Course,
        context: &Context,
    ) -> Sketch {
        let mut sketcher = context.sketcher(course.began);
        let root = Name::root(Place::Statement).within(statement.shape);
        sketcher.add_as(root, Value::Integer(0), Role::Plain);
        let follows_read =
            statement.verb == "UPDATE" && self.has_step(statement, |step| step.verb == "SELECT");
        for (index, (slot, text)) in statement.values.iter().zip(values).enumerate() {
            let (name, text) = (root.item(index), text.as_deref().unwrap_or("null"));
            let value = Value::from_text(text);
            if self.generated.contains(&context.key.hash_value(value)) {
                sketcher.add_as(name, value, Role::Volatile);
            } else if follows_read
                && slot.is_assigned
                && sketcher.role_of(name, value) == Role::Number
            {
                sketcher.add_as(name, value, Role::Computed);
            } else {
                add_text(&mut sketcher, name, text);
            }
        }
        sketcher.finish()
    }

    /// Whether an earlier statement on the same table fits.
    fn has_step(&self, statement: &Statement, fits: impl Fn(&Step) -> bool) -> bool {
        self.steps.iter().any(|step| step.table == statement.analysis.table && fits(step))
    }
}

/// One for each slot, with `None` for NULL.
fn values<'a>(statement: &'a Statement, parameters: &[Parameter<'a>]) -> Vec<Option<Cow<'a, str>>> {
    let value = |source: &'a Source| match source {
        Source::Literal(text) => Some(value::from_text(text)),
        Source::Parameter(index) => value::canonical(*parameters.get(*index)?),
    };
    statement.values.iter().map(|slot| value(&slot.source)).collect()
}
