//! Redis: RESP2 and RESP3, with pipelines, transactions and subscriptions.

mod commands;
mod value;

use brownout_policy::fault::ErrorAnswer;
use brownout_policy::findings::{Connection, Protocol};
use commands::{Class, alias, classify, subscription};
use value::{MAX_LINE_BYTES, NotResp, Scanner, integer, line, strings};

use super::dialect::{
    Command, DEFAULT_MESSAGE, Dialect, Heard, Name, Refusal, Role, Sent, WHOLE_BYTES,
};
use crate::capture::Capture;

const NOT_RESP: &str = "it does not read as the Redis protocol";
/// An unknown command makes the server refuse the transaction that it is queued in.
const SPOIL: &[u8] = b"*1\r\n$23\r\nBROWNOUT_INJECTED_ERROR\r\n";
const MULTI_AND_SPOIL: &[u8] = b"*1\r\n$5\r\nMULTI\r\n*1\r\n$23\r\nBROWNOUT_INJECTED_ERROR\r\n";
const DISCARD: &[u8] = b"*1\r\n$7\r\nDISCARD\r\n";

#[derive(Default)]
pub(crate) struct Redis {
    request: Scanner,
    /// How much of a command that is awaited whole has been scanned.
    scanned: usize,
    is_streaming: bool,
    /// The last that was selected, which is part of every operation.
    database: i64,
    is_in_transaction: bool,
    /// The same, before the last command.
    was_in_transaction: bool,
    /// More of the caller's bytes came with the last command.
    is_pipelined: bool,
    answer: Scanner,
    hearing: Option<Hearing>,
    /// In RESP2 only the count of subscriptions tells a message from an answer. Shard channels are
    /// counted apart.
    is_subscribed: [bool; 2],
}

pub(crate) enum Expect {
    Reply,
    Reset,
    /// With the place of the command in `SUBSCRIPTIONS`.
    Confirmations {
        kind: usize,
        left: u64,
    },
    /// Our error takes the place of a reply, once this many before it have been omitted.
    StandIn {
        omitted: u8,
    },
}

/// What the value that is arriving is.
#[derive(Clone, Copy)]
enum Hearing {
    Push,
    Reply,
    Confirmation { kind: usize, is_asked_for: bool, is_resp2: bool },
}

impl Dialect for Redis {
    type Expect = Expect;
    const FLUSH: &[u8] = &[];
    const PROTOCOL: fn(Connection) -> Protocol = Protocol::Redis;

    #[inline]
    fn sent(&mut self, input: &[u8], _: bool) -> Sent<Expect> {
        let sent = self.read_request(input);
        if let Sent::Command { length, .. } = sent {
            self.is_pipelined = length < input.len();
        }
        sent
    }

    #[inline]
    fn copy_request(&mut self, piece: &[u8], capture: &mut Capture) {
        capture.add(piece);
    }

    #[inline]
    fn copy_answer(part: &[u8], _: Role<'_>, capture: &mut Capture) {
        capture.add(part);
    }

    #[inline]
    fn login(&self) -> u64 {
        self.database.cast_unsigned()
    }

    #[inline]
    fn heard<'a>(&mut self, input: &'a [u8], next: Option<&mut Expect>) -> Heard<'a> {
        let is_first = self.hearing.is_none();
        let hearing = match self
            .hearing
            .map_or_else(|| self.identify(input, next.as_deref()), |hearing| Ok(Some(hearing)))
        {
            Ok(Some(hearing)) => hearing,
            Ok(None) => return Heard::Incomplete,
            Err(NotResp) => return Heard::Unfollowable(NOT_RESP),
        };
        if is_first {
            self.answer.start();
        }
        let length = match self.answer.advance(input) {
            Ok(0) => return Heard::Incomplete,
            Ok(length) => length,
            Err(NotResp) => return Heard::Unfollowable(NOT_RESP),
        };
        let is_last = self.answer.is_done();
        self.hearing = Some(hearing).filter(|_| !is_last);
        if let (Hearing::Confirmation { kind, is_resp2: true, .. }, true) = (hearing, is_last) {
            self.is_subscribed[kind / 4] = self.answer.last_integer > 0;
        }
        match (hearing, next) {
            (
                Hearing::Confirmation { is_asked_for: true, .. },
                Some(Expect::Confirmations { left, .. }),
            ) => {
                *left -= u64::from(is_last);
                Heard::Part { length, role: Role::Plain, is_last: *left == 0 }
            }
            (Hearing::Reply, Some(Expect::StandIn { omitted: omitted @ 1.. })) => {
                *omitted -= u8::from(is_last);
                Heard::Part { length, role: Role::Omit, is_last: false }
            }
            (Hearing::Reply, Some(Expect::StandIn { .. })) => Heard::Part {
                length,
                role: if is_first { Role::Swap } else { Role::Omit },
                is_last,
            },
            (Hearing::Reply, Some(expect)) => {
                if matches!(expect, Expect::Reset) && input[0] == b'+' {
                    self.is_subscribed = [false; 2];
                }
                let role = if is_first { role(&input[..length]) } else { Role::Plain };
                Heard::Part { length, role, is_last }
            }
            _ if is_first && input[0] == b'-' => Heard::Refused { length },
            _ => Heard::Aside { length },
        }
    }

    fn is_between_messages(&self) -> bool {
        self.hearing.is_none()
    }

    fn refuse(&mut self, expect: &mut Expect, error: &ErrorAnswer, _: bool) -> Refusal {
        let (stand_in, omitted) = match (self.was_in_transaction, self.is_in_transaction) {
            (true, true) => (Some(SPOIL), 0),
            (true, false) => (Some(DISCARD), 0),
            // What is pipelined behind a MULTI must not run outside its transaction.
            (false, true) if self.is_pipelined => (Some(MULTI_AND_SPOIL), 1),
            (false, _) => (None, 0),
        };
        self.is_in_transaction &= stand_in.is_some();
        *expect = Expect::StandIn { omitted };
        let text = error.body.as_deref().unwrap_or(DEFAULT_MESSAGE).replace(char::is_control, " ");
        let error = format!("-{} {}\r\n", error.code.as_deref().unwrap_or("LOADING"), text.trim());
        Refusal { error: error.into(), stand_in, is_fatal: false }
    }
}

impl Redis {
    #[inline]
    fn read_request(&mut self, input: &[u8]) -> Sent<Expect> {
        if self.request.is_done() {
            if input[0] != b'*' {
                return self.inline(input);
            }
            self.request.start();
        }
        let Ok(length) =
            self.request.advance(&input[self.scanned..]).map(|length| self.scanned + length)
        else {
            return Sent::Unfollowable(NOT_RESP);
        };
        let is_last = self.request.is_done();
        if !is_last
            && length > self.scanned
            && length < input.len()
            && length < WHOLE_BYTES
            && !self.is_streaming
        {
            // The scan stopped at a line that is unfinished or bad, and only a second look tells.
            self.scanned = length;
            return self.read_request(input);
        }
        if self.is_streaming {
            self.is_streaming = !is_last;
            return if length == 0 { Sent::Incomplete } else { Sent::Rest { length, is_last } };
        }
        if !is_last && length < WHOLE_BYTES {
            self.scanned = length;
            return Sent::Incomplete;
        }
        (self.scanned, self.is_streaming) = (0, !is_last);
        let Ok(Some((_, count, header))) = line(input) else { return Sent::Unfollowable(NOT_RESP) };
        match integer(count) {
            Some(count @ 1..) => self.command(
                &input[..length],
                is_last,
                (count as u64, strings(&input[header..length])),
            ),
            _ => Sent::Aside { length, expect: None },
        }
    }

    /// A command as a person types it.
    fn inline(&mut self, input: &[u8]) -> Sent<Expect> {
        if !input[0].is_ascii_alphabetic() && !input[0].is_ascii_whitespace() {
            return Sent::Unfollowable(if input[0] == 0x16 {
                "it uses TLS, and the proxy has no `tls` in the policy"
            } else {
                NOT_RESP
            });
        }
        let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) else {
            return if input.len() < MAX_LINE_BYTES {
                Sent::Incomplete
            } else {
                Sent::Unfollowable(NOT_RESP)
            };
        };
        let words = || input[..end].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        match words().count() {
            0 => Sent::Aside { length: end + 1, expect: None },
            // Quotes would make the count of channels wrong.
            _ if words().next().and_then(subscription).is_some()
                && input[..end].iter().any(|byte| b"\"'".contains(byte)) =>
            {
                Sent::Unfollowable(NOT_RESP)
            }
            count => self.command(&input[..=end], true, (count as u64, words())),
        }
    }

    #[inline]
    fn command<'a>(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        (count, mut words): (u64, impl Iterator<Item = &'a [u8]>),
    ) -> Sent<Expect> {
        let Some(name) = words.next().map(Name::new) else { return Sent::Unfollowable(NOT_RESP) };
        let class = classify(name.bytes(), words);
        if let Class::Select(database) = class {
            self.database = database;
        }
        let expect = match class {
            Class::Unfollowable => {
                return Sent::Unfollowable("it monitors, replicates or turns replies off");
            }
            Class::Subscription(_) if self.is_in_transaction => {
                return Sent::Unfollowable("it subscribes inside a transaction");
            }
            Class::Subscription(kind) => Expect::Confirmations { kind, left: (count - 1).max(1) },
            Class::Reset => Expect::Reset,
            _ => Expect::Reply,
        };
        self.was_in_transaction = self.is_in_transaction;
        self.is_in_transaction = match class {
            Class::Multi => true,
            Class::Exec | Class::Discard | Class::Reset => false,
            _ => self.was_in_transaction,
        };
        let is_setup = matches!(
            class,
            Class::Select(_) | Class::Setup | Class::Multi | Class::Discard | Class::Reset
        );
        let command = Command {
            name,
            alias: alias(name.bytes(), bytes),
            statements: 0,
            is_in_transaction: self.was_in_transaction,
            may_join_transaction: self.was_in_transaction || self.is_in_transaction,
            awaits_sync: false,
            is_answer_telling: matches!(class, Class::Exec | Class::Telling),
            is_timed: class != Class::Blocking,
            is_setup,
        };
        Sent::Command { length: bytes.len(), is_last, command, expect }
    }

    /// `None` if more of the value is needed to tell.
    #[inline]
    fn identify(&self, input: &[u8], next: Option<&Expect>) -> Result<Option<Hearing>, NotResp> {
        let asked_for =
            if let Some(Expect::Confirmations { kind, .. }) = next { Some(*kind) } else { None };
        let is_push = input[0] == b'>';
        let otherwise = if is_push || next.is_none() { Hearing::Push } else { Hearing::Reply };
        let may_be_push =
            input[0] == b'*' && (asked_for.is_some() || self.is_subscribed != [false; 2]);
        if !is_push && !may_be_push {
            return Ok(Some(otherwise));
        }
        let Some((_, count, header)) = line(input)? else { return Ok(None) };
        if integer(count).is_none_or(|count| count < 1) {
            return Ok(Some(otherwise));
        }
        let first = match (line(&input[header..])?, strings(&input[header..]).next()) {
            (_, Some(first)) => first,
            (Some((b'$', size, _)), _) if matches!(integer(size), Some(0..=16)) => return Ok(None),
            (Some(_), _) => return Ok(Some(otherwise)),
            (None, _) => return Ok(None),
        };
        Ok(Some(match subscription(first) {
            Some(kind) => Hearing::Confirmation {
                kind,
                is_asked_for: asked_for == Some(kind),
                is_resp2: !is_push,
            },
            None if matches!(first, b"message" | b"pmessage" | b"smessage") => Hearing::Push,
            None => otherwise,
        }))
    }
}

/// What the start of a reply says.
#[inline]
fn role(reply: &[u8]) -> Role<'_> {
    let text = match reply {
        [b'-', text @ ..] => text,
        [b'!', ..] => reply.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default(),
        [b'_', ..] | [b'$' | b'*', b'-', ..] => return Role::NoWork,
        _ => return Role::Plain,
    };
    Role::Error(text.split(u8::is_ascii_whitespace).next().unwrap_or_default())
}
