//! Decodes what a Redis client sends, and tracks its database and transaction.

use super::commands::{CommandClass, alias, classify, subscription_index};
use super::replies::ExpectedReply;
use super::value::{
    MAX_LINE_BYTES, NOT_RESP, ValueScanner, bulk_strings, parse_integer, parse_line,
};
use crate::codec::command::{Command, CommandName};
use crate::codec::framed::{MAX_BUFFERED_COMMAND_BYTES, RequestFrame};

const TLS_HANDSHAKE_RECORD: u8 = 0x16;

#[derive(Default)]
pub(super) struct RequestDecoder {
    scanner: ValueScanner,
    /// How much has been scanned of a command that we are waiting to read whole.
    scanned_bytes: usize,
    /// The current command is too large to buffer, and passes in several frames.
    is_streaming: bool,
    /// The database that was last selected. It is part of every command's identity.
    pub database: i64,
    pub is_in_transaction: bool,
    /// A transaction was open before the last command.
    pub was_in_transaction: bool,
    /// More of the client's bytes came with the last command.
    pub is_pipelined: bool,
}

impl RequestDecoder {
    #[inline]
    pub fn decode(&mut self, input: &[u8]) -> RequestFrame<ExpectedReply> {
        let frame = self.read_frame(input);
        if let RequestFrame::Command { length, .. } = frame {
            self.is_pipelined = length < input.len();
        }
        frame
    }

    #[inline]
    fn read_frame(&mut self, input: &[u8]) -> RequestFrame<ExpectedReply> {
        if self.scanner.is_done() {
            if input[0] != b'*' {
                return self.read_inline_command(input);
            }
            self.scanner.start();
        }
        let Ok(advanced) = self.scanner.advance(&input[self.scanned_bytes..]) else {
            return RequestFrame::Undecodable(NOT_RESP);
        };
        let length = self.scanned_bytes + advanced;
        let is_last = self.scanner.is_done();
        if self.is_streaming {
            self.is_streaming = !is_last;
            if length == 0 {
                return RequestFrame::Incomplete;
            }
            return RequestFrame::Continuation { length, is_last };
        }
        if !is_last && length < MAX_BUFFERED_COMMAND_BYTES {
            self.scanned_bytes = length;
            if advanced > 0 && length < input.len() {
                // The scan stopped at a line that is unfinished or bad. A second scan tells which.
                return self.read_frame(input);
            }
            return RequestFrame::Incomplete;
        }
        self.scanned_bytes = 0;
        self.is_streaming = !is_last;
        let Ok(Some((_, count, header_length))) = parse_line(input) else {
            return RequestFrame::Undecodable(NOT_RESP);
        };
        let Some(word_count @ 1..) = parse_integer(count) else {
            return RequestFrame::Passthrough { length, expected: None };
        };
        let words = bulk_strings(&input[header_length..length]);
        self.command_frame(&input[..length], is_last, word_count as u64, words)
    }

    /// Reads a command that is one line of words, as a person types it.
    fn read_inline_command(&mut self, input: &[u8]) -> RequestFrame<ExpectedReply> {
        if input[0] == TLS_HANDSHAKE_RECORD {
            return RequestFrame::Undecodable(
                "it uses TLS, and the proxy has no `tls` in the policy",
            );
        }
        if !input[0].is_ascii_alphabetic() && !input[0].is_ascii_whitespace() {
            return RequestFrame::Undecodable(NOT_RESP);
        }
        let end = match memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) {
            Some(end) => end,
            None if input.len() < MAX_LINE_BYTES => return RequestFrame::Incomplete,
            None => return RequestFrame::Undecodable(NOT_RESP),
        };
        let line = &input[..end];
        let words = || line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let Some(name) = words().next() else {
            return RequestFrame::Passthrough { length: end + 1, expected: None };
        };
        // Quotes would make our count of the channels wrong.
        if subscription_index(name).is_some() && line.iter().any(|byte| b"\"'".contains(byte)) {
            return RequestFrame::Undecodable(NOT_RESP);
        }
        self.command_frame(&input[..=end], true, words().count() as u64, words())
    }

    #[inline]
    fn command_frame<'a>(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        word_count: u64,
        mut words: impl Iterator<Item = &'a [u8]>,
    ) -> RequestFrame<ExpectedReply> {
        let Some(name) = words.next().map(CommandName::new) else {
            return RequestFrame::Undecodable(NOT_RESP);
        };
        let class = classify(name.bytes(), words);
        let expected = match class {
            CommandClass::BreaksPairing => {
                return RequestFrame::Undecodable("it monitors, replicates or turns replies off");
            }
            CommandClass::Subscription(_) if self.is_in_transaction => {
                return RequestFrame::Undecodable("it subscribes inside a transaction");
            }
            CommandClass::Subscription(subscription) => {
                ExpectedReply::Confirmations { subscription, remaining: (word_count - 1).max(1) }
            }
            CommandClass::Reset => ExpectedReply::Reset,
            CommandClass::Topology(topology) => ExpectedReply::Topology(topology),
            _ => ExpectedReply::Reply,
        };
        self.track_state(class);
        let command = Command {
            alias: alias(name.bytes(), bytes),
            is_in_transaction: self.was_in_transaction,
            may_join_transaction: self.was_in_transaction || self.is_in_transaction,
            is_response_needed: matches!(class, CommandClass::Exec | CommandClass::EffectInReply),
            is_timed: class != CommandClass::Blocking,
            is_setup: class.is_setup(),
            ..Command::named(name)
        };
        RequestFrame::Command { length: bytes.len(), is_last, command, expected }
    }

    #[inline]
    fn track_state(&mut self, class: CommandClass) {
        self.was_in_transaction = self.is_in_transaction;
        match class {
            CommandClass::Select(database) => self.database = database,
            CommandClass::Multi => self.is_in_transaction = true,
            CommandClass::Exec | CommandClass::Discard | CommandClass::Reset => {
                self.is_in_transaction = false;
            }
            _ => {}
        }
    }
}
