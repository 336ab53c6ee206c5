//! A Redis command as a call. `EXEC` stands for all that was queued before it.

use std::collections::HashMap;

use brownout_policy::findings::{Attempt, Connection};

use super::body::add_bytes;
use super::intent::effect_of_name;
use super::resp::{self, Reply};
use super::{Context, MAX_CONNECTIONS, Sighting, Unreadable};
use crate::call::{Call, Effect, Write};
use crate::sketch::{Hint, Key, Name, Place, Role, Sketcher, Value, mix};

/// The commands of a longer transaction still count for its effect, whatever their replies say.
const MAX_QUEUED: usize = 64;
const MAX_NAME_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Reader {
    transactions: HashMap<u64, Transaction>,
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

struct Command<'a> {
    name: &'a str,
    arguments: &'a [&'a [u8]],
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
                    transaction.queue(&command, context);
                }
            }
            _ => {
                command.add_arguments(&mut sketcher, root);
                call.effect = command.effect(context);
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

    fn queue(&mut self, command: &Command<'_>, context: &Context) {
        let (key, effect) = (context.key, command.effect(context));
        let shape = mix(key.hash(command.name), self.count as u64);
        let name = Name::root(Place::Body).within(shape);
        self.sketcher.add_as(name, Value::Text(command.name), Role::Plain);
        command.add_arguments(&mut self.sketcher, name);
        self.count += 1;
        if self.queued.len() == MAX_QUEUED {
            self.overflow = self.overflow.max(effect);
            return;
        }
        self.resets.extend(command.resets(key).into_iter().take(MAX_QUEUED));
        let hash = |index| command.arguments.get(index).map_or(0, |argument| key.hash(argument));
        self.queued.push(Queued {
            write: Write { shape, effect },
            targets: [hash(0), mix(hash(0), hash(1))],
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

impl Command<'_> {
    fn effect(&self, context: &Context) -> Effect {
        match self.name {
            name if context.lookout.is_safe_to_repeat(name, None) => Effect::Read,
            "INCR" | "INCRBY" | "INCRBYFLOAT" | "DECR" | "DECRBY" | "HINCRBY" | "HINCRBYFLOAT"
            | "ZINCRBY" | "APPEND" | "LPUSH" | "RPUSH" | "LPUSHX" | "RPUSHX" | "LINSERT"
            | "LPOP" | "RPOP" | "LMOVE" | "RPOPLPUSH" | "LMPOP" | "ZPOPMIN" | "ZPOPMAX"
            | "ZMPOP" | "SPOP" | "XADD" | "PUBLISH" | "SPUBLISH" | "BLPOP" | "BRPOP" | "BLMOVE"
            | "BLMPOP" | "BRPOPLPUSH" | "BZPOPMIN" | "BZPOPMAX" | "BZMPOP" => Effect::Additive,
            "ZADD" if self.has_option(1, "INCR") => Effect::Additive,
            "BITFIELD" if self.has_option(1, "INCRBY") => Effect::Additive,
            // It trims more each time, unless it keeps the head or the tail of the list.
            "LTRIM" if !matches!(self.arguments, [_, b"0" | [b'-', ..], _]) => Effect::Additive,
            "SET" | "SETEX" | "PSETEX" | "SETNX" | "MSET" | "MSETNX" | "GETSET" | "GETDEL"
            | "DEL" | "UNLINK" | "HSET" | "HSETNX" | "HMSET" | "HDEL" | "SADD" | "SREM"
            | "ZADD" | "ZREM" | "LSET" | "LREM" | "LTRIM" | "EXPIRE" | "PEXPIRE" | "XACK"
            | "PFADD" | "GEOADD" | "SETBIT" => Effect::Idempotent,
            "EVAL" | "EVALSHA" | "FCALL" => Effect::Unknown,
            name if name.contains("INCRBY") || name.ends_with("APPEND") => Effect::Additive,
            // A module's `ADD` may add to a set.
            name if name.contains('.') => {
                effect_of_name(name).map_or(Effect::Unknown, |effect| effect.min(Effect::Unknown))
            }
            _ => Effect::Read,
        }
    }

    /// The keys and fields that hold the same after this command, whatever they held before.
    fn resets(&self, key: Key) -> Vec<u64> {
        let hashes = self.arguments.iter().map(|argument| key.hash(argument));
        let first = self.arguments.first().map_or(0, |argument| key.hash(argument));
        match self.name {
            "SET" if self.has_option(2, "NX") => Vec::new(),
            "SET" | "SETEX" | "PSETEX" | "GETSET" | "GETDEL" => vec![first],
            "DEL" | "UNLINK" => hashes.collect(),
            "MSET" => hashes.step_by(2).collect(),
            "HSET" | "HMSET" => hashes.skip(1).step_by(2).map(|field| mix(first, field)).collect(),
            "HDEL" => hashes.skip(1).map(|field| mix(first, field)).collect(),
            _ => Vec::new(),
        }
    }

    fn has_option(&self, from: usize, option: &str) -> bool {
        self.arguments.iter().skip(from).any(|word| word.eq_ignore_ascii_case(option.as_bytes()))
    }

    fn add_arguments(&self, sketcher: &mut Sketcher, root: Name) {
        let has_named_values = matches!(self.name, "XADD" | "HSET" | "HMSET");
        for (index, argument) in self.arguments.iter().enumerate() {
            let mut name = root.item(index);
            let before = |back: usize| index.checked_sub(back).map(|at| self.arguments[at]);
            let is_value = has_named_values && (self.arguments.len() - index) % 2 == 1;
            if matches!(self.name, "AUTH" | "HELLO") {
                name = name.hinting(Hint::Owner);
            } else if before(2).is_some_and(|word| word.eq_ignore_ascii_case(b"IDMP")) {
                name = name.hinting(Hint::IdempotencyKey);
            } else if let Some(field) = before(1).filter(|_| is_value) {
                name = name.hinting(root.child(&String::from_utf8_lossy(field)).hint);
            }
            add_bytes(sketcher, name, argument);
        }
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

/// A name is shown in findings, so what does not read as one is not kept.
fn command_name(word: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphabetic() || b"._-".contains(byte);
    if word.len() > MAX_NAME_BYTES || !word.iter().all(is_plain) {
        return "OTHER".into();
    }
    String::from_utf8_lossy(word).to_ascii_uppercase()
}
