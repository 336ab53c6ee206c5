//! What a codec says about each command.

use brownout_policy::command::{MAX_NAME_BYTES, STATEMENTS};

/// What faults, meters and findings need to know about a command.
#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub name: CommandName,
    pub flow: CommandFlow,
    /// The codec can make the protocol's own error for it.
    pub can_fail: bool,
    /// For an acknowledgement, the name of the command that delivered its messages.
    pub acknowledges: Option<&'static str>,
    /// The codec can make the broker deliver those messages again.
    pub can_redeliver: bool,
    /// A second name that `match.command` accepts for it.
    pub alias: Option<&'static str>,
    /// For several statements in one text, each has the bit of its index in [`STATEMENTS`].
    pub statements: u64,
    /// A transaction was open before this command.
    pub is_in_transaction: bool,
    /// A later command may commit this one, so the findings always need it.
    pub may_join_transaction: bool,
    /// Its work is committed only once a Sync follows.
    pub awaits_sync: bool,
    /// The findings need its response, which can show whether a retry did the work again.
    pub is_response_needed: bool,
    /// It does not ask the server to block, so its latency is meaningful.
    pub is_timed: bool,
    /// It sets the connection up. Clients expect some of these to fail, and do not wait for others.
    pub is_setup: bool,
}

/// Who sends a command, and whether the other peer responds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CommandFlow {
    Request,
    /// The client expects no response.
    OneWay,
    /// A broker sends it to a consumer.
    Delivery,
}

/// A command's name in upper case, stored inline to save an allocation.
#[derive(Clone, Copy)]
pub(crate) struct CommandName {
    bytes: [u8; MAX_NAME_BYTES],
    length: usize,
}

impl Command {
    /// An ordinary command, outside any transaction.
    #[inline]
    pub fn named(name: CommandName) -> Self {
        Self {
            name,
            flow: CommandFlow::Request,
            can_fail: true,
            acknowledges: None,
            can_redeliver: false,
            alias: None,
            statements: 0,
            is_in_transaction: false,
            may_join_transaction: false,
            awaits_sync: false,
            is_response_needed: false,
            is_timed: true,
            is_setup: false,
        }
    }

    /// Whether `match.command` picks it by this name, which is in upper case.
    #[inline]
    pub fn has_name(&self, name: &str) -> bool {
        self.name.bytes() == name.as_bytes()
            || self.alias == Some(name)
            || (self.statements.count_ones() > 1 && self.has_statement(name))
    }

    fn has_statement(&self, name: &str) -> bool {
        let index = STATEMENTS.iter().position(|statement| *statement == name);
        index.is_some_and(|index| self.statements >> index & 1 == 1)
    }
}

impl CommandName {
    /// A word that cannot be a name becomes `OTHER`, since it may be a user's data.
    #[inline]
    pub fn new(word: &[u8]) -> Self {
        let word = if brownout_policy::command::is_name(word) { word } else { b"OTHER" };
        let mut bytes = [0; MAX_NAME_BYTES];
        for (upper, byte) in bytes.iter_mut().zip(word) {
            *upper = byte.to_ascii_uppercase();
        }
        Self { bytes, length: word.len() }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.bytes()).unwrap_or_default()
    }
}
