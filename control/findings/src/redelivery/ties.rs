//! Finds the messages whose values a write carries, such as an order's number.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use super::messages::Message;
use crate::call::Call;
use crate::fingerprint::{FieldRole, HashedField};

/// A value that more messages have does not say which of them a write is for.
const MAX_MESSAGES_PER_VALUE: usize = 64;

pub(super) struct MessageValues {
    /// For each value, the fields and the positions of the messages that have it.
    holders: HashMap<u64, Vec<(u32, usize)>>,
    message_count: usize,
}

/// How many values a field of the writes shares with a field of the messages, and how many messages have them.
#[derive(Default)]
struct Overlap {
    values: usize,
    messages: usize,
}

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
        Self { holders: values, message_count: messages.len() }
    }

    pub fn contains(&self, value: u64) -> bool {
        self.holders.contains_key(&value)
    }

    fn holders(&self, value: u64) -> &[(u32, usize)] {
        self.holders.get(&value).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Ties<'a> {
    /// A small number equals some field of a message by chance. So a field counts as copied only if it
    /// takes several values, nearly all are found in one field of the messages, and those are most of the
    /// messages or are each written about once.
    pub fn learn(values: &'a MessageValues, writes: &[&Call]) -> Self {
        let mut uses = HashMap::<u32, usize>::new();
        let mut distinct = HashMap::<u32, HashSet<u64>>::new();
        let fields = writes.iter().flat_map(|write| write.request.fields());
        for field in fields.filter(|field| field.role != FieldRole::Computed) {
            *uses.entry(field.path_hash).or_default() += 1;
            distinct.entry(field.path_hash).or_default().insert(field.value);
        }
        let mut found = HashMap::<(u32, u32), Overlap>::new();
        for (path, value) in
            distinct.iter().flat_map(|(path, all)| all.iter().map(|value| (*path, *value)))
        {
            for (origin, messages) in
                values.holders(value).iter().map(|(origin, _)| *origin).counts()
            {
                let overlap = found.entry((path, origin)).or_default();
                overlap.values += 1;
                overlap.messages += messages;
            }
        }
        found.retain(|(path, _), overlap| {
            let covers_most_messages = overlap.messages * 2 >= values.message_count;
            let is_once_for_each = overlap.values >= 4 && uses[path] * 2 <= overlap.messages * 3;
            overlap.values >= 2
                && overlap.values * 4 >= distinct[path].len() * 3
                && (covers_most_messages || is_once_for_each)
        });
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

    /// The positions of the messages of which this write has a value that no other message has.
    pub fn named_by(&self, write: &Call) -> BTreeSet<usize> {
        let holders_of_each =
            write.request.fields().iter().filter_map(|field| self.holders_of(field));
        holders_of_each.filter(|holders| holders.len() == 1).flatten().collect()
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
