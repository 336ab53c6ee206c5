//! Decodes what a MongoDB client sends.

use brownout_policy::findings::ItemTag;

use super::scanner::{
    BodyScanner, Element, HEADER_BYTES, MORE_TO_COME, MessageHeader, NOT_MONGODB, OP_MESSAGE,
    OP_QUERY,
};
use crate::codec::capture::FrameItems;
use crate::codec::command::{Command, CommandFlow, CommandName};
use crate::codec::framed::{MAX_BUFFERED_COMMAND_BYTES, RequestFrame};

/// The header, and then the flags.
pub(super) const PREAMBLE_BYTES: usize = HEADER_BYTES + 4;
const TLS_HANDSHAKE_RECORD: [u8; 2] = [0x16, 3];
const OP_COMPRESSED: i32 = 2012;
/// The fields of a session take about 100 bytes.
const MAX_SESSION_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(super) struct RequestDecoder {
    scanner: BodyScanner,
    pub summary: CommandSummary,
    pub items: FrameItems,
}

/// What the fields of the current command have said so far.
#[derive(Default)]
pub(super) struct CommandSummary {
    /// That of the first field.
    pub name: Option<CommandName>,
    /// This and `session_fields` are collected only while a fault or the findings may need them.
    pub collection: Vec<u8>,
    /// The encoded fields that every command of one transaction has to repeat.
    pub session_fields: Vec<u8>,
    is_detailed: bool,
    /// The command is in a transaction, or is a retryable write.
    pub has_transaction_number: bool,
    pub is_in_transaction: bool,
    pub starts_transaction: bool,
    /// It asks the server to wait for a change.
    awaits_change: bool,
}

/// What we keep about a command in order to read its reply.
pub(crate) struct ExpectedReply {
    pub(super) request_id: i32,
    pub(super) kind: ReplyKind,
    pub(super) is_captured: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyKind {
    None,
    Plain,
    /// It describes the replica set.
    Hello,
    /// The injected error replaces it.
    Substitute,
}

impl RequestDecoder {
    #[inline]
    pub fn decode(&mut self, input: &[u8], is_capturing: bool) -> RequestFrame<ExpectedReply> {
        self.items.restart(is_capturing);
        if !self.scanner.is_done() {
            return match self.scan(input) {
                0 => RequestFrame::Incomplete,
                length => RequestFrame::Continuation { length, is_last: self.scanner.is_done() },
            };
        }
        if input.len() < PREAMBLE_BYTES {
            return RequestFrame::Incomplete;
        }
        let header = match MessageHeader::parse(input) {
            Some(header) if matches!(header.opcode, OP_MESSAGE | OP_QUERY) => header,
            Some(MessageHeader { opcode: OP_COMPRESSED, .. }) => {
                return RequestFrame::Undecodable("it is compressed");
            }
            _ if input.starts_with(&TLS_HANDSHAKE_RECORD) => {
                return RequestFrame::Undecodable(
                    "it uses TLS, and the proxy has no `tls` in the policy",
                );
            }
            _ => return RequestFrame::Undecodable(NOT_MONGODB),
        };
        if input.len() < header.length.min(MAX_BUFFERED_COMMAND_BYTES) {
            return RequestFrame::Incomplete;
        }
        self.read_command(header, input, is_capturing)
    }

    #[inline]
    fn read_command(
        &mut self,
        header: MessageHeader,
        input: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedReply> {
        let (body, body_bytes) = (&input[PREAMBLE_BYTES..], header.length - PREAMBLE_BYTES);
        let is_legacy = header.opcode == OP_QUERY;
        self.scanner = if is_legacy {
            // A driver's first `hello` has this form: a namespace and two numbers, and then the command.
            BodyScanner::of_document(body_bytes, memchr::memchr(0, body).unwrap_or(body.len()) + 9)
        } else {
            self.items.add(
                ItemTag::Content,
                &body[..body_bytes.min(body.len()).min(MAX_BUFFERED_COMMAND_BYTES)],
            );
            BodyScanner::of_sections(body_bytes)
        };
        self.summary = CommandSummary { is_detailed: is_capturing, ..CommandSummary::default() };
        let length = PREAMBLE_BYTES + self.scan(body);

        let name = self.summary.name.unwrap_or_else(|| CommandName::new(b""));
        let is_hello = matches!(name.bytes(), b"HELLO" | b"ISMASTER");
        let is_one_way = !is_legacy && u32::from(input[HEADER_BYTES]) & MORE_TO_COME != 0;
        let is_write = matches!(
            name.bytes(),
            b"INSERT" | b"UPDATE" | b"DELETE" | b"FINDANDMODIFY" | b"BULKWRITE"
        );
        let command = Command {
            flow: if is_one_way { CommandFlow::OneWay } else { CommandFlow::Request },
            can_fail: !is_legacy && !is_one_way,
            is_in_transaction: self.summary.is_in_transaction,
            may_join_transaction: is_write || self.summary.is_in_transaction,
            is_response_needed: is_write,
            // A change stream's getMore waits for a change, and nothing in it says so.
            is_timed: !self.summary.awaits_change && name.bytes() != b"GETMORE",
            is_setup: is_hello || is_setup(name.bytes()),
            ..Command::named(name)
        };
        let kind = match (is_one_way, is_hello) {
            (true, _) => ReplyKind::None,
            (false, true) => ReplyKind::Hello,
            (false, false) => ReplyKind::Plain,
        };
        let expected = ExpectedReply {
            request_id: header.request_id,
            kind,
            is_captured: is_capturing && is_write,
        };
        RequestFrame::Command { length, is_last: self.scanner.is_done(), command, expected }
    }

    #[inline]
    fn scan(&mut self, input: &[u8]) -> usize {
        let (summary, items) = (&mut self.summary, &mut self.items);
        let length = self.scanner.advance(input, |element| summary.add(element, items));
        // Some drivers put the session behind the documents, where the copy may not reach.
        if self.scanner.is_done() {
            self.items.add(ItemTag::Target, &self.summary.collection);
            self.items.add(ItemTag::Owner, &self.summary.session_fields);
        }
        length
    }
}

impl CommandSummary {
    #[inline]
    fn add(&mut self, element: Element<'_>, items: &mut FrameItems) {
        let is_first = self.name.is_none();
        if is_first {
            self.name = Some(CommandName::new(element.name));
            items.add(ItemTag::Command, element.name);
        }
        match element.name {
            b"maxAwaitTimeMS" => self.awaits_change = true,
            b"txnNumber" => self.has_transaction_number = true,
            b"autocommit" => self.is_in_transaction = true,
            b"startTransaction" => self.starts_transaction = true,
            _ => {}
        }
        if !self.is_detailed {
            return;
        }
        let is_of_session = matches!(
            element.name,
            b"lsid"
                | b"txnNumber"
                | b"autocommit"
                | b"apiVersion"
                | b"apiStrict"
                | b"apiDeprecationErrors"
        );
        if is_of_session && self.session_fields.len() + element.bytes.len() <= MAX_SESSION_BYTES {
            self.session_fields.extend(element.bytes);
        } else if let Some(name) =
            element.text().filter(|_| is_first || element.name == b"collection")
        {
            self.collection = name.into();
        }
    }
}

/// Whether a driver sends this command by itself, to log in, to watch the server or to tidy up.
#[inline]
fn is_setup(name: &[u8]) -> bool {
    matches!(
        name,
        b"SASLSTART"
            | b"SASLCONTINUE"
            | b"AUTHENTICATE"
            | b"PING"
            | b"BUILDINFO"
            | b"ENDSESSIONS"
            | b"KILLCURSORS"
            | b"ABORTTRANSACTION"
    )
}
