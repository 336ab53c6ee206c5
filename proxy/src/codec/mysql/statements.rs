//! A MySQL connection's prepared statements, and the parameters that an execution binds.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use brownout_policy::wire::mysql::{is_null, take_length, take_string, take_value};
use bytes::Buf;

use crate::codec::sql::SqlSummary;

/// A server allows about this many in all. Further ones pass as `OTHER`.
const MAX_STATEMENTS: usize = 16_384;
/// Past this many bytes of SQL, a statement is kept without its text.
const MAX_TEXT_BYTES: usize = 1 << 20;
/// MariaDB's id for whichever statement was prepared last, which lets a client pipeline.
pub(super) const LAST_PREPARED: u32 = u32::MAX;

#[derive(Clone, Default)]
pub(super) struct PreparedStatement {
    pub summary: SqlSummary,
    pub text: Option<Rc<[u8]>>,
    /// `None` until the server has said.
    pub parameter_count: Option<usize>,
    /// The parameters' types as the client last sent them. It may leave them out of later executions.
    pub types: Vec<u8>,
    /// A fault kept those types from the server.
    pub are_types_unsent: bool,
    /// The server holds a parameter that was sent ahead of the execution.
    pub has_long_data: bool,
}

#[derive(Default)]
pub(super) struct PreparedStatements {
    by_id: HashMap<u32, PreparedStatement>,
    text_bytes: usize,
    /// The id of the statement that was prepared last, once the server has given it.
    last_id: Option<u32>,
}

/// Where the parts of a block of parameters are.
pub(super) struct Parameters {
    pub nulls: Range<usize>,
    /// It is empty if the client has left the types out.
    pub types: Range<usize>,
}

impl PreparedStatements {
    pub fn get(&mut self, id: u32) -> Option<&mut PreparedStatement> {
        let id = if id == LAST_PREPARED { self.last_id.unwrap_or(id) } else { id };
        self.by_id.get_mut(&id)
    }

    /// The client has asked to prepare this statement.
    pub fn begin_preparing(&mut self, statement: PreparedStatement) {
        self.last_id = None;
        self.insert(LAST_PREPARED, statement);
    }

    pub fn finish_preparing(&mut self, id: u32, statement: PreparedStatement) {
        self.last_id = Some(id);
        self.insert(id, statement);
    }

    pub fn remove(&mut self, id: u32) {
        let text = self.by_id.remove(&id).and_then(|statement| statement.text);
        self.text_bytes -= text.map_or(0, |text| text.len());
    }

    fn insert(&mut self, id: u32, mut statement: PreparedStatement) {
        self.remove(id);
        if self.by_id.len() < MAX_STATEMENTS {
            statement.text.take_if(|text| self.text_bytes + text.len() > MAX_TEXT_BYTES);
            self.text_bytes += statement.text.as_ref().map_or(0, |text| text.len());
            self.by_id.insert(id, statement);
        }
    }
}

impl Parameters {
    /// Reads the block that starts at `start`. With query attributes, each type is followed by a name.
    pub fn parse(payload: &[u8], start: usize, count: usize, has_names: bool) -> Option<Self> {
        let nulls = start..start + count.div_ceil(8);
        let mut rest = payload.get(nulls.end..)?;
        if rest.try_get_u8().ok()? == 1 {
            for _ in 0..count {
                take_type(&mut rest, has_names)?;
            }
        }
        Some(Self { types: nulls.end + 1..payload.len() - rest.len(), nulls })
    }
}

/// Each parameter's type and flags, from the types as a client sends them.
pub(super) fn parameter_types(mut types: &[u8], has_names: bool) -> impl Iterator<Item = [u8; 2]> {
    std::iter::from_fn(move || take_type(&mut types, has_names))
}

/// Returns the SQL of a query that starts with its attributes.
#[inline]
pub(super) fn skip_query_attributes(mut body: &[u8]) -> Option<&[u8]> {
    let count = usize::try_from(take_length(&mut body)?).ok()?;
    let _sets = take_length(&mut body)?;
    if count == 0 {
        return Some(body);
    }
    let Parameters { nulls, types } = Parameters::parse(body, 0, count, true)?;
    let mut rest = &body[types.end..];
    for (index, [column_type, _]) in parameter_types(&body[types], true).enumerate() {
        if !is_null(&body[nulls.clone()], index) {
            take_value(column_type, &mut rest)?;
        }
    }
    Some(rest)
}

fn take_type(bytes: &mut &[u8], has_name: bool) -> Option<[u8; 2]> {
    let type_and_flags = bytes.try_get_u16().ok()?.to_be_bytes();
    if has_name {
        take_string(bytes)?;
    }
    Some(type_and_flags)
}
