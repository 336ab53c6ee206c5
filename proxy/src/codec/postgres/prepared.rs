//! A connection's prepared statements, or its portals, by name.

use std::collections::HashMap;
use std::rc::Rc;

use crate::codec::sql::SqlSummary;

/// A client can drop statements with SQL that we do not read, so the cache must evict. It keeps two
/// generations of this many statements, and drops the older when the recent one is full.
const GENERATION_STATEMENTS: usize = 2_048;
/// Past this many bytes in a generation, a statement is kept without its messages.
const GENERATION_BYTES: usize = 512 << 10;
/// The server ignores the bytes of a name past this length.
const MAX_NAME_BYTES: usize = 63;

#[derive(Clone, Default)]
pub(super) struct PreparedStatement {
    pub summary: SqlSummary,
    /// The Parse and Bind messages, kept for the findings. Only a portal has a Bind.
    pub parse: Option<Rc<[u8]>>,
    pub bind: Option<Rc<[u8]>>,
}

#[derive(Default)]
pub(super) struct StatementCache {
    unnamed: PreparedStatement,
    recent: HashMap<Box<[u8]>, PreparedStatement>,
    recent_bytes: usize,
    older: HashMap<Box<[u8]>, PreparedStatement>,
}

impl PreparedStatement {
    fn message_bytes(&self) -> usize {
        self.parse.iter().chain(&self.bind).map(|message| message.len()).sum()
    }
}

impl StatementCache {
    #[inline]
    pub fn insert(&mut self, name: &[u8], mut statement: PreparedStatement) {
        if name.is_empty() {
            self.unnamed = statement;
            return;
        }
        self.remove(name);
        if self.recent.len() == GENERATION_STATEMENTS {
            (self.older, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
        }
        if self.recent_bytes + statement.message_bytes() > GENERATION_BYTES {
            (statement.parse, statement.bind) = (None, None);
        }
        self.recent_bytes += statement.message_bytes();
        self.recent.insert(truncate_name(name).into(), statement);
    }

    /// Looks a name up, and marks it as recently used. An unknown name gives the default value.
    #[inline]
    pub fn get(&mut self, name: &[u8]) -> PreparedStatement {
        if name.is_empty() {
            return self.unnamed.clone();
        }
        if let Some(statement) = self.recent.get(truncate_name(name)) {
            return statement.clone();
        }
        let Some(statement) = self.older.remove(truncate_name(name)) else {
            return PreparedStatement::default();
        };
        self.insert(name, statement.clone());
        statement
    }

    pub fn remove(&mut self, name: &[u8]) {
        let removed = self.recent.remove(truncate_name(name));
        self.recent_bytes -= removed.map_or(0, |statement| statement.message_bytes());
        self.older.remove(truncate_name(name));
    }
}

fn truncate_name(name: &[u8]) -> &[u8] {
    &name[..name.len().min(MAX_NAME_BYTES)]
}
