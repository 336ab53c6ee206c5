//! Finds the messages whose values a write carries, such as an order's number.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::messages::Message;
use crate::call::Call;
use crate::fingerprint::{FieldRole, HashedField};

/// A value that more messages have does not say which of them a write is for.
const MAX_MESSAGES_PER_VALUE: usize = 64;

/// For each value, the fields and the positions of the messages that have it.
pub(super) struct MessageValues(HashMap<u64, Vec<(u32, usize)>>);

/// Knows which field of a message each field of one endpoint's writes is copied from.
pub(super) struct Ties<'a> {
    values: &'a MessageValues,
    /// The pairs of a write's field and a message's field.
    copied_fields: HashSet<(u32, u32)>,
}

impl MessageValues {
    pub fn new(messages: &[&Message<'_>]) -> Self {
        let mut values: HashMap<u64, Vec<(u32, usize)>> = HashMap::new();
        for (index, message) in messages.iter().enumerate() {
            for field in message.call.request.fields() {
                values.entry(field.value).or_default().push((field.path_hash, index));
            }
        }
        Self(values)
    }

    pub fn contains(&self, value: u64) -> bool {
        self.0.contains_key(&value)
    }

    fn holders(&self, value: u64) -> &[(u32, usize)] {
        self.0.get(&value).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Ties<'a> {
    /// A small number equals some field of a message by chance. So a field counts as copied only if it
    /// takes several values and nearly all are found in one field of the messages.
    pub fn learn(values: &'a MessageValues, writes: &[&Call]) -> Self {
        let fields = writes.iter().flat_map(|write| write.request.fields());
        let distinct: HashSet<(u32, u64)> =
            fields.map(|field| (field.path_hash, field.value)).collect();
        let (mut totals, mut found) =
            (HashMap::<u32, usize>::new(), HashMap::<(u32, u32), usize>::new());
        for (path, value) in distinct {
            *totals.entry(path).or_default() += 1;
            let origins: BTreeSet<u32> =
                values.holders(value).iter().map(|(origin, _)| *origin).collect();
            for origin in origins {
                *found.entry((path, origin)).or_default() += 1;
            }
        }
        found.retain(|(path, _), count| *count >= 2 && *count * 4 >= totals[path] * 3);
        Self { values, copied_fields: found.into_keys().collect() }
    }

    /// The positions of the messages that have all that this write has copied. `None` if it has
    /// copied nothing that tells messages apart.
    pub fn messages_of(&self, write: &Call) -> Option<BTreeSet<usize>> {
        let mut holders_of_each =
            write.request.fields().iter().filter_map(|field| self.holders_of(field));
        let first = holders_of_each.next()?;
        let common = holders_of_each.fold(first, |common, holders| &common & &holders);
        Some(common).filter(|common| !common.is_empty())
    }

    fn holders_of(&self, field: &HashedField) -> Option<BTreeSet<usize>> {
        let is_distinctive = !matches!(
            field.role,
            FieldRole::Number
                | FieldRole::Computed
                | FieldRole::AttemptCount
                | FieldRole::Plain
                | FieldRole::Volatile
        );
        let copied = self.values.holders(field.value).iter().filter(|(origin, _)| {
            is_distinctive || self.copied_fields.contains(&(field.path_hash, *origin))
        });
        let holders: BTreeSet<usize> =
            copied.map(|(_, index)| *index).take(MAX_MESSAGES_PER_VALUE + 1).collect();
        (1..=MAX_MESSAGES_PER_VALUE).contains(&holders.len()).then_some(holders)
    }
}
