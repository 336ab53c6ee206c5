//! Redis: RESP2 and RESP3, with pipelines, transactions and subscriptions.

mod commands;
mod value;

use brownout_policy::fault::ErrorAnswer;
use brownout_policy::findings::{Connection, Protocol};
use commands::{CommandClass, alias, classify, subscription};
use value::{MAX_LINE_BYTES, NotResp, ValueScanner, integer, line, strings};

use super::framed::{
    Codec, Command, CommandName, DEFAULT_ERROR_MESSAGE, MAX_BUFFERED_COMMAND_BYTES, Rejection,
    RequestFrame, ResponseFrame, ResponseRole,
};

const NOT_RESP: &str = "it does not read as the Redis protocol";
/// An unknown command makes the server refuse the transaction that it is queued in.
const SPOIL: &[u8] = b"*1\r\n$23\r\nBROWNOUT_INJECTED_ERROR\r\n";
const MULTI_AND_SPOIL: &[u8] = b"*1\r\n$5\r\nMULTI\r\n*1\r\n$23\r\nBROWNOUT_INJECTED_ERROR\r\n";
const DISCARD: &[u8] = b"*1\r\n$7\r\nDISCARD\r\n";

#[derive(Default)]
pub(crate) struct Redis {
    request: ValueScanner,
    /// How much of a command that is awaited whole has been scanned.
    scanned: usize,
    is_streaming: bool,
    /// The last that was selected, which is part of every operation.
    database: i64,
    is_in_transaction: bool,
    /// The same, before the last command.
    was_in_transaction: bool,
    /// More of the client's bytes came with the last command.
    is_pipelined: bool,
    response: ValueScanner,
    reply_kind: Option<ReplyKind>,
    /// In RESP2 only the count of subscriptions tells a message from an answer. Shard channels are
    /// counted apart.
    is_subscribed: [bool; 2],
}

pub(crate) enum ExpectedReply {
    Reply,
    Reset,
    /// With the place of the command in `SUBSCRIPTIONS`.
    Confirmations {
        kind: usize,
        left: u64,
    },
    /// Our error takes the place of a reply, once this many before it have been omitted.
    Substitute {
        omitted: u8,
    },
}

/// What the value that is arriving is.
#[derive(Clone, Copy)]
enum ReplyKind {
    Push,
    Reply,
    Confirmation { kind: usize, is_asked_for: bool, is_resp2: bool },
}

impl Codec for Redis {
    type Expected = ExpectedReply;
    const FINDINGS_PROTOCOL: Option<fn(Connection) -> Protocol> = Some(Protocol::Redis);

    #[inline]
    fn decode_request(&mut self, input: &[u8], _: bool) -> RequestFrame<ExpectedReply> {
        let frame = self.read_request(input);
        if let RequestFrame::Command { length, .. } = frame {
            self.is_pipelined = length < input.len();
        }
        frame
    }

    #[inline]
    fn login_hash(&self) -> u64 {
        self.database.cast_unsigned()
    }

    #[inline]
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        next: Option<&mut ExpectedReply>,
    ) -> ResponseFrame<'a> {
        let is_first = self.reply_kind.is_none();
        let reply_kind = match self.reply_kind.map_or_else(
            || self.identify(input, next.as_deref()),
            |reply_kind| Ok(Some(reply_kind)),
        ) {
            Ok(Some(reply_kind)) => reply_kind,
            Ok(None) => return ResponseFrame::Incomplete,
            Err(NotResp) => return ResponseFrame::Undecodable(NOT_RESP),
        };
        if is_first {
            self.response.start();
        }
        let length = match self.response.advance(input) {
            Ok(0) => return ResponseFrame::Incomplete,
            Ok(length) => length,
            Err(NotResp) => return ResponseFrame::Undecodable(NOT_RESP),
        };
        let is_last = self.response.is_done();
        self.reply_kind = Some(reply_kind).filter(|_| !is_last);
        if let (ReplyKind::Confirmation { kind, is_resp2: true, .. }, true) = (reply_kind, is_last)
        {
            self.is_subscribed[kind / 4] = self.response.last_integer > 0;
        }
        match (reply_kind, next) {
            (
                ReplyKind::Confirmation { is_asked_for: true, .. },
                Some(ExpectedReply::Confirmations { left, .. }),
            ) => {
                *left -= u64::from(is_last);
                ResponseFrame::Part { length, role: ResponseRole::Plain, is_last: *left == 0 }
            }
            (ReplyKind::Reply, Some(ExpectedReply::Substitute { omitted: omitted @ 1.. })) => {
                *omitted -= u8::from(is_last);
                ResponseFrame::Part { length, role: ResponseRole::Omit, is_last: false }
            }
            (ReplyKind::Reply, Some(ExpectedReply::Substitute { .. })) => ResponseFrame::Part {
                length,
                role: if is_first { ResponseRole::Replace } else { ResponseRole::Omit },
                is_last,
            },
            (ReplyKind::Reply, Some(expected)) => {
                if matches!(expected, ExpectedReply::Reset) && input[0] == b'+' {
                    self.is_subscribed = [false; 2];
                }
                let role = if is_first { role(&input[..length]) } else { ResponseRole::Plain };
                ResponseFrame::Part { length, role, is_last }
            }
            _ if is_first && input[0] == b'-' => ResponseFrame::Refused { length },
            _ => ResponseFrame::Unsolicited { length },
        }
    }

    fn is_between_messages(&self) -> bool {
        self.reply_kind.is_none()
    }

    fn reject(&mut self, expected: &mut ExpectedReply, error: &ErrorAnswer, _: bool) -> Rejection {
        let (substitute, omitted) = match (self.was_in_transaction, self.is_in_transaction) {
            (true, true) => (Some(SPOIL), 0),
            (true, false) => (Some(DISCARD), 0),
            // What is pipelined behind a MULTI must not run outside its transaction.
            (false, true) if self.is_pipelined => (Some(MULTI_AND_SPOIL), 1),
            (false, _) => (None, 0),
        };
        self.is_in_transaction &= substitute.is_some();
        *expected = ExpectedReply::Substitute { omitted };
        let text =
            error.body.as_deref().unwrap_or(DEFAULT_ERROR_MESSAGE).replace(char::is_control, " ");
        let error = format!("-{} {}\r\n", error.code.as_deref().unwrap_or("LOADING"), text.trim());
        Rejection { error: error.into(), substitute, is_fatal: false }
    }
}

impl Redis {
    #[inline]
    fn read_request(&mut self, input: &[u8]) -> RequestFrame<ExpectedReply> {
        if self.request.is_done() {
            if input[0] != b'*' {
                return self.inline(input);
            }
            self.request.start();
        }
        let Ok(length) =
            self.request.advance(&input[self.scanned..]).map(|length| self.scanned + length)
        else {
            return RequestFrame::Undecodable(NOT_RESP);
        };
        let is_last = self.request.is_done();
        if !is_last
            && length > self.scanned
            && length < input.len()
            && length < MAX_BUFFERED_COMMAND_BYTES
            && !self.is_streaming
        {
            // The scan stopped at a line that is unfinished or bad, and only a second look tells.
            self.scanned = length;
            return self.read_request(input);
        }
        if self.is_streaming {
            self.is_streaming = !is_last;
            return if length == 0 {
                RequestFrame::Incomplete
            } else {
                RequestFrame::Continuation { length, is_last }
            };
        }
        if !is_last && length < MAX_BUFFERED_COMMAND_BYTES {
            self.scanned = length;
            return RequestFrame::Incomplete;
        }
        (self.scanned, self.is_streaming) = (0, !is_last);
        let Ok(Some((_, count, header))) = line(input) else {
            return RequestFrame::Undecodable(NOT_RESP);
        };
        match integer(count) {
            Some(count @ 1..) => self.command(
                &input[..length],
                is_last,
                (count as u64, strings(&input[header..length])),
            ),
            _ => RequestFrame::Passthrough { length, expected: None },
        }
    }

    /// A command as a person types it.
    fn inline(&mut self, input: &[u8]) -> RequestFrame<ExpectedReply> {
        if !input[0].is_ascii_alphabetic() && !input[0].is_ascii_whitespace() {
            return RequestFrame::Undecodable(if input[0] == 0x16 {
                "it uses TLS, and the proxy has no `tls` in the policy"
            } else {
                NOT_RESP
            });
        }
        let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) else {
            return if input.len() < MAX_LINE_BYTES {
                RequestFrame::Incomplete
            } else {
                RequestFrame::Undecodable(NOT_RESP)
            };
        };
        let words = || input[..end].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        match words().count() {
            0 => RequestFrame::Passthrough { length: end + 1, expected: None },
            // Quotes would make the count of channels wrong.
            _ if words().next().and_then(subscription).is_some()
                && input[..end].iter().any(|byte| b"\"'".contains(byte)) =>
            {
                RequestFrame::Undecodable(NOT_RESP)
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
    ) -> RequestFrame<ExpectedReply> {
        let Some(name) = words.next().map(CommandName::new) else {
            return RequestFrame::Undecodable(NOT_RESP);
        };
        let class = classify(name.bytes(), words);
        if let CommandClass::Select(database) = class {
            self.database = database;
        }
        let expected = match class {
            CommandClass::Undecodable => {
                return RequestFrame::Undecodable("it monitors, replicates or turns replies off");
            }
            CommandClass::Subscription(_) if self.is_in_transaction => {
                return RequestFrame::Undecodable("it subscribes inside a transaction");
            }
            CommandClass::Subscription(kind) => {
                ExpectedReply::Confirmations { kind, left: (count - 1).max(1) }
            }
            CommandClass::Reset => ExpectedReply::Reset,
            _ => ExpectedReply::Reply,
        };
        self.was_in_transaction = self.is_in_transaction;
        self.is_in_transaction = match class {
            CommandClass::Multi => true,
            CommandClass::Exec | CommandClass::Discard | CommandClass::Reset => false,
            _ => self.was_in_transaction,
        };
        let is_setup = matches!(
            class,
            CommandClass::Select(_)
                | CommandClass::Setup
                | CommandClass::Multi
                | CommandClass::Discard
                | CommandClass::Reset
        );
        let command = Command {
            alias: alias(name.bytes(), bytes),
            is_in_transaction: self.was_in_transaction,
            may_join_transaction: self.was_in_transaction || self.is_in_transaction,
            is_response_needed: matches!(class, CommandClass::Exec | CommandClass::Telling),
            is_timed: class != CommandClass::Blocking,
            is_setup,
            ..Command::named(name)
        };
        RequestFrame::Command { length: bytes.len(), is_last, command, expected }
    }

    /// `None` if more of the value is needed to tell.
    #[inline]
    fn identify(
        &self,
        input: &[u8],
        next: Option<&ExpectedReply>,
    ) -> Result<Option<ReplyKind>, NotResp> {
        let asked_for = if let Some(ExpectedReply::Confirmations { kind, .. }) = next {
            Some(*kind)
        } else {
            None
        };
        let is_push = input[0] == b'>';
        let otherwise = if is_push || next.is_none() { ReplyKind::Push } else { ReplyKind::Reply };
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
            Some(kind) => ReplyKind::Confirmation {
                kind,
                is_asked_for: asked_for == Some(kind),
                is_resp2: !is_push,
            },
            None if matches!(first, b"message" | b"pmessage" | b"smessage") => ReplyKind::Push,
            None => otherwise,
        }))
    }
}

/// What the start of a reply says.
#[inline]
fn role(reply: &[u8]) -> ResponseRole<'_> {
    let text = match reply {
        [b'-', text @ ..] => text,
        [b'!', ..] => reply.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default(),
        [b'_', ..] | [b'$' | b'*', b'-', ..] => return ResponseRole::NoWork,
        _ => return ResponseRole::Plain,
    };
    ResponseRole::Error(text.split(u8::is_ascii_whitespace).next().unwrap_or_default())
}
