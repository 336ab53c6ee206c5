//! A connection's prepared statements, or its portals, by name.

use std::collections::HashMap;
use std::rc::Rc;

use super::sql::SqlSummary;

/// A client can drop statements by SQL that we do not read, so those longest unused are forgotten.
const GENERATION: usize = 2_048;
/// Past this many bytes in a generation, a statement is kept without its messages.
const GENERATION_BYTES: usize = 512 << 10;
/// The server looks at no more of a name.
const NAME_BYTES: usize = 63;

#[derive(Clone, Default)]
pub(super) struct PreparedStatement {
    pub summary: SqlSummary,
    /// The messages that made it, for the findings. Only a portal has a Bind.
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
    fn bytes(&self) -> usize {
        self.parse.iter().chain(&self.bind).map(|message| message.len()).sum()
    }
}

impl StatementCache {
    #[inline]
    pub fn insert(&mut self, name: &[u8], mut statement: PreparedStatement) {
        if name.is_empty() {
            return self.unnamed = statement;
        }
        self.remove(name);
        if self.recent.len() == GENERATION {
            (self.older, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
        }
        if self.recent_bytes + statement.bytes() > GENERATION_BYTES {
            (statement.parse, statement.bind) = (None, None);
        }
        self.recent_bytes += statement.bytes();
        self.recent.insert(significant(name).into(), statement);
    }

    /// The default, for a name that is not known.
    #[inline]
    pub fn get(&mut self, name: &[u8]) -> PreparedStatement {
        if name.is_empty() {
            return self.unnamed.clone();
        }
        self.recent.get(significant(name)).cloned().unwrap_or_else(|| {
            let found = self.older.remove(significant(name));
            found.inspect(|statement| self.insert(name, statement.clone())).unwrap_or_default()
        })
    }

    pub fn remove(&mut self, name: &[u8]) {
        let removed = self.recent.remove(significant(name));
        self.recent_bytes -= removed.map_or(0, |statement| statement.bytes());
        self.older.remove(significant(name));
    }
}

fn significant(name: &[u8]) -> &[u8] {
    &name[..name.len().min(NAME_BYTES)]
}
