//! What has to be known about particular Redis commands.

/// The commands that are answered by one confirmation for each channel, named as this names them.
pub(super) const SUBSCRIPTIONS: [&[u8]; 6] =
    [b"subscribe", b"unsubscribe", b"psubscribe", b"punsubscribe", b"ssubscribe", b"sunsubscribe"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CommandClass {
    Plain,
    /// Only its reply says what it did: a script, a module's command, or XADD.
    Telling,
    /// It waits for something to happen.
    Blocking,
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
    Undecodable,
}

/// `name` is in upper case.
#[inline]
pub(super) fn classify<'a>(
    name: &[u8],
    mut arguments: impl Iterator<Item = &'a [u8]>,
) -> CommandClass {
    match name {
        b"XADD" | b"EVAL" | b"EVALSHA" | b"FCALL" => CommandClass::Telling,
        b"BLPOP" | b"BRPOP" | b"BLMOVE" | b"BLMPOP" | b"BRPOPLPUSH" | b"BZPOPMIN" | b"BZPOPMAX"
        | b"BZMPOP" | b"WAIT" | b"WAITAOF" => CommandClass::Blocking,
        b"XREAD" | b"XREADGROUP" if arguments.any(|word| word.eq_ignore_ascii_case(b"BLOCK")) => {
            CommandClass::Blocking
        }
        b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => CommandClass::Undecodable,
        b"CLIENT" if is_next(&mut arguments, b"REPLY") && !is_next(&mut arguments, b"ON") => {
            CommandClass::Undecodable
        }
        b"SCRIPT" if is_next(&mut arguments, b"DEBUG") => CommandClass::Undecodable,
        b"SELECT" => {
            CommandClass::Select(arguments.next().and_then(super::value::integer).unwrap_or(0))
        }
        b"AUTH" | b"HELLO" | b"CLIENT" | b"COMMAND" | b"READONLY" | b"READWRITE" | b"ASKING"
        | b"WATCH" | b"QUIT" => CommandClass::Setup,
        b"MULTI" => CommandClass::Multi,
        b"EXEC" => CommandClass::Exec,
        b"DISCARD" => CommandClass::Discard,
        b"RESET" => CommandClass::Reset,
        _ if name.ends_with(b"SUBSCRIBE") => {
            subscription(name).map_or(CommandClass::Plain, CommandClass::Subscription)
        }
        _ if name.contains(&b'.') => CommandClass::Telling,
        _ => CommandClass::Plain,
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
