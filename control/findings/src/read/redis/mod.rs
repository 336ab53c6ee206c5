//! A Redis command as a call. `EXEC` stands for all that was queued before it.

mod command;
mod keys;
mod resp;

use std::collections::HashMap;

use brownout_policy::findings::{Attempt, Connection};
use command::{Command, command_name};
use keys::RecentKeys;
use resp::Reply;

use super::body::add_bytes;
use super::{Context, MAX_CONNECTIONS, Sighting, Unreadable};
use crate::call::{Call, Effect, Write};
use crate::sketch::{Hint, Name, Place, Role, Sketcher, Value, mix};

/// The commands of a longer transaction still count for its effect, whatever their replies say.
const MAX_QUEUED: usize = 64;

#[derive(Default)]
pub(super) struct Reader {
    transactions: HashMap<u64, Transaction>,
    keys: RecentKeys,
}

struct Transaction {
    sketcher: Sketcher,
    queued: Vec<Queued>,
    count: usize,
    /// Of the commands past `MAX_QUEUED`.
    overflow: Effect,
    /// The keys, and the fields of hashes, that it overwrites or deletes.
    resets: Vec<u64>,
}

struct Queued {
    write: Write,
    /// Its key, and that key's field.
    targets: [u64; 2],
    is_stream_entry: bool,
}

impl Reader {
    pub fn read(
        &mut self,
        attempt: &Attempt,
        connection: Connection,
        context: &Context,
        emit: &mut dyn FnMut(Sighting<'_>),
    ) -> Result<(), Unreadable> {
        let words = resp::command(&attempt.request.bytes);
        let Some((name, arguments)) = words.split_first() else {
            self.close(connection.id);
            return Err(Unreadable);
        };
        let name = command_name(name);
        let command = Command { name: &name, arguments };
        let reply = resp::reply(&attempt.answer.bytes);
        let mut call = Call {
            course: attempt.course,
            is_partial: !attempt.request.is_whole,
            ..Call::default()
        };
        let mut sketcher = context.sketcher(attempt.course.began);
        let mut answer = context.sketcher(attempt.course.ended);
        let root = Name::root(Place::Body);
        let follows_read = self.keys.follows_read(&command, context.key);
        match command.name {
            "MULTI" if self.transactions.len() < MAX_CONNECTIONS => {
                let transaction = Transaction::new(context.sketcher(attempt.course.began));
                self.transactions.insert(connection.id, transaction);
            }
            "DISCARD" | "RESET" => self.close(connection.id),
            "EXEC" => match self.transactions.remove(&connection.id) {
                Some(transaction) => sketcher = transaction.execute(reply, &mut call, &mut answer),
                None => (call.effect, call.is_partial) = (Effect::Unknown, true),
            },
            _ if connection.is_in_transaction => {
                command.add_arguments(&mut sketcher, root);
                call.effect = command.effect(context).min(Effect::Uncommitted);
                if let Some(transaction) = self.transactions.get_mut(&connection.id) {
                    transaction.queue(&command, follows_read, context);
                }
            }
            _ => {
                command.add_arguments(&mut sketcher, root);
                if follows_read {
                    sketcher.set_computed_since(0);
                }
                call.effect = command.effect(context);
                if call.effect == Effect::Additive {
                    call.key_reset = self
                        .keys
                        .reset_by(connection.id, &command, context.key)
                        .unwrap_or_default();
                }
                let by = (connection.id, attempt.course.began);
                self.keys.note(&command, reply.as_ref(), by, context.key);
                if let Some(reply) = &reply {
                    add_reply(
                        &mut answer,
                        Name::root(Place::Answer),
                        reply,
                        command.name == "XADD",
                    );
                }
            }
        }
        sketcher.add_as(root, Value::Integer(connection.login.cast_signed()), Role::Plain);
        call.request = sketcher.finish();
        call.answer = answer.finish_answer(&call.request);
        emit(Sighting::of_command(&name, call));
        Ok(())
    }

    pub fn close(&mut self, connection: u64) {
        self.transactions.remove(&connection);
    }
}

impl Transaction {
    fn new(sketcher: Sketcher) -> Self {
        Self { sketcher, queued: Vec::new(), count: 0, overflow: Effect::Read, resets: Vec::new() }
    }

    fn queue(&mut self, command: &Command<'_>, follows_read: bool, context: &Context) {
        let (key, effect) = (context.key, command.effect(context));
        let shape = mix(key.hash(command.name), self.count as u64);
        let name = Name::root(Place::Body).within(shape);
        self.sketcher.add_as(name, Value::Text(command.name), Role::Plain);
        let mark = self.sketcher.mark();
        command.add_arguments(&mut self.sketcher, name);
        if follows_read {
            self.sketcher.set_computed_since(mark);
        }
        self.count += 1;
        if self.queued.len() == MAX_QUEUED {
            self.overflow = self.overflow.max(effect);
            return;
        }
        self.resets.extend(command.resets(key).into_iter().take(MAX_QUEUED));
        self.queued.push(Queued {
            write: Write { shape, effect },
            targets: command.targets(key),
            is_stream_entry: command.name == "XADD",
        });
    }

    /// Fills in the call's writes and the answer, and returns the request's fields.
    fn execute(self, reply: Option<Reply<'_>>, call: &mut Call, answer: &mut Sketcher) -> Sketcher {
        let replies = if let Some(Reply::List(replies)) = reply { replies } else { Vec::new() };
        let mut writes = vec![Write { shape: 0, effect: self.overflow }];
        for (index, queued) in self.queued.iter().enumerate() {
            let reply = replies.get(index);
            let did_nothing = matches!(reply, Some(Reply::Error | Reply::Null));
            let is_reset = queued.targets.iter().any(|target| self.resets.contains(target));
            let mut write = queued.write;
            if write.effect == Effect::Additive && (did_nothing || is_reset) {
                write.effect = Effect::Idempotent;
            }
            writes.push(write);
            if let Some(reply) = reply.filter(|_| queued.is_stream_entry && !is_reset) {
                add_reply(answer, Name::root(Place::Answer).item(index), reply, true);
            }
        }
        let adds_to_others = |(queued, write): (&Queued, &Write)| {
            !queued.is_stream_entry && write.effect > Effect::Idempotent
        };
        // A stream that repeats an entry's id says nothing about the other writes.
        if self.queued.iter().zip(&writes[1..]).any(adds_to_others) {
            answer.clear();
        }
        writes.retain(|write| write.effect != Effect::Read);
        call.effect = writes.iter().map(|write| write.effect).max().unwrap_or_default();
        call.writes = writes.into();
        self.sketcher
    }
}

fn add_reply(sketcher: &mut Sketcher, name: Name, reply: &Reply<'_>, is_entry_id: bool) {
    match reply {
        Reply::Scalar(id) if is_entry_id => {
            sketcher.add_as(name.hinting(Hint::OwnId), Value::Bytes(id), Role::Identifier);
        }
        Reply::Scalar(bytes) => add_bytes(sketcher, name, bytes),
        Reply::List(items) => {
            for (index, item) in items.iter().enumerate() {
                add_reply(sketcher, name.item(index), item, false);
            }
        }
        Reply::Null | Reply::Error => {}
    }
}
