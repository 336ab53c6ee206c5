//! What the two directions of a MySQL connection need to know about each other.

use brownout_policy::wire::mysql::STATUS_IN_TRANSACTION;

use super::statements::{PreparedStatement, PreparedStatements};

#[derive(Default)]
pub(super) struct SessionState {
    /// Those that both sides have. `None` until the client has logged in.
    pub capabilities: Option<u32>,
    /// The flags of the server's latest response.
    pub status: u16,
    /// The open transaction is an XA one, which a ROLLBACK cannot end.
    pub is_in_xa: bool,
    /// The server has asked for a file, which the client sends until an empty packet.
    pub is_uploading: bool,
    pub unanswered_requests: usize,
    pub statements: PreparedStatements,
}

/// What we keep about a request in order to read its response.
pub(crate) struct ExpectedResponse {
    pub(super) next: NextPacket,
    pub(super) is_captured: bool,
}

/// What the server sends next.
pub(super) enum NextPacket {
    /// OK or ERR, after any number of exchanges about the password.
    Login,
    /// OK, ERR, or the number of columns in a result.
    Result,
    /// The id of this statement, and how many parameters and columns it has.
    Prepared(Box<PreparedStatement>),
    /// So many descriptions of columns. Rows follow unless the response ends there.
    Definitions {
        left: u64,
        has_rows: bool,
    },
    /// Where EOF packets are in use, one separates the columns from the rows.
    EndOfColumns,
    Rows {
        count: i64,
    },
    /// One packet of any kind.
    Single,
    /// The injected error replaces a response, after this many earlier ones have been omitted.
    Substitute {
        omitted: u8,
    },
}

impl SessionState {
    #[inline]
    pub fn has_capability(&self, capability: u32) -> bool {
        self.capabilities.is_some_and(|all| all & capability != 0)
    }

    #[inline]
    pub fn is_in_transaction(&self) -> bool {
        self.status & STATUS_IN_TRANSACTION != 0
    }

    #[inline]
    pub fn set_status(&mut self, status: u16) {
        self.status = status;
        self.is_in_xa &= self.is_in_transaction();
    }

    #[inline]
    pub fn expect(&mut self, next: NextPacket, is_captured: bool) -> ExpectedResponse {
        self.unanswered_requests += 1;
        ExpectedResponse { next, is_captured }
    }
}
