//! Turns a Redis command into a call. `EXEC` stands for all the commands that were queued before
//! it.

mod command;
mod keys;
mod resp;

use std::collections::HashMap;

use brownout_policy::findings::{Attempt, Connection};
use command::{Command, command_name};
use keys::RecentKeys;
use resp::Reply;

use super::context::ReadContext;
use super::format::body::add_bytes;
use super::protocol::{ConnectionReader, MAX_CONNECTIONS, RoutedCall, UnreadableAttempt};
use crate::call::{Call, RepeatEffect, TransactionWrite};
use crate::fingerprint::{
    FieldPath, FieldRole, FieldValue, FingerprintBuilder, MessagePart, NameHint, mix_hashes,
};

/// Further commands of a transaction count only for their effect, whatever their replies say.
const MAX_QUEUED_COMMANDS: usize = 64;

#[derive(Default)]
pub(super) struct RedisReader {
    transactions: HashMap<u64, Transaction>,
    keys: RecentKeys,
}

struct Transaction {
    builder: FingerprintBuilder,
    queued: Vec<QueuedCommand>,
    count: usize,
    /// The most harmful effect among the commands beyond `MAX_QUEUED_COMMANDS`.
    overflow_effect: RepeatEffect,
    /// The keys, and the fields of hashes, that it overwrites or deletes.
    resets: Vec<u64>,
}

struct QueuedCommand {
    write: TransactionWrite,
    /// The hashes of the command's key, and of that key's field.
    targets: [u64; 2],
    is_stream_entry: bool,
}

/// The name and the arguments of a copied command.
pub(crate) fn command_words(request: &[u8]) -> Vec<&[u8]> {
    resp::command(request)
}

impl ConnectionReader for RedisReader {
    fn read(
        &mut self,
        attempt: &Attempt,
        connection: Connection,
        context: &ReadContext,
        emit: &mut dyn FnMut(RoutedCall<'_>),
    ) -> Result<(), UnreadableAttempt> {
        let words = resp::command(&attempt.request.bytes);
        let Some((name, arguments)) = words.split_first() else {
            self.transactions.remove(&connection.id);
            return Err(UnreadableAttempt);
        };
        let name = command_name(name);
        let command = Command { name: &name, arguments };
        let reply = resp::reply(&attempt.answer.bytes);
        let mut call = Call {
            history: attempt.history,
            is_partial: !attempt.request.is_whole,
            ..Call::default()
        };
        let mut builder = context.fingerprint_builder(attempt.history.began);
        let mut response = context.fingerprint_builder(attempt.history.ended);
        let root = FieldPath::root(MessagePart::Body);
        let follows_read = self.keys.follows_read(&command, context.key);
        match command.name {
            "MULTI" if self.transactions.len() < MAX_CONNECTIONS => {
                let transaction =
                    Transaction::new(context.fingerprint_builder(attempt.history.began));
                self.transactions.insert(connection.id, transaction);
            }
            "DISCARD" | "RESET" => _ = self.transactions.remove(&connection.id),
            "EXEC" => match self.transactions.remove(&connection.id) {
                Some(transaction) => builder = transaction.execute(reply, &mut call, &mut response),
                None => (call.effect, call.is_partial) = (RepeatEffect::Unknown, true),
            },
            _ if connection.is_in_transaction => {
                command.add_arguments(&mut builder, root);
                call.effect = command.effect(context).min(RepeatEffect::Uncommitted);
                if let Some(transaction) = self.transactions.get_mut(&connection.id) {
                    transaction.queue(&command, follows_read, context);
                }
            }
            _ => {
                command.add_arguments(&mut builder, root);
                if follows_read {
                    builder.mark_computed_from(0);
                }
                self.run_outside_transaction(&command, connection.id, &mut call, context);
                if let Some(reply) = &reply {
                    let root = FieldPath::root(MessagePart::Response);
                    add_reply(&mut response, root, reply, command.name == "XADD");
                }
            }
        }
        builder.add_as(root, FieldValue::Integer(connection.login.cast_signed()), FieldRole::Plain);
        call.request = builder.finish();
        call.response = response.finish_response(&call.request);
        emit(RoutedCall::of_command(&name, call));
        Ok(())
    }

    fn close(&mut self, connection_id: u64, _: &ReadContext, _: &mut dyn FnMut(RoutedCall<'_>)) {
        self.transactions.remove(&connection_id);
    }
}

impl RedisReader {
    /// Fills in the call's effect, and remembers what the command did to its key.
    fn run_outside_transaction(
        &mut self,
        command: &Command<'_>,
        connection_id: u64,
        call: &mut Call,
        context: &ReadContext,
    ) {
        call.effect = command.effect(context);
        if call.effect == RepeatEffect::Additive {
            let reset_at = self.keys.reset_by(connection_id, command, context.key);
            call.key_reset_at = reset_at.unwrap_or_default();
        }
        self.keys.record(command, &call.history, connection_id, context.key);
    }
}

impl Transaction {
    fn new(builder: FingerprintBuilder) -> Self {
        Self {
            builder,
            queued: Vec::new(),
            count: 0,
            overflow_effect: RepeatEffect::Read,
            resets: Vec::new(),
        }
    }

    fn queue(&mut self, command: &Command<'_>, follows_read: bool, context: &ReadContext) {
        let (key, effect) = (context.key, command.effect(context));
        let shape = mix_hashes(key.hash(command.name), self.count as u64);
        let name = FieldPath::root(MessagePart::Body).scoped(shape);
        self.builder.add_as(name, FieldValue::Text(command.name), FieldRole::Plain);
        let first_argument = self.builder.field_count();
        command.add_arguments(&mut self.builder, name);
        if follows_read {
            self.builder.mark_computed_from(first_argument);
        }
        self.count += 1;
        if self.queued.len() == MAX_QUEUED_COMMANDS {
            self.overflow_effect = self.overflow_effect.max(effect);
            return;
        }
        self.resets.extend(command.resets(key).into_iter().take(MAX_QUEUED_COMMANDS));
        self.queued.push(QueuedCommand {
            write: TransactionWrite::new(shape, effect),
            targets: command.targets(key),
            is_stream_entry: command.name == "XADD",
        });
    }

    /// Fills in the call's writes and the response, and returns the request's fields.
    fn execute(
        self,
        reply: Option<Reply<'_>>,
        call: &mut Call,
        response: &mut FingerprintBuilder,
    ) -> FingerprintBuilder {
        let replies = if let Some(Reply::List(replies)) = reply { replies } else { Vec::new() };
        let mut writes = vec![TransactionWrite::new(0, self.overflow_effect)];
        for (index, queued) in self.queued.iter().enumerate() {
            let reply = replies.get(index);
            let did_nothing = matches!(reply, Some(Reply::Error | Reply::Null));
            let is_reset = queued.targets.iter().any(|target| self.resets.contains(target));
            let mut write = queued.write;
            if write.effect == RepeatEffect::Additive && (did_nothing || is_reset) {
                write.effect = RepeatEffect::Idempotent;
            }
            writes.push(write);
            if let Some(reply) = reply.filter(|_| queued.is_stream_entry && !is_reset) {
                add_reply(
                    response,
                    FieldPath::root(MessagePart::Response).item(index),
                    reply,
                    true,
                );
            }
        }
        let adds_to_others = |(queued, write): (&QueuedCommand, &TransactionWrite)| {
            !queued.is_stream_entry && write.effect > RepeatEffect::Idempotent
        };
        // A stream that returns the same entry id again says nothing about the other writes.
        if self.queued.iter().zip(&writes[1..]).any(adds_to_others) {
            response.clear();
        }
        writes.retain(|write| write.effect != RepeatEffect::Read);
        call.effect = writes.iter().map(|write| write.effect).max().unwrap_or_default();
        call.writes = writes.into();
        self.builder
    }
}

fn add_reply(
    builder: &mut FingerprintBuilder,
    name: FieldPath,
    reply: &Reply<'_>,
    is_entry_id: bool,
) {
    match reply {
        Reply::Scalar(id) if is_entry_id => {
            builder.add_as(
                name.with_hint(NameHint::OwnId),
                FieldValue::Bytes(id),
                FieldRole::Identifier,
            );
        }
        Reply::Scalar(bytes) => add_bytes(builder, name, bytes),
        Reply::List(items) => {
            for (index, item) in items.iter().enumerate() {
                add_reply(builder, name.item(index), item, false);
            }
        }
        Reply::Null | Reply::Error => {}
    }
}
