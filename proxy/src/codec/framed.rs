//! The interface of a protocol whose connection carries a sequence of commands and their responses.

use std::time::Duration;

use brownout_policy::fault::ErrorResponse;
use brownout_policy::findings::{Connection, Protocol};

use super::capture::CaptureBuffer;
use super::cluster::NodeAddresses;
use super::command::Command;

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
    /// How much of a response is captured for the findings.
    const RESPONSE_CAPTURE_BYTES: usize = 64 << 10;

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

    /// Fails the command whose last frame `decode_request` has just returned, in the protocol's own way.
    /// `is_alone` is true if no other request awaits a response.
    fn reject(
        &mut self,
        expected: &mut Self::Expected,
        error: &ErrorResponse,
        is_alone: bool,
    ) -> Rejection;

    /// As [`Self::reject`] for a command that [`Command::can_redeliver`], so that the broker delivers
    /// again what the command acknowledges.
    fn redeliver(&mut self, _expected: &mut Self::Expected) -> Rejection {
        Rejection::default()
    }

    /// The bytes that are to pass in place of the frame that a `decode` method has just returned.
    #[inline]
    fn take_rewritten(&mut self) -> Option<Vec<u8>> {
        None
    }

    /// Gives the addresses that are to replace those of the cluster's nodes.
    fn set_node_addresses(&mut self, _addresses: NodeAddresses) {}

    /// Describes the message that `input` starts with, after [`ResponseFrame::Delivery`].
    fn begin_delivery(
        &mut self,
        _input: &[u8],
        _is_capturing: bool,
    ) -> Option<(Command, Self::Expected)> {
        None
    }

    /// A fault may act on this request's response, which must not share a frame with another's.
    fn isolate_response(&mut self, _expected: &Self::Expected) {}

    /// What keeps a peer from giving the connection up while its messages are held.
    fn heartbeat(&self) -> Option<Heartbeat> {
        None
    }

    /// Whether the two peers would still understand each other if we stopped decoding.
    fn can_pass_as_bytes(&self) -> bool {
        true
    }

    /// For [`Pairing::ById`], the id that the response to this request will carry.
    fn request_id(_expected: &Self::Expected) -> Option<u64> {
        None
    }

    /// For [`Pairing::ById`], the id of the response that `input` starts or continues.
    /// It is `None` for a message without one, and until enough bytes have arrived.
    fn response_id(&self, _input: &[u8]) -> Option<u64> {
        None
    }

    /// Whether the command or the delivery that has just begun acts on this table, key or queue.
    fn has_target(&self, _frame: &[u8], _target: &str) -> bool {
        false
    }

    /// Copies, for the findings, the command or the delivery that has just begun.
    #[inline]
    fn capture_request(&mut self, frame: &[u8], capture: &mut CaptureBuffer) {
        capture.add(frame);
    }

    /// Copies what the findings need of a [`RequestFrame::Continuation`].
    #[inline]
    fn capture_continuation(&mut self, capture: &mut CaptureBuffer) {
        capture.end(false);
    }

    /// Copies what the findings need of one frame of a response.
    #[inline]
    fn capture_response(
        &mut self,
        frame: &[u8],
        _role: ResponseRole<'_>,
        capture: &mut CaptureBuffer,
    ) {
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
    /// A broker starts to deliver a message. The frames that follow are the parts of a response to
    /// what [`Codec::begin_delivery`] returns.
    Delivery,
    /// Part of the expected request's response. It is empty if a later frame answers several requests.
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
    /// An error that has a number as well as a name.
    NumberedError(i32, &'a [u8]),
    /// A reply to our substitute command, which the client must not see.
    Omit,
    /// A reply to our substitute command. The client gets the injected error instead.
    Replace,
}

/// How a command is failed, so that both ends are left as a real failure would leave them.
#[derive(Default)]
pub(crate) struct Rejection {
    /// The encoded error that the client gets.
    pub error: Vec<u8>,
    /// Goes upstream in the command's place when the server has to fail too. A transaction that
    /// lost one command must not go on to commit the others.
    pub substitute: Option<Vec<u8>>,
    /// A real server closes the connection after this error.
    pub is_fatal: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Heartbeat {
    /// A whole frame, which is the same in both directions.
    pub frame: &'static [u8],
    pub interval: Duration,
}
