//! Decodes what a MySQL server sends, and finds where each response ends.

use brownout_policy::findings::ItemTag;
use brownout_policy::wire::mysql::{DEADLOCK, STATUS_IN_TRANSACTION, take_length};
use bytes::Buf;

use super::login::DEPRECATE_EOF;
use super::packet::{
    END_OF_ROWS, ERROR, HEADER_BYTES, MAX_PAYLOAD_BYTES, MessageScanner, NOT_MYSQL, OK,
    PacketHeader,
};
use super::state::{ExpectedResponse, NextPacket, SessionState};
use crate::codec::capture::FrameItems;
use crate::codec::framed::{ResponseFrame, ResponseRole};

/// We wait for this much of a packet. Its kind, its counts and its status are all within that.
const INSPECTED_BYTES: usize = 64;
/// This many rows of a result are copied, since they may hold generated ids.
const CAPTURED_ROWS: i64 = 4;
const MAX_CAPTURED_ROW_BYTES: usize = 1 << 10;

const SEND_FILE: u8 = 0xfb;
/// MariaDB reports progress in ERR packets with this number.
const PROGRESS: u16 = u16::MAX;
const STATUS_MORE_RESULTS: u16 = 0x8;
const STATUS_CURSOR_EXISTS: u16 = 0x40;

#[derive(Default)]
pub(super) struct ResponseDecoder {
    scanner: MessageScanner,
    /// What the rest of a partly read packet belongs to. `None` if it answers no request.
    remainder: Option<Remainder>,
    pub items: FrameItems,
}

#[derive(Clone, Copy)]
struct Remainder {
    is_omitted: bool,
    ends_response: bool,
}

impl ResponseDecoder {
    pub fn is_between_packets(&self) -> bool {
        self.scanner.is_done()
    }

    #[inline]
    pub fn decode<'a>(
        &mut self,
        state: &mut SessionState,
        input: &'a [u8],
        mut expected: Option<&mut ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        self.items.restart(expected.as_ref().is_some_and(|expected| expected.is_captured));
        if !self.scanner.is_done() {
            return self.continue_packet(input);
        }
        // The ordinary packets of one response make one frame.
        let mut length = 0;
        while let Some((header, payload)) = inspect(&input[length..]) {
            let is_special = matches!(payload.first(), Some(&(ERROR | SEND_FILE)));
            if length > 0 && is_special {
                break;
            }
            let (role, ends_response) = match &mut expected {
                Some(expected) => {
                    match self.read_packet(state, &mut expected.next, header, payload) {
                        Some(meaning) => meaning,
                        None if length > 0 => break,
                        None => return ResponseFrame::Undecodable(NOT_MYSQL),
                    }
                }
                None => (ResponseRole::Plain, true),
            };
            self.scanner.start();
            length += self.scanner.advance(&input[length..]);
            if expected.is_none() {
                self.remainder = None;
                return ResponseFrame::Unsolicited { length };
            }
            state.unanswered_requests =
                state.unanswered_requests.saturating_sub(ends_response.into());
            let is_omitted = matches!(role, ResponseRole::Omit | ResponseRole::Replace);
            self.remainder = Some(Remainder { is_omitted, ends_response });
            if ends_response || role != ResponseRole::Plain || !self.scanner.is_done() {
                return ResponseFrame::Part {
                    length,
                    role,
                    is_last: ends_response && self.scanner.is_done(),
                };
            }
        }
        match length {
            0 => ResponseFrame::Incomplete,
            _ => ResponseFrame::Part { length, role: ResponseRole::Plain, is_last: false },
        }
    }

    fn continue_packet<'a>(&mut self, input: &[u8]) -> ResponseFrame<'a> {
        match (self.scanner.advance(input), self.remainder) {
            (0, _) => ResponseFrame::Incomplete,
            (length, None) => ResponseFrame::Unsolicited { length },
            (length, Some(Remainder { is_omitted, ends_response })) => {
                let role = if is_omitted { ResponseRole::Omit } else { ResponseRole::Bulk };
                ResponseFrame::Part {
                    length,
                    role,
                    is_last: ends_response && self.scanner.is_done(),
                }
            }
        }
    }

    /// Returns the packet's role and whether it ends the response, or `None` if it has no place here.
    #[inline]
    fn read_packet<'a>(
        &mut self,
        state: &mut SessionState,
        next: &mut NextPacket,
        header: PacketHeader,
        payload: &'a [u8],
    ) -> Option<(ResponseRole<'a>, bool)> {
        let (&kind, body) = payload.split_first()?;
        let has_end_of_columns = !state.has_capability(DEPRECATE_EOF);
        let ends_response = match (kind, &mut *next) {
            (_, NextPacket::Substitute { omitted }) => {
                if kind == OK {
                    self.read_ok(state, body, None);
                }
                let is_last = *omitted == 0;
                *omitted = omitted.saturating_sub(1);
                return Some((
                    if is_last { ResponseRole::Replace } else { ResponseRole::Omit },
                    is_last,
                ));
            }
            (ERROR, _) => return self.read_error(state, body),
            // A row can start like the end only if it fills its packet.
            (END_OF_ROWS, NextPacket::Rows { count })
                if header.payload_bytes < MAX_PAYLOAD_BYTES =>
            {
                if has_end_of_columns {
                    self.finish_result(state, *count, 0, eof_status(body)?);
                } else {
                    self.read_ok(state, body, Some(*count))?;
                }
                *next = NextPacket::Result;
                state.status & STATUS_MORE_RESULTS == 0
            }
            (_, NextPacket::Rows { count }) => {
                if *count < CAPTURED_ROWS && payload.len() <= MAX_CAPTURED_ROW_BYTES {
                    self.items.add(ItemTag::Content, payload);
                }
                *count += 1;
                false
            }
            (_, NextPacket::Definitions { left: left @ 2.., .. }) => {
                *left -= 1;
                false
            }
            (_, NextPacket::Definitions { has_rows, .. }) => {
                let has_rows = *has_rows;
                *next = if has_end_of_columns {
                    NextPacket::EndOfColumns
                } else {
                    NextPacket::Rows { count: 0 }
                };
                !has_rows
            }
            (END_OF_ROWS, NextPacket::EndOfColumns) => {
                *next = NextPacket::Rows { count: 0 };
                // The rows of a cursor come only when they are fetched.
                let status = eof_status(body)?;
                let is_cursor = status & STATUS_CURSOR_EXISTS != 0;
                if is_cursor {
                    self.finish_result(state, 0, 0, status);
                }
                is_cursor
            }
            (OK, NextPacket::Result | NextPacket::Login) => {
                self.read_ok(state, body, None)?;
                state.status & STATUS_MORE_RESULTS == 0
            }
            (SEND_FILE, NextPacket::Result) => {
                state.is_uploading = true;
                return Some((ResponseRole::ReadyForData, false));
            }
            (_, NextPacket::Result) => {
                let columns = take_length(&mut &*payload)?;
                *next = NextPacket::Definitions { left: columns, has_rows: true };
                false
            }
            (OK, NextPacket::Prepared(statement)) => {
                let mut body = body;
                let id = body.try_get_u32_le().ok()?;
                let [columns, parameters] =
                    [body.try_get_u16_le().ok()?, body.try_get_u16_le().ok()?];
                statement.parameter_count = Some(parameters.into());
                state.statements.finish_preparing(id, std::mem::take(statement));
                let packets =
                    |count: u16| u64::from(count) + u64::from(count > 0 && has_end_of_columns);
                let left = packets(columns) + packets(parameters);
                *next = NextPacket::Definitions { left, has_rows: false };
                left == 0
            }
            (_, NextPacket::Login) => false,
            (_, NextPacket::Single) => true,
            (_, NextPacket::Prepared(_) | NextPacket::EndOfColumns) => return None,
        };
        Some((ResponseRole::Plain, ends_response))
    }

    /// `rows` is how many came before it, if it ends a result.
    #[inline]
    fn read_ok(
        &mut self,
        state: &mut SessionState,
        mut body: &[u8],
        rows: Option<i64>,
    ) -> Option<()> {
        let (changed_rows, insert_id) = (take_length(&mut body)?, take_length(&mut body)?);
        let rows = rows.unwrap_or(changed_rows.cast_signed());
        self.finish_result(state, rows, insert_id.cast_signed(), body.try_get_u16_le().ok()?);
        Some(())
    }

    #[inline]
    fn finish_result(&mut self, state: &mut SessionState, rows: i64, insert_id: i64, status: u16) {
        state.set_status(status);
        self.items.add_number(ItemTag::RowCount, rows);
        self.items.add_number(ItemTag::Position, insert_id);
        self.items.add_number(ItemTag::Flags, status.into());
    }

    fn read_error<'a>(
        &mut self,
        state: &mut SessionState,
        mut body: &'a [u8],
    ) -> Option<(ResponseRole<'a>, bool)> {
        let number = body.try_get_u16_le().ok()?;
        if number == PROGRESS {
            return Some((ResponseRole::Bulk, false));
        }
        // An error has no status, and this one has ended the transaction.
        if number == DEADLOCK {
            state.status &= !STATUS_IN_TRANSACTION;
        }
        state.is_uploading = false;
        self.items.add_number(ItemTag::Error, number.into());
        let sqlstate = body.strip_prefix(b"#").and_then(|rest| rest.get(..5));
        Some((ResponseRole::NumberedError(number.into(), sqlstate.unwrap_or_default()), true))
    }
}

/// The header of the next packet and as much of its payload as is there, if that is enough.
#[inline]
fn inspect(input: &[u8]) -> Option<(PacketHeader, &[u8])> {
    let header = PacketHeader::parse(input)?;
    let payload = &input[HEADER_BYTES..input.len().min(header.packet_bytes())];
    (payload.len() >= header.payload_bytes.min(INSPECTED_BYTES)).then_some((header, payload))
}

/// An EOF packet has the number of warnings, and then the status.
fn eof_status(body: &[u8]) -> Option<u16> {
    body.get(2..)?.try_get_u16_le().ok()
}
