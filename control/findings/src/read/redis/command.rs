//! What one Redis command does, and its arguments as fields.

use crate::call::Effect;
use crate::read::Context;
use crate::read::body::add_bytes;
use crate::read::intent::effect_of_name;
use crate::sketch::{Hint, Key, Name, Sketcher, mix};

const MAX_NAME_BYTES: usize = 32;

pub(super) struct Command<'a> {
    pub name: &'a str,
    pub arguments: &'a [&'a [u8]],
}

impl Command<'_> {
    pub fn effect(&self, context: &Context) -> Effect {
        match self.name {
            name if context.findings_settings.is_safe_to_repeat(name, None) => Effect::Read,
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

    /// Its key, and the one field or element of that key which it adds to.
    pub fn targets(&self, key: Key) -> [u64; 2] {
        let hash = |index| self.arguments.get(index).map_or(0, |argument| key.hash(argument));
        let (first, pushes_many) =
            (hash(0), self.name.ends_with("PUSH") && self.arguments.len() > 2);
        [first, if pushes_many { first } else { mix(first, hash(1)) }]
    }

    /// The keys, fields and elements that hold the same after this command, whatever they held before.
    pub fn resets(&self, key: Key) -> Vec<u64> {
        let hashes = self.arguments.iter().map(|argument| key.hash(argument));
        let first = self.arguments.first().map_or(0, |argument| key.hash(argument));
        match self.name {
            "SET" if self.has_option(2, "NX") => Vec::new(),
            "SET" | "SETEX" | "PSETEX" | "GETSET" | "GETDEL" => vec![first],
            "DEL" | "UNLINK" => hashes.collect(),
            "MSET" => hashes.step_by(2).collect(),
            "HSET" | "HMSET" => hashes.skip(1).step_by(2).map(|field| mix(first, field)).collect(),
            "LREM" => hashes.skip(2).map(|element| mix(first, element)).collect(),
            "HDEL" => hashes.skip(1).map(|field| mix(first, field)).collect(),
            _ => Vec::new(),
        }
    }

    fn has_option(&self, from: usize, option: &str) -> bool {
        self.arguments.iter().skip(from).any(|word| word.eq_ignore_ascii_case(option.as_bytes()))
    }

    pub fn add_arguments(&self, sketcher: &mut Sketcher, root: Name) {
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

/// A name is shown in findings, so what does not read as one is not kept.
pub(super) fn command_name(word: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphabetic() || b"._-".contains(byte);
    if word.len() > MAX_NAME_BYTES || !word.iter().all(is_plain) {
        return "OTHER".into();
    }
    String::from_utf8_lossy(word).to_ascii_uppercase()
}
