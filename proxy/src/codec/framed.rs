//! The interface of a protocol whose connection carries a sequence of commands and their responses.

use brownout_policy::command::{MAX_NAME_BYTES, STATEMENTS};
use brownout_policy::fault::{ErrorResponse, RequestView};
use brownout_policy::findings::{Connection, Protocol};

use super::capture::CaptureBuffer;

/// A command up to this size is read whole. A larger one is streamed, and only its start is
/// captured.
pub(crate) const MAX_BUFFERED_COMMAND_BYTES: usize = 256 << 10;
pub(crate) const DEFAULT_ERROR_MESSAGE: &str = "brownout: injected error";

/// The protocol state of one connection.
///
/// Both `decode` methods are given input that is not empty, and that starts where their last frame
/// ended.
pub(crate) trait Codec: Default {
    /// What the codec keeps about a request in order to read its response.
    type Expected;

    const PAIRING: Pairing = Pairing::InOrder;
    /// A message that makes the server send the responses that it is buffering.
    const FLUSH_REQUEST: &[u8] = &[];
    /// Tells the findings how to read captured commands. Nothing is captured without it.
    const FINDINGS_PROTOCOL: Option<fn(Connection) -> Protocol> = None;

    /// Reads the next frame from the client. With `is_capturing`, `capture_request` and `has_target`
    /// may follow.
    fn decode_request(&mut self, input: &[u8], is_capturing: bool) -> RequestFrame<Self::Expected>;

    /// Reads the next frame from the upstream. `expected` belongs to the request that it responds
    /// to, if any.
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut Self::Expected>,
    ) -> ResponseFrame<'a>;

    /// Whether the upstream's last message is complete, so that one of ours may follow it.
    fn is_between_messages(&self) -> bool;

    /// Fails the command that `decode_request` has just returned, in the protocol's own way.
    /// `is_alone` is true if no other request awaits a response.
    fn reject(
        &mut self,
        expected: &mut Self::Expected,
        error: &ErrorResponse,
        is_alone: bool,
    ) -> Rejection;

    /// For [`Pairing::ById`], the id that the response to this request will carry.
    fn request_id(_expected: &Self::Expected) -> Option<u64> {
        None
    }

    /// For [`Pairing::ById`], the id of the response that `input` starts or continues.
    /// It is `None` for a message without one, and until enough bytes have arrived.
    fn response_id(&self, _input: &[u8]) -> Option<u64> {
        None
    }

    /// Whether the command that `decode_request` has just returned acts on this table or key.
    fn has_target(&self, _frame: &[u8], _target: &str) -> bool {
        false
    }

    /// Copies, for the findings, the frame that `decode_request` has just returned.
    #[inline]
    fn capture_request(&mut self, frame: &[u8], capture: &mut CaptureBuffer) {
        capture.add(frame);
    }

    /// Copies what the findings need of one frame of a response.
    #[inline]
    fn capture_response(frame: &[u8], _role: ResponseRole<'_>, capture: &mut CaptureBuffer) {
        capture.add(frame);
    }

    /// Identifies the user and the database, since one command means different things under two
    /// logins.
    fn login_hash(&self) -> u64 {
        0
    }
}

/// How a response is matched with its request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// A response belongs to the oldest request that is still waiting for one.
    InOrder,
    /// Responses come in any order, and each carries its request's id.
    #[cfg_attr(not(test), allow(dead_code, reason = "only the tests' protocol has ids so far"))]
    ById,
}

/// What the client's next bytes are.
pub(crate) enum RequestFrame<E> {
    Incomplete,
    /// The rest of the connection has to pass as bytes. The reason holds nothing of the traffic.
    Undecodable(&'static str),
    /// A message that is not a command, although it may get a response.
    Passthrough {
        length: usize,
        expected: Option<E>,
    },
    /// Not a command itself, but it commits the commands before it that are in no transaction.
    Sync {
        length: usize,
        expected: E,
    },
    /// A request of our own, which goes upstream before the client's next. Its response is omitted.
    Insert {
        bytes: &'static [u8],
        expected: E,
    },
    /// A command, or the start of a large one unless `is_last`.
    Command {
        length: usize,
        is_last: bool,
        command: Command,
        expected: E,
    },
    /// More of a command that is too large to be read whole.
    Continuation {
        length: usize,
        is_last: bool,
    },
}

/// What the upstream's next bytes are.
pub(crate) enum ResponseFrame<'a> {
    Incomplete,
    /// The rest of the connection has to pass as bytes. The reason holds nothing of the traffic.
    Undecodable(&'static str),
    /// A message that responds to no request, such as a notice or a published message.
    Unsolicited {
        length: usize,
    },
    /// The server refuses the connection.
    Refused {
        length: usize,
    },
    /// The expected request will get no response.
    Skip,
    /// Part of the expected request's response.
    Part {
        length: usize,
        role: ResponseRole<'a>,
        is_last: bool,
    },
}

/// What one frame of a response means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResponseRole<'a> {
    Plain,
    /// Data that is not a whole message, or is not worth capturing.
    Bulk,
    /// The client sends the rest of its work only after this frame, so no fault may remove it.
    ReadyForData,
    /// The server says that it changed nothing.
    NoWork,
    /// An error, with its code.
    Error(&'a [u8]),
    /// A reply to our substitute command, which the client must not see.
    Omit,
    /// A reply to our substitute command. The client gets the injected error instead.
    Replace,
}

/// How a command is failed, so that both ends are left as a real failure would leave them.
pub(crate) struct Rejection {
    /// The encoded error that the client gets.
    pub error: Vec<u8>,
    /// Goes upstream in the command's place when the server has to fail too. A transaction that
    /// lost one command must not go on to commit the others.
    pub substitute: Option<&'static [u8]>,
    /// A real server closes the connection after this error.
    pub is_fatal: bool,
}

/// What faults, meters and findings need to know about a command.
#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub name: CommandName,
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

/// The command that a codec has just decoded, as faults match it.
pub(crate) struct CommandView<'a, C> {
    pub command: &'a Command,
    pub frame: &'a [u8],
    pub codec: &'a C,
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

impl<C: Codec> RequestView for CommandView<'_, C> {
    #[inline]
    fn method(&self) -> &str {
        self.command.name.as_str()
    }

    fn path(&self) -> &str {
        ""
    }

    fn has_header(&self, _: &str, _: &str) -> bool {
        false
    }

    #[inline]
    fn is_command(&self, name: &str) -> bool {
        let command = self.command;
        command.name.bytes() == name.as_bytes()
            || command.alias == Some(name)
            || (command.statements.count_ones() > 1 && command.has_statement(name))
    }

    fn has_target(&self, target: &str) -> bool {
        self.codec.has_target(self.frame, target)
    }
}
