//! Classifies the Redis commands that need special handling.

use super::cluster::Topology;

/// The commands that get one confirmation for each channel, spelled as the confirmation spells
/// them. The last two are for shard channels.
pub(super) const SUBSCRIPTIONS: [&[u8]; 6] =
    [b"subscribe", b"unsubscribe", b"psubscribe", b"punsubscribe", b"ssubscribe", b"sunsubscribe"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CommandClass {
    Plain,
    /// A script, a module's command or XADD. Only the reply shows what such a command did.
    EffectInReply,
    /// The server may wait before it replies, so the latency means nothing.
    Blocking,
    /// SELECT, with the database's number.
    Select(i64),
    Setup,
    /// The reply has the addresses of a cluster's nodes.
    Topology(Topology),
    Multi,
    Exec,
    Discard,
    Reset,
    /// A command to subscribe or unsubscribe, with its index in [`SUBSCRIPTIONS`].
    Subscription(u8),
    /// After this command, replies no longer pair up with commands.
    BreaksPairing,
}

/// Classifies a command by its `name`, which is in upper case.
#[inline]
pub(super) fn classify<'a>(
    name: &[u8],
    mut arguments: impl Iterator<Item = &'a [u8]>,
) -> CommandClass {
    match name {
        b"XADD" | b"EVAL" | b"EVALSHA" | b"FCALL" => CommandClass::EffectInReply,
        b"BLPOP" | b"BRPOP" | b"BLMOVE" | b"BLMPOP" | b"BRPOPLPUSH" | b"BZPOPMIN" | b"BZPOPMAX"
        | b"BZMPOP" | b"WAIT" | b"WAITAOF" => CommandClass::Blocking,
        b"XREAD" | b"XREADGROUP" if arguments.any(|word| word.eq_ignore_ascii_case(b"BLOCK")) => {
            CommandClass::Blocking
        }
        b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => CommandClass::BreaksPairing,
        b"CLIENT"
            if next_argument_is(&mut arguments, b"REPLY")
                && !next_argument_is(&mut arguments, b"ON") =>
        {
            CommandClass::BreaksPairing
        }
        b"SCRIPT" if next_argument_is(&mut arguments, b"DEBUG") => CommandClass::BreaksPairing,
        b"SELECT" => CommandClass::Select(
            arguments.next().and_then(super::value::parse_integer).unwrap_or(0),
        ),
        b"AUTH" | b"HELLO" | b"CLIENT" | b"COMMAND" | b"READONLY" | b"READWRITE" | b"ASKING"
        | b"WATCH" | b"QUIT" => CommandClass::Setup,
        b"CLUSTER" => arguments
            .next()
            .and_then(Topology::of)
            .map_or(CommandClass::Plain, CommandClass::Topology),
        b"MULTI" => CommandClass::Multi,
        b"EXEC" => CommandClass::Exec,
        b"DISCARD" => CommandClass::Discard,
        b"RESET" => CommandClass::Reset,
        _ if name.ends_with(b"SUBSCRIBE") => {
            subscription_index(name).map_or(CommandClass::Plain, CommandClass::Subscription)
        }
        _ if name.contains(&b'.') => CommandClass::EffectInReply,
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

/// The index of a command, or of its confirmation, in [`SUBSCRIPTIONS`].
pub(super) fn subscription_index(name: &[u8]) -> Option<u8> {
    let index = SUBSCRIPTIONS.iter().position(|known| known.eq_ignore_ascii_case(name))?;
    Some(index as u8)
}

impl CommandClass {
    /// Whether the command only changes the connection's own state.
    #[inline]
    pub fn is_setup(self) -> bool {
        matches!(self, Self::Select(_) | Self::Setup | Self::Multi | Self::Discard | Self::Reset)
    }
}

fn next_argument_is<'a>(arguments: &mut impl Iterator<Item = &'a [u8]>, word: &[u8]) -> bool {
    arguments.next().is_some_and(|next| next.eq_ignore_ascii_case(word))
}
