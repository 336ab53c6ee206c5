//! MongoDB's wire protocol. A command is one message from the client.

mod hello;
mod replies;
mod requests;
pub(super) mod scanner;

use brownout_policy::fault::ErrorResponse;
use brownout_policy::findings::{Connection, Protocol};
use brownout_policy::wire::mongodb::{ErrorClass, ServerError};
use bson::raw::cstr;
use bson::{RawArrayBuf, rawdoc};
use replies::ReplyDecoder;
use requests::{CommandSummary, ExpectedReply, ReplyKind, RequestDecoder};
use scanner::{MessageHeader, OP_MESSAGE, PLAIN_BODY};

use super::capture::CaptureBuffer;
use super::cluster::NodeAddresses;
use super::framed::{
    Codec, DEFAULT_ERROR_MESSAGE, Pairing, Rejection, RequestFrame, ResponseFrame, ResponseRole,
};

/// The transaction has been aborted, and may be run again.
const TRANSIENT: &str = "TransientTransactionError";

/// The codec of one MongoDB connection.
#[derive(Default)]
pub(crate) struct Mongodb {
    requests: RequestDecoder,
    replies: ReplyDecoder,
}

impl Codec for Mongodb {
    type Expected = ExpectedReply;
    const PAIRING: Pairing = Pairing::ById;
    const FINDINGS_PROTOCOL: Option<fn(Connection) -> Protocol> = Some(Protocol::Mongodb);

    #[inline]
    fn decode_request(&mut self, input: &[u8], is_capturing: bool) -> RequestFrame<ExpectedReply> {
        self.requests.decode(input, is_capturing)
    }

    #[inline]
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut ExpectedReply>,
    ) -> ResponseFrame<'a> {
        self.replies.decode(input, expected.as_deref())
    }

    #[inline]
    fn request_id(expected: &ExpectedReply) -> Option<u64> {
        (expected.kind != ReplyKind::None).then(|| expected.request_id.cast_unsigned().into())
    }

    #[inline]
    fn response_id(&self, input: &[u8]) -> Option<u64> {
        Some(self.replies.response_id(input)?.cast_unsigned().into())
    }

    #[inline]
    fn take_rewritten(&mut self) -> Option<Vec<u8>> {
        self.replies.rewritten.take()
    }

    fn set_node_addresses(&mut self, addresses: NodeAddresses) {
        self.replies.addresses = addresses;
    }

    fn is_between_messages(&self) -> bool {
        self.replies.is_between_replies()
    }

    fn has_target(&self, _: &[u8], target: &str) -> bool {
        self.requests.summary.collection == target.as_bytes()
    }

    fn capture_request(&mut self, _: &[u8], capture: &mut CaptureBuffer) {
        self.requests.items.move_to(capture);
    }

    fn capture_continuation(&mut self, capture: &mut CaptureBuffer) {
        self.requests.items.move_to(capture);
    }

    fn capture_response(&mut self, _: &[u8], _: ResponseRole<'_>, capture: &mut CaptureBuffer) {
        self.replies.items.move_to(capture);
    }

    fn reject(
        &mut self,
        expected: &mut ExpectedReply,
        error: &ErrorResponse,
        _: bool,
    ) -> Rejection {
        let command = &self.requests.summary;
        let server_error =
            error.code.as_deref().and_then(ServerError::parse).unwrap_or(ServerError::DEFAULT);
        let message = error.body.as_deref().unwrap_or(DEFAULT_ERROR_MESSAGE);
        let mut reply = rawdoc! { "ok": 0.0, "errmsg": message, "code": server_error.number };
        if !server_error.name.is_empty() {
            reply.append(cstr!("codeName"), server_error.name);
        }
        let label = error_label(server_error.class, command);
        self.replies.claims_abort = label == Some(TRANSIENT);
        if let Some(label) = label {
            reply.append(cstr!("errorLabels"), RawArrayBuf::from_iter([label]));
        }
        // Without the version, a driver would wait for the server to announce a change that never comes.
        if let Some(version) = self
            .replies
            .topology_version
            .as_ref()
            .filter(|_| server_error.class == ErrorClass::Failover)
        {
            reply.append(cstr!("topologyVersion"), version.clone());
        }
        let header = |request_id, response_to| MessageHeader {
            length: 0,
            request_id,
            response_to,
            opcode: OP_MESSAGE,
        };
        // A real error ends the transaction, which must not go on to commit its other writes.
        let substitute = (command.is_in_transaction && !command.starts_transaction).then(|| {
            expected.kind = ReplyKind::Substitute;
            header(expected.request_id, 0)
                .encode(&[PLAIN_BODY, &abort_transaction(&command.session_fields)])
        });
        let error = header(0, expected.request_id).encode(&[PLAIN_BODY, reply.as_bytes()]);
        Rejection { error, substitute, is_fatal: false }
    }
}

/// The label by which a server tells the driver what to try again.
fn error_label(class: ErrorClass, command: &CommandSummary) -> Option<&'static str> {
    let ends_transaction = command
        .name
        .is_some_and(|name| matches!(name.bytes(), b"COMMITTRANSACTION" | b"ABORTTRANSACTION"));
    let is_retryable_write =
        command.has_transaction_number && (ends_transaction || !command.is_in_transaction);
    match class {
        ErrorClass::Failover if is_retryable_write => Some("RetryableWriteError"),
        ErrorClass::Failover | ErrorClass::Conflict if command.is_in_transaction => Some(TRANSIENT),
        _ => None,
    }
}

/// The command's document, with these encoded fields in it.
fn abort_transaction(session_fields: &[u8]) -> Vec<u8> {
    let command = rawdoc! { "abortTransaction": 1, "$db": "admin" };
    let own_fields = &command.as_bytes()[4..command.as_bytes().len() - 1];
    let length = (command.as_bytes().len() + session_fields.len()) as u32;
    [&length.to_le_bytes(), own_fields, session_fields, &[0]].concat()
}
