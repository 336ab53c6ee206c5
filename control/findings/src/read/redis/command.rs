//! Works out what a Redis command does, and adds its arguments to a fingerprint.

use crate::call::RepeatEffect;
use crate::fingerprint::{FieldPath, FingerprintBuilder, HashKey, NameHint, mix_hashes};
use crate::read::context::ReadContext;
use crate::read::format::body::add_bytes;
use crate::read::verbs::effect_of_name;

const MAX_NAME_BYTES: usize = 32;

pub(super) struct Command<'a> {
    pub name: &'a str,
    pub arguments: &'a [&'a [u8]],
}

impl Command<'_> {
    pub fn effect(&self, context: &ReadContext) -> RepeatEffect {
        match self.name {
            name if context.findings_settings.is_safe_to_repeat(name, None) => RepeatEffect::Read,
            "INCR" | "INCRBY" | "INCRBYFLOAT" | "DECR" | "DECRBY" | "HINCRBY" | "HINCRBYFLOAT"
            | "ZINCRBY" | "APPEND" | "LPUSH" | "RPUSH" | "LPUSHX" | "RPUSHX" | "LINSERT"
            | "LPOP" | "RPOP" | "LMOVE" | "RPOPLPUSH" | "LMPOP" | "ZPOPMIN" | "ZPOPMAX"
            | "ZMPOP" | "SPOP" | "XADD" | "PUBLISH" | "SPUBLISH" | "BLPOP" | "BRPOP" | "BLMOVE"
            | "BLMPOP" | "BRPOPLPUSH" | "BZPOPMIN" | "BZPOPMAX" | "BZMPOP" => {
                RepeatEffect::Additive
            }
            "ZADD" if self.has_option(1, "INCR") => RepeatEffect::Additive,
            "BITFIELD" if self.has_option(1, "INCRBY") => RepeatEffect::Additive,
            // LTRIM removes more each time, unless it keeps the head or the tail of the list.
            "LTRIM" if !matches!(self.arguments, [_, b"0" | [b'-', ..], _]) => {
                RepeatEffect::Additive
            }
            "SET" | "SETEX" | "PSETEX" | "SETNX" | "MSET" | "MSETNX" | "GETSET" | "GETDEL"
            | "DEL" | "UNLINK" | "HSET" | "HSETNX" | "HMSET" | "HDEL" | "SADD" | "SREM"
            | "ZADD" | "ZREM" | "LSET" | "LREM" | "LTRIM" | "EXPIRE" | "PEXPIRE" | "XACK"
            | "PFADD" | "GEOADD" | "SETBIT" => RepeatEffect::Idempotent,
            "EVAL" | "EVALSHA" | "FCALL" => RepeatEffect::Unknown,
            name if name.contains("INCRBY") || name.ends_with("APPEND") => RepeatEffect::Additive,
            // A module's `ADD` may only add to a set, so the effect is at most unknown.
            name if name.contains('.') => effect_of_name(name)
                .map_or(RepeatEffect::Unknown, |effect| effect.min(RepeatEffect::Unknown)),
            _ => RepeatEffect::Read,
        }
    }

    /// Returns the hashes of the command's key, and of the one field or element that it adds to.
    pub fn targets(&self, key: HashKey) -> [u64; 2] {
        let hash = |index| self.arguments.get(index).map_or(0, |argument| key.hash(argument));
        let first = hash(0);
        let pushes_many = self.name.ends_with("PUSH") && self.arguments.len() > 2;
        [first, if pushes_many { first } else { mix_hashes(first, hash(1)) }]
    }

    /// Returns the hashes of the keys, fields and elements that this command overwrites or deletes.
    pub fn resets(&self, key: HashKey) -> Vec<u64> {
        let hashes = self.arguments.iter().map(|argument| key.hash(argument));
        let first = self.arguments.first().map_or(0, |argument| key.hash(argument));
        match self.name {
            "SET" if self.has_option(2, "NX") => Vec::new(),
            "SET" | "SETEX" | "PSETEX" | "GETSET" | "GETDEL" => vec![first],
            "DEL" | "UNLINK" => hashes.collect(),
            "MSET" => hashes.step_by(2).collect(),
            "HSET" | "HMSET" => {
                hashes.skip(1).step_by(2).map(|field| mix_hashes(first, field)).collect()
            }
            "LREM" => hashes.skip(2).map(|element| mix_hashes(first, element)).collect(),
            "HDEL" => hashes.skip(1).map(|field| mix_hashes(first, field)).collect(),
            _ => Vec::new(),
        }
    }

    fn has_option(&self, from: usize, option: &str) -> bool {
        self.arguments.iter().skip(from).any(|word| word.eq_ignore_ascii_case(option.as_bytes()))
    }

    pub fn add_arguments(&self, builder: &mut FingerprintBuilder, root: FieldPath) {
        let has_named_values = matches!(self.name, "XADD" | "HSET" | "HMSET");
        for (index, argument) in self.arguments.iter().enumerate() {
            let before = |back: usize| index.checked_sub(back).map(|at| self.arguments[at]);
            let is_value = has_named_values && (self.arguments.len() - index) % 2 == 1;
            let mut path = root.item(index);
            if matches!(self.name, "AUTH" | "HELLO") {
                path = path.with_hint(NameHint::Principal);
            } else if before(2).is_some_and(|word| word.eq_ignore_ascii_case(b"IDMP")) {
                path = path.with_hint(NameHint::IdempotencyKey);
            } else if is_value && let Some(field) = before(1) {
                path = path.with_hint(root.child(&String::from_utf8_lossy(field)).hint);
            }
            add_bytes(builder, path, argument);
        }
    }
}

/// The name is shown in findings, so anything that does not look like a command's name is replaced.
pub(super) fn command_name(word: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphabetic() || b"._-".contains(byte);
    if word.len() > MAX_NAME_BYTES || !word.iter().all(is_plain) {
        return "OTHER".into();
    }
    String::from_utf8_lossy(word).to_ascii_uppercase()
}
