//! What has to be known about particular Redis commands.

use brownout_policy::findings::Nature;

/// The commands that are answered by one confirmation for each channel, named as this names them.
pub(super) const SUBSCRIPTIONS: [&[u8]; 6] =
    [b"subscribe", b"unsubscribe", b"psubscribe", b"punsubscribe", b"ssubscribe", b"sunsubscribe"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Plain(Nature),
    /// It waits for something to happen.
    Blocking(Nature),
    /// With the database's number.
    Select(i64),
    Setup,
    Multi,
    Exec,
    Discard,
    Reset,
    /// With its place in [`SUBSCRIPTIONS`].
    Subscription(usize),
    /// After it, answers no longer pair up with commands.
    Unfollowable,
}

/// `name` is in upper case. A script may do anything, so it is not taken for a write.
#[inline]
pub(super) fn classify<'a>(name: &[u8], mut arguments: impl Iterator<Item = &'a [u8]>) -> Class {
    match name {
        b"INCR" | b"INCRBY" | b"INCRBYFLOAT" | b"DECR" | b"DECRBY" | b"HINCRBY"
        | b"HINCRBYFLOAT" | b"ZINCRBY" | b"APPEND" | b"LPUSH" | b"RPUSH" | b"LPUSHX"
        | b"RPUSHX" | b"LINSERT" | b"LPOP" | b"RPOP" | b"LMOVE" | b"RPOPLPUSH" | b"LMPOP"
        | b"ZPOPMIN" | b"ZPOPMAX" | b"ZMPOP" | b"SPOP" | b"XADD" | b"PUBLISH" | b"SPUBLISH" => {
            Class::Plain(Nature::Write)
        }
        b"ZADD" if arguments.any(|word| word.eq_ignore_ascii_case(b"INCR")) => {
            Class::Plain(Nature::Write)
        }
        b"SET" | b"SETEX" | b"SETNX" | b"MSET" | b"DEL" | b"UNLINK" | b"HSET" | b"HMSET"
        | b"HDEL" | b"SADD" | b"SREM" | b"ZADD" | b"ZREM" | b"EXPIRE" | b"PEXPIRE" => {
            Class::Plain(Nature::Idempotent)
        }
        b"BLPOP" | b"BRPOP" | b"BLMOVE" | b"BLMPOP" | b"BRPOPLPUSH" | b"BZPOPMIN" | b"BZPOPMAX"
        | b"BZMPOP" => Class::Blocking(Nature::Write),
        b"WAIT" | b"WAITAOF" => Class::Blocking(Nature::Read),
        b"XREAD" | b"XREADGROUP" if arguments.any(|word| word.eq_ignore_ascii_case(b"BLOCK")) => {
            Class::Blocking(Nature::Read)
        }
        b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => Class::Unfollowable,
        b"CLIENT" if is_next(&mut arguments, b"REPLY") && !is_next(&mut arguments, b"ON") => {
            Class::Unfollowable
        }
        b"SCRIPT" if is_next(&mut arguments, b"DEBUG") => Class::Unfollowable,
        b"SELECT" => Class::Select(arguments.next().and_then(super::value::integer).unwrap_or(0)),
        b"AUTH" | b"HELLO" | b"CLIENT" | b"COMMAND" | b"READONLY" | b"READWRITE" | b"ASKING"
        | b"WATCH" | b"QUIT" => Class::Setup,
        b"MULTI" => Class::Multi,
        b"EXEC" => Class::Exec,
        b"DISCARD" => Class::Discard,
        b"RESET" => Class::Reset,
        _ if name.ends_with(b"SUBSCRIBE") => {
            subscription(name).map_or(Class::Plain(Nature::Read), Class::Subscription)
        }
        _ => Class::Plain(Nature::Read),
    }
}

/// Some clients, redis-py among them, send `incr(key)` as `INCRBY key 1`.
#[inline]
pub(super) fn alias(name: &[u8], command: &[u8]) -> Option<&'static str> {
    let plain = match name {
        b"INCRBY" => "INCR",
        b"DECRBY" => "DECR",
        _ => return None,
    };
    command.ends_with(b"\r\n$1\r\n1\r\n").then_some(plain)
}

pub(super) fn subscription(name: &[u8]) -> Option<usize> {
    SUBSCRIPTIONS.iter().position(|known| known.eq_ignore_ascii_case(name))
}

fn is_next<'a>(arguments: &mut impl Iterator<Item = &'a [u8]>, word: &[u8]) -> bool {
    arguments.next().is_some_and(|next| next.eq_ignore_ascii_case(word))
}
