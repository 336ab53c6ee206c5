//! Decodes what a MySQL client sends once it has logged in.

use std::hash::BuildHasher;
use std::rc::Rc;

use brownout_policy::findings::{ItemTag, item_flags};
use brownout_policy::sql::Dialect;
use brownout_policy::wire::mysql::take_length;
use bytes::Buf;

use super::login::{LoginRequest, QUERY_ATTRIBUTES};
use super::packet::{HEADER_BYTES, MAX_PAYLOAD_BYTES, MessageScanner, NOT_MYSQL, PacketHeader};
use super::state::{ExpectedResponse, NextPacket, SessionState};
use super::statements::{
    Parameters, PreparedStatement, PreparedStatements, parameter_types, skip_query_attributes,
};
use crate::codec::capture::{FrameItems, LOGIN_KEY};
use crate::codec::command::{Command, CommandName};
use crate::codec::framed::{MAX_BUFFERED_COMMAND_BYTES, RequestFrame};
use crate::codec::sql::{SqlSummary, summarize};

const QUIT: u8 = 0x01;
const INIT_DATABASE: u8 = 0x02;
pub(super) const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const STATISTICS: u8 = 0x09;
const PROCESS_INFO: u8 = 0x0a;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const SEND_LONG_DATA: u8 = 0x18;
const CLOSE_STATEMENT: u8 = 0x19;
pub(super) const RESET_STATEMENT: u8 = 0x1a;
const FETCH: u8 = 0x1c;
const RESET_CONNECTION: u8 = 0x1f;
const BULK_EXECUTE: u8 = 0xfa;
/// Refresh, shutdown, kill, debug and set option.
const ADMINISTRATION: [u8; 5] = [0x07, 0x08, 0x0c, 0x0d, 0x1b];

/// An execution has the statement's id, its flags and a count before the parameters.
const EXECUTE_HEADER_BYTES: usize = 10;
/// With this flag, an execution gives its number of parameters even if the statement has none.
const HAS_PARAMETER_COUNT: u8 = 8;

#[derive(Default)]
pub(super) struct RequestDecoder {
    pub scanner: MessageScanner,
    is_reading_command: bool,
    user_hash: u64,
    database_hash: u64,
    pub last: LastCommand,
    pub items: FrameItems,
    pub rewritten: Option<Vec<u8>>,
}

/// What is needed to match or to fail the command that was decoded last.
#[derive(Default)]
pub(super) struct LastCommand {
    pub summary: SqlSummary,
    /// Where the SQL of a query starts in its frame.
    text_at: Option<usize>,
    prepared_text: Option<Rc<[u8]>>,
    /// The statement that it executes, and whether it brings the server types or long data.
    pub execution: Option<Execution>,
}

#[derive(Clone, Copy)]
pub(super) struct Execution {
    pub statement: u32,
    pub has_types: bool,
    pub has_long_data: bool,
}

impl RequestDecoder {
    pub fn login_hash(&self) -> u64 {
        self.user_hash ^ self.database_hash.rotate_left(1)
    }

    /// The SQL of the last command, whose first frame this is.
    pub fn text<'a>(&'a self, frame: &'a [u8]) -> Option<&'a [u8]> {
        self.last.text_at.and_then(|at| frame.get(at..)).or(self.last.prepared_text.as_deref())
    }

    #[inline]
    pub fn decode(
        &mut self,
        state: &mut SessionState,
        input: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedResponse> {
        if !self.scanner.is_done() {
            return self.continue_message(input);
        }
        let Some(header) = PacketHeader::parse(input) else { return RequestFrame::Incomplete };
        let is_command = header.sequence == 0 && !state.is_uploading;
        let is_inspected = is_command || state.capabilities.is_none();
        if is_inspected && input.len() < header.packet_bytes().min(MAX_BUFFERED_COMMAND_BYTES) {
            return RequestFrame::Incomplete;
        }
        self.scanner.start();
        let length = self.scanner.advance(input);
        let payload = &input[HEADER_BYTES..length.min(header.packet_bytes())];
        self.is_reading_command = false;
        if state.capabilities.is_none() {
            return self.read_login(state, payload, length);
        }
        if !is_command {
            // This is a piece of a file, or a step in changing the user.
            state.is_uploading &= header.payload_bytes > 0;
            return RequestFrame::Passthrough { length, expected: None };
        }
        self.items.restart(is_capturing);
        self.read_command(state, header, payload, length)
    }

    fn continue_message(&mut self, input: &[u8]) -> RequestFrame<ExpectedResponse> {
        match self.scanner.advance(input) {
            0 => RequestFrame::Incomplete,
            length if self.is_reading_command => {
                RequestFrame::Continuation { length, is_last: self.scanner.is_done() }
            }
            length => RequestFrame::Passthrough { length, expected: None },
        }
    }

    fn read_login(
        &mut self,
        state: &mut SessionState,
        payload: &[u8],
        length: usize,
    ) -> RequestFrame<ExpectedResponse> {
        let Some(login) = LoginRequest::parse(payload) else {
            return RequestFrame::Undecodable(NOT_MYSQL);
        };
        let (user, database) = login.user_and_database().unwrap_or_default();
        self.user_hash = LOGIN_KEY.hash_one(user);
        self.database_hash = LOGIN_KEY.hash_one(database);
        state.capabilities = Some(login.capabilities());
        RequestFrame::Passthrough { length, expected: Some(state.expect(NextPacket::Login, false)) }
    }

    #[inline]
    fn read_command(
        &mut self,
        state: &mut SessionState,
        header: PacketHeader,
        payload: &[u8],
        length: usize,
    ) -> RequestFrame<ExpectedResponse> {
        let Some((&kind, body)) = payload.split_first() else {
            return RequestFrame::Undecodable(NOT_MYSQL);
        };
        self.last = LastCommand::default();
        let next = match kind {
            QUERY => {
                let has_attributes = state.has_capability(QUERY_ATTRIBUTES);
                let text = if has_attributes { skip_query_attributes(body) } else { Some(body) };
                let text = text.unwrap_or_default();
                self.last.summary = summarize(text, Dialect::Mysql);
                self.last.text_at = Some(HEADER_BYTES + payload.len() - text.len());
                self.items.add(ItemTag::Text, text);
                NextPacket::Result
            }
            EXECUTE | BULK_EXECUTE => {
                self.read_execution(state, header, payload);
                NextPacket::Result
            }
            FETCH => {
                self.last.summary.name = Some("FETCH");
                NextPacket::Rows { count: 0 }
            }
            PING => {
                self.last.summary.name = Some("PING");
                NextPacket::Result
            }
            INIT_DATABASE => {
                self.database_hash = LOGIN_KEY.hash_one(body);
                self.last.summary.name = Some("USE");
                NextPacket::Result
            }
            _ => return self.read_bookkeeping(state, kind, body, length),
        };
        let command = self.describe_command(state);
        let expected = state.expect(next, self.items.is_enabled());
        self.is_reading_command = true;
        RequestFrame::Command { length, is_last: self.scanner.is_done(), command, expected }
    }

    /// Reads a message that does no work on data, and so is neither measured nor faulted.
    fn read_bookkeeping(
        &mut self,
        state: &mut SessionState,
        kind: u8,
        body: &[u8],
        length: usize,
    ) -> RequestFrame<ExpectedResponse> {
        let statement_id = body.first_chunk().map_or(0, |id| u32::from_le_bytes(*id));
        if let (SEND_LONG_DATA | RESET_STATEMENT, Some(statement)) =
            (kind, state.statements.get(statement_id))
        {
            statement.has_long_data = kind == SEND_LONG_DATA;
        }
        let next = match kind {
            PREPARE => {
                let text = self.scanner.is_done().then(|| body.into());
                let summary = summarize(body, Dialect::Mysql);
                let statement = PreparedStatement { summary, text, ..PreparedStatement::default() };
                state.statements.begin_preparing(statement.clone());
                Some(NextPacket::Prepared(Box::new(statement)))
            }
            CLOSE_STATEMENT => {
                state.statements.remove(statement_id);
                None
            }
            QUIT | SEND_LONG_DATA => None,
            CHANGE_USER => {
                self.user_hash =
                    LOGIN_KEY.hash_one(body.split(|byte| *byte == 0).next().unwrap_or_default());
                state.statements = PreparedStatements::default();
                Some(NextPacket::Login)
            }
            RESET_CONNECTION => {
                state.statements = PreparedStatements::default();
                Some(NextPacket::Result)
            }
            RESET_STATEMENT | PROCESS_INFO => Some(NextPacket::Result),
            FIELD_LIST => Some(NextPacket::Rows { count: 0 }),
            _ if kind == STATISTICS || ADMINISTRATION.contains(&kind) => Some(NextPacket::Single),
            _ => {
                return RequestFrame::Undecodable(
                    "it replicates, or sends a command that we do not know",
                );
            }
        };
        RequestFrame::Passthrough { length, expected: next.map(|next| state.expect(next, false)) }
    }

    #[inline]
    fn read_execution(
        &mut self,
        state: &mut SessionState,
        header: PacketHeader,
        payload: &[u8],
    ) -> Option<()> {
        let has_names = state.has_capability(QUERY_ATTRIBUTES);
        let id = payload.get(1..)?.try_get_u32_le().ok()?;
        let statement = state.statements.get(id)?;
        self.last.summary = statement.summary;
        self.last.prepared_text.clone_from(&statement.text);
        let has_long_data = std::mem::take(&mut statement.has_long_data);
        let execution = self.last.execution.insert(Execution {
            statement: id,
            has_types: false,
            has_long_data,
        });
        if let Some(text) = &statement.text {
            self.items.add(ItemTag::Text, text);
        }
        // Without the types and the NULLs, the findings compare the parameters as one value.
        let (Some(mut count), EXECUTE, false) =
            (statement.parameter_count, payload[0], payload.len() < EXECUTE_HEADER_BYTES)
        else {
            self.items.add(ItemTag::Content, payload.get(5..)?);
            return None;
        };
        let mut rest = &payload[EXECUTE_HEADER_BYTES..];
        if has_names && (count > 0 || payload[5] & HAS_PARAMETER_COUNT != 0) {
            count = usize::try_from(take_length(&mut rest)?).ok()?;
        }
        let start = payload.len() - rest.len();
        let Parameters { nulls, types } =
            Parameters::parse(payload, start, count, has_names).filter(|_| count > 0)?;
        let are_types_owed = std::mem::take(&mut statement.are_types_unsent) && types.is_empty();
        execution.has_types = are_types_owed || !types.is_empty();
        if !types.is_empty() {
            payload[types.clone()].clone_into(&mut statement.types);
        } else if are_types_owed {
            self.rewritten = with_types(header, payload, nulls.end, &statement.types);
        }
        if self.items.is_enabled() && !has_long_data {
            let compact: Vec<u8> = parameter_types(&statement.types, has_names).flatten().collect();
            self.items.add(ItemTag::Types, &compact);
            self.items.add(ItemTag::Nulls, &payload[nulls]);
        }
        self.items.add(ItemTag::Content, &payload[types.end..]);
        Some(())
    }

    #[inline]
    fn describe_command(&mut self, state: &mut SessionState) -> Command {
        let summary = self.last.summary;
        let is_current =
            if state.unanswered_requests == 0 { item_flags::IS_STATUS_CURRENT } else { 0 };
        self.items.add_number(ItemTag::Flags, i64::from(state.status) | is_current);
        let name = CommandName::new(summary.name.unwrap_or_default().as_bytes());
        self.items.add(ItemTag::Command, name.bytes());
        let can_fail = !state.is_in_xa;
        state.is_in_xa |= summary.name == Some("XA");
        Command {
            can_fail,
            statements: summary.statements,
            is_in_transaction: state.is_in_transaction(),
            may_join_transaction: true,
            is_response_needed: true,
            is_setup: matches!(summary.name, Some("PING" | "USE")),
            ..Command::named(name)
        }
    }
}

/// An execution that leaves its types out, with those that a fault kept from the server put back.
/// `flag_at` is where it says whether it has types.
fn with_types(
    header: PacketHeader,
    payload: &[u8],
    flag_at: usize,
    types: &[u8],
) -> Option<Vec<u8>> {
    let payload_bytes = header.payload_bytes + types.len();
    let header = PacketHeader { payload_bytes, ..header }.encode();
    let parts = [&header, &payload[..flag_at], &[1], types, &payload[flag_at + 1..]];
    (payload_bytes < MAX_PAYLOAD_BYTES).then(|| parts.concat())
}
