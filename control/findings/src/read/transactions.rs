//! Collects the writes of transactions that belong to a session, a producer or a channel. The call
//! that can be repeated is the commit.

use std::collections::HashMap;

use brownout_policy::findings::{AttemptHistory, UpstreamProgress};

use super::context::ReadContext;
use super::protocol::MAX_CONNECTIONS;
use crate::call::{Call, RepeatEffect, TransactionWrite};
use crate::fingerprint::{FieldPath, FieldRole, FieldValue, HashedField, MessagePart, mix_hashes};

/// Further commands count only for their effect.
const MAX_COMMANDS: usize = 64;

/// By a hash of the owner. A committed transaction stays until its owner's next, since its commit may come again.
#[derive(Default)]
pub(super) struct Transactions(HashMap<u64, Transaction>);

#[derive(Default)]
struct Transaction {
    /// It tells the owner's transactions apart.
    number: i64,
    fields: Vec<HashedField>,
    writes: Vec<TransactionWrite>,
    commands: usize,
    /// What its first write went to.
    target: Option<String>,
    is_partial: bool,
    /// A commit of it may have reached the server.
    is_committed: bool,
}

impl Transactions {
    /// Starts this transaction unless it is open. `is_start` is false if its first command was not seen.
    pub fn begin_numbered(&mut self, owner: u64, number: i64, is_start: bool) {
        if self.0.get(&owner).is_none_or(|transaction| transaction.number != number) {
            self.begin(
                owner,
                Transaction { number, is_partial: !is_start, ..Transaction::default() },
            );
        }
    }

    fn begin(&mut self, owner: u64, transaction: Transaction) {
        if self.0.len() >= MAX_CONNECTIONS {
            self.0.retain(|_, transaction| !transaction.is_committed);
        }
        if self.0.len() < MAX_CONNECTIONS {
            self.0.insert(owner, transaction);
        }
    }

    /// Starts one unless the owner has one open, for a protocol in which the first write does that.
    pub fn begin_if_needed(&mut self, owner: u64) {
        match self.0.get(&owner) {
            Some(transaction) if !transaction.is_committed => {}
            earlier => {
                let number = earlier.map_or(0, |transaction| transaction.number.wrapping_add(1));
                self.begin(owner, Transaction { number, ..Transaction::default() });
            }
        }
    }

    /// Adds a command to the owner's transaction, and leaves its own call uncommitted. `shape` is a
    /// hash of what it does, without its values.
    pub fn add(&mut self, owner: u64, shape: u64, target: Option<&str>, call: &mut Call) {
        let effect = call.effect;
        call.effect = effect.min(RepeatEffect::Uncommitted);
        let is_kept = effect != RepeatEffect::Read
            && call.history.upstream_progress != UpstreamProgress::Nothing
            && !call.is_replay;
        let Some(transaction) = self.0.get_mut(&owner).filter(|_| is_kept) else { return };
        transaction.is_partial |= call.is_partial;
        transaction.target = transaction.target.take().or(target.map(String::from));
        let shape = if transaction.commands < MAX_COMMANDS { shape } else { 0 };
        match transaction.writes.iter_mut().find(|write| write.shape == shape) {
            Some(write) => write.effect = write.effect.max(effect),
            None => transaction.writes.push(TransactionWrite::new(shape, effect)),
        }
        if transaction.commands < MAX_COMMANDS {
            // Two commands may have the same fields, which must stay apart. The lowest byte is the field's noun.
            let scope = (mix_hashes(0, shape) as u32) << 8;
            let scoped = |field: &HashedField| HashedField {
                path_hash: field.path_hash ^ scope,
                is_optional: true,
                ..*field
            };
            transaction.fields.extend(call.request.fields().iter().map(scoped));
        }
        transaction.commands += 1;
    }

    pub fn end(&mut self, owner: u64) {
        self.0.remove(&owner);
    }

    /// Returns the call of a commit, and what the transaction's first write went to.
    pub fn commit(
        &mut self,
        owner: u64,
        history: AttemptHistory,
        context: &ReadContext,
    ) -> (Call, Option<&str>) {
        // If it is not here, it began before the run or there was no room for it.
        let has_room = self.0.len() <= MAX_CONNECTIONS || self.0.contains_key(&owner);
        if !has_room {
            return (
                Call {
                    history,
                    effect: RepeatEffect::Unknown,
                    is_partial: true,
                    ..Call::default()
                },
                None,
            );
        }
        let transaction = self
            .0
            .entry(owner)
            .or_insert_with(|| Transaction { is_partial: true, ..Transaction::default() });
        let mut builder = context.fingerprint_builder(history.began);
        // A server recognises a commit that comes again by these two.
        let identity = mix_hashes(owner, transaction.number.cast_unsigned()).cast_signed();
        builder.add_as(
            FieldPath::root(MessagePart::Header),
            FieldValue::Integer(identity),
            FieldRole::IdempotencyKey,
        );
        for field in &transaction.fields {
            builder.push(*field);
        }
        let unseen =
            if transaction.is_partial { RepeatEffect::Unknown } else { RepeatEffect::Read };
        let call = Call {
            history,
            effect: transaction
                .writes
                .iter()
                .map(|write| write.effect)
                .fold(unseen, RepeatEffect::max),
            writes: transaction.writes.clone().into(),
            request: builder.finish(),
            is_replay: transaction.is_committed,
            is_partial: transaction.is_partial,
            ..Call::default()
        };
        transaction.is_committed |= history.upstream_progress != UpstreamProgress::Nothing;
        (call, transaction.target.as_deref())
    }
}
